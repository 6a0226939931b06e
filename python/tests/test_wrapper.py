"""The signal wrapper around shells and launchers."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import is_running, wait_until

import cede

# It notes what happens to it in `events`. Its argument says what it does on the signal.
PROGRAM = """
import os, signal, sys, time
from pathlib import Path

def note(event):
    with open("events", "a") as events:
        print(event, file=events)

def save(number, frame):
    Path("last.ckpt").write_text(str(time.time()))
    if "raise" in sys.argv:
        raise OSError("the disk is full")
    print("saving", flush=True)
    note("saved" if os.getpid() == main else "child saved")
    if "linger" in sys.argv and number == signal.SIGUSR1:
        while not Path("leave").exists():
            time.sleep(0.01)
    if "exit" in sys.argv or number == signal.SIGTERM:
        sys.exit(0)

main = os.getpid()
if "late" in sys.argv:
    note("loading")
    while not Path("loaded").exists():
        time.sleep(0.01)
signal.signal(signal.SIGUSR1, save)
signal.signal(signal.SIGTERM, save)
if "fork" not in sys.argv or os.fork():
    note("ready")
while not Path("finish").exists():
    time.sleep(0.01)
note("finished" if os.getpid() == main else "child finished")
"""
TRAIN = f"{sys.executable} train.py"
PUBLISH = "echo published >> events"


class Job:
    def __init__(self, directory, environment):
        self.directory, self.environment = directory, environment
        self.wrapper = None
        (directory / "train.py").write_text(PROGRAM)
        (directory / "events").touch()

    def start(self, script, *flags, shell="sh"):
        options = ["--saved-file", "last.ckpt", "--settle", "0.1", "--contents", "model", *flags]
        with (self.directory / "errors").open("w") as errors:
            self.wrapper = subprocess.Popen(
                [sys.executable, cede.__file__, *options, "--", shell, "-c", script],
                cwd=self.directory,
                env=self.environment,
                stderr=errors,
                start_new_session=True,
                # The tests may themselves run in the background of a shell, which ignores this signal for them.
                preexec_fn=lambda: signal.signal(signal.SIGQUIT, signal.SIG_DFL),  # noqa: PLW1509
            )

    def events(self):
        return (self.directory / "events").read_text().splitlines()

    def wait_for(self, event, times=1):
        wait_until(f"{event} has happened", lambda: self.events().count(event) >= times)

    def states(self):
        """The state of each live process of the job, in which T is paused."""
        states = []
        for file in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                state, _parent, _group, session = file.read_text().rpartition(")")[2].split()[:4]
                if int(session) == self.wrapper.pid and state != "Z":
                    states.append(state)
        return states

    def wait_until_only_the_wrapper_is_left(self):
        wait_until("the command has ended", lambda: len(self.states()) == 1)

    def wait_until_no_shell_is_paused(self):
        wait_until("no shell is paused", lambda: "T" not in self.states())

    def stop(self):
        self.wrapper.terminate()
        code = self.wrapper.wait(30)
        wait_until("no process is left", lambda: not self.states())
        return code

    def finish(self):
        (self.directory / "finish").touch()
        return self.wrapper.wait(30)


@pytest.fixture
def job(tmp_path, stand_in):
    job = Job(tmp_path, stand_in.environment)
    yield job
    with contextlib.suppress(ProcessLookupError):
        os.killpg(job.wrapper.pid, signal.SIGKILL)
    job.wrapper.wait()


def ask_and_wait(stand_in):
    stand_in.ask()
    wait_until("the save is reported", lambda: stand_in.checkpoints)


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        ("sh", f"{TRAIN}; echo survived >> events"),
        ("sh", f"{TRAIN} & wait; echo survived >> events"),
        ("sh", f"{TRAIN} | cat; echo survived >> events"),
        ("sh", f"trap : USR1; {TRAIN}; echo survived >> events"),
        ("sh", f"{TRAIN} & trap 'kill -USR1 $!' USR1; until wait; do :; done; echo survived >> events"),
        ("bash", f"trap 'echo survived >> events' EXIT; (sh -c '{TRAIN}; :'; :); :"),
    ],
)
def test_the_program_below_a_shell_saves_once_and_the_shell_survives(job, stand_in, shell, script):
    job.start(script, "--spared-after", "0", shell=shell)
    job.wait_for("ready")
    ask_and_wait(stand_in)
    assert stand_in.checkpoints == [{"step": 0, "contents": ["model"], "finished": True}]
    job.wait_until_no_shell_is_paused()
    assert job.finish() == 0
    assert job.events() == ["ready", "saved", "finished", "survived"]


@pytest.mark.parametrize(("shell", "more"), [("sh", ""), ("bash", "trap : EXIT;")])
def test_a_script_that_saves_in_a_trap_of_its_own_gets_the_signal(job, stand_in, shell, more):
    loop = "echo ready >> events; until [ -e finish ]; do sleep 0.02; done"
    job.start(f"trap 'date > last.ckpt' USR1; {more} {loop}", "--spared-after", "0", shell=shell)
    job.wait_for("ready")
    ask_and_wait(stand_in)
    assert job.finish() == 0


def test_a_forked_child_that_inherits_the_handler_is_left_alone(job, stand_in):
    job.start(f"exec {TRAIN} fork", "--spared-after", "0")
    job.wait_for("ready")
    ask_and_wait(stand_in)
    assert job.finish() == 0
    job.wait_for("child finished")
    assert sorted(job.events()) == ["child finished", "finished", "ready", "saved"]


def test_a_launcher_that_would_shut_down_on_the_signal_does_not_get_it(job, stand_in):
    worker = f"TORCHELASTIC_RUN_ID=1 {TRAIN} &"
    job.start(f"trap 'echo shutdown >> events' USR1; {worker} {worker} wait", "--spared-after", "0")
    job.wait_for("ready", 2)
    ask_and_wait(stand_in)
    job.wait_for("saved", 2)
    assert job.finish() == 0 and "shutdown" not in job.events()


def test_a_program_is_signalled_only_once_it_has_its_handler(job, stand_in):
    job.start(f"exec {TRAIN} late", "--spared-after", "0")
    job.wait_for("loading")
    stand_in.ask()
    wait_until("it warns", lambda: "no process of the command handles" in (job.directory / "errors").read_text())
    (job.directory / "loaded").touch()
    wait_until("the save is reported", lambda: stand_in.checkpoints)
    assert job.finish() == 0


def test_a_save_that_raises_is_not_reported(job, stand_in):
    job.start(f"{TRAIN} raise", "--settle", "30")
    job.wait_for("ready")
    stand_in.ask()
    assert (job.wrapper.wait(30), stand_in.checkpoints) == (1, [])


def test_a_program_that_exits_once_it_has_saved_runs_again_if_it_is_spared(job, stand_in):
    job.start(f"{TRAIN} exit", "--spared-after", "1", "--settle", "30")
    job.wait_for("ready")
    ask_and_wait(stand_in)
    job.wait_for("ready", 2)
    assert job.finish() == 0
    assert job.events() == ["ready", "saved", "ready", "finished"]


def test_a_program_that_exits_once_it_has_saved_stays_ended_if_it_is_stopped(job, stand_in):
    job.start(f"{TRAIN} exit")
    job.wait_for("ready")
    ask_and_wait(stand_in)
    job.wrapper.terminate()
    job.wrapper.wait(30)
    assert job.events().count("ready") == 1


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        ("sh", f"{TRAIN} exit; {PUBLISH}"),
        ("bash", f"{TRAIN} exit && {PUBLISH}"),
        ("sh", f"{TRAIN} exit | cat; {PUBLISH}"),
        ("sh", f"{TRAIN} exit & wait; {PUBLISH}"),
        ("sh", f"trap : TERM; {TRAIN} exit; {PUBLISH}"),
        ("bash", f"trap : EXIT TERM; (sh -c '{TRAIN} exit; {PUBLISH}'; {PUBLISH}); {PUBLISH}"),
        ("sh", f"timeout --foreground 60 sh -c '{TRAIN} exit; {PUBLISH}'; {PUBLISH}"),
    ],
)
def test_a_script_does_not_go_on_when_its_program_exits_on_the_signal(job, stand_in, shell, script):
    job.start(script, shell=shell)
    job.wait_for("ready")
    ask_and_wait(stand_in)
    job.wait_until_only_the_wrapper_is_left()
    assert job.stop() == 143
    assert job.events() == ["ready", "saved"]


def test_a_script_with_a_trap_for_the_signal_ends_itself(job, stand_in):
    job.start(f"{TRAIN} exit & trap 'kill -USR1 $!; wait $!; exit $?' USR1; wait $! && {PUBLISH}")
    job.wait_for("ready")
    ask_and_wait(stand_in)
    job.wait_until_only_the_wrapper_is_left()
    assert (job.stop(), job.events()) == (0, ["ready", "saved"])


def test_a_script_does_not_go_on_when_its_program_exits_after_the_report(job, stand_in):
    job.start(f"trap 'echo cleaned >> events' EXIT; {TRAIN} linger exit; {PUBLISH}", shell="bash")
    job.wait_for("ready")
    ask_and_wait(stand_in)
    (job.directory / "leave").touch()
    job.wait_until_only_the_wrapper_is_left()
    assert job.events() == ["ready", "saved", "cleaned"]


@pytest.mark.parametrize("programs", [[f"{TRAIN} exit"], [f"{TRAIN} exit", TRAIN]], ids=["all_exit", "one_exits"])
def test_a_script_that_is_spared_runs_again_and_goes_on_only_after_training(job, stand_in, programs):
    job.start(f"{' & '.join(programs)} & wait; {PUBLISH}", "--spared-after", "1")
    job.wait_for("ready", len(programs))
    ask_and_wait(stand_in)
    job.wait_for("ready", 2 * len(programs))
    assert job.finish() == 0
    training = [event for event in ("ready", "saved", "ready", "finished") for _ in programs]
    assert job.events() == [*training, "published"]


@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_a_shell_is_resumed_when_its_program_trains_on(job, stand_in, is_withdrawn):
    job.start(f"{TRAIN}; {PUBLISH}", "--spared-after", "0.5", "--settle", "30" if is_withdrawn else "0.1")
    job.wait_for("ready")
    stand_in.ask()
    job.wait_for("saved")
    if is_withdrawn:
        stand_in.withdraw()
    job.wait_until_no_shell_is_paused()
    assert job.finish() == 0
    assert job.events() == ["ready", "saved", "finished", "published"]


@pytest.mark.parametrize(
    ("script", "saves"),
    [
        (f"{TRAIN}; {PUBLISH}", 2),
        (f"{TRAIN} & trap 'kill $!; wait; exit 143' TERM; wait; {PUBLISH}", 2),
        (f"{TRAIN} exit & {TRAIN}; {PUBLISH}", 3),
    ],
)
def test_sigterm_reaches_the_programs_of_a_paused_shell(job, stand_in, script, saves):
    job.start(script)
    job.wait_for("ready", script.count(TRAIN))
    ask_and_wait(stand_in)
    job.wait_for("saved", script.count(TRAIN))
    assert job.stop() == 143
    assert job.events().count("saved") >= saves and "published" not in job.events()


def test_a_save_that_raises_in_a_script_is_not_reported_and_ends_the_script(job, stand_in):
    job.start(f"{TRAIN} raise; {PUBLISH}", "--settle", "30")
    job.wait_for("ready")
    stand_in.ask()
    assert (job.wrapper.wait(30), stand_in.checkpoints, job.events(), job.states()) == (1, [], ["ready"], [])


@pytest.mark.parametrize("script", [f"{TRAIN}; echo published >> events", f"{TRAIN} | cat; echo published >> events"])
def test_sigterm_passes_a_shell_and_ends_its_script(job, script):
    job.start(f"echo $$ > shell; {script}")
    job.wait_for("ready")
    job.wrapper.terminate()
    assert job.wrapper.wait(30) == 143
    assert job.events() == ["ready", "saved"]
    assert not is_running(int((job.directory / "shell").read_text()))


def test_a_save_on_sigterm_is_reported(job, stand_in):
    job.start(f"exec {TRAIN}")
    job.wait_for("ready")
    job.wrapper.terminate()
    assert (job.wrapper.wait(30), len(stand_in.checkpoints)) == (0, 1)


def test_a_signal_that_cannot_be_handled_is_refused(job):
    job.start("true", "--signal", "KILL")
    assert job.wrapper.wait(30) == 2
    assert "no program can handle SIGKILL" in (job.directory / "errors").read_text()
