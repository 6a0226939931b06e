"""Lightning on several ranks, which ends with the same weights however often cede stops it.

cede submit --gpus 2 --checkpoint-time 5s -- torchrun --nproc-per-node 2 examples/train_lightning.py checkpoints
"""

from __future__ import annotations

import argparse
import hashlib
import os
import time
from typing import Any

import lightning.pytorch as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from cede_training.lightning import SaveOnRequest


class Model(pl.LightningModule):
    def __init__(self, step_seconds: float) -> None:
        super().__init__()
        self.step_seconds = step_seconds
        self.network = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, 1))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.mse_loss(self.network(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("loss", self.training_step(batch), sync_dist=True)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        time.sleep(self.step_seconds)
        if self.global_rank == 0:
            print("step", self.global_step + 1, flush=True)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), lr=0.01)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("checkpoints")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--step-seconds", type=float, default=0.1)
    options = parser.parse_args()

    pl.seed_everything(0)
    inputs = torch.randn(144, 4)
    targets = inputs.sum(1, keepdim=True).sin()
    training = DataLoader(TensorDataset(inputs[:128], targets[:128]), batch_size=2, shuffle=True, num_workers=1)
    validation = DataLoader(TensorDataset(inputs[128:], targets[128:]), batch_size=8)
    model = Model(options.step_seconds)
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=int(os.environ.get("LOCAL_WORLD_SIZE", "1")),
        max_epochs=options.epochs,
        accumulate_grad_batches=2,
        callbacks=[SaveOnRequest(options.checkpoints)],
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, training, validation)

    if trainer.is_global_zero:
        weights = [weight.tolist() for weight in model.parameters()]
        print("weights", hashlib.sha256(repr(weights).encode()).hexdigest())


if __name__ == "__main__":
    main()
