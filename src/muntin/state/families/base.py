"""What every family of accumulators is given, and what it must do."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from msgspec import Struct

from muntin.columns import TIME
from muntin.state.words.encoding import encode, numbers, present
from muntin.state.words.jit import Ints, Mask, step
from muntin.state.words.ragged import Ragged, beside, blank


class Input(NamedTuple):
    """A column of a state's batch."""

    name: str
    type: str


class Lane(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """One accumulator, kept in every pane. Aggregates that need the same lane share it.

    It counts the events where `where` is true, the weight is positive and the input is neither null nor NaN. With
    several inputs, or `struct`, they form a struct, which is never null. The family gives the rest their meaning.
    """

    op: str
    inputs: tuple[Input, ...] = ()
    where: str | None = None
    weight: Input | None = None
    struct: bool = False
    tiebreak: Input | None = None
    distinct: bool = False
    size: int = 0
    depth: int = 1
    scale: float = 0.0
    custom: str = ""

    @property
    def condition(self) -> "Condition":
        required = self.inputs[0].name if self.inputs and not self.struct else None
        return Condition(None if required == TIME else required, self.where, self.weight.name if self.weight else None)


class Condition(NamedTuple):
    required: str | None
    where: str | None
    weight: str | None


ALWAYS = Condition(None, None, None)


class Batch:
    """A frame of events, with each column converted once for all the lanes that read it."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame
        self.times: Ints = frame.get_column(TIME).to_numpy()
        self._encoded: dict[tuple[str, bool], Ragged] = {}
        self._met: dict[Condition, Mask] = {}

    def numbers(self, name: str, rows: Ints, *, as_float: bool = False) -> Ints:
        values = numbers(self.frame.get_column(name))[rows]
        return (values.astype(np.float64, copy=False) if as_float else values).view(np.int64)

    def encoded(self, inputs: Sequence[Input], *, nullable: bool = False) -> Ragged:
        for name, _ in inputs:
            if (name, nullable) not in self._encoded:
                self._encoded[name, nullable] = encode(self.frame.get_column(name), nullable=nullable)
        return beside(*(self._encoded[name, nullable] for name, _ in inputs)) if inputs else blank(len(self.times))

    def meets(self, condition: Condition) -> Mask:
        if condition not in self._met:
            required, where, weight = condition
            met = present(self.frame.get_column(required)) if required else np.ones(len(self.times), np.bool_)
            for name in filter(None, (where, weight)):
                column = self.frame.get_column(name)
                met = met & present(column) & (numbers(column) > 0)
            self._met[condition] = met
        return self._met[condition]


class Family(Protocol):
    """Keeps the lanes of one series. Ingest, merges, reads and simulation all go through these three methods."""

    row_size: int
    """The words in a ROW item, with its head."""

    least_pane: int
    """The fewest words that a PANE item can have."""

    def lift(self, batch: Batch, rows: Ints) -> Ragged:
        """One item for each of these events."""

    def merge(self, items: Ragged, bounds: Ints) -> Ragged:
        """One accumulator for the items between each two bounds."""

    def slide(self, items: Ragged, lo: Ints, hi: Ints) -> Any:
        """What aggregates finish from, for each window `items[lo:hi]`. Windows that move forward share their work."""


@step
def stretch_end(lo: Ints, hi: Ints, first: int) -> int:
    """The end of the windows from `first` on that move forward and all hold the end of that one.

    Each is then a part before that point, which grows as we go back through them, and a part after it, which grows as
    we go on. So an item is merged twice however many windows hold it, and nothing is ever subtracted.
    """
    end = first + 1
    while end < len(lo) and lo[end - 1] <= lo[end] < hi[first] and hi[end - 1] <= hi[end]:
        end += 1
    return end
