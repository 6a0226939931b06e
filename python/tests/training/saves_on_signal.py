"""A program that knows nothing of cede. It saves on USR1, and goes on."""

import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

asked = False


def note(number, frame):
    global asked
    asked = True
    os.write(1, b"a rank got the signal\n" if os.getpid() == main else b"a loader got the signal\n")


main = os.getpid()
signal.signal(signal.SIGUSR1, note)
dist.init_process_group("gloo")
checkpoint = Path("last.ckpt")
start = int(checkpoint.read_text()) if checkpoint.exists() else 0
for step in DataLoader(range(start + 1, 101), batch_size=None, num_workers=1):
    time.sleep(0.1)
    ranks_asked = torch.tensor(int(asked))
    dist.all_reduce(ranks_asked)
    if dist.get_rank() == 0:
        print("step", step, flush=True)
    if ranks_asked == dist.get_world_size():
        asked = False
        if dist.get_rank() == 0:
            checkpoint.write_text(str(step))
dist.destroy_process_group()
