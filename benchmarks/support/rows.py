"""What a benchmark is given, and what it reports."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    """One run of one benchmark. `scratch` is an empty folder, deleted afterwards."""

    small: bool
    scratch: Path

    def size(self, full: T, small: T) -> T:
        """Choose between the real scale and the one for trying a benchmark out."""
        return small if self.small else full


@dataclass(frozen=True)
class Figure:
    """A measured value, with the wall and CPU seconds that it took, where those apply."""

    value: float
    unit: str
    wall: float | None = None
    cpu: float | None = None

    @property
    def is_rate(self) -> bool:
        """More is better for a rate, and less for anything else."""
        return "/s" in self.unit


@dataclass(frozen=True)
class Row:
    """One line of a table: Muntin's figure and, in the same unit, that of whatever it stands `beside`.

    With `theirs`, `goal` is how many times better ours should be (0.2: at most five times worse). Without, it is the
    value to reach. A `detail` row goes in its benchmark's own table, and the others in the main table and plot.
    Detail rows that name a `column` are laid out as a grid, a line for each job.
    """

    job: str
    ours: Figure
    beside: str = ""
    theirs: Figure | None = None
    goal: float | None = None
    detail: bool = False
    column: str = ""

    @property
    def advantage(self) -> float | None:
        """How many times better ours is."""
        if self.theirs is None:
            return None
        return self._times_better(self.theirs.value)

    @property
    def met(self) -> bool | None:
        """Whether the goal, if there is one, was reached."""
        if self.goal is None:
            return None
        return self._times_better(self.goal) >= 1 if self.advantage is None else self.advantage >= self.goal

    def _times_better(self, other: float) -> float:
        more, less = (self.ours.value, other) if self.ours.is_rate else (other, self.ours.value)
        return more / less if less else float("inf")
