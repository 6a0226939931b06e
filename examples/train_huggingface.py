"""The Hugging Face Trainer on several ranks, which ends with the same weights however often cede stops it.

cede submit --gpus 2 --checkpoint-time 5s -- torchrun --nproc-per-node 2 examples/train_huggingface.py checkpoints
"""

from __future__ import annotations

import argparse
import hashlib
import time
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed

from cede_training.huggingface import attach


class Progress(TrainerCallback):
    def __init__(self, step_seconds: float) -> None:
        self.step_seconds = step_seconds

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        time.sleep(self.step_seconds)
        if state.is_world_process_zero:
            print("step", state.global_step, flush=True)


def make_trainer() -> Trainer:
    parser = argparse.ArgumentParser()
    parser.add_argument("checkpoints")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--step-seconds", type=float, default=0.1)
    parser.add_argument("--jit", action="store_true", help="set enable_jit_checkpoint")
    options = parser.parse_args()

    set_seed(0)
    texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (128, 8))]
    config = GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    arguments = TrainingArguments(
        output_dir=options.checkpoints,
        use_cpu=True,
        num_train_epochs=options.epochs,
        per_device_train_batch_size=4,
        learning_rate=0.01,
        dataloader_num_workers=1,
        save_strategy="no",
        enable_jit_checkpoint=options.jit,
        disable_tqdm=True,
    )
    return Trainer(GPT2LMHeadModel(config), arguments, train_dataset=texts, callbacks=[Progress(options.step_seconds)])


def main() -> None:
    trainer = make_trainer()
    trainer.train(resume_from_checkpoint=attach(trainer))

    if trainer.is_world_process_zero():
        weights = [weight.tolist() for weight in trainer.model.parameters()]
        print("weights", hashlib.sha256(repr(weights).encode()).hexdigest())


if __name__ == "__main__":
    main()
