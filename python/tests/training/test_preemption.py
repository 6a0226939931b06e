"""Two ranks under torchrun, preempted by a real server."""

import functools
import sys

import pytest
from lab import EXAMPLES, HERE, TORCHRUN, Lab, lost_gpu_seconds, restored_step, run, steps, weights

import cede

FRAMEWORKS = ["ddp", "lightning", "huggingface"]
LOOPBACK = "0100007F"
# Each example takes this many steps, 16 to an epoch.
STEPS = 160
ASKED = "--checkpoint-time 1s"
ON_SIGTERM = "--saves-on-sigterm 1s"


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    try:
        lab.set_up()
        yield lab
    finally:
        lab.close()


def example(framework):
    return [EXAMPLES / f"train_{framework}.py", "checkpoints"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """The weights with which an example ends outside cede."""

    @functools.cache
    def train(framework):
        directory = tmp_path_factory.mktemp(framework)
        log = run([*TORCHRUN, *example(framework), "--step-seconds=0"], directory)
        assert [path for path in directory.rglob("*") if path.is_file()] == [], "it saved outside cede"
        return weights(log)

    return train


def assert_lost_nothing(timelines, count):
    assert len(timelines) == count
    for timeline in timelines:
        assert restored_step(timeline) > 0
        # This is two seconds on two GPUs. Had the save not counted, the start alone would have lost more.
        assert lost_gpu_seconds(timeline) <= 4


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_three_preemptions_leave_the_weights_as_they_would_be(lab, undisturbed, framework):
    lab.submit(ASKED, *TORCHRUN, *example(framework))
    for more in (5, 14, 20):
        lab.wait_for_steps(more)
        assert lab.listening_addresses() == {LOOPBACK}
        lab.preempt()
    log = lab.finish()
    assert weights(log) == undisturbed(framework)
    assert_lost_nothing(lab.timelines(), 3)
    assert all("Saved" in timeline for timeline in lab.timelines())


@pytest.mark.parametrize(
    "program", [example("ddp"), example("lightning"), [*example("huggingface"), "--jit"]], ids=FRAMEWORKS
)
def test_a_job_with_data_loader_children_saves_on_sigterm(lab, undisturbed, program):
    lab.submit("", *TORCHRUN, *program)
    lab.wait_for_steps(20)
    lab.preempt()
    log = lab.finish()
    assert steps(log) == list(range(1, STEPS + 1))
    assert weights(log) == undisturbed(program[0].stem.removeprefix("train_"))
    assert "DataLoader worker" not in log
    assert_lost_nothing(lab.timelines(), 1)


@pytest.mark.parametrize(
    ("framework", "how"), [("ddp", "raise"), ("ddp", "kill"), ("lightning", "raise"), ("huggingface", "kill")]
)
def test_after_a_failed_save_it_resumes_from_the_one_before(lab, undisturbed, framework, how):
    lab.submit(ASKED, *TORCHRUN, HERE / "failing_save.py", *example(framework))
    lab.wait_for_steps(5)
    lab.preempt()
    lab.wait_for_steps(8)
    (lab.directory / "fail").write_text(how)
    lab.preempt()
    assert weights(lab.finish()) == undisturbed(framework)
    good, failed = lab.timelines()
    assert "Saved" in good and "Saved" not in failed
    assert restored_step(failed) == restored_step(good) > 0


def test_a_declared_jit_checkpoint_counts_without_the_callback(lab):
    program = [HERE / "jit_alone.py", "checkpoints", "--jit"]
    lab.submit(ON_SIGTERM, sys.executable, *program, "--epochs=5")
    lab.wait_for_steps(40)
    lab.preempt()
    taken = steps(lab.finish())
    assert taken[-1] == STEPS and taken.count(1) == 1
    [timeline] = lab.timelines()
    assert "SavedOnSigterm" in timeline


@pytest.mark.parametrize("shell", [[], ["sh", "-c", '"$@"; echo published', "sh"]], ids=["alone", "in_a_shell"])
def test_the_wrapper_signals_the_workers_of_torchrun(lab, shell):
    wrapper = [sys.executable, cede.__file__, "--saved-file=last.ckpt", "--settle=0.2", "--spared-after=1", "--"]
    lab.submit(ASKED, *wrapper, *shell, *TORCHRUN, HERE / "saves_on_signal.py")
    lab.wait_for_steps(5)
    lab.preempt()
    log = lab.finish()
    assert log.count("a rank got the signal") == 2 and "a loader got the signal" not in log
    assert steps(log)[-1] == 100 and steps(log).count(1) == 1
    assert log.count("published") == (1 if shell else 0)
    [timeline] = lab.timelines()
    assert "Saved" in timeline


def test_the_loop_of_a_session_saves_at_one_step_on_both_ranks(lab):
    lab.submit(ASKED, *TORCHRUN, HERE / "session_loop.py", "all-report")
    for _ in range(3):
        lab.wait_for_steps(5)
        lab.preempt()
    (lab.directory / "finish").touch()
    lab.finish()
    first, second = ((lab.directory / f"saves-{rank}").read_text().split() for rank in (0, 1))
    assert first == second and len(first) == 3
    assert ["Saved" in timeline for timeline in lab.timelines()] == [True] * 3
