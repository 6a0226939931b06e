"""The helper away from a server. The tests of the `cede` binary run it against a real one."""

import socket
import subprocess
import sys

import pytest

import cede


def test_outside_cede_every_call_does_nothing(monkeypatch):
    monkeypatch.delenv("CEDE_URL", raising=False)
    session = cede.Session()
    assert (session.restored(0), session.should_save(), session.saved(1)) == (False, False, False)


def test_training_goes_on_when_cede_cannot_be_reached(monkeypatch, tmp_path, caplog):
    (tmp_path / "token").write_text("secret")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("CEDE_URL", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        monkeypatch.setenv("CEDE_WORKLOAD", "vision/job/train")
        monkeypatch.setenv("CEDE_TOKEN_FILE", str(tmp_path / "token"))
        session = cede.Session()
        assert (session.saved(1), session.should_save()) == (False, False)
        session.close()
    assert "cannot report to cede" in caplog.text


@pytest.mark.parametrize(
    ("command", "code"), [(["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill $$"], 143), (["/none"], 127)]
)
def test_the_wrapper_exits_as_its_program_did(command, code):
    wrapper = [sys.executable, cede.__file__, "--saved-file", "last.ckpt", "--", *command]
    assert subprocess.run(wrapper, env={"PATH": "/usr/bin:/bin"}, check=False).returncode == code
