"""Users' keyed classes: state, `on_event` and `on_timer`, called for each key in the order of time."""

import heapq
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import msgspec
import polars as pl
from msgspec import Struct, msgpack

from muntin.columns import ID, TIME, key_column
from muntin.errors import DeclarationError, nearest
from muntin.features.checks import declared_types, declaring
from muntin.features.expressions.nodes import quoted
from muntin.features.expressions.types import type_name
from muntin.features.groups import Declared, Group, Grouping
from muntin.features.measures import Aggregate, Measure, Span
from muntin.inputs import convert, parse_duration, parse_instant
from muntin.inputs.values import EPOCH
from muntin.logic.classes import check_class, meaning_of
from muntin.logic.emitted import Emitted, Fail, Failure, Stage, Upstream
from muntin.logic.records import Records

_duration = lru_cache(maxsize=256)(parse_duration)


class Logic(Struct):
    """Subclass it. Its annotated fields, each with a default, are the state of one key.

    Its methods must depend on nothing but that state and their arguments, so that a replay gives the same rows.
    """

    def on_event(self, event: dict[str, Any], context: "Context") -> None:
        raise NotImplementedError

    def on_timer(self, name: str, context: "Context") -> None:
        raise NotImplementedError("a timer was set, so the class needs on_timer(self, name, context)")


class Context:
    """What one call of `on_event` or `on_timer` can see and do. None of it happens if the call raises."""

    __slots__ = ("_cleared", "_key", "_rows", "_source", "_time", "_timers")

    def __init__(self, source: "Processed", key: tuple[Any, ...], time: int, timers: dict[str, int]) -> None:
        self._source, self._key, self._time, self._timers = source, key, time, timers
        self._rows: list[tuple[Any, ...]] = []
        self._cleared = False

    @property
    def key(self) -> dict[str, Any]:
        return dict(zip(self._source.upstream.spec.keys, self._key, strict=True))

    @property
    def now(self) -> datetime:
        """The time of the event or of the timer. It is never the wall clock's."""
        return EPOCH + timedelta(microseconds=self._time)

    def emit(self, /, **values: Any) -> None:
        """Add a row to the stream, with this key and at this time. A column that is left out is null."""
        emits = self._source.emits
        for name in values.keys() - emits.keys():
            raise ValueError(f"{name!r} is not in emits=; {nearest(name, emits)}")
        self._rows.append((self._time, *self._key, *(convert(values.get(name), emits[name]) for name in emits)))

    def set_timer(self, when: str | timedelta | datetime, name: str = "") -> None:
        """Call `on_timer` after a duration such as "10m", or at a datetime. It replaces a timer of the same name."""
        when = self.now + when if isinstance(when, timedelta) else when
        time = self._time + _duration(when) if isinstance(when, str) else parse_instant(when)
        if time <= self._time or not isinstance(name, str):
            raise ValueError(f"a timer needs a time after {self.now} and text for a name, not {when!r} and {name!r}")
        self._timers[name] = time

    def cancel_timer(self, name: str = "") -> None:
        self._timers.pop(name, None)

    def clear(self) -> None:
        """Forget this key: its timers now, and its state when the call returns."""
        self._timers.clear()
        self._cleared = True


def process(
    name: str,
    events: Grouping,
    logic: type[Logic],
    *,
    emits: Mapping[str, Any] | None = None,
    wait: str = "1m",
    version: int = 1,
) -> Emitted:
    """The stream of rows that `logic` emits, run for each key of `events`, which is a `stream.by(...)`.

    `emits` gives the rows' columns besides the key and `ts`. Live, events are put in order for `wait`. Editing the
    class, or raising `version`, makes the features of this stream need a replay.
    """
    with declaring(f"process({name!r})"):
        if not isinstance(events, Grouping):
            raise DeclarationError("it takes a keyed stream, such as clicks.by('user')")
        if not (isinstance(logic, type) and issubclass(logic, Logic)) or logic.on_event is Logic.on_event:
            raise DeclarationError(
                f"it takes a subclass of mt.Logic with on_event(self, event, context), not {logic!r}"
            )
        check_class(logic)
        types = {column: type_name(dtype) for column, dtype in declared_types(emits, "emits").items()}
        return Processed(name, events, logic, types, wait, version)


class Processed(Emitted):
    def __init__(
        self, name: str, events: Grouping, logic: type[Logic], emits: dict[str, str], wait: str, version: int
    ) -> None:
        self.logic, self.emits = logic, emits
        self.fresh, self.decode = msgpack.encode(logic()), msgpack.Decoder(logic).decode
        # A count of each column makes the planner compute it and hand it over.
        wanted = {each: Measure(Aggregate("count", (quoted(each),)), Span("lifetime")) for each in events.stream.schema}
        features = [Declared(f"__{each}", each, measure, None) for each, measure in wanted.items()]
        upstream = Upstream(name, Group(events.stream, events.keys, features))
        self.columns = {
            each: upstream.plan.features[f"__{each}"].measure.aggregate.columns[0] for each in sorted(wanted)
        }
        super().__init__(name, upstream, emits, wait, [self.columns, meaning_of(logic, version)])

    def start(self, records: Records) -> Stage:
        return Keyed(self, records)


Entity = tuple[bytes, dict[str, int]]
"""A key's state, and its timers by name."""


class Keyed:
    """State is kept encoded, so a call that raises leaves no trace, and a restart changes nothing."""

    def __init__(self, source: Processed, records: Records) -> None:
        self._source = source
        self._encode = msgpack.Encoder().encode  # unsorted, so that a user's dict keeps its order
        self._entities = records.table(f"{source.identity}/keys", self._encode, msgpack.Decoder(Entity).decode)
        self._due = [
            (time, name, key) for key, (_, timers) in self._entities.items.items() for name, time in timers.items()
        ]
        heapq.heapify(self._due)
        self._rows: list[tuple[Any, ...]] = []

    def ripe(self, until: int) -> int:
        return until

    def is_due(self, since: int, until: int) -> bool:
        return True

    def run(self, rows: pl.DataFrame | None, since: int, until: int, fail: Fail) -> pl.DataFrame | None:
        if rows is not None:
            self._take(rows, fail)
        self._fire(until - 1, fail)
        emitted, self._rows = self._rows, []
        return pl.DataFrame(emitted, self._source.dtypes, orient="row") if emitted else None

    def erase(self, entity: Mapping[str, Any]) -> None:
        names = self._source.upstream.spec.keys
        for key in list(self._entities.items):
            if entity.items() <= dict(zip(names, msgpack.decode(key), strict=True)).items():
                self._entities.remove(key)

    def _take(self, rows: pl.DataFrame, fail: Fail) -> None:
        source, columns = self._source, self._source.columns
        keys = [key_column(part) for part in range(len(source.upstream.spec.keys))]
        ids = [ID] if ID in rows.columns else []
        rows = rows.sort(list(dict.fromkeys([TIME, *ids, *columns.values()])))
        if ids:
            rows = rows.filter(pl.col(ID).is_null() | pl.struct(TIME, ID, *keys).is_first_distinct())
        events = pl.DataFrame([rows[column].alias(name) for name, column in columns.items()]).iter_rows(named=True)
        heads = rows.select(TIME, *keys).iter_rows()
        for index, (head, event) in enumerate(zip(heads, events, strict=True)):
            time = head[0]
            if self._due and self._due[0][0] <= time:
                self._fire(time, fail)
            if error := self._call(source.logic.on_event, head[1:], time, event):
                failure = source.failure(rows.row(index, named=True), "")
                fail(failure._replace(cause=self._cause("on_event", error, failure.record)))

    def _fire(self, through: int, fail: Fail) -> None:
        """A timer that was moved or cancelled stays in the heap, and is passed over here."""
        while self._due and self._due[0][0] <= through:
            time, name, key = heapq.heappop(self._due)
            state, timers = self._entities.items.get(key, (b"", {}))
            if timers.get(name) != time:
                continue
            self._keep(key, state, {other: at for other, at in timers.items() if other != name})
            parts = tuple(msgpack.decode(key))
            if error := self._call(self._source.logic.on_timer, parts, time, name):
                record = dict(zip(self._source.upstream.spec.keys, parts, strict=True))
                record |= {"timer": name, "state": msgspec.to_builtins(self._source.decode(state))}
                fail(Failure(self._source.name, time, record, self._cause("on_timer", error, record)))

    def _call(self, method: Callable[..., None], parts: tuple[Any, ...], time: int, given: Any) -> Exception | None:
        source, key = self._source, self._encode(parts)
        state, timers = self._entities.items.get(key, (source.fresh, {}))
        context = Context(source, parts, time, dict(timers))
        try:
            instance = source.decode(state)
            method(instance, given, context)
            after = source.fresh if context._cleared else self._encode(instance)
            if after != state:
                source.decode(after)  # blames this call, and not the next, for a value of the wrong type
        except Exception as error:
            return error
        for name, at in context._timers.items():
            if timers.get(name) != at:
                heapq.heappush(self._due, (at, name, key))
        if after != state or context._timers != timers:
            self._keep(key, after, context._timers)
        self._rows += context._rows
        return None

    def _keep(self, key: bytes, state: bytes, timers: dict[str, int]) -> None:
        if timers or state != self._source.fresh:
            self._entities.put(key, (state, timers))
        else:
            self._entities.remove(key)

    def _cause(self, method: str, error: Exception, record: dict[str, Any]) -> str:
        where = f"{self._source.logic.__name__}.{method}"
        return f"{where} failed with {type(error).__name__}: {error}, on the record {record!r:.500}"
