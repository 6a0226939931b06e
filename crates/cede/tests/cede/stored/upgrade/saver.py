"""A job that hears a request to save, and answers it only once the file `save` exists. A second run finishes."""

import time
from pathlib import Path

import cede

STEP = 7


def wait_until(holds):
    while not holds():
        time.sleep(0.02)


session, checkpoint = cede.Session(), Path("checkpoint")
if checkpoint.exists():
    print("restored", session.restored(STEP))
else:
    print("began", flush=True)
    wait_until(session.should_save)
    print("asked", flush=True)
    wait_until(Path("save").exists)
    checkpoint.touch()
    session.saved(STEP, ["model"])
    wait_until(lambda: False)
