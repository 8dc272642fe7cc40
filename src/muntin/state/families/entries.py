"""Panes that hold whole values. An entry is a header word, some words about the value, and the encoded value."""

from typing import NamedTuple

import polars as pl

from muntin.state.families.base import Lane
from muntin.state.items import PANE_HEADER
from muntin.state.words.encoding import decode
from muntin.state.words.jit import Ints, empty, kernel, step
from muntin.state.words.ragged import Ragged, beside, cut, of_columns


class Entries(NamedTuple):
    """Where each entry of some panes starts, and each pane's bounds among them."""

    words: Ints
    starts: Ints
    bounds: Ints

    @classmethod
    def of(cls, panes: Ragged) -> "Entries":
        starts, bounds = empty(len(panes.words) // 2), empty(len(panes) + 1)
        _split(panes.words, panes.offsets, starts, bounds)
        return cls(panes.words, starts[: bounds[-1]], bounds)

    def whole(self, entries: Ints) -> Ragged:
        starts = self.starts[entries]
        return cut(self.words, starts, 1 + (self.words[starts] >> 32))

    def value_starts(self, entries: Ints | slice) -> Ints:
        starts = self.starts[entries]
        return starts + 1 + (self.words[starts] & 0xFFFFFFFF)

    def values(self) -> Ragged:
        headers = self.words[self.starts]
        return cut(self.words, self.value_starts(slice(None)), (headers >> 32) - (headers & 0xFFFFFFFF))

    def decoded(self, entries: Ints, lane: Lane) -> pl.Series:
        """A struct's fields are named by number."""
        cursor = self.value_starts(entries)
        fields = [decode(self.words, cursor, type_name, nullable=lane.struct) for _, type_name in lane.inputs]
        return pl.DataFrame({str(i): field for i, field in enumerate(fields)}).to_struct() if lane.struct else fields[0]


def entries(about: Ragged, values: Ragged) -> Ragged:
    return beside(of_columns((about.sizes + values.sizes) << 32 | about.sizes), about, values)


@step
def entry_size(words: Ints, start: int) -> int:
    """Without its header."""
    return words[start] >> 32


@kernel
def _split(words: Ints, offsets: Ints, starts: Ints, bounds: Ints) -> None:
    count = bounds[0] = 0
    for pane in range(len(offsets) - 1):
        at = offsets[pane] + PANE_HEADER
        while at < offsets[pane + 1]:
            starts[count] = at
            count += 1
            at += 1 + entry_size(words, at)
        bounds[pane + 1] = count
