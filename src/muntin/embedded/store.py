"""The embedded store: a thin host around one engine."""

import atexit
import logging
import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import polars as pl

from muntin.embedded import entities
from muntin.embedded.directory import is_unfinished, storage_in
from muntin.embedded.ledger import Ledger, Stretch
from muntin.embedded.loading import stage
from muntin.embedded.timers import Arrival, Timers
from muntin.errors import StateError
from muntin.inputs import read_events
from muntin.logic.runner import intake
from muntin.planner import Pipeline, Plan, build
from muntin.planner.reads import Reader, Row, answer, overflow_warning
from muntin.progress import Task
from muntin.replay.buckets import Buckets
from muntin.replay.files import write_table
from muntin.replay.history import Counts, Instant, open_rejects, sources_of
from muntin.replay.shelf import Shelf
from muntin.sizes import DEFAULT_MEMORY, parse_size
from muntin.state.engine import Engine, PageCache, now_us
from muntin.state.storage import Storage

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_IDLE_MERGES = 60
_SECONDS_BETWEEN_TICKS = 0.25


def open(
    pipeline: Pipeline | Plan,
    path: str | os.PathLike[str],
    *,
    from_now: bool = False,
    memory: str | int = DEFAULT_MEMORY,
    clock: Callable[[], int] = now_us,
) -> "Store":
    """Open the store in a directory, or start one there. Only one process at a time may have it open.

    A feature whose history the store does not hold is a `StateError`, unless `from_now` lets it start empty.
    """
    plan, budget = pipeline if isinstance(pipeline, Plan) else build(pipeline), parse_size(memory)
    with ExitStack() as on_failure:
        storage = storage_in(path)
        on_failure.callback(storage.close)
        if is_unfinished(path):
            raise StateError(
                f"the replay that began the store in {path} did not finish, so it lacks its history. "
                f"Run {_replay_command(plan, plan.states, path)} again: it takes up where it stopped."
            )
        store = Store(plan, storage, from_now=from_now, memory=budget, clock=clock, name=str(path))
        on_failure.pop_all()
    return store


def missing_features(plan: Plan, engine: Engine) -> list[str]:
    missing = engine.missing
    return [name for name, feature in plan.features.items() if feature.measure in missing.get(feature.state, ())]


def _in_memory(buckets: Buckets, shelf: Shelf) -> Buckets:
    whole = Buckets(shelf, sys.maxsize)
    for piece in buckets.pieces(sys.maxsize):
        whole.add(piece.spec, shelf.join(piece.items[None]))
    return whole


def _replay_command(plan: Plan, states: Iterable[str], path: str | os.PathLike[str]) -> str:
    events = " ".join(f"--events {source}=PATH" for source in sources_of(plan, states))
    return f"`muntin replay FILE {events} --state {path}`"


class Store:
    """Any number of threads may use it. Reads wait neither for ingests nor for merges, which have their own thread."""

    def __init__(
        self,
        plan: Plan,
        storage: Storage,
        *,
        from_now: bool = False,
        memory: int = parse_size(DEFAULT_MEMORY),
        clock: Callable[[], int] = now_us,
        name: str = "memory",
    ) -> None:
        self.plan = plan
        self.engine = Engine(storage, plan.states.values(), cache=PageCache(memory // 4), clock=clock)
        self._storage, self._memory, self._clock = storage, memory, clock
        self._ledger = Ledger.read(self.engine.position)
        if self.engine.missing:
            self._start_missing(from_now, name)
        self._timers = Timers.of(plan, storage, self.engine.read, self._ledger.journal, clock())
        self._reader = Reader(plan)
        self._overflowed: set[str] = set()
        self._writing, self._merging = threading.Lock(), threading.Lock()
        self._users, self._closed, self._idle = 0, False, threading.Condition()
        self._written = threading.Event()
        self._merger = threading.Thread(target=self._keep_merging, name="muntin-merge", daemon=True)
        self._merger.start()
        atexit.register(self.close)

    def _start_missing(self, from_now: bool, name: str) -> None:
        if self._ledger.sources and not from_now:
            features = ", ".join(missing_features(self.plan, self.engine) or self.plan.outputs)
            raise StateError(
                f"the store in {name} does not hold the history of {features}, which is new or has changed. "
                f"Fill it with {_replay_command(self.plan, self.engine.missing, name)}, "
                "or let it start empty with --from-now (from_now=True). Nothing was changed."
            )
        self.engine.adopt()
        self.engine.checkpoint(self._ledger.position())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ingest(self, source: str, events: Any, *, rejects: str | Path | None = None) -> Counts:
        """Take all of the events or, if this raises, none. They are durable and readable when it returns.

        `events` is a path or glob, a Polars, pandas or Arrow table, or a list of dicts. The first bad one raises
        `InputError`, unless `rejects` names a file for them.
        """
        columns, now = self.plan.columns(source), self._clock()
        shape = self.plan.sources[source].shape
        with open_rejects(rejects) as rejected:
            frames = read_events(shape, events, columns=columns, rejects=rejected, now=now, whole=False)
            return self.apply(source, frames)

    def apply(self, source: str, frames: Iterable[pl.DataFrame]) -> Counts:
        """`ingest`, for events that `muntin.inputs` has already typed."""
        self.plan.check_input(source)
        counts, stretch, waiting = Counts(), None, list[tuple[str, pl.DataFrame]]()
        with self._in_use(), Shelf() as shelf:
            buckets = Buckets(shelf, self._memory // 4)
            with Task(f"Reading {source}", "events") as task:
                for frame in filter(len, frames):
                    flowed = self.plan.flow(source, frame, self.engine.read)
                    counts.add(frame.height, flowed)
                    waiting += intake(self.plan, source, frame, self.engine.read)
                    stretch = Stretch.of(frame, live=True).join(stretch)
                    for state, batch in flowed.batches.items():
                        buckets.add(self.plan.states[state], batch)
                    task.advance(frame.height)
            if stretch:
                with self._writing:
                    held = self._ledger.extent(source)
                    if self.plan.sources[source].shape.id and held and stretch.first <= held.last:
                        # Only the engine's `apply` compares ids with the stored ones, and it takes everything at once.
                        buckets = _in_memory(buckets, shelf)
                    arrival = Arrival(source, stretch.last, waiting) if waiting else None
                    self._commit_with_logic(buckets, shelf, self._ledger.recording(source, stretch), arrival)
                self._written.set()
        return counts

    def _commit_with_logic(self, buckets: Buckets, shelf: Shelf, ledger: Ledger, arrival: Arrival | None) -> None:
        """Commit the events in `buckets` together with whatever users' logic emits by now."""
        with ExitStack() as stack:
            made, journal = (
                stack.enter_context(self._timers.step(self._clock(), arrival)) if self._timers else ([], None)
            )
            for batches in made:
                for state, batch in batches.items():
                    buckets.add(self.plan.states[state], batch)
            if journal or ledger is not self._ledger:
                self._commit(buckets, shelf, ledger.naming(journal or ledger.journal))

    def _tick(self) -> None:
        """Fire the timers that are due."""
        if self._timers:
            with self._writing, Shelf() as shelf:
                self._commit_with_logic(Buckets(shelf, sys.maxsize), shelf, self._ledger, None)

    def _commit(self, buckets: Buckets, shelf: Shelf, ledger: Ledger) -> None:
        size = self._memory // 8
        if buckets.spilled:
            load = self.engine.load(uuid.uuid4().hex)
            stage(load, buckets, shelf, size)
            load.install(ledger.position())
        else:
            batches = {it.spec.id: shelf.join(items) for it in buckets.pieces(size) for items in it.items.values()}
            try:
                self.engine.apply(batches)
                self.engine.checkpoint(ledger.position())
            except BaseException:
                self.engine.rollback()
                raise
        self._ledger = ledger

    def get(
        self, rows: Sequence[Row], features: Sequence[str] | None = None, at: Instant | None = None
    ) -> list[dict[str, Any]]:
        """For each row of keys, a dict of all the features or of those named, as of `at` or now."""
        read = self._reader.prepare(rows, features, self._instant(at))
        with self._in_use():
            answers = [answer(self.engine, lookup) for lookup in read.lookups]
        for name in read.overflows(answers).keys() - self._overflowed:
            self._overflowed.add(name)
            log.warning(overflow_warning(name))
        return read.finish(answers)

    def export(self, out: str | Path, features: Sequence[str] | None = None, at: Instant | None = None) -> int:
        """Write every entity's features to a Parquet, CSV or JSON Lines file. Returns the number of entities."""
        with self._in_use():
            return write_table(entities.export_frames(self.plan, self.engine, self._instant(at), features), Path(out))

    def erase(self, entity: Row) -> None:
        """Remove an entity, such as `{"user": "u1"}`, from memory and disk. Its past events are never taken again."""
        with self._in_use(), self._writing:
            self.engine.drop_unused()  # Removed features may hold the entity under keys that are no longer declared.
            until = max([self._clock(), *(held[-1].last for held in self._ledger.sources.values())])
            if self._timers:
                entities.states_of(self.plan.states.values(), entity)  # refuses a mistaken key
                with self._timers.erasing(entity, self._clock()) as journal, Shelf() as shelf:
                    self._commit(Buckets(shelf, 0), shelf, self._ledger.naming(journal))
            entities.erase(self.plan.states.values(), self.engine, entity, until)

    def dead_letters(self) -> list[dict[str, Any]]:
        """The last 30 days' events and timers that users' logic could not take: `stream`, `ts`, `record`, `cause`."""
        with self._in_use(), self._writing:
            return self._timers.dead_letters() if self._timers else []

    def merge(self) -> None:
        """Do the timers, merges and expiry that are due, without waiting for the store's own thread."""
        with self._in_use(), self._merging:
            self._tick()
            while not self._closed and self.engine.compact():
                pass

    def close(self) -> None:
        """Wait for the calls in progress and release the directory. What was ingested is already durable."""
        with self._idle:
            if self._closed:
                return
            self._closed = True
            self._idle.wait_for(lambda: not self._users)
        self._written.set()
        self._merger.join()
        self._storage.close()
        atexit.unregister(self.close)

    def _instant(self, at: Instant | None) -> int:
        return self._clock() if at is None else self.plan.instant(at)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._idle:
            if self._closed:
                raise StateError("the store is closed")
            self._users += 1
        try:
            yield
        finally:
            with self._idle:
                self._users -= 1
                self._idle.notify()

    def _keep_merging(self) -> None:
        while not self._closed:
            self._written.wait(_SECONDS_BETWEEN_TICKS if self._timers else _SECONDS_BETWEEN_IDLE_MERGES)
            self._written.clear()
            try:
                self.merge()
            except Exception:
                if not self._closed:
                    log.exception("a merge failed; nothing is lost, and it will be tried again")
