"""A table as pages.

Directory pages list entities in hash order, each as `hash, key size << 32 | entry size, key, items`. A busy entity's
items move to pages of their own, and nodes take their place, tier upon tier, until the entry is small. A read takes
the nodes that its window covers and opens only the pages at its edges.
"""

from typing import NamedTuple

import numpy as np

from muntin.state import items as item
from muntin.state.families.base import Family
from muntin.state.items import LINK, NODE, NODE_HEADER
from muntin.state.tables import Table
from muntin.state.words.jit import Ints, brief_kernel, empty
from muntin.state.words.ragged import Ragged, beside, concat, cut, of_columns, spread

ENTRY_HEADER = 2

PAGE = 2048
"""A page closes at about this many words."""

INLINE = 512
"""The most words of items that a directory entry holds."""

_FAN_OUT = 12
"""The fewest items that a node stands for, but for an entity's last node."""

_MOST_BEHIND = 64 * PAGE
"""A directory page also closes once it leads to this many words, so that merges can work in small steps."""


class Pages(NamedTuple):
    """The last `len(firsts)` pages are the directory: these are their first hashes, and the words they lead to."""

    pages: Ragged
    firsts: Ints
    weights: Ints


def paginate(table: Table, family: Family, first_page: int) -> Pages:
    """Every entity of the table must have an item."""
    keys, bounds, items = table
    bodies = items.grouped(bounds)
    weights = bodies.sizes
    busy = np.flatnonzero(weights > INLINE)
    pages: list[Ragged] = []
    if len(busy):
        rows, busy_bounds = spread(bounds[busy], bounds[busy + 1])
        pages, roots = _tiers(items.take(rows), busy_bounds, family, first_page)
        chosen = np.arange(len(keys))
        chosen[busy] = len(keys) + np.arange(len(busy))
        bodies = concat([bodies, roots]).take(chosen)
    key_sizes = keys.rows.sizes
    sizes = ENTRY_HEADER + key_sizes + bodies.sizes
    weights += ENTRY_HEADER + key_sizes
    entries = beside(of_columns(keys.hashes, key_sizes << 32 | sizes), keys.rows, bodies)
    cuts = empty(len(keys) + 1)
    cuts = cuts[: _directory_cuts(keys.hashes, sizes, weights, cuts)]
    return Pages(concat([*pages, entries.grouped(cuts)]), keys.hashes[cuts[:-1]], np.add.reduceat(weights, cuts[:-1]))


def _tiers(items: Ragged, bounds: Ints, family: Family, page: int) -> tuple[list[Ragged], Ragged]:
    """The pages of some busy entities, and for each the nodes that are left for its directory entry."""
    pages, roots, finished = [], [], []
    entities, summaries = np.arange(len(bounds) - 1), items
    last, cost = item.times_of(items), items.sizes  # an item's cost is the words read to cover it
    while len(entities):
        cuts, above = empty(len(items) + 1), empty(len(bounds))
        cuts = cuts[: _node_cuts(cost, bounds, cuts, above)]
        pages.append(items.grouped(cuts))
        first, last, cost = item.times_of(items)[cuts[:-1]], last[cuts[1:] - 1], np.add.reduceat(cost, cuts[:-1])
        merged = family.merge(summaries, cuts)
        saves = 2 * (merged.sizes + NODE_HEADER) <= cost
        kept = cut(merged.words, merged.starts, merged.sizes * saves)
        numbers, page = page + np.arange(len(kept)), page + len(kept)
        nodes = beside(
            of_columns(first << 2 | np.where(saves, NODE, LINK), kept.sizes + NODE_HEADER, last, numbers), kept
        )
        cost = np.where(saves, nodes.sizes, cost)
        tops = nodes.grouped(above)
        done = (tops.sizes <= INLINE) & ((np.diff(above) < _FAN_OUT) | (np.add.reduceat(cost, above[:-1]) <= PAGE))
        roots.append(tops.take(np.flatnonzero(done)))
        finished.append(entities[done])
        rows, bounds = spread(above[:-1][~done], above[1:][~done])
        entities, last, cost = entities[~done], last[rows], cost[rows]
        items, summaries = nodes.take(rows), item.panes(first[rows], merged.take(rows))
    return pages, concat(roots).take(np.concatenate(finished).argsort())


@brief_kernel
def _node_cuts(cost: Ints, bounds: Ints, cuts: Ints, above: Ints) -> int:
    """Bounds of the items under each node, and in `above` each entity's bounds among the nodes."""
    count = cuts[0] = above[0] = 0
    for entity in range(len(bounds) - 1):
        words = 0
        for i in range(bounds[entity], bounds[entity + 1]):
            words += cost[i]
            if i + 1 == bounds[entity + 1] or (words >= PAGE and i + 1 - cuts[count] >= _FAN_OUT):
                count += 1
                cuts[count], words = i + 1, 0
        above[entity + 1] = count
    return count + 1


@brief_kernel
def _directory_cuts(hashes: Ints, sizes: Ints, weights: Ints, cuts: Ints) -> int:
    """Entries with the same hash stay in one page, which is theirs alone if they lead to many words."""
    count = words = behind = start = cuts[0] = 0
    while start < len(hashes):
        end, size, weight = start, 0, 0
        while end < len(hashes) and hashes[end] == hashes[start]:
            end, size, weight = end + 1, size + sizes[end], weight + weights[end]
        if words >= PAGE or (words and behind + weight >= _MOST_BEHIND):
            count += 1
            cuts[count], words, behind = start, 0, 0
        start, words, behind = end, words + size, behind + weight
    cuts[count + 1] = len(hashes)
    return count + 2
