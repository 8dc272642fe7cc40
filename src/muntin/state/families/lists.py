"""The first `lane.size` values in some order: of time, of value, or of a hash, which makes a sample.

An entry's words are its place in that order, so one comparison serves them all.
"""

import numpy as np
import polars as pl

from muntin.state.families.base import Batch, Lane, stretch_end
from muntin.state.families.entries import Entries, entry_size, single_entries
from muntin.state.items import PANE_HEADER
from muntin.state.words import hashing
from muntin.state.words.jit import Ints, empty, kernel, step, variable, zeros
from muntin.state.words.ragged import Ragged, beside, blank, bounds_of, compare, of_columns, spread

_DIRECTIONS = {"first": 1, "last": -1, "smallest": 1, "largest": -1, "sample": 1}
OPS = frozenset(_DIRECTIONS)


class Best:
    row_size = 0
    least_pane = PANE_HEADER + 2

    def __init__(self, lane: Lane) -> None:
        self._lane = lane

    def lift(self, batch: Batch, rows: Ints) -> Ragged:
        lane, times = self._lane, batch.times[rows]
        values = batch.encoded(lane.inputs, nullable=lane.struct).take(rows)
        about = blank(len(rows)) if lane.op in ("smallest", "largest") else of_columns(times)
        if lane.tiebreak:
            about = beside(about, batch.encoded([lane.tiebreak], nullable=True).take(rows))
        if lane.op == "sample":
            about = of_columns(hashing.hashes(beside(about, values)))
        return single_entries(times, about, values)

    def merge(self, items: Ragged, bounds: Ints) -> Ragged:
        found = Entries.of(items)
        best, cuts = self._best(found, bounds[:-1], bounds[1:])
        return found.whole(best).grouped(cuts)

    def slide(self, items: Ragged, lo: Ints, hi: Ints) -> tuple[pl.Series, Ints]:
        """Every window's values, best first, and each window's bounds among them."""
        found = Entries.of(items)
        best, cuts = self._best(found, lo, hi)
        return found.decoded(best, self._lane), cuts

    def _best(self, found: Entries, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        lane, lo, hi = self._lane, found.bounds[lo], found.bounds[hi]
        same = empty(0)
        if lane.distinct:
            values = found.values()
            same = hashing.intern(values, hashing.hashes(values))[0]
        room = bounds_of(np.minimum(hi - lo, lane.size))
        best, counts = empty(room[-1]), empty(len(lo))
        scratch = empty(lane.size + 1), empty(lane.size), zeros(len(same))
        _slide(found.words, found.starts, same, _DIRECTIONS[lane.op], lo, hi, *scratch, best, room, counts)
        if not lane.distinct:
            return best, room
        filled, cuts = spread(room[:-1], room[:-1] + counts)
        return best[filled], cuts


@step
def _before(words: Ints, starts: Ints, direction: int, a: int, b: int) -> bool:
    a, b = starts[a], starts[b]
    return direction * compare(words, a + 1, entry_size(words, a), words, b + 1, entry_size(words, b)) < 0


@kernel
def _offer(words: Ints, starts: Ints, same: Ints, direction: int, part: Ints, count: int, lo: int, hi: int) -> int:
    """Add entries to the `count` best in `part`, which has one place to spare. Returns the new count."""
    limit = len(part) - 1
    for i in range(hi - lo):
        entry = lo + i if direction > 0 else hi - 1 - i  # in time order the best come first, and the rest are refused
        if count == limit and not _before(words, starts, direction, entry, part[count - 1]):
            continue
        free = count
        if len(same):
            free = 0
            while free < count and same[part[free]] != same[entry]:
                free += 1
        left, right = 0, count
        while left < right:
            middle = (left + right) >> 1
            if _before(words, starts, direction, entry, part[middle]):
                right = middle
            else:
                left = middle + 1
        if left <= free:
            for at in range(free, left, -1):
                part[at] = part[at - 1]
            part[left] = entry
            count = min(count + (free == count), limit)
    return count


@kernel
def _slide(
    words: Ints,
    starts: Ints,
    same: Ints,
    direction: int,
    lo: Ints,
    hi: Ints,
    part: Ints,
    earlier: Ints,
    taken_by: Ints,
    best: Ints,
    room: Ints,
    counts: Ints,
) -> None:
    first = 0
    while first < len(lo):
        end, count = stretch_end(lo, hi, first), variable(0)
        for window in range(end - 1, first - 1, -1):
            until = lo[window + 1] if window + 1 < end else hi[first]
            count = counts[window] = _offer(words, starts, same, direction, part, count, lo[window], until)
            for i in range(count):
                best[room[window] + i] = part[i]
        count = 0
        for window in range(first + 1, end):
            count = _offer(words, starts, same, direction, part, count, hi[window - 1], hi[window])
            for i in range(counts[window]):
                earlier[i] = best[room[window] + i]
            a = b = size = 0
            while size < len(earlier) and (a < counts[window] or b < count):
                if b == count or (a < counts[window] and _before(words, starts, direction, earlier[a], part[b])):
                    entry, a = earlier[a], a + 1
                else:
                    entry, b = part[b], b + 1
                if len(same):
                    if taken_by[same[entry]] == window:
                        continue
                    taken_by[same[entry]] = window
                best[room[window] + size] = entry
                size += 1
            counts[window] = size
        first = end
