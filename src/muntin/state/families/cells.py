"""Sparse `(slot, value)` cells, merged slot by slot under add, max or or. A slot with no cell is zero."""

from typing import NamedTuple

import numpy as np

from muntin.state.words.jit import Ints, as_float, as_word, empty, kernel, step, zeros

ADD, MAX, OR = range(3)
"""ADD is on floats that are never negative, so their bits compare as they do."""

_LO, _MID, _HI = range(3)


class Sliding(NamedTuple):
    """A window that moves over cells without ever subtracting one.

    `front` holds the cells from the window's start to a midpoint, merged newest first, and `undo` the value that each
    of them replaced, so that they can leave oldest first. `back` holds the cells after the midpoint.
    """

    op: int
    slots: Ints
    values: Ints
    lo: Ints
    hi: Ints
    front: Ints
    back: Ints
    undo: Ints
    touched: Ints
    touched_at: Ints
    cursor: Ints


class Windows(NamedTuple):
    """Cells, with slots below `size`, and the range of them that each window holds."""

    op: int
    slots: Ints
    values: Ints
    size: int
    lo: Ints
    hi: Ints

    def sliding(self) -> Sliding:
        undo, size = empty(int((self.hi - self.lo).max(initial=0))), self.size
        state = zeros(size), zeros(size), undo, empty(size + 1), zeros(size), zeros(3)
        return Sliding(self.op, self.slots, self.values, self.lo, self.hi, *state)


def reduce(op: int, slots: Ints, values: Ints, size: int, bounds: Ints) -> tuple[Ints, Ints, Ints]:
    """Between each two bounds, one cell for each slot, in order of first appearance. Also returns the new bounds."""
    merged = empty(len(slots)), empty(len(slots)), zeros(len(bounds))
    count = _reduce(op, slots, values, bounds, zeros(size), *merged)
    return merged[0][:count], merged[1][:count], merged[2]


@step
def _merge(op: int, a: int, b: int) -> int:
    if op == ADD:
        return as_word(as_float(a) + as_float(b))
    return max(a, b) if op == MAX else a | b


@kernel
def _reduce(op: int, slots: Ints, values: Ints, bounds: Ints, after: Ints, kept: Ints, merged: Ints, ends: Ints) -> int:
    count = 0
    for group in range(len(bounds) - 1):
        first = ends[group]
        for cell in range(np.uint64(bounds[group]), np.uint64(bounds[group + 1])):
            place = after[np.uint64(slots[cell])] - 1
            if place >= first:
                merged[np.uint64(place)] = _merge(op, merged[np.uint64(place)], values[cell])
            else:
                kept[count], merged[count] = slots[cell], values[cell]
                count += 1
                after[slots[cell]] = count
        ends[group + 1] = count
    return count


@step
def value_of(cells: Sliding, slot: int) -> int:
    return _merge(cells.op, cells.front[slot], cells.back[slot])


@step
def _touch(cells: Sliding, slot: int, window: int, count: int) -> int:
    cells.touched[count] = slot
    count += cells.touched_at[slot] <= window
    cells.touched_at[slot] = window + 1
    return count


@kernel
def move(cells: Sliding, window: int) -> int:
    """Move to the next window. Returns the number of slots, listed in `touched`, that may have changed."""
    slots, values, front, back, cursor = cells.slots, cells.values, cells.front, cells.back, cells.cursor
    lo, mid, hi = cursor[_LO], cursor[_MID], cursor[_HI]
    new_lo, new_hi, count = cells.lo[window], cells.hi[window], 0
    if lo <= new_lo < mid and hi <= new_hi:
        for cell in range(lo, new_lo):
            front[slots[cell]] = cells.undo[mid - 1 - cell]
            count = _touch(cells, slots[cell], window, count)
        for cell in range(hi, new_hi):
            back[slots[cell]] = _merge(cells.op, back[slots[cell]], values[cell])
            count = _touch(cells, slots[cell], window, count)
    else:
        for cell in range(lo, hi):
            front[slots[cell]] = back[slots[cell]] = 0
            count = _touch(cells, slots[cell], window, count)
        mid = new_hi
        for cell in range(mid - 1, new_lo - 1, -1):
            cells.undo[mid - 1 - cell] = front[slots[cell]]
            front[slots[cell]] = _merge(cells.op, front[slots[cell]], values[cell])
            count = _touch(cells, slots[cell], window, count)
    cursor[_LO], cursor[_MID], cursor[_HI] = new_lo, mid, new_hi
    return count
