"""Sketches made of numbered cells: HyperLogLog, Count-Min, Bloom filters and logarithmic buckets.

A row holds the value's hash, or its bucket, and its weight if it has one. A pane holds a flag and then either
`(slot, value)` pairs or, once that is smaller, every slot's value.
"""

import math

import numpy as np

from muntin.state import items as item
from muntin.state.families import cells
from muntin.state.families.base import Batch, Lane
from muntin.state.items import PANE_HEADER, ROW
from muntin.state.words import hashing
from muntin.state.words.hashing import scramble
from muntin.state.words.jit import Floats, Ints, empty, kernel, leading_zeros, plus, shift_right, step, variable, zeros
from muntin.state.words.ragged import Ragged, bounds_of

_REGISTERS, _COUNTERS, _BITS, _BUCKETS = range(4)
_KINDS = {
    "registers": (_REGISTERS, cells.MAX),
    "counters": (_COUNTERS, cells.ADD),
    "bits": (_BITS, cells.OR),
    "buckets": (_BUCKETS, cells.ADD),
}
OPS = frozenset(_KINDS)

BITS_PER_WORD = 6
"""A Bloom filter sets this many bits in each of `depth` words."""

_ONE = int(np.float64(1).view(np.int64))
_SPARSE, _DENSE = range(2)
_LARGEST = float(np.finfo(np.float64).max)
_SMALLEST_LOG, _LARGEST_LOG = -746.0, math.log(_LARGEST)


class Sketch:
    """`lane.size` slots, of which each event reaches `lane.depth`. Buckets have no size: each is `lane.scale` wide."""

    least_pane = PANE_HEADER + 3

    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._kind, self._op = _KINDS[lane.op]
        self._bits = slot_bits(lane)
        self.row_size = 3 if lane.weight else 2

    def lift(self, batch: Batch, rows: Ints) -> Ragged:
        lane = self._lane
        if self._kind == _BUCKETS:
            codes = _buckets(batch.numbers(lane.inputs[0].name, rows, as_float=True).view(np.float64), lane.scale)
        else:
            codes = hashing.hashes(batch.encoded(lane.inputs))[rows]
        weights = [batch.numbers(lane.weight.name, rows, as_float=True)] if lane.weight else []
        return item.rows(batch.times[rows], codes, *weights)

    def merge(self, items: Ragged, bounds: Ints) -> Ragged:
        windows, names = self.slide(items, bounds[:-1], bounds[1:])
        cuts = np.append(windows.lo, len(windows.slots))
        slots, values, cuts = cells.reduce(self._op, windows.slots, windows.values, windows.size, cuts)
        sizes = 2 * np.diff(cuts)
        if dense := self._lane.size * self._bits // 64:
            sizes = np.minimum(sizes, dense)
        offsets = bounds_of(1 + sizes)
        words = zeros(offsets[-1])
        _pack(slots if names is None else names[slots], values, cuts, self._bits, words, offsets)
        return Ragged(words, offsets)

    def slide(self, items: Ragged, lo: Ints, hi: Ints) -> tuple[cells.Windows, Ints | None]:
        """The windows' cells. Buckets are renumbered from 0 in order, and come with the bucket of each slot."""
        slots, values, bounds = self.cells_of(items)
        names, size = None, self._lane.size
        if self._kind == _BUCKETS:
            names, slots = _numbered(slots)
            size = len(names)
        return cells.Windows(self._op, slots, values, size, bounds[lo], bounds[hi]), names

    def cells_of(self, items: Ragged) -> tuple[Ints, Ints, Ints]:
        """Slots, values, and each item's bounds among them."""
        lane = self._lane
        room = len(items) * lane.depth + (len(items.words) - len(items) * self.row_size) * 64 // self._bits
        slots, values, bounds = empty(room), empty(room), empty(len(items) + 1)
        _unpack(self._kind, lane.size, lane.depth, self._bits, items.words, items.offsets, slots, values, bounds)
        return slots[: bounds[-1]], values[: bounds[-1]], bounds


def slot_bits(lane: Lane) -> int:
    """The width of a slot in a dense pane."""
    return 8 if lane.op == "registers" else 64


def _numbered(buckets: Ints) -> tuple[Ints, Ints]:
    """Some buckets in order, which include these, and the place of each of these among them."""
    if len(buckets) and (highest := buckets.max()) - (lowest := buckets.min()) < len(buckets) // 4:
        return np.arange(lowest, highest + 1), buckets - lowest
    ids, firsts = hashing.intern(rows := Ragged(buckets, np.arange(len(buckets) + 1)), hashing.hashes(rows))
    names, ranks = np.unique(buckets[firsts], return_inverse=True)
    return names, ranks[ids]


def _buckets(values: Floats, width: float) -> Ints:
    """0 for zero, and on each side of it one bucket for each `width` of the logarithm."""
    logs = np.abs(values)
    with np.errstate(divide="ignore"):
        _count_widths(values, np.log(logs, out=logs), width, buckets := empty(len(values)))
    return buckets


@kernel
def _count_widths(values: Floats, logs: Floats, width: float, buckets: Ints) -> None:
    per_unit = 1 / width
    for i in range(len(values)):
        widths = np.int64((min(max(logs[i], _SMALLEST_LOG), _LARGEST_LOG) - _SMALLEST_LOG) * per_unit) + 1
        buckets[i] = widths if values[i] > 0 else -widths if values[i] < 0 else 0


def bucket_values(buckets: Ints, width: float) -> Floats:
    """The value that is nearest, relatively, to both ends of each bucket."""
    with np.errstate(over="ignore"):
        middle = np.exp((np.abs(buckets) - 1) * width + _SMALLEST_LOG + math.log(2 / (1 + math.exp(-width))))
    return np.sign(buckets) * np.minimum(middle, _LARGEST)


@step
def _below(hashed: int, size: int) -> int:
    return shift_right(shift_right(hashed, 33) * size, 31)


@step
def _cell(kind: int, size: int, depth: int, code: int, nth: int, weight: int) -> tuple[int, int]:
    """The nth cell of one event."""
    if kind == _BUCKETS:
        return code, weight
    if kind == _REGISTERS:
        return code & (size - 1), leading_zeros(code | (size - 1)) + 1
    hashed = scramble(plus(code, nth))
    if kind == _COUNTERS:
        return nth * (size // depth) + _below(hashed, size // depth), weight
    choices, mask = scramble(hashed), 0
    for bit in range(BITS_PER_WORD):
        mask |= 1 << ((choices >> 6 * bit) & 63)
    return _below(hashed, size), mask


@kernel
def _unpack(
    kind: int, size: int, depth: int, bits: int, words: Ints, offsets: Ints, slots: Ints, values: Ints, bounds: Ints
) -> None:
    """The kinds with one cell to an event get loops of their own, in which the compiler knows that."""
    rest = bits, words, offsets, slots, values, bounds
    if kind == _BUCKETS:
        _unpack_as(variable(_BUCKETS), size, variable(1), *rest)
    elif kind == _REGISTERS:
        _unpack_as(variable(_REGISTERS), size, variable(1), *rest)
    else:
        _unpack_as(kind, size, depth, *rest)


@step
def _unpack_as(
    kind: int, size: int, depth: int, bits: int, words: Ints, offsets: Ints, slots: Ints, values: Ints, bounds: Ints
) -> None:
    count = bounds[0] = 0
    for i in range(len(offsets) - 1):
        start, end = offsets[i], offsets[i + 1]
        body = start + PANE_HEADER + 1
        if words[np.uint64(start)] & 3 == ROW:
            code, weight = words[np.uint64(start + 1)], words[start + 2] if end - start > 2 else _ONE
            for nth in range(depth):
                slots[np.uint64(count)], values[np.uint64(count)] = _cell(kind, size, depth, code, nth, weight)
                count += 1
        elif words[body - 1] == _SPARSE:
            for at in range(body, end, 2):
                slots[count], values[count] = words[at], words[at + 1]
                count += 1
        else:
            for slot in range(size):
                value = shift_right(words[body + (slot * bits >> 6)], slot * bits & 63) & shift_right(-1, 64 - bits)
                if value:
                    slots[count], values[count] = slot, value
                    count += 1
        bounds[i + 1] = count


@kernel
def _pack(slots: Ints, values: Ints, cuts: Ints, bits: int, words: Ints, offsets: Ints) -> None:
    for pane in range(len(cuts) - 1):
        body = offsets[pane] + 1
        sparse = offsets[pane + 1] - body == 2 * (cuts[pane + 1] - cuts[pane])
        words[body - 1] = _SPARSE if sparse else _DENSE
        for cell in range(cuts[pane], cuts[pane + 1]):
            if sparse:
                words[body], words[body + 1] = slots[cell], values[cell]
                body += 2
            else:
                words[body + (slots[cell] * bits >> 6)] |= values[cell] << (slots[cell] * bits & 63)
