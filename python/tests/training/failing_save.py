"""Runs an example. If the file `fail` exists, the next save is cut short half way on rank 1, as that file says."""

import os
import runpy
import signal
import sys
from pathlib import Path

import torch

save = torch.save


def failing_save(state, file, *arguments, **options):
    save(state, file, *arguments, **options)
    if os.environ["RANK"] == "1" and Path("fail").exists():
        how = Path("fail").read_text()
        Path("fail").unlink()
        os.truncate(file, os.path.getsize(file) // 2)
        if how == "kill":
            signal.raise_signal(signal.SIGKILL)
        raise OSError("the disk is full")


torch.save = failing_save
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
