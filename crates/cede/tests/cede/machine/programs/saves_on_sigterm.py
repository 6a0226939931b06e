"""A job that needs its data loader in order to save on SIGTERM. It prints what each of the two hears."""

import json
import os
import signal
import sys
import time
import urllib.request
from pathlib import Path


def say(line):
    os.write(1, f"{line}\n".encode())


def loader(requests, batches):
    def leave(*_):
        say("loader left")
        os._exit(0)

    signal.signal(signal.SIGTERM, leave)
    while os.read(requests, 1):
        os.write(batches, b"b")


def report():
    url = f"{os.environ['CEDE_URL']}/api/v1/workloads/{os.environ['CEDE_WORKLOAD']}/checkpoints"
    token = Path(os.environ["CEDE_TOKEN_FILE"]).read_text()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    body = json.dumps({"step": 5, "contents": ["model"], "finished": True}).encode()
    urllib.request.urlopen(urllib.request.Request(url, body, headers)).close()


def load_batch():
    os.write(to_loader, b"r")
    assert os.read(from_loader, 1) == b"b"


(requests, to_loader), (from_loader, batches) = os.pipe(), os.pipe()
if os.fork() == 0:
    loader(requests, batches)
os.close(batches)
load_batch()
heard = []
signal.signal(signal.SIGTERM, lambda *_: heard.append("SIGTERM"))
say("ready")
while not heard:
    time.sleep(0.02)
# The save takes long enough for a second signal, or one to the loader, to show.
time.sleep(0.5)
if len(heard) > 1:
    say("signalled twice")
load_batch()
if "reports" in sys.argv:
    report()
say("saved")
