"""Apache DataSketches from Python, in memory: one sketch for each array, fed in the quickest way that it allows."""

from collections import deque

import datasketches as ds
import numpy as np
from protocol import SETTINGS, report, timed

Count = ds.count_min_sketch
INTEGERS = ds.PyLongsSerDe()


def top_ten(sketch):
    items = sketch.get_frequent_items(ds.NO_FALSE_NEGATIVES)[:10]
    return [{"value": value, "count": count} for value, count, *_ in items]


# How to make it for the error that Muntin promises, how to read it, and how to store it.
SKETCHES = {
    "approx_distinct": (
        lambda: ds.hll_sketch(12, ds.HLL_8),
        lambda sketch: sketch.get_estimate(),
        lambda sketch: sketch.serialize_compact(),
    ),
    "frequency": (
        lambda: Count(Count.suggest_num_hashes(0.99), Count.suggest_num_buckets(0.001)),
        lambda sketch: [sketch.get_estimate(probe) for probe in SETTINGS["probes"]],
        lambda sketch: sketch.serialize(),
    ),
    "top_k": (lambda: ds.frequent_items_sketch(12), top_ten, lambda sketch: sketch.serialize(INTEGERS)),
    "quantile": (
        lambda: ds.kll_doubles_sketch(200),
        lambda sketch: sketch.get_quantiles(SETTINGS["ranks"], inclusive=True),
        lambda sketch: sketch.serialize(),
    ),
    "sample": (
        lambda: ds.var_opt_sketch(SETTINGS["sampled"]),
        lambda sketch: [value for value, _ in sketch],
        lambda sketch: sketch.serialize(INTEGERS),
    ),
}
make, read, store = SKETCHES[SETTINGS["sketch"]]


def fill(values):
    sketch = make()
    if isinstance(sketch, ds.kll_doubles_sketch):
        sketch.update(values)
    else:
        deque(map(sketch.update, values.tolist()), maxlen=0)
    return sketch


samples = list(np.load(SETTINGS["samples"]).values())
runs = [timed(lambda: [fill(values) for values in samples]) for _ in range(SETTINGS["runs"])]
sketches, took = min(runs, key=lambda run: run[1]["wall"])
report({"took": took, "answers": list(map(read, sketches)), "sizes": [len(store(sketch)) for sketch in sketches]})
