"""The few collectives that the helpers need. Without a process group there is one rank."""

from __future__ import annotations

import torch
import torch.distributed as dist


def rank() -> int:
    return int(dist.get_rank()) if size() > 1 else 0


def size() -> int:
    return int(dist.get_world_size()) if dist.is_available() and dist.is_initialized() else 1


def highest(number: int) -> int:
    """The highest number that any rank gives. Every rank must call it."""
    if size() == 1:
        return number
    backend = str(dist.get_backend())
    # A group that has a CPU backend spares the GPU a wait for its queued work.
    device = "cuda" if "nccl" in backend and "cpu:" not in backend else "cpu"
    numbers = torch.tensor([number], device=device)
    dist.all_reduce(numbers, op=dist.ReduceOp.MAX)
    return int(numbers.item())


def wait_for_all() -> None:
    highest(0)
