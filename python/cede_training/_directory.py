"""A directory of checkpoints that all ranks share. A checkpoint gets its name only once it is complete."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from . import _ranks

_COMPLETE = re.compile(r"step-(0|[1-9][0-9]*)")
_DRAFT = "step-unfinished"
_SHARE_IT = "Put the checkpoints on storage that all ranks share."


class Directory:
    """Every rank must make the same calls in the same order."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in str(path):
            raise ValueError(f"{path} is a URL; give a directory on a mounted file system")
        self._path = Path(path).absolute()

    def last(self) -> Path | None:
        step = _ranks.highest(max(self._steps(), default=-1))
        if step < 0:
            return None
        last = self._path / f"step-{step}"
        if not last.is_dir():
            raise FileNotFoundError(f"rank {_ranks.rank()} cannot see {last}. {_SHARE_IT}")
        return last

    @contextlib.contextmanager
    def writing(self, step: int) -> Iterator[Path]:
        """Gives an empty directory, which replaces the checkpoints of lower steps once every rank has filled it."""
        draft, is_first = self._path / _DRAFT, _ranks.rank() == 0
        if is_first:
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
        _ranks.wait_for_all()
        draft.mkdir(parents=True, exist_ok=True)
        yield draft
        _sync(rank_file(draft, _ranks.rank()))
        _ranks.wait_for_all()
        if is_first:
            self._publish(draft, step)
        _ranks.wait_for_all()

    def _publish(self, draft: Path, step: int) -> None:
        for rank in range(_ranks.size()):
            if not rank_file(draft, rank).exists():
                raise FileNotFoundError(f"rank 0 cannot see what rank {rank} wrote in {draft}. {_SHARE_IT}")
        for path in [*draft.rglob("*"), draft]:
            _sync(path)
        existing = self._steps()
        if step in existing:
            shutil.rmtree(draft)
            return
        draft.rename(self._path / f"step-{step}")
        _sync(self._path)
        for old in (other for other in existing if other < step):
            # Under the draft's name, a checkpoint that is half removed is never taken for a complete one.
            (self._path / f"step-{old}").rename(draft)
            shutil.rmtree(draft)

    def _steps(self) -> list[int]:
        return [int(found[1]) for path in self._path.glob("step-*") if (found := _COMPLETE.fullmatch(path.name))]


def step_of(checkpoint: Path) -> int:
    """The step of a checkpoint that `Directory.last` gave."""
    return int(checkpoint.name.removeprefix("step-"))


def rank_file(checkpoint: Path, rank: int) -> Path:
    """Each rank writes one of these into every checkpoint."""
    return checkpoint / f"rank-{rank}.pt"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        # Some network file systems cannot sync a directory.
        if not path.is_dir():
            raise
    finally:
        os.close(descriptor)
