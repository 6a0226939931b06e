"""The loop of `cede.Session` on two ranks. Its argument says which ranks use the session, and how.

It runs until the file `finish` exists. Each rank notes the steps at which it saves in `saves-RANK`.
"""

import itertools
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import cede

style = sys.argv[1]
session = cede.Session() if style == "made-before-the-group" else None
dist.init_process_group("gloo")
rank = dist.get_rank()
if session is None and (rank == 0 or style != "only-rank-0-has-one"):
    session = cede.Session()
is_alone = style.startswith("only-rank-0")
reporters = {"rank-0-reports": [0], "rank-1-reports": [1]}.get(style, [0, 1])
if session:
    session.restored(0)

for step in itertools.count(1):
    finished = torch.tensor(int(Path("finish").exists()))
    dist.all_reduce(finished)
    if finished:
        break
    if rank == 0:
        print("step", step, flush=True)
    # Nearly every request now arrives after rank 0 has looked for one and before rank 1 has.
    time.sleep(0.05 * rank)
    if (rank == 0 or not is_alone) and session.should_save():
        with open(f"saves-{rank}", "a") as saves:
            print(step, file=saves)
        if not is_alone:
            dist.barrier()
        if rank in reporters:
            session.saved(step, ["model"])
dist.destroy_process_group()
