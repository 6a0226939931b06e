"""A job that waits to be asked to save, and then exits in the way that its argument names. A second run finishes."""

import json
import os
import signal
import sys
import time
import urllib.request
from datetime import datetime
from pathlib import Path


def call(route, body=None):
    url = f"{os.environ['CEDE_URL']}/api/v1/workloads/{os.environ['CEDE_WORKLOAD']}/{route}"
    token = Path(os.environ["CEDE_TOKEN_FILE"]).read_text()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    data = body and json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(url, data, headers)) as answer:
        return json.loads(answer.read() or "null")


def wait_until(holds):
    while not holds():
        time.sleep(0.02)


if Path("ran").exists():
    print("finished")
    sys.exit(7)
Path("ran").touch()
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(os.getpid(), flush=True)
request = None
while request is None:
    request = call("checkpoint-request?wait=30")["request"]
print("asked", flush=True)

way = sys.argv[1]
if way == "reports":
    call("checkpoints", {"step": 1, "contents": ["model"], "finished": True})
elif way == "raises":
    sys.stderr = None
    raise OSError("no space left")
elif way == "dies":
    os.kill(os.getpid(), signal.SIGUSR1)
elif way == "lingers":
    wait_until(Path("go").exists)
elif way == "trains-on":
    deadline = datetime.fromisoformat(request["deadline"][:19] + "+00:00").timestamp()
    wait_until(lambda: time.time() > deadline + 1)
