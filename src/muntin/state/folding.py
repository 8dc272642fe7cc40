"""Folding a table: the items that no window edge can come between become one pane, and expired ones go."""

import numpy as np

from muntin.state import items as item
from muntin.state.families.base import Family
from muntin.state.items import FAR
from muntin.state.tables import Table
from muntin.state.words.jit import Ints, brief_kernel, empty, let_go, step, take_back, variable
from muntin.state.words.ragged import Ragged, copy_rows


def fold(table: Table, family: Family, edges: Ints) -> Table:
    """`edges` are `possible_edges`. A pane is made only where it is smaller than its items."""
    keys, bounds, items = table
    firsts, lo, hi = empty(len(keys)), empty(len(items) // 2), empty(len(items) // 2)
    count, changed = _foldable(items.words, items.offsets, bounds, edges, family.least_pane, firsts, lo, hi)
    if not (count or changed):
        return table
    lo, hi, panes = lo[:count], hi[:count], items
    if count:
        panes = item.panes(items.words[items.offsets[lo]] >> 2, family.merge(*items.stretches(lo, hi)))
    words, offsets, left = empty(items.offsets[-1] - items.offsets[0]), empty(len(items) + 1), empty(len(bounds))
    _replace(items.words, items.offsets, firsts, bounds, lo, hi, panes.words, panes.offsets, words, offsets, left)
    kept = np.flatnonzero(left[1:] > left[:-1])
    folded = Ragged(words[: offsets[left[-1]]], offsets[: left[-1] + 1])
    return Table(keys if len(kept) == len(keys) else keys.take(kept), np.append(left[kept], left[-1]), folded)


@step
def _edges_round(edges: Ints, time: int) -> tuple[int, int]:
    """The latest possible edge at or before a time, and the next. With none before, the time has expired."""
    last, following = -FAR - 1, FAR
    for i in range(len(edges)):
        since, grid = edges[i, 0], edges[i, 1]
        if time < since:
            following = min(following, since)
        elif grid == 1:
            return time, time + 1
        elif not grid:
            last = max(last, since)
        else:
            edge = time - time % grid
            last, following = max(last, edge) if edge >= since else last, min(following, edge + grid)
    return last, following


@brief_kernel
def _foldable(
    words: Ints, offsets: Ints, bounds: Ints, edges: Ints, least: int, firsts: Ints, lo: Ints, hi: Ints
) -> tuple[int, bool]:
    """Find each entity's first item that has not expired, and the groups that follow the same edge and outweigh the
    least pane. Gives the number of groups, and whether any item has expired or any entity is empty."""
    gil = let_go(len(offsets))
    count, changed = variable(0), False
    for entity in range(len(firsts)):
        firsts[entity] = first = i = bounds[entity]
        end, last = bounds[entity + 1], -FAR - 1
        changed |= i == end
        while i < end:
            edge, following = _edges_round(edges, words[offsets[i]] >> 2)
            if edge != last:
                first, last = i, edge
            i += 1
            while i < end and words[np.uint64(offsets[np.uint64(i)])] >> 2 < following:
                i += 1
            if edge < -FAR:
                firsts[entity], changed = i, True
            elif i - first > 1 and offsets[i] - offsets[first] > least:
                count -= count > 0 and lo[count - 1] == first
                lo[count], hi[count] = first, i
                count += 1
    take_back(gil)
    return count, changed


@brief_kernel
def _replace(
    words: Ints,
    offsets: Ints,
    firsts: Ints,
    bounds: Ints,
    lo: Ints,
    hi: Ints,
    panes: Ints,
    pane_offsets: Ints,
    out: Ints,
    out_offsets: Ints,
    out_bounds: Ints,
) -> None:
    """Copy each entity's items from its first, with each group's pane in place of the group if it is smaller."""
    gil = let_go(len(offsets))
    group = row = out_offsets[0] = out_bounds[0] = variable(0)
    for entity in range(len(firsts)):
        start, end = firsts[entity], bounds[entity + 1]
        while group < len(lo) and lo[group] < end:
            if pane_offsets[group + 1] - pane_offsets[group] < offsets[hi[group]] - offsets[lo[group]]:
                row = copy_rows(words, offsets, start, lo[group], out, out_offsets, row)
                row, start = copy_rows(panes, pane_offsets, group, group + 1, out, out_offsets, row), hi[group]
            group += 1
        row = out_bounds[entity + 1] = copy_rows(words, offsets, start, end, out, out_offsets, row)
    take_back(gil)
