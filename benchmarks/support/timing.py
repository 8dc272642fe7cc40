"""Wall and CPU time, taken together, so that a busy machine shows in the figures."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import psutil

from benchmarks.support.rows import Figure

T = TypeVar("T")


@dataclass
class Took:
    """The seconds that some work took."""

    wall: float = 0.0
    cpu: float = 0.0

    def __sub__(self, start_up: "Took") -> "Took":
        """Take a start-up away. At a tiny scale noise may leave nothing, and a millisecond stands in."""
        return Took(max(self.wall - start_up.wall, 1e-3), max(self.cpu - start_up.cpu, 1e-3))

    def rate(self, count: float, unit: str) -> Figure:
        return Figure(count / self.wall, unit, self.wall, self.cpu)

    def seconds(self) -> Figure:
        return Figure(self.wall, "s", self.wall, self.cpu)


def cpu_seconds(pid: int) -> float:
    """The CPU time so far of a process and of all its descendants, alive or ended."""
    root = psutil.Process(pid)
    total = 0.0
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


@contextlib.contextmanager
def stopwatch(*pids: int) -> Iterator[Took]:
    """Time a block. The CPU time is that of the given processes, by default this one, with their descendants."""
    pids = pids or (os.getpid(),)
    took = Took()
    cpu, wall = sum(map(cpu_seconds, pids)), time.perf_counter()
    yield took
    took.wall = time.perf_counter() - wall
    took.cpu = sum(map(cpu_seconds, pids)) - cpu


def best_of(repeats: int, work: Callable[[], T]) -> tuple[T, Took]:
    """Return the result of `work` and its quickest time. The first repeat pays for any loading and compiling."""
    times = []
    for _ in range(repeats):
        with stopwatch() as took:
            result = work()
        times.append(took)
    return result, min(times, key=lambda took: took.wall)
