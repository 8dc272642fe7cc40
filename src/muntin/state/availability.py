"""Windows over events that became known some time after they happened.

Such events enter a window out of order, so it cannot simply slide. Both functions take the windows as they would be
if every event were known at once, when each event became `known`, and when each window is `asked` for.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from muntin.state import items as item
from muntin.state.families.base import Family
from muntin.state.reading import Selection
from muntin.state.words.jit import Ints, kernel, zeros
from muntin.state.words.ragged import Ragged, bounds_of, concat, spread

_PART = 1 << 20
"""About how many words are handed on at a time."""


def by_tiers(whole: Selection, known: Ints, asked: Ints, family: Family) -> Iterator[Selection]:
    """Each event is in one stretch of windows. Tile it with blocks of 1, 2, 4... windows, each with a pane.

    A window is then one pane from each tier, so the cost is (events + windows) times the number of tiers.
    """
    events = np.arange(len(whole.items))
    first, end = whole.hi.searchsorted(events, "right"), whole.lo.searchsorted(events, "right")
    _wait_until_known(first, end, known, asked)
    tiers, blocks = [whole.items.take(zeros(0))], []
    while (left := first < end).any():
        events, first, end = events[left], first[left], end[left]
        odd_first, odd_end = first & 1 == 1, end & 1 == 1
        block = np.concatenate([first[odd_first], end[odd_end] - 1])
        order = block.argsort(kind="stable")
        used, starts = np.unique(block[order], return_index=True)
        members = whole.items.take(np.concatenate([events[odd_first], events[odd_end]])[order])
        tiers.append(item.panes(zeros(len(used)), family.merge(members, np.append(starts, len(block)))))
        blocks.append(used)
        first, end = (first + 1) >> 1, end >> 1
    panes, windows = concat(tiers), np.arange(len(asked))
    chosen = np.full((len(asked), len(blocks)), -1, np.int32)
    for tier, (used, base) in enumerate(zip(blocks, bounds_of(np.array(list(map(len, tiers))))[1:], strict=False)):
        pane_of = np.full((len(asked) >> tier) + 1, -1)
        pane_of[used] = base + np.arange(len(used))
        chosen[:, tier] = pane_of[windows >> tier]
    for part in _parts(np.append(panes.sizes, 0)[chosen].sum(axis=1)):
        there = chosen[part] >= 0
        yield _selection(whole, part, panes.take(chosen[part][there].astype(np.int64)), bounds_of(there.sum(axis=1)))


def one_by_one(whole: Selection, known: Ints, asked: Ints, times: Ints, since: Ints) -> Iterator[Selection]:
    """Each window's known events from `since` on, listed in full: for sessions, which need the times themselves."""
    for part in _parts(whole.items.offsets[whole.hi] - whole.items.offsets[whole.lo]):
        events, bounds = spread(whole.lo[part], whole.hi[part])
        window = np.repeat(np.arange(part.start, part.stop), np.diff(bounds))
        keep = (known[events] <= asked[window]) & (times[events] >= since[window])
        yield _selection(whole, part, whole.items.take(events[keep]), bounds_of(keep)[bounds])


def _parts(sizes: Ints) -> Iterator[slice]:
    cuts = np.flatnonzero(np.diff(sizes.cumsum() // _PART)) + 1
    return (slice(*ends) for ends in pairwise([0, *cuts.tolist(), len(sizes)]))


def _selection(whole: Selection, part: slice, items: Ragged, bounds: Ints) -> Selection:
    if whole.categories is None:
        return Selection(items, bounds[:-1], bounds[1:], whole.windows[part])
    filled = np.flatnonzero(np.diff(bounds))
    rows = part.start + filled
    return Selection(items, bounds[filled], bounds[filled + 1], whole.windows[rows], whole.categories.take(rows))


@kernel
def _wait_until_known(first: Ints, end: Ints, known: Ints, asked: Ints) -> None:
    for event in range(len(first)):
        right = end[event]
        while first[event] < right:
            middle = (first[event] + right) >> 1
            if asked[middle] >= known[event]:
                right = middle
            else:
                first[event] = middle + 1
