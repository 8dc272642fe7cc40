"""Child processes that always end with the benchmark, and what they cost."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from benchmarks.support.timing import Took, stopwatch
from scripts.local import wait_until

PATIENCE = 900
ROOT = Path(__file__).parents[2]


def muntin(*arguments: object) -> list[str]:
    """The command line that a user would type."""
    return [str(Path(sys.executable).with_name("muntin")), *map(str, arguments)]


def declaring(pipeline: Callable[..., object], **arguments: object) -> str:
    """The text of a features file whose pipeline is `pipeline(**arguments)`."""
    return f"from {pipeline.__module__} import {pipeline.__name__} as make\n\npipeline = make(**{arguments!r})\n"


def declaration(path: Path, pipeline: Callable[..., object], **arguments: object) -> Path:
    path.write_text(declaring(pipeline, **arguments))
    return path


@contextlib.contextmanager
def running(
    command: Sequence[object], log: Path, environment: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen]:
    """Run a command for the length of a block, with its output in `log`, whose end is shown if the block fails."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            [str(part) for part in command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**os.environ, "PYTHONPATH": str(ROOT), **(environment or {})},
        )
    try:
        yield process
    except Exception as error:
        error.add_note(f"{log.name} ends:\n{log.read_text(errors='replace')[-3000:]}")
        raise
    finally:
        if process.poll() is None:
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.communicate()


def alive(*processes: subprocess.Popen) -> bool:
    """True, or an error: waiting on a process that has ended would only time out."""
    for process in processes:
        if process.poll() is not None:
            raise RuntimeError(f"{process.args[0]} ended with status {process.returncode}.")
    return True


def peak_megabytes(pid: int) -> float:
    """The most resident memory that a live process has held so far (Linux); 0 once it has ended."""
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(int(line.split()[1]) * 1024 / 1e6 for line in status.splitlines() if line.startswith("VmHWM:"))


def finish(command: Sequence[object], log: Path, environment: Mapping[str, str] | None = None) -> tuple[Took, float]:
    """Run a command to its end. Return its time, start-up included, and its peak memory in MB.

    The peak is polled, because the one that `wait4` reports starts from the size of this process.
    """
    peak = 0.0
    with stopwatch() as took, running(command, log, environment) as process:

        def ended() -> bool:
            nonlocal peak
            peak = max(peak, peak_megabytes(process.pid))
            return process.poll() is not None

        wait_until(ended, f"{command[0]} to end", timeout=PATIENCE, every=0.005)
        if process.returncode:
            raise RuntimeError(f"{command[0]} ended with status {process.returncode}.")
    return took, peak
