"""The example that needs no framework."""

import subprocess
import sys

from support import REPOSITORY


def test_it_ends_on_sigterm_by_a_handler_as_process_1_must(tmp_path):
    command = [sys.executable, REPOSITORY / "examples/train.py", tmp_path / "state.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as example:
        assert example.stdout.readline() == "starting at step 0\n"
        example.terminate()
        # Without a handler the status would be -15, and the kernel would not deliver the signal to process 1.
        assert example.wait(30) == 143
