"""Progress of long work, on stderr: a bar on a terminal, and elsewhere a line now and then. Quick work shows none."""

import sys
import threading
import time
from types import TracebackType
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.progress import Progress

SECONDS_BEFORE_BAR = 0.5
SECONDS_BETWEEN_LINES = 10.0


def note(message: str) -> None:
    """Tell the user something that is not the command's result."""
    print(message, file=sys.stderr, flush=True)


class Task:
    """One stretch of work, as a context manager. `advance` may be called from any thread."""

    def __init__(self, title: str, unit: str, total: int | None = None) -> None:
        self._title, self._unit, self._total = title, unit, total
        self._done = 0
        self._terminal = sys.stderr.isatty()
        self._due = time.monotonic() + (SECONDS_BEFORE_BAR if self._terminal else SECONDS_BETWEEN_LINES)
        self._bar: Progress | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, count: int = 1) -> None:
        with self._lock:
            self._done += count
            if time.monotonic() < self._due:
                return
            of_total = "" if self._total is None else f" of {self._total:,}"
            status = f"{self._title}: {self._done:,}{of_total} {self._unit}"
            if self._terminal:
                self._bar = self._bar or self._start_bar()
                self._bar.update(self._bar.task_ids[0], completed=self._done, description=status)
            else:
                note(status)
                self._due = time.monotonic() + SECONDS_BETWEEN_LINES

    def _start_bar(self) -> "Progress":
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
        bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        bar.add_task(self._title, total=self._total)
        bar.start()
        return bar
