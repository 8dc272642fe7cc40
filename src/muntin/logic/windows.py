"""A group's closed windows as a stream. Their values come from the same sweep as every other feature's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from muntin.columns import DTYPES, TIME, key_column
from muntin.errors import DeclarationError
from muntin.features.checks import declaring
from muntin.features.groups import Group
from muntin.features.measures import Measure, Span
from muntin.logic.emitted import Emitted, Fail, Stage, Upstream
from muntin.logic.records import Records
from muntin.state.edges import DAY, Edges
from muntin.state.keys import Keys
from muntin.state.sweep import sweep

_START, _END = "__start", "__end"
_TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def closed(name: str, group: Group, *, wait: str = "1m") -> Emitted:
    """A row for each entity and each window in which it had an event, with the group's features as columns.

    The features must share one Tumbling or Hopping window. A row's time is the last microsecond of its window. Live, a
    window is kept open for `wait` after its end.
    """
    with declaring(f"closed({name!r})"):
        if not isinstance(group, Group):
            raise DeclarationError("it takes a group, such as clicks.by('user').aggregate(...)")
        spans = {feature.measure.span for feature in group.features}
        if len(spans) > 1 or not {span.kind for span in spans} <= {"tumbling", "hopping"}:
            raise DeclarationError(
                "all of the group's features must be over one and the same Tumbling or Hopping window"
            )
        upstream = Upstream(name, group)
        types = {}
        for column, feature in upstream.plan.features.items():
            if feature.probe or upstream.plan.dtype(column) not in _TYPE_NAMES:
                raise DeclarationError(f"{column!r} cannot be a column: it needs a query, or is a map or a struct")
            types[column] = _TYPE_NAMES[upstream.plan.dtype(column)]
        return Closed(name, upstream, types, wait, spans.pop())


class Closed(Emitted):
    """Its own stage too: all its state is the rows of the open windows, which wait like any others."""

    def __init__(self, name: str, upstream: Upstream, types: Mapping[str, str], wait: str, span: Span) -> None:
        self.span = span
        keys = {name: key_column(part) for part, name in enumerate(upstream.spec.keys)}
        self.columns = keys | {text: text for text in upstream.spec.types if not text.startswith("__")}
        self.measures = {column: feature.measure for column, feature in upstream.plan.features.items()}
        super().__init__(name, upstream, types, wait, self.measures)

    def start(self, records: Records) -> Stage:
        return self

    def ripe(self, until: int) -> int:
        """The start of the oldest window that is still open."""
        start = int(self._starts(np.array([until]))[0])
        return start if self.span.kind == "tumbling" else min(start + self.span.step, until)

    def is_due(self, since: int, until: int) -> bool:
        earlier, later = self._starts(np.array([since, until]))
        return bool(earlier != later)

    def erase(self, entity: Mapping[str, Any]) -> None:
        """It keeps nothing but waiting rows."""

    def run(self, rows: pl.DataFrame | None, since: int, until: int, fail: Fail) -> pl.DataFrame | None:
        if rows is None:
            return None
        windows = self._windows(rows).filter(pl.col(_END).is_between(since, until, closed="right"))
        lengths = windows.group_by((pl.col(_END) - pl.col(_START)).alias("length"))
        parts = [self._values(rows, asked, length) for (length,), asked in lengths]
        return pl.concat(parts) if parts else None

    def _starts(self, times: np.ndarray) -> np.ndarray:
        return Edges([self.span]).at(times)[0][0]

    def _windows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Each entity with each window that holds one of its rows."""
        span, keys = self.span, rows.select(TIME, *map(key_column, range(len(self.upstream.spec.keys))))
        if span.kind == "hopping":
            steps = keys.with_columns(
                (pl.col(TIME) // span.step + 1).alias(TIME), ((pl.col(TIME) + span.length) // span.step + 1).alias(_END)
            ).unique()
            ends = steps.with_columns(pl.int_ranges(TIME, _END).alias(_END)).explode(_END).drop_nulls(_END)
            ends = ends.with_columns(pl.col(_END) * span.step).drop(TIME).unique()
            return ends.with_columns((pl.col(_END) - span.length).alias(_START))
        starts = keys.with_columns(pl.Series(_START, self._starts(rows[TIME].to_numpy().copy()))).drop(TIME).unique()
        length = 31 * DAY * span.months or span.length
        # Calendar periods vary, but this much after its start is always inside the next one.
        inside_next = starts[_START].to_numpy() + length + min(length, DAY) // 2
        return starts.with_columns(pl.Series(_END, self._starts(inside_next)))

    def _values(self, rows: pl.DataFrame, asked: pl.DataFrame, length: int) -> pl.DataFrame:
        measures = [Measure(measure.aggregate, Span("sliding", length)) for measure in self.measures.values()]
        spec, ends = replace(self.upstream.spec, measures=tuple(dict.fromkeys(measures))), asked[_END]
        columns = sweep(spec, measures, rows, Keys.of_batch(spec, asked.rename({_END: TIME})), ends.to_numpy().copy())
        keys = [asked[key_column(part)].alias(name) for part, name in enumerate(spec.keys)]
        values = [column.to_series().alias(name) for name, column in zip(self.measures, columns, strict=True)]
        return pl.DataFrame([(ends - 1).alias(TIME), *keys, *values]).cast(pl.Schema(self.dtypes), strict=False)
