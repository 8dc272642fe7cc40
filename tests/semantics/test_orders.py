"""Many seeds: the store, `simulate` and the oracle agree for any arrival order, batch split and reopening."""

import random

import pytest

import muntin as mt
from tests.semantics.hosts import served, simulated
from tests.support import oracle, scenarios
from tests.support.scenarios import AGGREGATES, SCHEMA, assert_agree


@pytest.mark.parametrize("seed", range(100, 112))
def test_a_random_pipeline_gives_one_answer_everywhere(seed, tmp_path):
    """The panes that a state keeps depend on which windows share it, so each seed draws its own few."""
    rng = random.Random(seed)
    names = [rng.choice(["count", "sum", "min", "max", "mean", "var", "std"]), *rng.sample(list(AGGREGATES), 3)]
    picked = rng.sample(range(len(scenarios.windows(oracle))), rng.randint(1, 3))
    options = rng.choice([{}, {}, {"where": "b"}, {"per": "c"}])

    def declare(m):
        return scenarios.features(m, names, lambda m: [scenarios.windows(m)[at] for at in picked], **options)

    events = scenarios.events(seed, rng.choice([20, 300]))
    crowd = rng.choice([1, 1, 20])
    events += [event | scenarios.values(rng) for event in events[::3] for _ in range(crowd - 1)]
    queries = scenarios.queries(seed, events, 15)
    pipeline = mt.Pipeline("orders", [mt.Source("e", SCHEMA, time="ts", unit="us").by("k").aggregate(**declare(mt))])
    group = oracle.Group(events, "k", **declare(oracle))
    expected = [group.at(query, query["ts"]) for query in queries]
    assert_agree(simulated(pipeline, {"e": events}, queries, seed), expected, queries)
    assert_agree(served(pipeline, {"e": events}, queries, tmp_path, seed), expected, queries)
