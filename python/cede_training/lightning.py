"""Saving on request for Lightning::

trainer = Trainer(callbacks=[SaveOnRequest("checkpoints")])
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

import cede

from . import _random, _ranks
from ._directory import Directory, rank_file, step_of
from ._exchange import Exchange, check_save_every

# Lightning is published under two names, and a Trainer expects callbacks from its own.
if TYPE_CHECKING or "lightning.pytorch" in sys.modules:
    import lightning.pytorch as pl
elif "pytorch_lightning" in sys.modules or importlib.util.find_spec("lightning") is None:
    import pytorch_lightning as pl
else:
    import lightning.pytorch as pl

_TRAINER_FILE = "trainer.ckpt"
_CONTENTS = ("model", "optimizer", "scheduler", "data-position", "rng")


class SaveOnRequest(pl.Callback):
    """Saves in `directory` when cede asks, on SIGTERM and after every `save_every` steps. `fit` resumes from there.

    Reports list the model, optimizer, scheduler, data-position, rng and any further `contents`.
    """

    def __init__(self, directory: str | os.PathLike[str], *, save_every: int = 0, contents: Sequence[str] = ()) -> None:
        self._checkpoints = Directory(directory)
        self._save_every, self._contents = check_save_every(save_every), [*_CONTENTS, *contents]
        # It is None outside cede and outside `fit`, and so whenever a launcher pickles the callback.
        self._exchange: Exchange | None = None
        self._place = _Place()
        self._resumed_from: Path | None = None
        self._has_put_off_a_save = False

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage != "fit" or not cede.is_inside():
            return
        own_handler = signal.getsignal(signal.SIGTERM)
        self._exchange = Exchange(self._contents, save_every=self._save_every, own_handler=own_handler)
        self._place, self._resumed_from = _Place(), None
        if last := self._checkpoints.last():
            self._resume_from(last, trainer._checkpoint_connector)

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        if self._exchange:
            self._place.fit_starts()

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if not self._exchange:
            return
        if self._resumed_from:
            # A rank that has joined since takes the first rank's place in its own data.
            own = rank_file(self._resumed_from, _ranks.rank())
            file = own if own.exists() else rank_file(self._resumed_from, 0)
            self._place.go_to(torch.load(file, weights_only=True), trainer)
        # This replaces Lightning's SIGTERM handler, whose broadcast can cross a rank's other collectives.
        self._exchange.begin(trainer.global_step)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if self._exchange:
            self._place.epoch_starts(trainer)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        loop = trainer.fit_loop.epoch_loop
        # A checkpoint holds no accumulated gradients.
        if not self._exchange or loop._should_accumulate() or not self._exchange.should_save(trainer.global_step):
            return
        # Resumed from here, Lightning would leave out the validation or the end of the epoch that comes next.
        is_awkward = trainer.is_last_batch or loop._should_check_val_fx(trainer.fit_loop._data_fetcher)
        self._has_put_off_a_save = not self._has_put_off_a_save and bool(_ranks.highest(int(is_awkward)))
        if not self._has_put_off_a_save:
            self._save(trainer, self._exchange, 0 if trainer.is_last_batch else batch_idx + 1)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        if self._exchange:
            if self._exchange.should_save(trainer.global_step):
                self._save(trainer, self._exchange, 0)
            self._exchange.end()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "fit")

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._exchange and stage == "fit":
            self._exchange.close()
            self._exchange = None

    def _resume_from(self, checkpoint: Path, connector: Any) -> None:
        """Lightning has chosen what to load before it calls any callback, so this steps in where it loads.

        Its choice stands only if it is of a higher step. File times say nothing, since a copy is new.
        """

        def resume_start(chosen: Any = None, *args: Any, **kwargs: Any) -> None:
            del connector.resume_start
            # The file that the first run started from need not be there any more.
            with contextlib.suppress(FileNotFoundError):
                connector.resume_start(chosen, *args, **kwargs)
            if connector._loaded_checkpoint.get("global_step", 0) <= step_of(checkpoint):
                # Two checkpoints may not fit in memory.
                connector._loaded_checkpoint = {}
                self._resumed_from = checkpoint
                connector.resume_start(str(checkpoint / _TRAINER_FILE), *args, **kwargs)

        connector.resume_start = resume_start

    def _save(self, trainer: Any, exchange: Exchange, batches_taken: int) -> None:
        with self._checkpoints.writing(trainer.global_step) as draft:
            torch.save(self._place.state(trainer, batches_taken), rank_file(draft, _ranks.rank()))
            trainer.save_checkpoint(draft / _TRAINER_FILE, weights_only=False)
            if isinstance(trainer.strategy.checkpoint_io, pl.plugins.AsyncCheckpointIO):
                # This waits for the write. The plugin starts again at its next save.
                trainer.strategy.checkpoint_io.teardown()
        exchange.saved(trainer.global_step)


class _Place:
    """One rank's place in the epoch's data. Lightning alone would give a resumed epoch its first batches again."""

    def __init__(self) -> None:
        # The shuffle depends on the random state when the loader's iterator is made, or at its first batch.
        self._random_at_iterator: _random.State | None = None
        self._random_at_first_batch: _random.State | None = None
        # Lightning makes a run's first iterator before the epoch starts, and the later ones after.
        self._has_iterator_for_next_epoch = True

    def fit_starts(self) -> None:
        self._random_at_iterator = _random.capture([])

    def epoch_starts(self, trainer: Any) -> None:
        now = _random.capture(_loaders(trainer))
        if self._has_iterator_for_next_epoch:
            self._random_at_first_batch = now
        else:
            self._random_at_iterator, self._random_at_first_batch = now, None
        self._has_iterator_for_next_epoch = False

    def state(self, trainer: Any, batches_taken: int) -> dict[str, Any]:
        now = _random.capture(_loaders(trainer))
        return {
            "batches_taken": batches_taken,
            "random_at_iterator": self._random_at_iterator if batches_taken else now,
            "random_at_first_batch": self._random_at_first_batch if batches_taken else None,
            "random": now,
        }

    def go_to(self, state: dict[str, Any], trainer: Any) -> None:
        loop, loaders, taken = trainer.fit_loop, _loaders(trainer), state["batches_taken"]
        self._random_at_iterator = state["random_at_iterator"]
        self._random_at_first_batch = state["random_at_first_batch"]
        self._has_iterator_for_next_epoch = taken == 0
        # Lightning restores loaders that keep their own state.
        if all(hasattr(loader, "load_state_dict") for loader in loaders):
            _random.restore(state["random"], loaders)
            return
        for loader in loaders:
            for owner in (loader, getattr(loader, "batch_sampler", None)):
                sampler: Any = getattr(owner, "sampler", None)
                if hasattr(sampler, "set_epoch"):
                    sampler.set_epoch(trainer.current_epoch)
        _random.restore(state["random_at_iterator"], loaders)
        fetcher = iter(loop._data_fetcher)
        if taken:
            if self._random_at_first_batch:
                _random.restore(self._random_at_first_batch, loaders)
            # Lightning adds the batches of the earlier run to this count itself.
            fetched = fetcher.fetched
            for _ in range(taken):
                next(fetcher, None)
            fetcher.fetched = fetched
            _random.restore(state["random"], loaders)


def _loaders(trainer: Any) -> list[Any]:
    return list(trainer.fit_loop._combined_loader.flattened)
