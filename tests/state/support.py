"""An engine on one key column `k`, with plain lists in and out."""

import numpy as np
import polars as pl

from muntin.columns import DTYPES, ID, TIME, key_column
from muntin.features.measures import Aggregate, Measure, Span
from muntin.state.engine import Engine
from muntin.state.keys import Keys
from muntin.state.spec import StateSpec
from muntin.state.storage import MemoryStorage

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
TYPES = {key_column(0): "str", "v": "int", "x": "float", "s": "str"}


def exact(length):
    return Span("sliding", length)


def stepped(length, step):
    return Span("sliding", length, step)


def measure(kind, column=None, span=Span("lifetime"), **options):  # noqa: B008
    return Measure(Aggregate(kind, (column,) if column else (), **options), span)


def spec_of(*measures, ids=False, grace=10 * MINUTE):
    return StateSpec("s", ("k",), TYPES | ({ID: "int"} if ids else {}), measures, grace)


def batch(keys, times, **columns):
    """A single key stands for all the events. Columns that are left out are null."""
    times = np.asarray(times, np.int64)
    given = {
        key_column(0): [keys] * len(times) if isinstance(keys, str) else keys,
        ID: columns.pop("id", None),
    } | columns
    types = TYPES | {ID: "int"}
    values = {name: [None] * len(times) if given.get(name) is None else given[name] for name in types}
    return pl.DataFrame({name: pl.Series(values[name], dtype=DTYPES[types[name]]) for name in types} | {TIME: times})


def keys_of(*keys):
    return Keys.from_rows([(key,) for key in keys], ["str"])


class Host:
    def __init__(self, *measures, storage=None, cache=None, **options):
        self.spec, self.storage = spec_of(*measures, **options), storage or MemoryStorage()
        self.engine = Engine(self.storage, [self.spec], cache=cache)

    def ingest(self, frame, position=None):
        self.engine.apply({"s": frame})
        self.engine.checkpoint(position)
        return self

    def settle(self, fully=False):
        while self.engine.compact(fully):
            pass
        return self

    def read(self, key, at):
        return [
            column.to_list()[0] for column in self.engine.read("s", self.spec.measures, keys_of(key), np.array([at]))
        ]


COUNT, SUM = measure("count", span=exact(DAY)), measure("sum", "v", exact(DAY))
