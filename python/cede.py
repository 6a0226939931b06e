"""Lets a training program save when cede asks, so that a preemption loses no work.

Copy this file next to your program. It needs Python 3.9 or later and nothing else::

    session = cede.Session()
    session.restored(step)  # once, after loading; 0 if it starts afresh
    while step < steps:
        step = train_one_step()
        if session.should_save():
            save()
            session.saved(step, ["model", "optimizer", "data-position"])

Outside cede every call does nothing. If cede cannot be reached, training goes on. The loop may run on
every rank of `torch.distributed`: they are then all told to save at the same step.

For a program that already saves on a signal, run this file as a wrapper::

    python cede.py --signal USR1 --saved-file last.ckpt -- python train.py
"""

from __future__ import annotations

import argparse
import contextlib
import http.client
import itertools
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

_log = logging.getLogger("cede")

_POLL_SECONDS = 30
_RETRY_SECONDS = 1.0
_REPORT_ATTEMPTS = 20
_GLANCE_SECONDS = 0.05


class Refused(Exception):
    """cede did not accept a report, and nothing changed. `error` names why, such as MissingContents."""

    def __init__(self, error: str, message: str) -> None:
        super().__init__(message)
        self.error = error


def is_inside() -> bool:
    """Whether cede started this process."""
    return all(os.environ.get(name) for name in ("CEDE_URL", "CEDE_WORKLOAD", "CEDE_TOKEN_FILE"))


class _Ranks:
    """Makes `Session.should_save` turn true at the same call on every rank of `torch.distributed`.

    A request reaches the ranks at different moments, and one that saves while another reduces gradients
    deadlocks. A collective would hang the programs in which only some ranks ask, so the ranks use the process
    group's key-value store. Each one's listening thread writes down how many calls its rank has made, and all
    save at the call after the highest. A rank waits only for those threads, never for another rank's loop.
    """

    # A decision that leaves each rank to answer for itself.
    _ALONE = 0
    _WAIT_SECONDS = 5.0
    # Ranks whose counts differ by more than this do not call once a step, so their counts say nothing.
    _MOST_CALLS_APART = 256
    _sessions = itertools.count()

    def __init__(self, store: Any, rank: int, size: int) -> None:
        self.rank = rank
        self._store, self._size = store, size
        # torchrun's store outlives the workers that it restarts.
        self._prefix = f"cede/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/{next(self._sessions)}"
        self._lock = threading.Lock()
        self._calls = 0
        self._heard: set[int] = set()
        # For each request still to be dealt with, the call at which to save, once that is decided.
        self._turns: dict[int, int | None] = {}
        # The request for which the last call told all ranks to save.
        self.saving_for: int | None = None
        store.set(f"{self._prefix}/member/{rank}", "")

    @classmethod
    def join(cls) -> _Ranks | None:
        """Returns None unless the program has started a process group. It never imports PyTorch."""
        dist = sys.modules.get("torch.distributed")
        if dist is None or not hasattr(dist, "distributed_c10d") or not dist.is_initialized():
            return None
        if dist.get_world_size() == 1:
            return None
        return cls(dist.distributed_c10d._get_default_store(), dist.get_rank(), dist.get_world_size())

    def hear(self, request: int | None) -> None:
        with self._lock:
            if request is not None and request not in self._heard:
                self._heard.add(request)
                self._turns[request] = None
                self._store.set(f"{self._prefix}/{request}/calls/{self.rank}", str(self._calls))

    def should_save(self, unanswered: int | None) -> bool:
        """`unanswered` is the request that is open, as far as this rank knows."""
        self.hear(unanswered)
        with self._lock:
            self._calls += 1
            turns = dict(self._turns)
        self.saving_for = None
        for request, turn in turns.items():
            if turn is None:
                turn = self._turns[request] = self._decide(request)
            if turn == self._ALONE and request == unanswered:
                return True
            if self._calls < turn:
                continue
            # The agreed call says yes even if the request has closed since, because another rank may be saving.
            if self._calls == turn or (request == unanswered and not self._was_answered_earlier(request)):
                self.saving_for = request
            else:
                with self._lock:
                    del self._turns[request]
        return self.saving_for is not None

    def answer(self, request: int) -> None:
        self._store.set(f"{self._prefix}/{request}/answered", str(self._calls))

    def first_rank_reports(self, request: int) -> None:
        self._store.set(f"{self._prefix}/{request}/reported", "")

    def has_first_rank_reported(self, request: int) -> bool:
        return bool(self._store.check([f"{self._prefix}/{request}/reported"]))

    def _was_answered_earlier(self, request: int) -> bool:
        key = f"{self._prefix}/{request}/answered"
        return bool(self._store.check([key])) and int(self._store.get(key)) < self._calls

    def _decide(self, request: int) -> int:
        decision, turn = f"{self._prefix}/{request}/turn", self._ALONE
        keys = [f"{self._prefix}/{request}/calls/{rank}" for rank in range(self._size)]
        if self._store.check([f"{self._prefix}/member/{rank}" for rank in range(self._size)]):
            give_up = time.monotonic() + self._WAIT_SECONDS
            while not self._store.check(keys) and time.monotonic() < give_up:
                time.sleep(_GLANCE_SECONDS / 10)
            if self._store.check(keys) and not self._store.check([decision]):
                counts = [int(self._store.get(key)) for key in keys]
                if all(count == 0 or max(counts) - count <= self._MOST_CALLS_APART for count in counts):
                    turn = max(counts) + 1
        # The first rank to decide does so for all.
        return int(self._store.compare_set(decision, "", str(turn)))


class Session:
    """One process's side of the checkpoint exchange. In a distributed job, make one on every rank or on one."""

    def __init__(self) -> None:
        self._token_file = os.environ.get("CEDE_TOKEN_FILE", "")
        self._base = ""
        # cede is next door, and a proxy must not see the token.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._open_request: int | None = None
        self._answered: int | None = None
        self._closed = threading.Event()
        self._ranks: _Ranks | None = None
        self._may_join = is_inside()
        # The request and report that this rank holds back, because rank 0 may still be writing.
        self._held: tuple[int, dict[str, Any]] | None = None
        if is_inside():
            workload = urllib.parse.quote(os.environ["CEDE_WORKLOAD"])
            self._base = f"{os.environ['CEDE_URL'].rstrip('/')}/api/v1/workloads/{workload}"
            self._join()
            threading.Thread(target=self._listen, name="cede", daemon=True).start()

    def should_save(self) -> bool:
        """Whether cede is waiting for a checkpoint. Until cede asks it only reads a flag, so call it at every step."""
        self._join()
        if ranks := self._ranks:
            self._send_held_report(ranks)
            with self._using_the_store():
                return ranks.should_save(self._unanswered())
        return self._unanswered() is not None

    def saved(self, step: int, contents: Sequence[str] = ()) -> bool:
        """Reports a checkpoint that is completely written, asked for or not. Returns whether cede heard.

        When all ranks were told to save, the others leave the report to rank 0 and return True. If rank 0
        makes none, they make theirs a step later.

        Raises `Refused` if the checkpoint is not valid.
        """
        report = {"step": int(step), "contents": list(contents), "finished": True}
        self._answered = self._open_request
        if (ranks := self._ranks) and (request := ranks.saving_for) is not None:
            with self._using_the_store():
                ranks.answer(request)
                if ranks.rank != 0:
                    self._held = request, report
                    return True
                ranks.first_rank_reports(request)
        return self._report("checkpoints", report)

    def restored(self, step: int) -> bool:
        """Reports the step that this run loaded. Returns whether cede took it in."""
        self._join()
        try:
            return self._report("restores", {"step": int(step)})
        except Refused as refusal:
            # Another rank, or this container before it restarted, has said so.
            if refusal.error != "AlreadyRestored":
                raise
            return False

    def close(self) -> None:
        """Stops listening for requests."""
        self._closed.set()

    def _unanswered(self) -> int | None:
        request = self._open_request
        return None if request == self._answered else request

    def _join(self) -> None:
        """The process group may start before or after the session, so each call looks for it."""
        if self._may_join and self._ranks is None:
            with self._using_the_store():
                self._ranks = _Ranks.join()

    @contextlib.contextmanager
    def _using_the_store(self) -> Iterator[None]:
        """Training goes on if the ranks' store fails, or if this version of PyTorch keeps it elsewhere."""
        try:
            yield
        except (RuntimeError, AttributeError) as error:
            _log.warning("the ranks cannot agree on a step to save at, so each decides alone: %s", error)
            self._ranks, self._may_join = None, False

    def _send_held_report(self, ranks: _Ranks) -> None:
        if self._held is not None:
            (request, report), self._held = self._held, None
            with self._using_the_store():
                if ranks.has_first_rank_reported(request):
                    return
            try:
                self._report("checkpoints", report)
            except Refused as refusal:
                _log.warning("cede refused the checkpoint: %s", refusal)

    def _call(self, path: str, body: dict[str, Any] | None, timeout: float) -> Any:
        """Raises `Refused` for an answer that trying again would not change, and `OSError` for any other fault."""
        # The kubelet renews the token, so it is read each time.
        token = Path(self._token_file).read_text(encoding="utf-8").strip()
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        try:
            with self._opener.open(
                urllib.request.Request(f"{self._base}/{path}", data, headers), None, timeout
            ) as answer:
                return json.loads(answer.read() or b"null")
        except urllib.error.HTTPError as error:
            if error.code >= 500 or error.code in (401, 403, 429):
                raise
            try:
                failure = json.load(error)
                refusal = Refused(failure["error"], failure["message"])
            except (ValueError, KeyError, TypeError):
                raise error from None
            raise refusal from None
        except (ValueError, http.client.HTTPException) as error:
            raise OSError(f"the answer cannot be read: {error}") from error

    def _report(self, path: str, body: dict[str, Any]) -> bool:
        for attempt in range(1, _REPORT_ATTEMPTS + 1) if self._base else ():
            try:
                self._call(path, body, 15)
                return True
            except OSError as error:
                # Only a report that cede is waiting for is worth holding training up.
                if attempt == _REPORT_ATTEMPTS or (self._open_request is None and attempt >= 3):
                    _log.warning("cannot report to cede: %s", error)
                    break
                time.sleep(_RETRY_SECONDS / 2)
        return False

    def _listen(self) -> None:
        while not self._closed.is_set():
            seen = "" if self._open_request is None else f"&seen={self._open_request}"
            try:
                poll = self._call(f"checkpoint-request?wait={_POLL_SECONDS}{seen}", None, _POLL_SECONDS + 15)
                self._open_request = poll["request"]["id"] if poll["request"] else None
                if ranks := self._ranks:
                    with self._using_the_store():
                        ranks.hear(self._open_request)
            except (OSError, Refused, KeyError, TypeError) as error:
                _log.debug("cannot hear from cede: %s", error)
                self._closed.wait(_RETRY_SECONDS)


def _signal(name: str) -> signal.Signals:
    try:
        number = signal.Signals["SIG" + name.upper().removeprefix("SIG")]
    except KeyError:
        raise argparse.ArgumentTypeError(f"there is no signal {name}; write it like USR1") from None
    if number in (signal.SIGKILL, signal.SIGSTOP):
        raise argparse.ArgumentTypeError(f"no program can handle {number.name}; name one that it saves on, like USR1")
    return number


def _version(path: Path) -> tuple[int, int, int] | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_mtime_ns, stat.st_size


class _Process:
    """A process and those below it, as /proc showed them at one moment."""

    _SHELLS = frozenset(["sh", "ash", "dash", "bash", "ksh", "mksh", "zsh", "busybox"])

    def __init__(self, pid: int, children_of: dict[int, list[int]]) -> None:
        self.pid = pid
        self._started = self._stat(pid)[19:20]
        self.command = self._read(pid, "cmdline")
        self._status = dict(line.partition(":")[::2] for line in self._read(pid, "status").splitlines())
        self.environment = dict(entry.partition("=")[::2] for entry in self._read(pid, "environ").split("\0"))
        # A script's process is named after the script, so only the executable tells that it is a shell.
        self.is_shell = os.path.basename(self._link(pid, "exe")) in self._SHELLS
        self.children = [_Process(child, children_of) for child in children_of.get(pid, ())]

    @classmethod
    def tree(cls, root: int) -> _Process:
        children_of: dict[int, list[int]] = {}
        for entry in Path("/proc").glob("[0-9]*"):
            if stat := cls._stat(int(entry.name)):
                children_of.setdefault(int(stat[1]), []).append(int(entry.name))
        return cls(root, children_of)

    @staticmethod
    def _read(pid: int, name: str) -> str:
        try:
            return Path(f"/proc/{pid}/{name}").read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""

    @staticmethod
    def _link(pid: int, name: str) -> str:
        try:
            return os.readlink(f"/proc/{pid}/{name}")
        except OSError:
            return ""

    @classmethod
    def _stat(cls, pid: int) -> list[str]:
        """The fields after the name: 0 is the state, 1 the parent, 19 the start time and 49 the wait status."""
        return cls._read(pid, "stat").rpartition(")")[2].split()

    def _has(self, mask: str, number: int) -> bool:
        return bool(int(self._status.get(mask, "0"), 16) >> (number - 1) & 1)

    def family(self) -> Iterator[_Process]:
        yield self
        for child in self.children:
            yield from child.family()

    def is_alive(self) -> bool:
        stat = self._stat(self.pid)
        return bool(stat) and stat[0] != "Z" and stat[19:20] == self._started

    def exit_code(self) -> int:
        """As `subprocess` gives it. It shows from the exit until the parent collects it, and is 0 at other times."""
        stat = self._stat(self.pid)
        if len(stat) < 50 or stat[0] != "Z" or stat[19:20] != self._started:
            return 0
        return os.waitstatus_to_exitcode(int(stat[49]))

    def send(self, number: int) -> None:
        if self.is_alive():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)

    def handles(self, number: int) -> bool:
        # A program may block a signal to read it later. One that blocks even SIGVTALRM is only forking.
        reads_it = not self.is_shell and self._has("SigBlk", number) and not self._has("SigBlk", signal.SIGVTALRM)
        return reads_it or self._has("SigCgt", number)

    def traps(self, number: int) -> bool:
        """Whether a shell has a trap for this very signal. For an EXIT trap bash catches them all, and then dies."""
        return self.handles(number) and not self.handles(signal.SIGVTALRM)

    def is_in_background(self) -> bool:
        """A shell makes what it starts with `&` ignore SIGQUIT."""
        return self._has("SigIgn", signal.SIGQUIT) and signal.getsignal(signal.SIGQUIT) != signal.SIG_IGN

    def reads_output_of(self, others: Sequence[_Process]) -> bool:
        source = self._link(self.pid, "fd/0")
        return source.startswith("pipe:") and any(self._link(other.pid, "fd/1") == source for other in others)

    def is_above_torchrun_workers(self) -> bool:
        mark = "TORCHELASTIC_RUN_ID"
        return any(
            one.environment.get(mark) != self.environment.get(mark) for one in self.family() if mark in one.environment
        )


def _savers(process: _Process, number: int) -> list[_Process]:
    """The processes that save on a signal. One that has no handler for it would die, and is left out."""
    # Every signal that torchrun handles means shutdown, so neither it nor what may forward to it gets one.
    if process.is_above_torchrun_workers():
        return [saver for child in process.children for saver in _savers(child, number)]
    if process.is_shell:
        has_trap = process.traps(number)
        # A trap runs at once while its shell waits for background jobs, and it is the trap's task to tell them.
        children = [child for child in process.children if not (has_trap and child.is_in_background())]
        # A subshell seems to have its parent's traps until it has cleared them.
        below = [saver for child in children for saver in _savers(child, number) if saver.command != process.command]
        return [process, *below] if has_trap or (process.handles(number) and not below) else below
    if process.handles(number):
        # Data-loader workers inherit the handler and must not save. Ranks that the first one started must.
        rank = process.environment.get("LOCAL_RANK")
        ranks = [
            child
            for child in process.children
            if child.environment.get("LOCAL_RANK", "0") not in (rank, "0") and child.handles(number)
        ]
        return [process, *ranks]
    # PyTorch gives its forked data-loader workers a handler for SIGTERM, which ends them.
    children = [child for child in process.children if number != signal.SIGTERM or child.command != process.command]
    return [saver for child in children for saver in _savers(child, number)]


def _terminate(root: _Process, paused_earlier: Sequence[_Process] = ()) -> None:
    """Sends SIGTERM to a program, or to the programs that a shell waits for and then to the shell.

    No shell is left paused, including those of `paused_earlier`.
    """
    paused: list[_Process] = []
    programs: list[_Process] = []

    def sort(process: _Process) -> None:
        if not process.is_shell:
            programs.append(process)
            return
        has_trap = process.traps(signal.SIGTERM)
        if has_trap:
            process.send(signal.SIGTERM)
        else:
            # Left running, the script would go on to its next command as if the training had finished.
            process.send(signal.SIGSTOP)
            paused.append(process)
        for child in process.children:
            # `tee` has to outlive the program whose output it takes.
            if not (has_trap and child.is_in_background()) and not child.reads_output_of(process.children):
                sort(child)

    sort(root)
    for program in programs:
        program.send(signal.SIGTERM)
    for shell in paused_earlier:
        if all(shell.pid != other.pid for other in paused):
            shell.send(signal.SIGCONT)
    while paused and any(program.is_alive() for program in programs):
        time.sleep(_GLANCE_SECONDS)
    for shell in paused:
        shell.send(signal.SIGTERM)
        shell.send(signal.SIGCONT)


def _is_crash(code: int) -> bool:
    """Whether an exit status is that of an uncaught error or of a kill. A program may choose 143 to leave on."""
    return code < 0 or code == 1 or (code > 128 and code != 128 + signal.SIGTERM)


class _Scripts:
    """Keeps shells paused while the programs that they started answer the signal.

    A shell cannot tell a program that saved and left from one that finished, and would go on to its next command,
    which may publish the work. So it is paused before the signal is sent. If the program trains on, the shell is
    resumed, and if the program exits, the shell is ended.
    """

    def __init__(self) -> None:
        self._shells: dict[int, _Process] = {}
        # The shells' children that got the signal, or have a process below them that did.
        self._programs: dict[int, _Process] = {}

    def pause_above(self, savers: Sequence[_Process], root: _Process) -> None:
        pids = {saver.pid for saver in savers}
        # A shell that gets the signal itself has a trap to run, and so decides for itself.
        for shell in (one for one in root.family() if one.is_shell and one.pid not in pids):
            programs = [child for child in shell.children if any(one.pid in pids for one in child.family())]
            if not programs:
                continue
            shell.send(signal.SIGSTOP)
            # One that has exited before the signal has really finished.
            self._programs.update((program.pid, program) for program in programs if program.is_alive())
            if any(program.pid in self._programs for program in programs):
                self._shells[shell.pid] = shell
            else:
                shell.send(signal.SIGCONT)

    def has_lost_a_program(self) -> bool:
        return not all(program.is_alive() for program in self._programs.values())

    def exit_code(self) -> int:
        """The worst of the programs that have exited. It is never 0, because the script has not finished."""
        failures = [code for program in self._programs.values() if (code := program.exit_code())]
        return max(failures, key=_is_crash, default=128 + signal.SIGTERM)

    def running(self) -> list[_Process]:
        """The programs that have not exited, but for those that are only waiting for a paused shell."""
        return [
            program
            for program in self._programs.values()
            if program.is_alive() and not any(one.pid in self._shells for one in program.family())
        ]

    def hand_over(self) -> list[_Process]:
        """Forgets the paused shells, which the caller must resume."""
        shells, self._shells, self._programs = list(self._shells.values()), {}, {}
        return shells

    def resume(self) -> None:
        for shell in self.hand_over():
            shell.send(signal.SIGCONT)

    def end(self) -> None:
        for program in self.running():
            for process in program.family():
                process.send(signal.SIGKILL)
        # A script may trap SIGTERM and go on. None traps this signal, and bash still runs its EXIT trap.
        for shell in self._shells.values():
            shell.send(signal.SIGVTALRM)
        self.resume()


class _Wrapper:
    """Turns cede's request into a signal, and the program's saving into a report."""

    _SEARCH_SECONDS = 0.5

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.session = Session()
        self.is_stopping = False
        self.signals_to_pass_on: list[int] = []
        # The saved file as it was when the program was last told to save or to stop.
        self.file_when_told: tuple[int, int, int] | None = None
        self.signalled: dict[int, _Process] = {}
        # Until then, an exit is taken for the program's answer to the signal and not for the end of its work.
        self.answering_until = 0.0
        self.scripts = _Scripts()
        # If the wrapper has ended a script, this stands for the command's exit code.
        self.ended_script_with: int | None = None
        # As process 1 of a container the wrapper would not even die of a signal that it has no handler for.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _frame: self.signals_to_pass_on.append(number))
        self.child = subprocess.Popen(options.command)

    def pause(self) -> None:
        time.sleep(_GLANCE_SECONDS)
        while self.signals_to_pass_on:
            number = self.signals_to_pass_on.pop(0)
            if not self.is_stopping:
                self.is_stopping, self.file_when_told = True, _version(self.options.saved_file)
            self.pass_on(number)
        is_answering = self.session.should_save() or time.monotonic() < self.answering_until
        self.settle_scripts(may_wait=is_answering)

    def pass_on(self, number: int) -> None:
        if self.scripts.has_lost_a_program():
            for program in self.scripts.running():
                _terminate(program)
            while self.scripts.running():
                time.sleep(_GLANCE_SECONDS)
        elif number == signal.SIGTERM and self.child.poll() is None and Path("/proc/self/stat").exists():
            _terminate(_Process.tree(self.child.pid), self.scripts.hand_over())
        else:
            self.child.send_signal(number)
            self.scripts.resume()

    def settle_scripts(self, *, may_wait: bool) -> None:
        """Ends the paused shells if a program of theirs has exited, and resumes them once no answer is due."""
        if self.scripts.has_lost_a_program():
            # The script's other programs may still be saving.
            is_done = not self.scripts.running()
            code = self.scripts.exit_code()
            if is_done or _is_crash(code) or not may_wait:
                self.ended_script_with = code
                self.scripts.end()
        elif not may_wait:
            self.scripts.resume()

    def signal_savers(self, already: set[int]) -> None:
        root = _Process.tree(self.child.pid)
        savers = _savers(root, self.options.signal)
        self.scripts.pause_above(savers, root)
        for saver in savers:
            if saver.pid not in already:
                already.add(saver.pid)
                self.signalled[saver.pid] = saver
                saver.send(self.options.signal)

    def should_ask(self) -> bool:
        return self.session.should_save() and not self.is_stopping and self.is_running()

    def ask(self) -> None:
        """Signals the program, and reports once its file has changed and then stayed as it is."""
        self.file_when_told = last = _version(self.options.saved_file)
        still_since = next_search = time.monotonic()
        told: set[int] = set()
        while self.should_ask():
            # A rank that is still starting gets its signal once it has a handler.
            if time.monotonic() >= next_search and last == self.file_when_told:
                is_first = next_search == still_since
                self.signal_savers(told)
                next_search = time.monotonic() + self._SEARCH_SECONDS
                if is_first and not told:
                    _log.warning(
                        "cede asks for a checkpoint, but no process of the command handles %s yet. "
                        "Give --signal the one that it saves on.",
                        self.options.signal.name,
                    )
            if told:
                self.answering_until = time.monotonic() + self.options.spared_after
            self.pause()
            if (now := _version(self.options.saved_file)) != last:
                last, still_since = now, time.monotonic()
            elif time.monotonic() - still_since >= self.options.settle and self.is_running():
                self.report_if_written()

    def is_running(self) -> bool:
        return self.ended_script_with is None and self.child.poll() is None

    def report_if_written(self) -> None:
        now = _version(self.options.saved_file)
        if now not in (None, self.file_when_told):
            self.file_when_told = now
            try:
                self.session.saved(0, self.options.contents)
            except Refused as refusal:
                _log.warning("cede refused the checkpoint: %s", refusal)

    def is_spared(self) -> bool:
        """Waits to see whether cede stops the job after all."""
        until = time.monotonic() + self.options.spared_after
        while time.monotonic() < until and not self.is_stopping and not self.session.should_save():
            self.pause()
        return not self.is_stopping and not self.session.should_save()

    def run(self) -> int:
        while True:
            while (code := self.child.poll()) is None:
                if self.should_ask():
                    self.ask()
                else:
                    self.pause()
            self.settle_scripts(may_wait=False)
            is_answer = time.monotonic() < self.answering_until
            if self.ended_script_with is not None:
                code, is_answer, self.ended_script_with = self.ended_script_with, True, None
            if (is_answer or self.is_stopping) and not _is_crash(code):
                self.report_if_written()
            # A program that the signal ended has not finished. While its request is open or its stop has begun,
            # cede knows that and runs it again. If it is spared, the wrapper does.
            if not is_answer or not self.is_spared():
                return code if code >= 0 else 128 - code
            for leftover in self.signalled.values():
                leftover.send(signal.SIGKILL)
            self.signalled, self.answering_until = {}, 0.0
            self.child = subprocess.Popen(self.options.command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a program, and signals it when cede asks for a checkpoint."""
    parser = argparse.ArgumentParser(prog="cede.py", description=main.__doc__)
    parser.add_argument("--signal", type=_signal, default=signal.SIGUSR1, help="on which it saves (default USR1)")
    parser.add_argument("--saved-file", type=Path, required=True, help="the file that it writes last when it saves")
    parser.add_argument("--settle", type=float, default=1.0, help="seconds that the file must then stay unchanged")
    parser.add_argument("--contents", type=lambda text: text.split(","), default=[], help="such as model,optimizer")
    parser.add_argument("--spared-after", type=float, default=60.0, help="seconds until one that exited runs again")
    parser.add_argument("command", nargs="+", help="the program, after --")
    try:
        wrapper = _Wrapper(parser.parse_args(arguments))
    except OSError as error:
        print(f"cede.py: cannot run the command: {error}", file=sys.stderr)
        return 127
    try:
        return wrapper.run()
    finally:
        wrapper.settle_scripts(may_wait=False)


if __name__ == "__main__":
    sys.exit(main())
