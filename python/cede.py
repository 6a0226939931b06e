"""Lets a training program save when cede asks, so that a preemption loses no work.

Copy this file next to your program. It needs Python 3.9 or later and nothing else::

    session = cede.Session()
    session.restored(step)  # once, after loading; 0 if it starts afresh
    while step < steps:
        step = train_one_step()
        if session.should_save():
            save()
            session.saved(step, ["model", "optimizer", "data-position"])

Outside cede every call does nothing. If cede cannot be reached, training goes on.

For a program that already saves on a signal, run this file as a wrapper::

    python cede.py --signal USR1 --saved-file last.ckpt -- python train.py
"""

from __future__ import annotations

import argparse
import http.client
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
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_log = logging.getLogger("cede")

_POLL_SECONDS = 30
_RETRY_SECONDS = 1.0
_REPORT_ATTEMPTS = 20


class Refused(Exception):
    """cede did not accept a report, and nothing changed. `error` names why, such as MissingContents."""

    def __init__(self, error: str, message: str) -> None:
        super().__init__(message)
        self.error = error


class Session:
    """One process's side of the checkpoint exchange. In a distributed job, let one rank report."""

    def __init__(self) -> None:
        url, workload = os.environ.get("CEDE_URL"), os.environ.get("CEDE_WORKLOAD")
        self._token_file = os.environ.get("CEDE_TOKEN_FILE", "")
        self._base = ""
        # cede is next door, and a proxy must not see the token.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._open_request: int | None = None
        self._answered: int | None = None
        self._closed = threading.Event()
        if url and workload and self._token_file:
            self._base = f"{url.rstrip('/')}/api/v1/workloads/{urllib.parse.quote(workload)}"
            threading.Thread(target=self._listen, name="cede", daemon=True).start()

    def should_save(self) -> bool:
        """Whether cede is waiting for a checkpoint. It only reads a flag, so call it at every step."""
        return self._open_request not in (None, self._answered)

    def saved(self, step: int, contents: Sequence[str] = ()) -> bool:
        """Reports a checkpoint that is completely written, asked for or not. Returns whether cede heard.

        Raises `Refused` if the checkpoint is not valid.
        """
        self._answered = self._open_request
        return self._report("checkpoints", {"step": int(step), "contents": list(contents), "finished": True})

    def restored(self, step: int) -> bool:
        """Reports the step that this run loaded. Returns whether cede took it in."""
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
            except (OSError, Refused, KeyError, TypeError) as error:
                _log.debug("cannot hear from cede: %s", error)
                self._closed.wait(_RETRY_SECONDS)


def _signal(name: str) -> signal.Signals:
    try:
        return signal.Signals["SIG" + name.upper().removeprefix("SIG")]
    except KeyError:
        raise argparse.ArgumentTypeError(f"there is no signal {name}; write it like USR1") from None


def _version(path: Path) -> tuple[int, int, int] | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_mtime_ns, stat.st_size


class _Wrapper:
    """Turns cede's request into a signal, and the program's saving into a report."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.session = Session()
        self.stopping = threading.Event()
        self.child = subprocess.Popen(options.command)

    def pass_on(self, number: int, _frame: object) -> None:
        self.stopping.set()
        self.child.send_signal(number)

    def has_saved(self) -> bool:
        """Signals the program, and waits until its file has changed and then stayed as it is."""
        before = last = _version(self.options.saved_file)
        still_since = time.monotonic()
        self.child.send_signal(self.options.signal)
        while self.session.should_save() and not self.stopping.wait(0.05):
            # Looking at the file last keeps a save that ends with the program from being missed.
            code, now = self.child.poll(), _version(self.options.saved_file)
            if now != last:
                last, still_since = now, time.monotonic()
            changed = now not in (None, before)
            if code is not None:
                return changed and code >= 0
            if changed and time.monotonic() - still_since >= self.options.settle:
                return True
        return False

    def run(self) -> int:
        while (code := self.child.poll()) is None:
            if not self.session.should_save() or self.stopping.is_set():
                time.sleep(0.05)
            elif self.has_saved():
                try:
                    self.session.saved(0, self.options.contents)
                except Refused as refusal:
                    _log.warning("cede refused the checkpoint: %s", refusal)
                # A program that exits once it has saved has not finished. If no stop comes, it was spared.
                if self.child.poll() is not None and not self.stopping.wait(self.options.spared_after):
                    self.child = subprocess.Popen(self.options.command)
        return code if code >= 0 else 128 - code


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
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, wrapper.pass_on)
    return wrapper.run()


if __name__ == "__main__":
    sys.exit(main())
