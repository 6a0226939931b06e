"""A small network trained with Adam, which saves when cede asks and ends with the same weights however often it stops.

cede submit --checkpoint-time 1s -- env PYTHONPATH=python python3 examples/train.py state.json
"""

from __future__ import annotations

import argparse
import hashlib
import json
import math
import random
import signal
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import cede

HIDDEN = 8
SAMPLES = 64
CONTENTS = ["model", "optimizer", "data-position"]


@dataclass
class State:
    """Three weights for each hidden unit, Adam's two averages, and the place in the data."""

    weights: list[float] = field(default_factory=lambda: [math.sin(at + 1) for at in range(3 * HIDDEN)])
    mean: list[float] = field(default_factory=lambda: [0.0] * 3 * HIDDEN)
    variance: list[float] = field(default_factory=lambda: [0.0] * 3 * HIDDEN)
    step: int = 0

    def sample(self) -> float:
        epoch, position = divmod(self.step, SAMPLES)
        return random.Random(epoch).sample(range(SAMPLES), SAMPLES)[position] / SAMPLES * 4 - 2

    def learn(self) -> None:
        x = self.sample()
        units = [self.weights[3 * at : 3 * at + 3] for at in range(HIDDEN)]
        hidden = [math.tanh(scale * x + bias) for scale, bias, _ in units]
        error = sum(out * value for (_, _, out), value in zip(units, hidden)) - math.sin(2 * x)
        gradient: list[float] = []
        for (_, _, out), value in zip(units, hidden):
            inner = error * out * (1 - value * value)
            gradient += [inner * x, inner, error * value]
        self.step += 1
        for at, slope in enumerate(gradient):
            self.mean[at] = 0.9 * self.mean[at] + 0.1 * slope
            self.variance[at] = 0.999 * self.variance[at] + 0.001 * slope * slope
            mean, variance = self.mean[at] / (1 - 0.9**self.step), self.variance[at] / (1 - 0.999**self.step)
            self.weights[at] -= 0.01 * mean / (math.sqrt(variance) + 1e-8)


def main() -> None:
    # Process 1 of a container gets no signal that it has no handler for, and would hold its GPU until it is killed.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))

    parser = argparse.ArgumentParser()
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--step-seconds", type=float, default=0.01)
    options = parser.parse_args()

    session = cede.Session()
    state = State(**json.loads(options.checkpoint.read_text())) if options.checkpoint.exists() else State()
    session.restored(state.step)
    print(f"starting at step {state.step}", flush=True)
    while state.step < options.steps:
        state.learn()
        time.sleep(options.step_seconds)
        if session.should_save():
            draft = options.checkpoint.with_suffix(".new")
            draft.write_text(json.dumps(asdict(state)))
            draft.replace(options.checkpoint)
            session.saved(state.step, CONTENTS)
    print("weights", hashlib.sha256(repr(state.weights).encode()).hexdigest())


if __name__ == "__main__":
    main()
