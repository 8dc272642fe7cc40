"""Storage reads for one request of 100 features."""

from collections.abc import Iterator
from contextlib import closing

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
    rows = events.select(KEYS).sample(run.size(5000, 200), seed=0).to_dicts()

    def reads_per_request(cache: int) -> Figure:
        with closing(storage_in(state)) as storage:
            engine, reader = Engine(storage, store.plan.states.values(), cache=PageCache(cache)), Reader(store.plan)
            before, answers = engine.stats().storage_reads, []
            for row in rows:
                read = reader.prepare([row], names, parse_instant(at))
                answers += read.finish([answer(engine, lookup) for lookup in read.lookups])
            payments.check_features(events, rows[-20:], answers[-20:])
            return Figure((engine.stats().storage_reads - before) / len(rows), "reads")

    job, naive = f"Storage reads for {FEATURES} features of 3 entities", Figure(FEATURES, "reads")
    yield Row(f"{job}, a quarter of the state cached", reads_per_request(size // 4), "One a feature", naive, goal=10)
    yield Row(f"{job}, nothing cached", reads_per_request(0), "One a feature", naive, goal=10)
    yield Row(f"{job}, with room to cache all of it", reads_per_request(size), detail=True)
