"""Panes that hold whole values. An entry is a header word, some words about the value, and the encoded value."""

from typing import NamedTuple

import polars as pl

from muntin.state.families.base import Lane
from muntin.state.items import PANE, PANE_HEADER
from muntin.state.words.encoding import decode
from muntin.state.words.jit import Ints, empty, kernel, step
from muntin.state.words.ragged import Ragged, copy, cut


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

    def values(self) -> Ragged:
        starts, sizes = empty(len(self.starts)), empty(len(self.starts))
        _find_values(self.words, self.starts, starts, sizes)
        return cut(self.words, starts, sizes)

    def decoded(self, entries: Ints, lane: Lane) -> pl.Series:
        """A struct's fields are named by number."""
        cursor = empty(len(entries))
        _find_values(self.words, self.starts[entries], cursor, empty(len(entries)))
        fields = [decode(self.words, cursor, type_name, nullable=lane.struct) for _, type_name in lane.inputs]
        return pl.DataFrame({str(i): field for i, field in enumerate(fields)}).to_struct() if lane.struct else fields[0]


def single_entries(times: Ints, about: Ragged, values: Ragged) -> Ragged:
    """A pane of one entry for each event."""
    words = empty((PANE_HEADER + 1) * len(times) + len(about.words) + len(values.words))
    offsets = empty(len(times) + 1)
    _join(times, about.words, about.offsets, values.words, values.offsets, words, offsets)
    return Ragged(words[: offsets[-1]], offsets)


@step
def entry_size(words: Ints, start: int) -> int:
    """Without its header."""
    return words[start] >> 32


@kernel
def _join(times: Ints, about: Ints, abouts: Ints, value: Ints, values: Ints, words: Ints, offsets: Ints) -> None:
    at = offsets[0] = 0
    for row in range(len(times)):
        about_size, value_size = abouts[row + 1] - abouts[row], values[row + 1] - values[row]
        body = at + PANE_HEADER + 1
        end = offsets[row + 1] = body + about_size + value_size
        words[at], words[at + 1], words[body - 1] = times[row] << 2 | PANE, end - at, (end - body) << 32 | about_size
        copy(about, abouts[row], about_size, words, body)
        copy(value, values[row], value_size, words, body + about_size)
        at = end


@kernel
def _find_values(words: Ints, entries: Ints, starts: Ints, sizes: Ints) -> None:
    for i in range(len(entries)):
        about_size = words[entries[i]] & 0xFFFFFFFF
        starts[i], sizes[i] = entries[i] + 1 + about_size, entry_size(words, entries[i]) - about_size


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
