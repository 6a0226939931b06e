"""Every way of using `cede.Session` on two ranks, in a job that is asked again and again and never stopped."""

import subprocess

import pytest
from lab import HERE, PATIENCE_SECONDS, SETTINGS, TORCHRUN, steps, wait_until

REQUESTS = 5


@pytest.mark.parametrize(
    "style",
    [
        "all-report",
        "made-before-the-group",
        "rank-0-reports",
        "rank-1-reports",
        "only-rank-0-asks",
        "only-rank-0-has-one",
    ],
)
def test_each_request_gets_one_save_and_one_report(stand_in, tmp_path, style):
    log = tmp_path / "log"

    def wait_for_steps():
        goal = len(steps(log.read_text())) + 3
        wait_until("it goes on", lambda: job.poll() is not None or len(steps(log.read_text())) >= goal)
        assert job.poll() is None

    command, environment = [*TORCHRUN, HERE / "session_loop.py", style], {**stand_in.environment, **SETTINGS}
    with log.open("w") as output, subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=output) as job:
        try:
            for _ in range(REQUESTS):
                wait_for_steps()
                stand_in.ask()
                wait_until("it reports", lambda: job.poll() is not None or stand_in.request is None)
            wait_for_steps()
            (tmp_path / "finish").touch()
            assert job.wait(PATIENCE_SECONDS) == 0
        finally:
            job.terminate()
    reported = [str(report["step"]) for report in stand_in.checkpoints]
    saves = [path.read_text().split() for path in tmp_path.glob("saves-*")]
    assert len(reported) == REQUESTS
    assert saves == [reported] * (1 if style.startswith("only") else 2)
