"""Peers run in pinned environments of their own, so that they share no library with the product."""

import contextlib
import hashlib
import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.support.processes import PATIENCE, alive, running
from scripts.jars import CACHE
from scripts.local import wait_until

PEERS = Path(__file__).parents[1] / "peers"
NO_TELEMETRY = {"FEAST_USAGE": "False", "DO_NOT_TRACK": "1"}


def environment(name: str) -> Path:
    """Return the `bin` folder of a peer's environment, installing it on first use."""
    pins = PEERS / "requirements" / f"{name}.txt"
    home = CACHE / "peers" / f"{name}-{hashlib.sha256(pins.read_bytes()).hexdigest()[:12]}"
    installed = home / "installed"
    if not installed.exists():
        print(f"Installing {name} into {home}...", file=sys.stderr)
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, home], check=True)
        subprocess.run([*uv, "pip", "sync", "--python", home / "bin" / "python", pins], check=True)
        installed.touch()
    return home / "bin"


@dataclass(frozen=True)
class Peer:
    """A running script from benchmarks/peers, which reports through that folder's `protocol` module."""

    process: subprocess.Popen
    folder: Path

    def progress(self) -> dict[str, float]:
        """From a peer that uses `Panes`: its `updates` so far, and for how many seconds it has been `steady`."""
        alive(self.process)
        return json.loads((self.folder / "progress.json").read_text())

    def report(self) -> Any:
        """Ask for the peer's result, and wait for it."""
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()
        report = self.folder / "report.json"
        wait_until(lambda: alive(self.process) and report.exists(), "the peer's result", timeout=PATIENCE, every=0.01)
        return json.loads(report.read_text())


@contextlib.contextmanager
def started(name: str, folder: Path, settings: Mapping[str, Any]) -> Iterator[Peer]:
    """Run benchmarks/peers/on_<name>.py in its environment, with `settings`, and `folder` for its files."""
    folder.mkdir()
    (folder / "settings.json").write_text(json.dumps(settings, default=str))
    command = [environment(name) / "python", PEERS / f"on_{name}.py"]
    with running(command, folder / "log", {"PEER_FOLDER": str(folder), **NO_TELEMETRY}) as process:
        yield Peer(process, folder)
