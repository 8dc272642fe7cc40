"""Ask the same questions of `simulate` and of a store. Times are microseconds, in the column `ts`."""

import random
from itertools import pairwise

import muntin as mt
from tests.support import oracle
from tests.support.scenarios import DAY, GRACE, HOUR, MINUTE


def simulated(pipeline, events, queries, seed=0):
    """The answers of `simulate`, given events and queries in a random order."""
    rng = random.Random(seed)
    order = rng.sample(range(len(queries)), len(queries))
    shuffled = {source: rng.sample(rows, len(rows)) for source, rows in events.items()}
    rows = mt.simulate(pipeline, events=shuffled, queries=[queries[at] for at in order]).to_dicts()
    return [row for _, row in sorted(zip(order, rows, strict=True))]


def served(pipeline, events, queries, folder, seed=0, reopen=0.2):
    """The answers of a store to queries in time order.

    Events arrive shuffled, in batches of any size, up to days late. Those before a query have all arrived by then, and
    some from its future too. Now and then the store is closed and opened again.
    """
    rng = random.Random(seed)
    waiting, answers = dict(events), []
    store = mt.open(pipeline, folder)
    try:
        for query in queries:
            limit = query["ts"] + rng.choice([0, GRACE])
            for source, rows in waiting.items():
                for batch in deliveries(rng, [row for row in rows if row["ts"] <= limit]):
                    store.ingest(source, batch)
                waiting[source] = [row for row in rows if row["ts"] > limit]
            if rng.random() < reopen:
                store.close()
                store = mt.open(pipeline, folder)
            answers += store.get([{k: v for k, v in query.items() if k != "ts"}], at=oracle.instant(query["ts"]))
    finally:
        store.close()
    return answers


def deliveries(rng, rows):
    """Up to four batches, ordered by when each row arrives."""
    arriving = sorted(rows, key=lambda row: row["ts"] + rng.choice([0, 0, MINUTE, GRACE, HOUR, 5 * DAY]) * rng.random())
    cuts = sorted({0, len(rows), *(rng.randint(0, len(rows)) for _ in range(rng.randrange(4)))})
    return [arriving[start:end] for start, end in pairwise(cuts)]
