"""A real `cede serve` with two virtual GPUs, and the training job `train` on it."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import support

HERE = Path(__file__).parent
EXAMPLES = support.REPOSITORY / "examples"
TORCHRUN = [sys.executable, HERE / "loopback_torchrun.py"]
SETTINGS = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONPATH": os.pathsep.join([str(support.REPOSITORY / "python"), str(EXAMPLES)]),
}
# A start imports PyTorch in three processes, which is slow on a busy machine.
PATIENCE_SECONDS = 300


def wait_until(what, condition):
    return support.wait_until(what, condition, PATIENCE_SECONDS)


def weights(log):
    [found] = re.findall(r"^weights (\w+)$", log, re.MULTILINE)
    return found


def steps(log):
    return [int(step) for step in re.findall(r"^step (\d+)$", log, re.MULTILINE)]


def lost_gpu_seconds(timeline):
    return int(re.search(r"lost (\d+) GPU-seconds", timeline["Released"])[1])


def restored_step(timeline):
    return int(re.search(r"restored step (\d+)", timeline["VictimRestored"])[1])


def run(command, directory, environment=os.environ):
    """Runs a command without a real server, and returns what it printed."""
    environment = {**environment, **SETTINGS}
    return subprocess.check_output(command, cwd=directory, env=environment, text=True, timeout=PATIENCE_SECONDS)


class Lab:
    def __init__(self, directory):
        self.directory = directory
        self.environment = {**os.environ, **SETTINGS, "CEDE_DATA_DIR": str(directory / "data")}
        self.binary = os.environ.get("CEDE_BINARY")
        assert self.binary, "run these tests with `cargo xtask training`"
        self.preemptors = 0
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        command = [self.binary, "serve", "--virtual-gpus", "2", "--listen", address]
        self.server = subprocess.Popen(command, env=self.environment)

    def set_up(self):
        wait_until("the server answers", lambda: self.server.poll() is not None or self.run("queue").returncode == 0)
        assert self.server.poll() is None
        # By default a job that has been stopped is left alone for minutes.
        settings = "apiVersion: cede.dev/v1alpha1\nkind: Settings\nmetadata: {name: cede}\nspec: {minRuntimeCap: 0s}"
        (self.directory / "settings.yaml").write_text(settings)
        self.cede("apply", "-f", "settings.yaml")

    def close(self):
        print(self.run("logs", "train").stdout)
        self.run("cancel", "train")
        self.run("wait", "train", "--timeout", "90s")
        self.server.terminate()
        self.server.wait()

    def run(self, *arguments):
        command = [self.binary, *arguments]
        return subprocess.run(
            command, cwd=self.directory, env=self.environment, capture_output=True, text=True, check=False
        )

    def cede(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def submit(self, flags, *command):
        self.cede("submit", "--name", "train", "--gpus", "2", "--priority", "low", *flags.split(), "--", *command)

    def log(self):
        return self.cede("logs", "train")

    def wait_for_steps(self, count):
        """Waits until the job has taken this many more steps."""
        goal = len(steps(self.log())) + count

        def has_got_there():
            assert self.run("wait", "train", "--timeout", "0s").returncode == 124, "the job has ended"
            return len(steps(self.log())) >= goal

        wait_until(f"{count} more steps are taken", has_got_there)

    def preempt(self):
        """Runs a more urgent job to its end."""
        self.preemptors += 1
        name = f"urgent-{self.preemptors}"
        self.cede("submit", "--name", name, "--gpus", "2", "--priority", "high", "--", "true")
        self.cede("wait", name, "--timeout", f"{PATIENCE_SECONDS}s")

    def finish(self):
        """Waits until the job has succeeded, and returns its log."""
        self.cede("wait", "train", "--timeout", f"{PATIENCE_SECONDS}s")
        return self.log()

    def timelines(self):
        """For each preemption, oldest first, the message of each of its steps."""
        preemptions = reversed(json.loads(self.cede("preemptions", "-o", "json")))
        return [{event["step"]: event["message"] for event in one["timeline"]} for one in preemptions]

    def listening_addresses(self):
        """The addresses on which the job's processes listen, in the kernel's notation."""
        mark, sockets = f"CEDE_DATA_DIR={self.directory / 'data'}".encode(), set()
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if mark in (process / "environ").read_bytes().split(b"\0"):
                    sockets |= {os.readlink(file) for file in (process / "fd").iterdir()}
            except OSError:
                continue
        tables = [table for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if table.exists()]
        rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
        return {row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}
