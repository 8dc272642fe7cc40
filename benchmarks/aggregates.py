"""Each aggregate's rate, beside that of `sum`."""

import functools
from collections.abc import Iterator

import muntin as mt
from benchmarks.support import cases, payments
from benchmarks.support.rows import Row, Run
from benchmarks.support.stores import load
from benchmarks.support.timing import best_of

GOAL = 1 / 5


def measure(run: Run) -> Iterator[Row]:
    frame = payments.events(run.size(1_000_000, 10_000))
    queries = payments.events(frame.height // 10, seed=1).select("ts", "user", "merchant")
    rates = {"ingest": {}, "simulate": {}}
    for case in cases.BY_AGGREGATE:
        pipeline, source = cases.pipeline([case]), cases.source_name(case)
        load(pipeline, run.scratch / f"{source}-warm-up", frame.head(frame.height // 10), source)
        rates["ingest"][case] = load(pipeline, run.scratch / source, frame, source).rate(frame.height, "events/s")

        rows, wanted = cases.simulated(case, frame)
        with mt.open(pipeline, run.scratch / source) as store:
            cases.check(case, store.get(rows, at=payments.just_after(frame)), wanted)
        _, took = best_of(1, functools.partial(mt.simulate, pipeline, events={source: frame}, queries=queries))
        rates["simulate"][case] = took.rate(frame.height, "events/s")

        for job, own in rates.items():
            yield Row(case, own[case], "`sum`", own["`sum`"], goal=GOAL, detail=True, column=job)

    for job, own in rates.items():
        slowest = min(own, key=lambda case: own[case].value)
        yield Row(f"The slowest aggregate to {job}, {slowest}", own[slowest], "`sum`", own["`sum`"], goal=GOAL)
