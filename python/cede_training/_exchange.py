"""Decides, for all ranks at once, when to save and when to leave. Rank 0 speaks to cede."""

from __future__ import annotations

import enum
import logging
import time
from collections.abc import Sequence

import cede

from . import _ranks
from ._sigterm import Sigterm

_log = logging.getLogger("cede")

# cede stops a job as soon as it has saved on request. A second save would only keep the next job waiting.
_STOP_FOLLOWS_WITHIN_SECONDS = 10.0


class _Wish(enum.IntEnum):
    """What a rank wants. The highest wish of any rank holds for all."""

    GO_ON = 0
    SAVE = 1
    LEAVE = 2
    SAVE_AND_LEAVE = 3


def check_save_every(steps: int) -> int:
    if not isinstance(steps, int) or steps < 0:
        raise ValueError(f"save_every is {steps!r}; give a number of steps, or 0 to save only on request")
    return steps


class Exchange:
    """Every rank must make the same calls in the same order."""

    def __init__(self, contents: Sequence[str], *, save_every: int = 0, own_handler: object = None) -> None:
        self._contents, self._save_every, self._own_handler = list(contents), save_every, own_handler
        self._sigterm = Sigterm()
        self._session: cede.Session | None = None
        self._wish = _Wish.GO_ON
        self._saved_step = 0
        self._saved_on_request_at: float | None = None

    def begin(self, step: int) -> None:
        """Reports the step that training starts from."""
        self._saved_step = step
        self._sigterm.put_off()
        if _ranks.rank() == 0:
            self._session = cede.Session()
            try:
                self._session.restored(step)
            except cede.Refused as refusal:
                _log.warning("cede refused the report of a restore: %s", refusal)

    def should_save(self, step: int) -> bool:
        """Call it between steps. After SIGTERM it ends the program if nothing needs saving."""
        self._wish = _Wish(_ranks.highest(self._own_wish()))
        if self._wish == _Wish.LEAVE:
            self._leave()
        return self._wish != _Wish.GO_ON or 0 < self._save_every <= step - self._saved_step

    def saved(self, step: int) -> None:
        """Reports a checkpoint that all ranks have finished. After SIGTERM it then ends the program."""
        self._saved_step = step
        if self._wish == _Wish.SAVE:
            self._saved_on_request_at = time.monotonic()
        if self._session is not None:
            try:
                self._session.saved(step, self._contents)
            except cede.Refused as refusal:
                _log.warning("cede refused the checkpoint: %s", refusal)
        if self._wish == _Wish.SAVE_AND_LEAVE:
            # A launcher ends the other ranks when one exits, so none does before the report is in.
            _ranks.wait_for_all()
            self._leave()
        self._wish = _Wish.GO_ON

    def end(self) -> None:
        """Training is over, so a SIGTERM that is still put off ends the program now."""
        self.close()
        if self._sigterm.received_at is not None:
            self._leave()

    def close(self) -> None:
        self._sigterm.restore()
        if self._session is not None:
            self._session.close()

    def _own_wish(self) -> _Wish:
        if (received := self._sigterm.received_at) is not None:
            saved = self._saved_on_request_at
            follows_save = saved is not None and received - saved < _STOP_FOLLOWS_WITHIN_SECONDS
            return _Wish.LEAVE if follows_save else _Wish.SAVE_AND_LEAVE
        return _Wish.SAVE if self._session is not None and self._session.should_save() else _Wish.GO_ON

    def _leave(self) -> None:
        self._sigterm.leave(self._own_handler)
