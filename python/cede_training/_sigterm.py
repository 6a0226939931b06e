"""Puts SIGTERM off until training reaches a step at which it can save."""

from __future__ import annotations

import os
import signal
import threading
import time
import traceback
from types import FrameType
from typing import Any, NoReturn


class Sigterm:
    """Make it before the data loader starts its workers, and call `put_off` when training begins."""

    def __init__(self) -> None:
        self.received_at: float | None = None
        self._replaced: Any = None
        self._is_over = False
        os.register_at_fork(after_in_child=self._after_fork)

    def put_off(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._replaced = signal.signal(signal.SIGTERM, self._note) or signal.SIG_DFL

    def restore(self) -> None:
        self._is_over = True
        if self._replaced is not None and signal.getsignal(signal.SIGTERM) == self._note:
            signal.signal(signal.SIGTERM, self._replaced)

    def leave(self, own_handler: object) -> NoReturn:
        """Ends the program with the status of SIGTERM, after the handler that it had of its own, if any."""
        if callable(own_handler):
            own_handler(signal.SIGTERM, None)
        raise SystemExit(128 + signal.SIGTERM)

    def _note(self, _number: int, _frame: FrameType | None) -> None:
        if self.received_at is None:
            self.received_at = time.monotonic()

    def _after_fork(self) -> None:
        # torchrun signals a rank's whole process group, and PyTorch raises an error in the rank as soon as a
        # data-loader worker dies. In a group of their own the workers live until the rank ends them, or ends.
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
        if not self._is_over and any(name.endswith("dataloader") for name in callers):
            os.setpgid(0, 0)
        # A child that put SIGTERM off could not be terminated.
        self.restore()
