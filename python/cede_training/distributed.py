"""Saving on request for a plain PyTorch loop, on one rank or under `torch.distributed`::

for step, batch in batches(loader, "checkpoints", epochs=3, model=model, optimizer=optimizer):
    ...
"""

from __future__ import annotations

import itertools
import os
import signal
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch

import cede

from . import _random, _ranks
from ._directory import Directory, rank_file
from ._exchange import Exchange, check_save_every

Batch = TypeVar("Batch")

_SHARED_FILE = "shared.pt"

_used_directories: set[str] = set()


def batches(
    loader: Iterable[Batch],
    directory: str | os.PathLike[str],
    *,
    epochs: int = 1,
    accumulate: int = 1,
    save_every: int = 0,
    contents: Sequence[str] = (),
    **parts: Any,
) -> Iterator[tuple[int, Batch]]:
    """Yields each batch with the number of batches before it, from where the last checkpoint left off.

    `parts` are what to save: anything with `state_dict` and `load_state_dict`. `loader` is any iterable, such as
    `range(steps)`, and must give every rank the same number of batches. Its sampler is told each epoch.

    Saves fall between batches: when cede asks, on SIGTERM and after every `save_every` batches. If gradients
    are accumulated, they wait until the number of batches is a multiple of `accumulate`. Reports list the names
    of the parts, `data-position`, `rng` and any further `contents`.

    One call covers the whole training, and a second call with the same directory is an error. Do what ends an
    epoch, such as validating, in the loop when `(step + 1) % len(loader) == 0`. Saves wait until that is done.
    """
    if not parts:
        raise ValueError("there is nothing to save; name the parts, as in model=model, optimizer=optimizer")
    for name, part in parts.items():
        if not _has_state(part):
            raise TypeError(f"{name} has no state_dict and load_state_dict; pass the object, not its state")
    if not isinstance(accumulate, int) or accumulate < 1:
        raise ValueError(f"accumulate is {accumulate!r}; give the number of batches in an optimizer step")
    check_save_every(save_every)
    checkpoints, data = Directory(directory), _Data(loader, epochs)
    _use_once(directory)
    if not cede.is_inside():
        return data.batches()
    listed = [*parts, "data-position", "rng", *contents]
    exchange = Exchange(listed, save_every=save_every, own_handler=signal.getsignal(signal.SIGTERM))
    return _saving_batches(data, parts, checkpoints, exchange, accumulate)


def _use_once(directory: str | os.PathLike[str]) -> None:
    """It holds outside cede too, so that the mistake shows before the program is submitted."""
    path = os.path.realpath(directory)
    if path in _used_directories:
        raise ValueError(
            f"this process has already called batches with {directory}, and under cede a second call would go back "
            "to the last checkpoint there; call it once with epochs=N, or give each training its own directory"
        )
    _used_directories.add(path)


def _saving_batches(
    data: _Data, parts: dict[str, Any], checkpoints: Directory, exchange: Exchange, accumulate: int
) -> Iterator[tuple[int, Any]]:
    if last := checkpoints.last():
        _load(last, data, parts)
    remaining = data.batches()
    # Finding the place in the data is part of the restore, whose time cede measures.
    data.start_epoch()
    try:
        exchange.begin(data.step)
        for numbered in remaining:
            yield numbered
            if data.step % accumulate == 0 and exchange.should_save(data.step):
                with checkpoints.writing(data.step) as draft:
                    _save(draft, data, parts)
                exchange.saved(data.step)
        exchange.end()
    finally:
        exchange.close()


class _Data:
    """A loader's batches over all epochs, and the place in them."""

    def __init__(self, loader: Iterable[Any], epochs: int) -> None:
        self.step = 0
        self._loader, self._epochs = loader, epochs
        self._epoch = self._taken = 0
        self._iterator: Iterator[Any] | None = None
        self._random_at_epoch_start: _random.State = {}
        self._loaded: dict[str, Any] | None = None

    def batches(self) -> Iterator[tuple[int, Any]]:
        while self._epoch < self._epochs:
            for batch in self.start_epoch():
                self.step, self._taken = self.step + 1, self._taken + 1
                yield self.step - 1, batch
            self._epoch, self._taken, self._iterator = self._epoch + 1, 0, None

    def start_epoch(self) -> Iterator[Any]:
        """The rest of the epoch. Calling it again changes nothing."""
        if self._iterator is not None:
            return self._iterator
        loader: Any = self._loader
        batch_sampler = getattr(loader, "batch_sampler", None)
        for sampler in (getattr(loader, "sampler", None), batch_sampler, getattr(batch_sampler, "sampler", None)):
            if sampler is not None and hasattr(sampler, "set_epoch"):
                sampler.set_epoch(self._epoch)
        loaded, self._loaded = self._loaded, None
        if loaded is not None:
            # The same random state shuffles the epoch as it was shuffled before.
            _random.restore(loaded["random_at_epoch_start"], [loader])
            if "loader" in loaded:
                loader.load_state_dict(loaded["loader"])
        self._random_at_epoch_start = _random.capture([loader])
        self._iterator = iterator = iter(self._loader)
        if loaded is not None:
            for _ in itertools.islice(iterator, 0 if "loader" in loaded else self._taken):
                pass
            _random.restore(loaded["random"], [loader])
        return iterator

    def state_dict(self) -> dict[str, Any]:
        loader: Any = self._loader
        return {
            "place": (self.step, self._epoch, self._taken),
            "random_at_epoch_start": self._random_at_epoch_start,
            "random": _random.capture([loader]),
            **({"loader": loader.state_dict()} if _has_state(loader) else {}),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self._epoch, self._taken = state["place"]
        self._loaded = state


def _has_state(thing: object) -> bool:
    return hasattr(thing, "state_dict") and hasattr(thing, "load_state_dict")


def _same_on_all_ranks(parts: dict[str, Any]) -> set[str]:
    """The names of the models that DistributedDataParallel keeps equal, and of their optimizers."""
    models = {
        name: part
        for name, part in parts.items()
        if isinstance(part, torch.nn.parallel.DistributedDataParallel) and part.process_group.size() == _ranks.size()
    }
    weights = {id(weight) for model in models.values() for weight in model.parameters()}
    return set(models) | {
        name
        for name, part in parts.items()
        # An optimizer from elsewhere may shard its state.
        if isinstance(part, torch.optim.Optimizer)
        and type(part).__module__.startswith("torch.optim.")
        and all(id(weight) in weights for group in part.param_groups for weight in group["params"])
    }


def _save(draft: Path, data: _Data, parts: dict[str, Any]) -> None:
    shared = _same_on_all_ranks(parts)
    own = {name: part.state_dict() for name, part in parts.items() if name not in shared}
    torch.save({"data": data.state_dict(), "parts": own}, rank_file(draft, _ranks.rank()))
    if _ranks.rank() == 0:
        states = {name: parts[name].state_dict() for name in shared}
        torch.save({"ranks": _ranks.size(), "parts": states}, draft / _SHARED_FILE)


def _load(checkpoint: Path, data: _Data, parts: dict[str, Any]) -> None:
    start_afresh = f"or remove {checkpoint} to start afresh"
    shared = torch.load(checkpoint / _SHARED_FILE, map_location="cpu", weights_only=True)
    if shared["ranks"] != _ranks.size():
        raise ValueError(
            f"the checkpoint is of {shared['ranks']} ranks and this run has {_ranks.size()}; "
            f"run with {shared['ranks']}, {start_afresh}"
        )
    own = torch.load(rank_file(checkpoint, _ranks.rank()), map_location="cpu", weights_only=True)
    states = {**shared["parts"], **own["parts"]}
    if missing := [name for name in parts if name not in states]:
        raise ValueError(f"the checkpoint has no {', '.join(missing)}; pass only {', '.join(states)}, {start_afresh}")
    for name, part in parts.items():
        part.load_state_dict(states[name])
    data.load_state_dict(own["data"])
