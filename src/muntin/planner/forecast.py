"""Measures a sample of events, and forecasts the state and the fleet that such a stream needs."""

import math
from collections.abc import Mapping

import numpy as np
import polars as pl
from msgspec import Struct

from muntin.columns import TIME
from muntin.planner.plan import Plan
from muntin.state.engine import Engine
from muntin.state.forecast import entity_bytes
from muntin.state.keys import Keys
from muntin.state.spec import StateSpec
from muntin.state.storage import MemoryStorage

_LOADED_ROWS = 300_000
_LOADED_KEYS = 256

YEAR = 365 * 86_400.0
"""The seconds for which a forecast lets a stream run."""
ROWS_PER_PARTITION = 100_000
"""Rows a second that a partition is planned for, which leaves it room to catch up after a pause."""
ROWS_PER_SHARD = 400_000
"""Rows a second that one key may send to one owner: about a third of the ceiling that `benchmarks/hot_key.py` finds."""
BYTES_PER_PARTITION = 1 << 30
"""So that a partition is quick to restore on another worker."""
_LEAST_PARTITIONS, _MOST_PARTITIONS = 8, 1024
_DISK_FACTOR = 4
"""A merge writes its result before it drops its inputs, and RocksDB lets half of its files be deleted pages."""


class Measured(Struct):
    """One state in a sample."""

    rows: int
    seconds: float
    rows_per_second: float
    keys: int
    busiest_share: float
    """The share of the rows that belong to one key."""
    sample_bytes: int
    """What the sample itself takes, once stored and merged."""
    steady_bytes: int
    """What its keys take once their windows have filled at the same rates."""


class Sizing(Struct):
    partitions: int
    batch_rows: int
    """The rows that a partition gets in one batch when it is keeping up."""
    memory_bytes: int
    """What it takes to hold all the state in memory, over all workers. With less, reads go to disk."""
    disk_bytes: int
    shards: dict[str, int]
    """For each state with a key that is too busy for one owner, if it can be sharded."""


def measure(spec: StateSpec, batch: pl.DataFrame) -> Measured:
    """The model of a state's size cannot know how many values repeat or are filtered out, so some of the sample's
    entities are loaded into a real engine, and the model is scaled by what they take."""
    if batch.is_empty():
        return Measured(0, 0.0, 0.0, 0, 0.0, 0, 0)
    times = batch[TIME].to_numpy()
    seconds = max(float(np.ptp(times)) / 1e6, 1.0)
    hashes = Keys.of_batch(spec, batch).hashes
    keys, counts = np.unique(hashes, return_counts=True)
    every = max(min(len(batch) // _LOADED_ROWS, len(keys) // _LOADED_KEYS), 1)
    loaded = _stored_bytes(spec, batch.filter(np.isin(hashes, keys[::every])), int(times.max()))
    scale = loaded / (_modelled(spec, counts[::every], seconds, seconds) or 1)
    snapshot = spec.measures[0].span.kind == "versions"  # a dimension's rows tell its size, not how fast it grows
    ages = (seconds, seconds if snapshot else max(YEAR, seconds))
    sizes = (round(scale * _modelled(spec, counts, seconds, age)) for age in ages)
    return Measured(len(batch), seconds, len(batch) / seconds, len(keys), int(counts.max()) / len(batch), *sizes)


def _stored_bytes(spec: StateSpec, batch: pl.DataFrame, now: int) -> int:
    engine = Engine(MemoryStorage(), [spec], clock=lambda: now)
    engine.apply({spec.id: batch})
    engine.checkpoint()
    return engine.stats().bytes


def _modelled(spec: StateSpec, counts: np.ndarray, seconds: float, age: float) -> float:
    """Entities whose counts are within a few percent of each other are modelled together."""
    _, classes, sizes = np.unique((np.log(counts) * 8).astype(int), return_inverse=True, return_counts=True)
    means = np.bincount(classes, counts) / sizes
    return sum(size * entity_bytes(spec, mean / seconds, age) for mean, size in zip(means, sizes, strict=True))


def size_fleet(plan: Plan, measured: Mapping[str, Measured], linger: float) -> Sizing:
    """Partitions, as a power of two, for the sample's rate and size, and shards for its busiest keys.

    `linger` is the seconds that a batch waits.
    """
    shared = [each for state, each in measured.items() if state not in plan.dimensions.values()]
    rate, size = sum(each.rows_per_second for each in shared), sum(each.steady_bytes for each in shared)
    wanted = max(rate / ROWS_PER_PARTITION, size / BYTES_PER_PARTITION, _LEAST_PARTITIONS)
    partitions = min(2 ** math.ceil(math.log2(wanted)), _MOST_PARTITIONS)
    total = sum(each.steady_bytes for each in measured.values())
    shards = {
        state: min(math.ceil(load), partitions)
        for state, each in measured.items()
        if (load := each.rows_per_second * each.busiest_share / ROWS_PER_SHARD) > 1
        and state not in plan.dimensions.values()
        and not plan.unshardable(state)
    }
    return Sizing(partitions, math.ceil(rate * linger / partitions), total, _DISK_FACTOR * total, shards)
