"""The three ways to get the Python side: a wheel, a git URL and a copy of one file."""

import shutil
import subprocess
import sys
from importlib import metadata

import pytest
import tomllib
from support import REPOSITORY

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


@pytest.fixture
def source(tmp_path):
    """A copy to build in, since a build leaves files behind."""
    source = tmp_path / "source"
    shutil.copytree(REPOSITORY / "python", source / "python")
    for name in ("pyproject.toml", "LICENSE"):
        shutil.copy(REPOSITORY / name, source)
    return source


def run_alone(directory, code, environment=None):
    """Runs Python with only the standard library and that directory to import from."""
    command = [sys.executable, "-E", "-S", "-B", "-c", code]
    return subprocess.check_output(command, cwd=directory, env=environment, text=True).strip()


def check_installed(site):
    assert run_alone(site, "import cede, cede_training; print(cede.Session().should_save())") == "False"
    modules = {path.name for path in (REPOSITORY / "python/cede_training").glob("*.py")}
    assert {path.name for path in (site / "cede_training").glob("*.py")} == modules
    [package] = metadata.distributions(path=[str(site)])
    workspace = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["workspace"]["package"]
    assert (package.name, package.version, package.requires) == ("cede", workspace["version"], None)


def test_pip_installs_a_wheel(source, tmp_path):
    subprocess.run([*PIP, "wheel", "--wheel-dir", tmp_path, source], check=True)
    [wheel] = tmp_path.glob("cede-*-py3-none-any.whl")
    subprocess.run([*PIP, "install", "--no-index", "--target", tmp_path / "site", wheel], check=True)
    check_installed(tmp_path / "site")


def test_pip_installs_from_a_git_url(source, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Add all"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    subprocess.run([*PIP, "install", "--target", tmp_path / "site", f"git+{source.as_uri()}"], check=True)
    check_installed(tmp_path / "site")


def test_the_file_works_when_it_is_copied_alone(tmp_path, stand_in):
    shutil.copy(REPOSITORY / "python/cede.py", tmp_path)
    stand_in.ask()
    program = """
import cede, time
session = cede.Session()
session.restored(0)
while not session.should_save():
    time.sleep(0.01)
print(session.saved(7, ["model"]), session.should_save())
"""
    assert run_alone(tmp_path, program, stand_in.environment) == "True False"
    assert stand_in.restores == [{"step": 0}]
    assert stand_in.checkpoints == [{"step": 7, "contents": ["model"], "finished": True}]
