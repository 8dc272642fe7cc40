"""Storage reads for one request of 100 features."""

from collections.abc import Iterator

import muntin as mt
from benchmarks.support import payments
from benchmarks.support.rows import Figure, Row, Run

FEATURES = 100
CHECKPOINTS = 30
KEYS = ("user", "merchant", "device")
WINDOWS = ("1h", "3h", "6h", "12h", "1d", "2d", "3d", "5d", "7d")


def measure(run: Run) -> Iterator[Row]:
    events = payments.events(run.size(1_500_000, 30_000))
    pipeline, state = payments.pipeline(keys=KEYS, windows=WINDOWS), run.scratch / "state"
    with mt.open(pipeline, state) as store:
        for part in events.iter_slices(events.height // CHECKPOINTS):
            store.ingest("payments", part)
        while store.engine.compact():
            pass

    rows, at = (
        events.select(KEYS).gather_every(events.height // run.size(40, 5)).to_dicts(),
        payments.just_after(events),
    )
    cold, warm, answers = 0, 0, []
    for row in rows:
        with mt.open(pipeline, state) as store:  # Opened anew, so that no page is cached.
            names, opening = store.plan.outputs[:FEATURES], store.engine.stats().storage_reads
            answers += store.get([row], names, at)
            first = store.engine.stats().storage_reads
            store.get([row], names, at)
            cold, warm = cold + first - opening, warm + store.engine.stats().storage_reads - first
    assert {len(answer) for answer in answers} == {FEATURES}
    payments.check_features(events, rows, answers)

    job = f"Storage reads for {FEATURES} features of 3 entities"
    yield Row(f"{job}, none cached", Figure(cold / len(rows), "reads"), "One a feature", Figure(FEATURES, "reads"), 10)
    yield Row(f"{job}, asked again", Figure(warm / len(rows), "reads"), detail=True)
