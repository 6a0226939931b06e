"""The state of the random generators that shuffle data and drop units out."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterable
from typing import Any

import torch

State = dict[str, Any]


def capture(loaders: Iterable[object]) -> State:
    """Holds only what `torch.load` reads with `weights_only`."""
    state: State = {
        "python": random.getstate(),
        "torch": torch.get_rng_state(),
        "loaders": [generator.get_state() for generator in _generators(loaders)],
    }
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    if numpy := sys.modules.get("numpy"):
        kind, keys, *rest = numpy.random.get_state()
        state["numpy"] = (kind, keys.tolist(), *rest)
    return state


def restore(state: State, loaders: Iterable[object]) -> None:
    random.setstate(state["python"])
    torch.set_rng_state(state["torch"])
    for at, generator in enumerate(_generators(loaders)):
        if at < len(state["loaders"]):
            generator.set_state(state["loaders"][at])
        else:
            # The state is from before this loader was made.
            generator.manual_seed(generator.initial_seed())
    if "cuda" in state and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])
    if "numpy" in state and (numpy := sys.modules.get("numpy")):
        numpy.random.set_state(state["numpy"])


def _generators(loaders: Iterable[object]) -> list[torch.Generator]:
    owners = [owner for loader in loaders for owner in (loader, getattr(loader, "sampler", None))]
    found = (getattr(owner, "generator", None) for owner in owners)
    return [generator for generator in found if isinstance(generator, torch.Generator)]
