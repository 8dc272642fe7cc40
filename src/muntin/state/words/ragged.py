"""Rows of words, of any length, end to end. Keys, values, items and pages all have this form."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from muntin.state.words.jit import Ints, Mask, brief_kernel, empty, let_go, step, take_back, variable

_SHORT = 8
_KEPT, _NARROW = 1 << 18, 3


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
        starts, offsets = empty(len(rows)), empty(len(rows) + 1)
        _find(self.offsets, rows, starts, offsets)
        return _copied(self.words, starts, offsets)

    def stretches(self, lo: Ints, hi: Ints) -> tuple["Ragged", Ints]:
        """The rows of each range `[lo, hi)` in turn, and each range's bounds among them. It may share our words."""
        bounds = bounds_of(hi - lo)
        if len(lo) and (lo[1:] == hi[:-1]).all():
            return Ragged(self.words, self.offsets[lo[0] : hi[-1] + 1]), bounds
        words, offsets = empty((self.offsets[hi] - self.offsets[lo]).sum()), empty(bounds[-1] + 1)
        _stretches(self.words, self.offsets, lo, hi, words, offsets)
        return Ragged(words, offsets), bounds

    def grouped(self, bounds: Ints) -> "Ragged":
        """Each run of rows between two bounds as one row."""
        return Ragged(self.words, self.offsets[bounds])


def bounds_of(sizes: Ints | Mask) -> Ints:
    """Where things of these sizes begin when laid end to end, and where the last one ends."""
    bounds = empty(len(sizes) + 1)
    _add_up(sizes, bounds)
    return bounds


def spread(lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
    """Every index of every range `[lo, hi)`, and each range's bounds among them."""
    bounds = bounds_of(hi - lo)
    indexes = empty(bounds[-1])
    _count_up(lo, bounds, indexes)
    return indexes, bounds


def cut(words: Ints, starts: Ints, sizes: Ints) -> Ragged:
    """A copy of the given stretches of `words`."""
    return _copied(words, starts, bounds_of(sizes))


def _copied(words: Ints, starts: Ints, offsets: Ints) -> Ragged:
    out = empty(offsets[-1])
    _gather(words, starts, out, offsets)
    return Ragged(out, offsets)


def of_columns(*columns: Ints) -> Ragged:
    """Rows with one word from each column."""
    words = np.empty((len(columns[0]), len(columns)), np.int64)
    for index, column in enumerate(columns):
        words[:, index] = column
    rows, width = words.shape
    shared = rows < _KEPT and width <= _NARROW
    return Ragged(words.reshape(-1), _multiples(width)[: rows + 1] if shared else np.arange(0, words.size + 1, width))


@cache
def _multiples(width: int) -> Ints:
    """Offsets are never written once they are made, so rows of one width can share them."""
    return np.arange(_KEPT) * width


def blank(rows: int) -> Ragged:
    return Ragged(empty(0), np.zeros(rows + 1, np.int64))


def beside(first: Ragged, *rest: Ragged) -> Ragged:
    """Each row of `first`, followed by the same row of the others."""
    if not rest:
        return first
    offsets = sum((part.offsets for part in rest), first.offsets)
    if offsets[0]:
        offsets -= offsets[0]
    words, cursor = empty(offsets[-1]), offsets[:-1].copy()
    for part in (first, *rest):
        _append(part.words, part.offsets, words, cursor)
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
def _add_up(sizes: Ints | Mask, bounds: Ints) -> None:
    gil = let_go(len(sizes))
    total = bounds[0] = 0
    for row in range(len(sizes)):
        total += sizes[row]
        bounds[row + 1] = total
    take_back(gil)


@brief_kernel
def _count_up(firsts: Ints, bounds: Ints, indexes: Ints) -> None:
    gil = let_go(len(indexes))
    for row in range(len(firsts)):
        first, place = firsts[row], np.uint64(bounds[row])
        for i in range(bounds[row + 1] - bounds[row]):
            indexes[place + np.uint64(i)] = first + i
    take_back(gil)


@brief_kernel
def _find(known: Ints, rows: Ints, starts: Ints, offsets: Ints) -> None:
    gil = let_go(len(rows))
    total = offsets[0] = 0
    for i in range(len(rows)):
        starts[i] = known[rows[i]]
        total += known[rows[i] + 1] - starts[i]
        offsets[i + 1] = total
    take_back(gil)


@step
def copy(source: Ints, start: int, size: int, target: Ints, place: int) -> None:
    """Most rows are a few words, for which the compiler's vector loop costs more to enter than it saves."""
    at, to = np.uint64(start), np.uint64(place)
    if size > _SHORT:
        for i in range(np.uint64(size)):
            target[to + i] = source[at + i]
    else:
        for i in range(np.uint64(_SHORT)):
            if i >= size:
                break
            target[to + i] = source[at + i]


@step
def copy_rows(words: Ints, offsets: Ints, lo: int, hi: int, target: Ints, places: Ints, row: int) -> int:
    """Copy rows `[lo, hi)` to a target that has `row` rows so far. Returns how many it then has."""
    shift = places[row] - offsets[lo]
    copy(words, offsets[lo], offsets[hi] - offsets[lo], target, places[row])
    for i in range(np.uint64(hi - lo)):
        places[np.uint64(row + 1) + i] = offsets[np.uint64(lo + 1) + i] + shift
    return row + hi - lo


@brief_kernel
def _stretches(words: Ints, offsets: Ints, lo: Ints, hi: Ints, target: Ints, places: Ints) -> None:
    gil = let_go(len(target))
    row = places[0] = variable(0)
    for i in range(len(lo)):
        row = copy_rows(words, offsets, lo[i], hi[i], target, places, row)
    take_back(gil)


@brief_kernel
def _gather(source: Ints, starts: Ints, target: Ints, offsets: Ints) -> None:
    gil = let_go(len(target))
    for row in range(len(starts)):
        copy(source, starts[row], offsets[row + 1] - offsets[row], target, offsets[row])
    take_back(gil)


@brief_kernel
def _append(source: Ints, offsets: Ints, target: Ints, cursor: Ints) -> None:
    """Copy each row to its place in `cursor`, which moves past it."""
    gil = let_go(len(target))
    for row in range(len(cursor)):
        size = offsets[row + 1] - offsets[row]
        copy(source, offsets[row], size, target, cursor[row])
        cursor[row] += size
    take_back(gil)
