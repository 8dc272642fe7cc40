"""Rows of words, of any length, end to end. Keys, values, items and pages all have this form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from muntin.state.words.jit import Ints, Mask, brief_kernel, empty, let_go, step, take_back


@dataclass(slots=True)
class Ragged:
    """Row `i` is `words[offsets[i]:offsets[i + 1]]`."""

    words: Ints
    offsets: Ints

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def starts(self) -> Ints:
        return self.offsets[:-1]

    @property
    def sizes(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    def row(self, index: int) -> Ints:
        return self.words[self.offsets[index] : self.offsets[index + 1]]

    def take(self, rows: Ints) -> "Ragged":
        starts = self.offsets[rows]
        return cut(self.words, starts, self.offsets[1:][rows] - starts)

    def grouped(self, bounds: Ints) -> "Ragged":
        """Each run of rows between two bounds as one row."""
        return Ragged(self.words, self.offsets[bounds])


def bounds_of(sizes: Ints | Mask) -> Ints:
    """Where things of these sizes begin when laid end to end, and where the last one ends."""
    bounds = empty(len(sizes) + 1)
    bounds[0] = 0
    sizes.cumsum(out=bounds[1:])
    return bounds


def spread(lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
    """Every index of every range `[lo, hi)`, and each range's bounds among them."""
    bounds = bounds_of(hi - lo)
    return np.repeat(lo - bounds[:-1], hi - lo) + np.arange(bounds[-1]), bounds


def cut(words: Ints, starts: Ints, sizes: Ints) -> Ragged:
    """A copy of the given stretches of `words`."""
    offsets = bounds_of(sizes)
    out = empty(offsets[-1])
    _copy(words, starts, sizes, out, offsets)
    return Ragged(out, offsets)


def of_columns(*columns: Ints) -> Ragged:
    """Rows with one word from each column."""
    words = np.empty((len(columns[0]), len(columns)), np.int64)
    for index, column in enumerate(columns):
        words[:, index] = column
    return Ragged(words.reshape(-1), np.arange(0, words.size + 1, len(columns)))


def blank(rows: int) -> Ragged:
    return Ragged(empty(0), np.zeros(rows + 1, np.int64))


def beside(first: Ragged, *rest: Ragged) -> Ragged:
    """Each row of `first`, followed by the same row of the others."""
    if not rest:
        return first
    parts = [(part, part.sizes) for part in (first, *rest)]
    offsets = bounds_of(sum((sizes for _, sizes in parts[1:]), parts[0][1]))
    words, cursor = empty(offsets[-1]), offsets[:-1].copy()
    for part, sizes in parts:
        _copy(part.words, part.offsets, sizes, words, cursor)
        cursor += sizes
    return Ragged(words, offsets)


def concat(parts: Sequence[Ragged]) -> Ragged:
    """The rows of each part in turn."""
    if len(parts) == 1:
        return parts[0]
    words = np.concatenate([part.words[part.offsets[0] : part.offsets[-1]] for part in parts])
    return Ragged(words, bounds_of(np.concatenate([part.sizes for part in parts])))


@step
def compare(a: Ints, a_start: int, a_size: int, b: Ints, b_start: int, b_size: int) -> int:
    """Negative, zero or positive as the first stretch of words sorts before, with or after the second."""
    for i in range(min(a_size, b_size)):
        if a[a_start + i] != b[b_start + i]:
            return -1 if a[a_start + i] < b[b_start + i] else 1
    return a_size - b_size


@brief_kernel
def _copy(source: Ints, starts: Ints, sizes: Ints, target: Ints, places: Ints) -> None:
    gil = let_go(len(target))
    for row in range(len(sizes)):
        start, place = np.uint64(starts[row]), np.uint64(places[row])
        for i in range(np.uint64(sizes[row])):
            target[place + i] = source[start + i]
    take_back(gil)
