"""Users' logic in an embedded store. Its records change in the same step as the features that its rows feed."""

import logging
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from typing import Any, NamedTuple

import polars as pl
from msgspec import msgpack

from muntin.errors import StateError
from muntin.inputs import convert
from muntin.inputs.values import format_instant
from muntin.logic.emitted import Fail, Failure, emitted_by, inputs_of
from muntin.logic.records import Changes
from muntin.logic.runner import Runner, flow
from muntin.planner import Plan
from muntin.planner.flow import Lookup
from muntin.replay.history import Batches
from muntin.state.edges import DAY
from muntin.state.storage import Storage

log = logging.getLogger(__name__)

_RECORDS, _LETTERS, _JOURNAL = b"logic/records/", b"logic/letters/", b"logic/journal"
_LETTERS_KEPT = 30 * DAY


class Arrival(NamedTuple):
    """One ingest: its newest event's time, and the rows that it gives each emitted source."""

    source: str
    newest: int
    rows: list[tuple[str, pl.DataFrame]]


class Timers:
    """Changes go to a journal first. They count if the engine's checkpoint, which comes next, names that journal."""

    def __init__(self, plan: Plan, storage: Storage, lookup: Lookup, checkpointed: str, opened: int) -> None:
        self._plan, self._storage, self._lookup = plan, storage, lookup
        self._changes: Changes = {}
        self._runner: Runner | None = None
        self._opened = opened
        self.failures: list[Failure] = []
        """Those since the last save."""
        self._owed: Changes | None = None
        """Changes that count, and are still only in the journal."""
        if (journal := storage.get([_JOURNAL])[0]) is not None:
            name, changes = msgpack.decode(journal, type=tuple[str, Changes])
            self._owed = changes if name == checkpointed else {}

    @classmethod
    def of(cls, plan: Plan, storage: Storage, lookup: Lookup, checkpointed: str, opened: int) -> "Timers | None":
        return cls(plan, storage, lookup, checkpointed, opened) if emitted_by(plan) else None

    @contextmanager
    def step(self, now: int, arrival: Arrival | None = None) -> Iterator[tuple[list[Batches], str | None]]:
        """Take events and move time on. Gives the batches that were emitted, and the journal's name if one is due.

        Time in which the store was closed counts as quiet only once it has been open for `wait`, so that a backlog can
        come first.
        """
        runner, self._runner = self._runner or self.restore(), None
        if arrival:
            runner.watermark.heard(arrival.source, arrival.newest, now)
            for name, rows in arrival.rows:
                runner.take(name, rows)
        drained = now if now - self._opened >= runner.wait else 0
        emitted = runner.advance(runner.watermark.at(now, dict.fromkeys(inputs_of(self._plan), drained)))
        batches = [flow(self._plan, name, rows, self._lookup, self.fail).batches for name, rows in emitted.items()]
        if arrival or batches or self.failures:
            with self.saving(runner, now) as journal:
                yield batches, journal
        else:
            yield [], None
        self._runner = runner

    def restore(self, fail: Fail | None = None, afresh: bool = False) -> Runner:
        saved = self._read(_RECORDS)
        self.failures, self._changes = [], {_RECORDS + key: None for key in saved if afresh}
        return Runner(self._plan, self._lookup, fail or self.fail, {} if afresh else saved)

    def fail(self, failure: Failure) -> None:
        self.failures.append(failure)

    @contextmanager
    def saving(self, runner: Runner, now: int) -> Iterator[str]:
        """Gives the name that a checkpoint made inside the block must carry."""
        changes, name = self._changes | {_RECORDS + key: it for key, it in runner.changes().items()}, uuid.uuid4().hex
        failures, self.failures, self._changes = self.failures, [], {}
        if failures:
            expired = takewhile(lambda key: key < _letter(now - _LETTERS_KEPT, ""), self._storage.keys(_LETTERS))
            changes |= dict.fromkeys(expired)
            changes |= {_letter(now, f"{name}{at:09}"): msgpack.encode(each) for at, each in enumerate(failures)}
        self._settle()
        self._storage.write([(_JOURNAL, msgpack.encode((name, changes)))], [])
        yield name
        self._owed = changes
        with suppress(StateError):  # the events are taken, and the next call tries again
            self._settle()
        if failures:
            log.error(f"{failures[0].cause}. Records set aside in Store.dead_letters(): {len(failures):,} more")

    def dead_letters(self) -> list[dict[str, Any]]:
        return [
            {"stream": each.stream, "ts": convert(format_instant(each.time), "datetime")}
            | {"record": each.record, "cause": each.cause}
            for each in self._letters().values()
        ]

    @contextmanager
    def erasing(self, entity: Mapping[str, Any], now: int) -> Iterator[str]:
        """As `saving`, without the entity's state, timers, waiting rows and dead letters."""
        runner, self._runner = self._runner or self.restore(), None
        runner.erase(entity)
        for key, letter in self._letters().items():
            if all(name in letter.record and str(letter.record[name]) == str(it) for name, it in entity.items()):
                self._changes[_LETTERS + key] = None
        with self.saving(runner, now) as journal:
            yield journal

    def _letters(self) -> dict[bytes, Failure]:
        return {key: msgpack.decode(value, type=Failure) for key, value in self._read(_LETTERS).items()}

    def _read(self, prefix: bytes) -> dict[bytes, bytes]:
        self._settle()
        keys = list(takewhile(lambda key: key.startswith(prefix), self._storage.keys(prefix)))
        found = zip(keys, self._storage.get(keys), strict=True)
        return {key.removeprefix(prefix): value for key, value in found if value is not None}

    def _settle(self) -> None:
        if (changes := self._owed) is not None:
            puts = [(key, value) for key, value in changes.items() if value is not None]
            self._storage.write(puts, [_JOURNAL, *(key for key, value in changes.items() if value is None)])
            self._owed = None


def _letter(now: int, name: str) -> bytes:
    return _LETTERS + f"{max(now, 0):020}{name}".encode()
