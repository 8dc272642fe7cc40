"""Muntin as a user gets it: installed outside the checkout, with only the dependencies that it declares."""

import csv
import json
import shlex
import shutil
import subprocess
import sys
import urllib.request
import venv
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from scripts.local import free_port, wait_until
from tests.support.programs import require

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, check=False, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("environment")
    venv.create(home, symlinks=True)
    return home


def wheel(folder):
    run(*PIP, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, ROOT)
    (built,) = folder.glob("muntin-*.whl")
    return built


def git_url(folder):
    """A repository of the work tree as it is now, so that what .gitignore hides is missing here too."""
    git = [require("git"), "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".gitignore", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "A copy")
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_init_and_every_command_that_it_suggests_work_when_installed_from(package, environment, tmp_path):
    (source := tmp_path / "source").mkdir()
    pip = [*PIP, "--python", environment / "bin" / "python"]
    run(*pip, "uninstall", "--yes", "muntin")
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "requirements" / "dev.txt", package(source))
    shutil.rmtree(source)

    port = free_port()
    user = {"PATH": str(environment / "bin"), "HOME": str(tmp_path), "MUNTIN_PORT": str(port)}
    assert run("python", "-c", "import muntin; print(muntin.__file__)", env=user).startswith(str(environment))

    advice = run("muntin", "init", "my project", cwd=tmp_path, env=user)
    (_, folder), *commands = [shlex.split(line) for line in advice.splitlines() if line.startswith("  ")]
    there = {"cwd": tmp_path / folder, "env": user}
    *finishing, serve = commands
    printed = {command[1]: run(*command, **there) for command in finishing}
    assert "payments_7d" in printed["plan"]
    assert "payments_7d" in printed["get"]

    events, training = (read_csv(tmp_path / folder / name) for name in ("events.csv", "training.csv"))
    assert len(training) == len(read_csv(tmp_path / folder / "queries.csv"))
    assert [int(row["payments_7d"]) for row in training] == [paid(events, row["user"], row["ts"]) for row in training]

    at = "2025-03-08T12:00:00Z"
    with subprocess.Popen(serve, **there) as server:
        try:
            body = json.dumps({"rows": [{"user": "u1"}], "features": ["payments_7d"], "at": at}).encode()
            url = f"http://127.0.0.1:{port}"
            wait_until(lambda: server.poll() is not None or fetch(f"{url}/readyz") is not None, ignoring=(OSError,))
            assert json.loads(fetch(f"{url}/v1/features", body))["rows"] == [{"payments_7d": paid(events, "u1", at)}]
            assert b"<html" in fetch(url)
        finally:
            server.terminate()


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def paid(events, user, at):
    """The user's paid payments in the week before `at`."""
    times = [datetime.fromisoformat(row["ts"]) for row in events if (row["user"], row["status"]) == (user, "paid")]
    return sum(timedelta(0) < datetime.fromisoformat(at) - time <= timedelta(days=7) for time in times)


def fetch(url, body=None):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, body, {"Content-Type": "application/json"}), timeout=300) as answer:
        return answer.read()
