"""A stand-in for cede's side of the checkpoint exchange, with which a test decides when a request opens."""

import http.server
import json
import os
import threading
import urllib.parse

import pytest


class StandIn(http.server.ThreadingHTTPServer):
    def __init__(self, token_file):
        super().__init__(("127.0.0.1", 0), Handler)
        token_file.write_text("secret")
        self.environment = {
            **os.environ,
            "CEDE_URL": f"http://127.0.0.1:{self.server_port}",
            "CEDE_WORKLOAD": "vision/train",
            "CEDE_TOKEN_FILE": str(token_file),
        }
        self.changed = threading.Condition()
        self.request, self.requests = None, 0
        self.checkpoints, self.restores = [], []

    def ask(self):
        with self.changed:
            self.request = self.requests = self.requests + 1
            self.changed.notify_all()

    def withdraw(self):
        with self.changed:
            self.request = None
            self.changed.notify_all()

    def handle_error(self, request, client_address):
        """Programs end in the middle of their long polls."""


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        query = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.path).query))
        seen, server = int(query["seen"]) if "seen" in query else None, self.server
        with server.changed:
            server.changed.wait_for(lambda: server.request != seen, int(query["wait"]))
            request = server.request
        self.answer({"request": request and {"id": request}})

    def do_POST(self):
        report = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/checkpoints"):
            self.server.withdraw()
            self.server.checkpoints.append(report)
        else:
            self.server.restores.append(report)
        self.answer(None)

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        """Keeps the tests' output clear."""


@pytest.fixture
def stand_in(tmp_path):
    with StandIn(tmp_path / "token") as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
