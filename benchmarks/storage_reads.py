"""Storage reads for one request of 100 features."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import product
from unittest.mock import patch

import muntin as mt
from benchmarks.support import payments
from benchmarks.support.rows import Figure, Row, Run
from muntin.embedded.directory import storage_in
from muntin.inputs import parse_instant
from muntin.planner.reads import Reader, answer
from muntin.state.engine import Engine, PageCache

FEATURES = 100
CHECKPOINTS = 30
KEYS = ("user", "merchant", "device")
WINDOWS = ("1h", "3h", "6h", "12h", "1d", "2d", "3d", "5d", "7d")


def measure(run: Run) -> Iterator[Row]:
    events = payments.events(run.size(1_500_000, 30_000))
    pipeline, state, at = (
        payments.pipeline(keys=KEYS, windows=WINDOWS),
        run.scratch / "state",
        payments.just_after(events),
    )
    with mt.open(pipeline, state) as store:
        for part in events.iter_slices(events.height // CHECKPOINTS):
            store.ingest("payments", part)
        store.merge()
        names, size = store.plan.outputs[:FEATURES], store.engine.stats().bytes
    assert len(names) == FEATURES
    rows = events.select(KEYS).sample(run.size(1000, 30), seed=0).to_dicts()

    def per_request(cache: int, requests: list[Sequence[str]]) -> tuple[Figure, Figure]:
        """The calls to RocksDB, and the pages that they fetch, when each row's features are asked for so."""
        with closing(storage_in(state)) as storage, patch.object(storage, "get", wraps=storage.get) as get:
            engine, reader = Engine(storage, store.plan.states.values(), cache=PageCache(cache)), Reader(store.plan)
            calls, pages, answers = get.call_count, engine.stats().storage_reads, [{} for _ in rows]
            for (row, found), features in product(zip(rows, answers, strict=True), requests):
                read = reader.prepare([row], features, parse_instant(at))
                found |= read.finish([answer(engine, lookup) for lookup in read.lookups])[0]
            payments.check_features(events, rows[-20:], answers[-20:])
            calls, pages = get.call_count - calls, engine.stats().storage_reads - pages
        return Figure(calls / len(rows), "calls"), Figure(pages / len(rows), "pages")

    job, apart = f"{FEATURES} features of 3 entities", "reading them one at a time"
    (calls, pages), (calls_apart, pages_apart) = per_request(0, [names]), per_request(0, [[name] for name in names])
    yield Row(f"Reads of RocksDB for {job}, nothing cached", calls, "one a feature", Figure(FEATURES, "calls"), goal=10)
    yield Row(f"Pages fetched for {job}, nothing cached", pages, apart, pages_apart, goal=10)
    yield Row("Reads of RocksDB, nothing cached", calls, apart, calls_apart, detail=True)
    for share, cached in ((1 / 4, "a quarter of the state cached"), (1, "with room to cache all of it")):
        yield Row(f"Pages fetched, {cached}", per_request(int(size * share), [names])[1], detail=True)
