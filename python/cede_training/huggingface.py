"""Saving on request for the Hugging Face Trainer::

trainer.train(resume_from_checkpoint=attach(trainer))
"""

from __future__ import annotations

import functools
import json
import logging
import re
import shutil
import signal
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

import cede

from . import _ranks
from ._exchange import Exchange

_log = logging.getLogger("cede")

_CONTENTS = ("model", "optimizer", "scheduler", "rng")
# Written into a checkpoint once every rank has finished it.
_COMPLETE_MARK = "cede-complete"
# `enable_jit_checkpoint` keeps this in a checkpoint while it writes.
_INCOMPLETE_MARK = "checkpoint-is-incomplete.txt"


def attach(trainer: Any, *, contents: Sequence[str] = ()) -> str | None:
    """Adds `SaveOnRequest` to a Trainer, and returns its last complete checkpoint. Outside cede it returns None."""
    if not cede.is_inside():
        return None
    trainer.pop_callback(SaveOnRequest)
    trainer.add_callback(SaveOnRequest(contents=contents))
    directory = Path(trainer.args.output_dir)
    step = _ranks.highest(_last_complete_step(directory) if _ranks.rank() == 0 else -1)
    if trainer.args.should_save:
        _set_aside_after(step, directory)
    if step < 0:
        return None
    last = directory / f"checkpoint-{step}"
    if not last.is_dir():
        raise FileNotFoundError(f"rank {_ranks.rank()} cannot see {last}. Put output_dir on storage that all share.")
    if trainer.args.device.type == "cpu":
        _allow_loading_to_numbered_cpu()
    return str(last)


class SaveOnRequest(TrainerCallback):
    """Has the Trainer save when cede asks and on SIGTERM, and reports all its checkpoints.

    A callback cannot make the Trainer resume, so use `attach`. Reports list the model, optimizer, scheduler,
    rng, data-position and any further `contents`.
    """

    def __init__(self, *, contents: Sequence[str] = ()) -> None:
        self._contents = [*_CONTENTS, *contents]
        self._exchange: Exchange | None = None
        self._has_put_off_a_save = False
        self._was_finished = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not cede.is_inside():
            return
        if args.save_only_model:
            raise ValueError("a checkpoint of only the model cannot be resumed; set save_only_model=False")
        if self._exchange:
            self._exchange.close()
        # The handler of `enable_jit_checkpoint` lets each rank pick its own step and tells no callback of its
        # save. The exchange takes its place, and makes the same checkpoint at an agreed step.
        own_handler = None if getattr(args, "enable_jit_checkpoint", False) else signal.getsignal(signal.SIGTERM)
        contents = self._contents if args.ignore_data_skip else [*self._contents, "data-position"]
        self._exchange = Exchange(contents, own_handler=own_handler)
        self._exchange.begin(state.global_step)
        self._was_finished = state.global_step >= state.max_steps

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Resumed at `max_steps` within an epoch, the Trainer takes one more step before it looks.
        if self._was_finished:
            kwargs["model"].zero_grad(set_to_none=True)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not self._exchange or not self._exchange.should_save(state.global_step):
            return
        # With this strategy an evaluation overrules the callback. So the save waits a step, and then comes first.
        if args.save_strategy == "best" and control.should_evaluate:
            if not self._has_put_off_a_save and not control.should_training_stop:
                self._has_put_off_a_save = True
                return
            control.should_evaluate = False
        control.should_save = True

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not self._exchange:
            return
        self._has_put_off_a_save = False
        _ranks.wait_for_all()
        checkpoint = Path(args.output_dir) / f"checkpoint-{state.global_step}"
        # The trials of a hyperparameter search save elsewhere.
        if args.should_save and checkpoint.is_dir():
            (checkpoint / _COMPLETE_MARK).touch()
        self._exchange.saved(state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._exchange:
            self._exchange.end()
            self._exchange = None


@functools.cache
def _allow_loading_to_numbered_cpu() -> None:
    """With several ranks on CPU the Trainer loads its optimizer to `cpu:0`, a name that `torch.load` refuses."""
    # Any priority will do that PyTorch's own, all below 30, do not use.
    torch.serialization.register_package(
        97, lambda storage: None, lambda storage, location: storage if location.startswith("cpu:") else None
    )


def _checkpoints(directory: Path) -> dict[int, Path]:
    named = ((re.fullmatch(r"checkpoint-([0-9]+)", path.name), path) for path in directory.glob("checkpoint-*"))
    return {int(found[1]): path for found, path in named if found and path.is_dir()}


def _last_complete_step(directory: Path) -> int:
    """-1 if there is none."""
    intact = {step: path for step, path in _checkpoints(directory).items() if _is_intact(path)}
    # Each rank writes its random state last. That vouches for a checkpoint that was made without the callback.
    complete = [
        step
        for step, path in intact.items()
        if (path / _COMPLETE_MARK).exists() or len(list(path.glob("rng_state*.pth"))) >= _ranks.size()
    ]
    # If none is vouched for, they may be of a run with fewer ranks.
    return max(complete or intact, default=-1)


def _is_intact(checkpoint: Path) -> bool:
    """Whether the first rank finished it, and no file of PyTorch's is cut short."""
    try:
        json.loads((checkpoint / "trainer_state.json").read_bytes())
    except (OSError, ValueError):
        return False
    archives = [path for name in ("optimizer.pt", "scheduler.pt", "rng_state*.pth") for path in checkpoint.glob(name)]
    return not (checkpoint / _INCOMPLETE_MARK).exists() and all(zipfile.is_zipfile(path) for path in archives)


def _set_aside_after(step: int, directory: Path) -> None:
    """A later save must not mix with the remains of a failed one, nor `save_total_limit` count them."""
    for later, path in _checkpoints(directory).items():
        if later > step:
            aside = path.with_name(f"incomplete-{path.name}")
            _log.warning("%s is incomplete, and is now %s", path, aside.name)
            shutil.rmtree(aside, ignore_errors=True)
            path.rename(aside)
