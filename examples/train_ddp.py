"""A plain PyTorch loop on several ranks, which ends with the same weights however often cede stops it.

cede submit --gpus 2 --checkpoint-time 5s -- torchrun --nproc-per-node 2 examples/train_ddp.py checkpoints
"""

from __future__ import annotations

import argparse
import hashlib
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from cede_training.distributed import batches


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("checkpoints")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--step-seconds", type=float, default=0.1)
    options = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    inputs = torch.randn(128, 4)
    data = TensorDataset(inputs, inputs.sum(1, keepdim=True).sin())
    loader = DataLoader(data, batch_size=4, sampler=DistributedSampler(data), num_workers=1)
    network = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, 1))
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
    # Each rank drops out units of its own.
    torch.manual_seed(dist.get_rank())

    for step, (x, y) in batches(
        loader, options.checkpoints, epochs=options.epochs, model=model, optimizer=optimizer, scheduler=scheduler
    ):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
        scheduler.step()
        time.sleep(options.step_seconds)
        if dist.get_rank() == 0:
            print("step", step + 1, flush=True)

    if dist.get_rank() == 0:
        weights = [weight.tolist() for weight in model.parameters()]
        print("weights", hashlib.sha256(repr(weights).encode()).hexdigest())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
