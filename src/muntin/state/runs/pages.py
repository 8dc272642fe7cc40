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
from muntin.state.words.jit import Ints, brief_kernel, empty, let_go, take_back, variable
from muntin.state.words.ragged import Ragged, beside, concat, copy, cut, of_columns, spread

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

    pages: list[Ragged]
    firsts: Ints
    weights: Ints


def paginate(table: Table, family: Family, first_page: int) -> Pages:
    """Every entity of the table must have an item."""
    keys, bounds, items = table
    bodies = items.offsets[bounds]
    busy = np.flatnonzero(bodies[1:] - bodies[:-1] > INLINE)
    pages, roots = list[Ragged](), items
    if len(busy):
        pages, roots = _tiers(*items.stretches(bounds[busy], bounds[busy + 1]), family, first_page)
    room = ENTRY_HEADER * len(keys) + len(keys.rows.words) + min(bodies[-1] - bodies[0], INLINE * len(keys))
    words, listed = empty(room), empty(3 * (len(keys) + 1)).reshape(3, -1)
    entries = keys.hashes, keys.rows.words, keys.rows.offsets, items.words, bodies, roots.words, roots.offsets
    count = _directory(*entries, words, listed)
    offsets, firsts, weights = listed[:, : count + 1].copy()
    return Pages([*pages, Ragged(words[: offsets[-1]], offsets)], firsts[:-1], weights[:-1])


def _tiers(items: Ragged, bounds: Ints, family: Family, page: int) -> tuple[list[Ragged], Ragged]:
    """The pages of some busy entities, and for each the nodes that are left for its directory entry."""
    pages, roots, finished = [], list[Ragged](), []
    entities, summaries = np.arange(len(bounds) - 1), items
    last, cost = item.times_of(items), items.sizes  # an item's cost is the words read to cover it
    while len(entities):
        cuts, above = empty(len(items) + 1), empty(len(bounds))
        cuts = cuts[: _node_cuts(cost, bounds, cuts, above)]
        pages.append(items.grouped(cuts))
        first, last, cost = item.times_of(pages[-1]), last[cuts[1:] - 1], np.add.reduceat(cost, cuts[:-1])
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
        if not roots and done.all():
            return pages, tops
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
def _directory(
    hashes: Ints,
    keys: Ints,
    key_offsets: Ints,
    items: Ints,
    bodies: Ints,
    nodes: Ints,
    roots: Ints,
    out: Ints,
    pages: Ints,
) -> int:
    """Write the entries, with the next of `roots` for each busy entity. `pages` gets each page's start, first hash and
    weight. Entries with the same hash stay in one page, which is theirs alone if they lead to many words."""
    gil = let_go(len(out))
    count = at = start = root = variable(0)
    while start < len(hashes):
        end = start + 1
        while end < len(hashes) and hashes[end] == hashes[start]:
            end += 1
        weight = ENTRY_HEADER * (end - start) + key_offsets[end] - key_offsets[start] + bodies[end] - bodies[start]
        if not count or at - pages[0, count - 1] >= PAGE or pages[2, count - 1] + weight >= _MOST_BEHIND:
            pages[0, count], pages[1, count], pages[2, count], count = at, hashes[start], 0, count + 1
        pages[2, count - 1] += weight
        for entity in range(start, end):
            key_size, size = key_offsets[entity + 1] - key_offsets[entity], bodies[entity + 1] - bodies[entity]
            body = at + ENTRY_HEADER + key_size
            copy(keys, key_offsets[entity], key_size, out, at + ENTRY_HEADER)
            if size > INLINE:
                size, root = roots[root + 1] - roots[root], root + 1
                copy(nodes, roots[root - 1], size, out, body)
            else:
                copy(items, bodies[entity], size, out, body)
            out[at], out[at + 1], at = hashes[entity], key_size << 32 | body + size - at, body + size
        start = end
    pages[0, count] = at
    take_back(gil)
    return count
