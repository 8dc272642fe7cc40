"""Distinct values, alone ("set") or with the weight of the heaviest ("tally").

A tally's pane is a Misra-Gries summary of `lane.size` values. Each has its credit, which decides what is kept, and
the weight seen while it was kept, which is reported: at least the credit, and at most the truth.
"""

import numpy as np

from muntin.state.families import cells
from muntin.state.families.base import Batch, Lane
from muntin.state.families.entries import Entries, single_entries
from muntin.state.items import PANE_HEADER
from muntin.state.words import hashing
from muntin.state.words.jit import Ints
from muntin.state.words.ragged import Ragged, blank, bounds_of, of_columns

OPS = frozenset({"set", "tally"})
_CREDIT, _SEEN = 1, 2


class Tally:
    row_size = 0
    least_pane = PANE_HEADER + 2

    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._weighed = lane.op == "tally"

    def lift(self, batch: Batch, rows: Ints) -> Ragged:
        about, weight = blank(len(rows)), self._lane.weight
        if self._weighed:
            weights = batch.numbers(weight.name, rows, as_float=True) if weight else np.ones(len(rows)).view(np.int64)
            about = of_columns(weights, weights)
        return single_entries(batch.times[rows], about, batch.encoded(self._lane.inputs).take(rows))

    def merge(self, items: Ragged, bounds: Ints) -> Ragged:
        windows, found, firsts = self.slide(items, bounds[:-1], bounds[1:])
        before = found.bounds[bounds]
        slots, seen, cuts = cells.reduce(windows.op, windows.slots, windows.values, windows.size, before)
        if not self._weighed:
            return found.whole(firsts[slots]).grouped(cuts)
        credits = found.words[_CREDIT:][found.starts]
        if np.array_equal(credits, windows.values):  # as they are until a summary has overflowed
            credit = seen.view(np.float64).copy()
        else:
            credit = cells.reduce(cells.ADD, windows.slots, credits, windows.size, before)[1].view(np.float64)
        np.fmin(credit, np.finfo(np.float64).max, out=credit)  # an infinite credit less an infinite toll would be NaN
        keep, counts, size = np.ones(len(slots), np.bool_), np.diff(cuts), self._lane.size
        for pane in np.flatnonzero(counts > size):
            part = slice(cuts[pane], cuts[pane + 1])
            toll = np.sort(credit[part])[-size - 1]
            keep[part], tied = credit[part] > toll, np.flatnonzero(credit[part] == toll)
            keep[part][tied[: size - np.count_nonzero(keep[part])]] = True
            credit[part] -= toll
        kept = np.flatnonzero(keep)
        merged = found.whole(firsts[slots[kept]])
        merged.words[merged.starts + _CREDIT] = credit[kept].view(np.int64)
        merged.words[merged.starts + _SEEN] = seen[kept]
        return merged.grouped(bounds_of(np.minimum(counts, size)))

    def slide(self, items: Ragged, lo: Ints, hi: Ints) -> tuple[cells.Windows, Entries, Ints]:
        """The windows' cells, with a slot for each distinct value, the entries, and an entry for each slot."""
        found = Entries.of(items)
        values = found.values()
        slots, firsts = hashing.intern(values, hashing.hashes(values))
        op, weights = (
            (cells.ADD, found.words[_SEEN:][found.starts]) if self._weighed else (cells.OR, np.ones_like(slots))
        )
        return cells.Windows(op, slots, weights, len(firsts), found.bounds[lo], found.bounds[hi]), found, firsts
