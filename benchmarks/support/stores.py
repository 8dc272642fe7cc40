"""Filling an embedded store with no work left owing."""

from pathlib import Path

import muntin as mt
from benchmarks.support.timing import Took, stopwatch
from muntin.embedded.store import Store


def settle(store: Store) -> None:
    """Finish every merge that is due, which a long run would have had to pay for."""
    while store.engine.compact():
        pass


def load(pipeline: mt.Pipeline, path: Path, events: object, source: str = "payments") -> Took:
    """Time events into a store until they are durable and merged."""
    with mt.open(pipeline, path) as store, stopwatch() as took:
        store.ingest(source, events)
        settle(store)
    return took
