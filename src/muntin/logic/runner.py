"""Runs all the stages of a plan on one clock. It knows nothing of files, stores or Kafka."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import polars as pl
from msgspec import msgpack

from muntin.columns import TIME, key_column
from muntin.errors import InputError, StateError
from muntin.features.functions import FunctionError
from muntin.inputs import convert
from muntin.inputs.values import format_instant
from muntin.logic.emitted import PLACE, SOURCE, Emitted, Fail, Failure, Stage, emitted_by
from muntin.logic.records import Changes, Records
from muntin.logic.waiting import Waiting
from muntin.logic.watermark import Watermark
from muntin.planner import Plan
from muntin.planner.flow import Flowed, Lookup

VERSION = 1
DAWN = -(1 << 55)
"""The time of a runner that has not started: before the year 1000."""


class Running(NamedTuple):
    source: Emitted
    stage: Stage
    waiting: Waiting


def stop(failure: Failure) -> None:
    """What becomes of a failure in a replay or a simulation."""
    raise InputError(failure.cause)


def intake(plan: Plan, source: str, frame: pl.DataFrame, lookup: Lookup | None) -> Iterator[tuple[str, pl.DataFrame]]:
    """The rows that a source's typed events give each emitted source that is made from it."""
    for emitted in emitted_by(plan):
        if source in emitted.upstream.sources:
            batch = emitted.upstream.plan.flow(source, frame, lookup).batches[emitted.upstream.spec.id]
            yield emitted.name, placed(batch, source)


def placed(batch: pl.DataFrame, source: str, places: pl.Series | None = None) -> pl.DataFrame:
    place = pl.lit(None, pl.Int64) if places is None else places
    return batch.with_columns(pl.lit(source).alias(SOURCE), place.alias(PLACE))


def flow(plan: Plan, source: str, rows: pl.DataFrame, lookup: Lookup | None, fail: Fail) -> Flowed:
    """`Plan.flow` for emitted rows. Nobody could mend and resend one, so one that a function refuses is set aside."""
    while True:
        try:
            flowed = plan.flow(source, rows.with_row_index(PLACE), lookup, carry=(PLACE,))
            return flowed._replace(batches={state: batch.drop(PLACE) for state, batch in flowed.batches.items()})
        except FunctionError as error:
            if not (causes := {carried[PLACE]: cause for carried, cause in error.failures()}):
                raise
            for index, cause in causes.items():
                record = rows.row(index, named=True)
                fail(Failure(source, record.pop(TIME), record, cause))
            rows = rows.filter(~pl.int_range(pl.len()).is_in(list(causes)))


class Runner:
    """After an exception from any method, make a new one from the saved records."""

    def __init__(self, plan: Plan, lookup: Lookup | None, fail: Fail, saved: Mapping[bytes, bytes]) -> None:
        self._plan, self._lookup, self._fail, self._records = plan, lookup, fail, Records(saved)
        self.notes = self._records.table("notes", msgpack.encode, msgpack.decode)
        """MessagePack values that are saved with the rest, for the host too."""
        version, self.time = self.notes.items.get(b"head", (VERSION, DAWN))
        if version != VERSION:
            raise StateError(f"the timers' state has format {version}, and this Muntin reads only format {VERSION}")
        self.notes.put(b"head", (VERSION, self.time))
        self.running: dict[str, Running] = {}
        for source in emitted_by(plan):
            stage = source.start(self._records)
            waiting = Waiting(self._records, source.identity, stage.ripe(self.time))
            self.running[source.name] = Running(source, stage, waiting)
        self.sieves: dict[str, Callable[[pl.DataFrame], pl.DataFrame]] = {}
        """For a host that must keep rows out, by emitted source."""
        self.wait = max(each.source.wait for each in self.running.values())
        self.watermark = Watermark(self._records, self.wait)

    def take(self, name: str, rows: pl.DataFrame) -> None:
        """Keep rows until their time comes. Those whose time has passed are failures."""
        rows = self.sieves[name](rows) if name in self.sieves else rows
        is_late = rows[TIME] < self.time
        if is_late.any():
            for row in rows.filter(is_late).iter_rows(named=True):
                cause = (
                    f"the event at {format_instant(row[TIME])} is too late for {name!r}, "
                    f"which has put events in order up to {format_instant(self.time)}; see wait="
                )
                self._fail(self.running[name].source.failure(row, cause))
            rows = rows.filter(~is_late)
        if rows.height:
            self.running[name].waiting.add(rows)

    def advance(self, until: int | None) -> dict[str, pl.DataFrame]:
        """Move time on, and give the rows that each source emits before `until`."""
        emitted: dict[str, pl.DataFrame] = {}
        if until is None or until <= self.time:
            return emitted
        for name, (_, stage, waiting) in self.running.items():
            if not stage.is_due(self.time, until):
                continue
            rows = stage.run(waiting.before(until), self.time, until, self._fail)
            waiting.drop_before(stage.ripe(until))
            if rows is not None:
                emitted[name] = rows
                self._pass_on(name, rows)
        self.time = until
        self.notes.put(b"head", (VERSION, until))
        return emitted

    def erase(self, entity: Mapping[str, Any]) -> None:
        """Forget the state, timers and waiting rows of every key that includes the entity's."""
        for source, stage, waiting in self.running.values():
            spec = source.upstream.spec
            if not entity.keys() <= set(spec.keys):
                continue
            try:
                parts = {name: convert(value, source.types[name]) for name, value in entity.items()}
            except InputError:  # no key of this type can be meant
                continue
            stage.erase(parts)
            waiting.remove(pl.all_horizontal(pl.col(key_column(spec.keys.index(n))) == v for n, v in parts.items()))

    def changes(self) -> Changes:
        """What to save, in one atomic write with all that `advance` has given since the last call."""
        return self._records.changes()

    def _pass_on(self, name: str, rows: pl.DataFrame) -> None:
        for later, _, waiting in self.running.values():
            if name in later.upstream.sources:
                batch = flow(later.upstream.plan, name, rows, self._lookup, self._fail).batches[later.upstream.spec.id]
                waiting.add(placed(batch, name))
