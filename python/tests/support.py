"""What the tests share."""

import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


def wait_until(what, condition, seconds=30):
    """Returns the condition's first true value."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, f"gave up waiting until {what}"
        time.sleep(0.02)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
