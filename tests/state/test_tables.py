"""Collating and folding, beside plain lists."""

import random
from itertools import groupby

import numpy as np
import pytest

from muntin.state import items
from muntin.state.families.base import Input, Lane
from muntin.state.families.scalars import Scalars
from muntin.state.folding import fold
from muntin.state.keys import Keys
from muntin.state.tables import collate
from muntin.state.words.ragged import bounds_of

LANE = Lane("int_sum", (Input("v", "int"),))
FAMILY = Scalars([LANE], [LANE])


def collated(rng):
    """A table of stretches that overlap in every way, and each key's events."""
    stretches = []
    for _ in range(rng.randrange(1, 40)):
        since, width = rng.randrange(-100, 100), rng.choice([1, 10, 200])
        times = sorted(since + rng.randrange(width) for _ in range(rng.choice([0, 1, 2, 30])))
        stretches.append((rng.randrange(4), [(time, rng.randrange(1000)) for time in times]))
    times, values = np.array([event for _, events in stretches for event in events], np.int64).reshape(-1, 2).T
    keys = Keys.from_rows([(key,) for key, _ in stretches], ["int"])
    bounds = bounds_of(np.array([len(events) for _, events in stretches]))
    table = collate(keys, bounds, items.rows(times, np.ones_like(times), values), under_entities=False)
    return table, {key: [it for own, events in stretches if own == key for it in events] for key, _ in stretches}


def listed(table):
    """Each key's items, as their times and sums."""
    every = np.arange(len(table.items))
    pairs = list(zip(items.times_of(table.items), FAMILY.slide(table.items, every, every + 1)[LANE][0], strict=True))
    return {
        int(table.keys.rows.row(at)[0]): pairs[table.bounds[at] : table.bounds[at + 1]] for at in range(len(table.keys))
    }


@pytest.mark.parametrize("seed", range(30))
def test_collating_puts_every_event_of_a_key_in_time_order(seed):
    table, events = collated(random.Random(seed))
    found = listed(table)
    assert {key: sorted(pairs) for key, pairs in found.items()} == {key: sorted(own) for key, own in events.items()}
    assert all([time for time, _ in pairs] == sorted(time for time, _ in pairs) for pairs in found.values())


@pytest.mark.parametrize("seed", range(30))
def test_folding_leaves_one_item_between_two_edges_and_none_before_the_first(seed):
    rng = random.Random(seed)
    table, events = collated(rng)
    zones = sorted((rng.randrange(-120, 200), rng.choice([0, 1, 7, 50])) for _ in range(rng.randrange(1, 4)))
    edges = [
        at for at in range(-120, 300) if any(at >= it and at % grid == 0 if grid else at == it for it, grid in zones)
    ]

    wanted = {}
    for key, own in events.items():
        for edge, group in groupby(
            sorted(own), lambda event: max((at for at in edges if at <= event[0]), default=None)
        ):
            if edge is not None:
                times, values = zip(*group, strict=True)
                wanted.setdefault(key, []).append((times[0], sum(values)))
    assert listed(fold(table, FAMILY, np.array(zones))) == wanted
