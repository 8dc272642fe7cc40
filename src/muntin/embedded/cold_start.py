"""Fill an embedded store from history, adding no event twice.

All of the history is read, checked and compared with the store's ledger before anything changes. Then features that
lack their history get the events that the store has had, and all features get the events that it has not had.
"""

import hashlib
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import polars as pl

from muntin.columns import TIME
from muntin.embedded.directory import storage_to_fill
from muntin.embedded.ledger import Ledger, Stretch
from muntin.embedded.loading import stage
from muntin.embedded.store import missing_features
from muntin.embedded.timers import Timers
from muntin.errors import InputError, StateError
from muntin.inputs.values import format_instant
from muntin.logic.runner import stop
from muntin.planner import Pipeline, Plan, build
from muntin.progress import Task
from muntin.replay.buckets import CUTS, Buckets
from muntin.replay.emitting import Spool
from muntin.replay.history import Batches, Extent, History, Instant, Period, joined_by, open_rejects, sources_of
from muntin.replay.shelf import Shelf
from muntin.sizes import DEFAULT_MEMORY, LIBRARIES, parse_size
from muntin.state.edges import reach
from muntin.state.engine import Engine, PageCache, now_us

log = logging.getLogger(__name__)


class Replayed(NamedTuple):
    added: int
    known: int
    """Events that were left out because the store had them."""
    filled: list[str]
    """Features that lacked their history."""


def replay(
    pipeline: Pipeline | Plan,
    path: str | os.PathLike[str],
    events: Mapping[str, Any],
    *,
    since: Instant | None = None,
    until: Instant | None = None,
    replace: bool = False,
    rejects: str | Path | None = None,
    memory: str | int = DEFAULT_MEMORY,
) -> Replayed:
    """Add history to the store in `path`, which must not be open. With `replace`, rebuild it from this history alone.

    A run that is killed changes nothing that can be read, and the same call resumes it.
    """
    plan = pipeline if isinstance(pipeline, Plan) else build(pipeline)
    period, budget = Period.parse(plan, since, until), parse_size(memory)
    with open_rejects(rejects) as rejected, storage_to_fill(path) as storage, Shelf() as shelf:
        engine = Engine(storage, plan.states.values(), cache=PageCache(budget // 8))
        history = History(plan, events, period, rejected, None if replace else engine.read)
        timers = Timers.of(plan, storage, history.lookup, Ledger.read(engine.position).journal, now_us())
        return _Replay(engine, history, shelf, budget, replace, timers).run()


class _Replay:
    def __init__(
        self, engine: Engine, history: History, shelf: Shelf, memory: int, replace: bool, timers: Timers | None
    ) -> None:
        self.engine, self.history, self.plan, self.shelf = engine, history, history.plan, shelf
        room = max(memory - LIBRARIES, memory // 2)
        self.replace, self.part_size = replace, room // 16
        self.stored = Ledger.read(engine.position)
        self.before = self.after = Ledger() if replace else self.stored
        self.missing = engine.missing if self.before.sources else {}
        share = room // (8 if self.missing else 4)
        self.old, self.new = Buckets(shelf, share), Buckets(shelf, share)
        self.added = self.known = 0
        self.timers, self.spool = timers, Spool(self.plan, shelf, history.lookup)
        # Runs that agree on all that goes into this cut the same parts, so one may take up where the other stopped.
        self.job = hashlib.sha256(
            msgspec.msgpack.encode([pl.__version__, CUTS, memory, replace, self.stored, *self.plan.states])
        )

    def run(self) -> Replayed:
        plan, history = self.plan, self.history
        joined = joined_by(plan, history.sources)
        history.require(sorted(joined - self.before.sources.keys()))
        self._refuse_to_fill_logic()
        history.require(self.spool.needs(history.sources))
        history.require(sources_of(plan, self.missing, joined=False))
        history.require(source for source in plan.sources if self.replace and source in self.stored.sources)
        filled = missing_features(plan, self.engine) if self.missing else []
        for source in history.sources:
            if source in plan.dimensions:
                self._read_dimension(source)
            else:
                self._read_events(source)
        history.check_empty(history.sources, only_history=not self.before.sources)
        if self.replace and self.stored.sources and not self.added:
            raise InputError("the history has no events, so --replace would only empty the store. Nothing was changed.")
        if self.added or self.missing or self.replace:
            if self.timers:
                self._install_with_logic(self.timers)
            else:
                self._install()
        for source in sources_of(plan, plan.states):
            if source not in history.sources and source not in self.after.sources:
                log.warning(f"the store has no history of {source!r}, so its features start empty")
        with Task("Merging", "merges") as task:
            while self.engine.compact():
                task.advance()
        return Replayed(self.added, self.known, filled)

    def _refuse_to_fill_logic(self) -> None:
        sources = {name for state in self.missing for name in self.plan.fed_by[state]}
        if made := sorted(name for name in sources if self.plan.sources[name].made_from):
            raise StateError(
                f"features of {made[0]!r} are new or changed, and its rows can be made again only from the start: "
                "give the whole history, and pass --replace. Nothing was changed."
            )

    def _install_with_logic(self, timers: Timers) -> None:
        """Users' logic takes up where it was, and runs to the end of the history. Its timers stay set."""
        newest, runner = self.spool.newest, timers.restore(stop, afresh=self.replace)
        now = now_us()
        for batches in self.history.emitted(self.spool, runner, max(newest.values(), default=runner.time - 1) + 1):
            self._keep(batches, self.new)
        for source, time in newest.items():
            runner.watermark.heard(source, time, now)
        with timers.saving(runner, now) as journal:
            self.after = self.after.naming(journal)
            self._install()

    def _install(self) -> None:
        if self.engine.unsaved_bytes:
            self.engine.checkpoint(self.before.position())
        if self.old.rows:
            load = self.engine.load(self.job.hexdigest(), only_missing=True)
            stage(load, self.old, self.shelf, self.part_size)
            load.install(self.before.position())
        load = self.engine.load(self.job.hexdigest())
        stage(load, self.new, self.shelf, self.part_size)
        load.install(self.after.position(), replace=self.replace)
        self.engine.drop_unused()

    def _note(self, source: str, frame: pl.DataFrame) -> Stretch:
        stretch = Stretch.of(frame)
        self.job.update(msgspec.msgpack.encode([source, stretch]))
        self.job.update(frame[TIME].to_numpy().data)
        return stretch

    def _keep(self, batches: Batches, buckets: Buckets) -> None:
        for state, batch in batches.items():
            if buckets is self.new or state in self.missing:
                buckets.add(self.plan.states[state], batch)

    def _read_dimension(self, source: str) -> None:
        """A row that is stored twice reads the same, so a dimension's files may overlap as they like."""
        frames, given = list(self.history.frames(source)), None
        for frame in frames:
            given = self._note(source, frame).join(given)
        if given is None:
            return
        held = self.before.sources.get(source, [])
        lacking = self.plan.dimensions[source] in self.missing
        if not lacking and any(map(given.matches, held)):
            self.known += given.count
            return
        for frame in frames:
            if held and not lacking:
                # Joins must see these rows together with the stored ones. They are not saved before `_install`.
                self.engine.apply(self.plan.flow(source, frame).batches)
            else:
                self._keep(self.history.flow(source, frame), self.old if lacking else self.new)
        self.added += given.count
        self.after = self.after.recording(source, given)

    def _read_events(self, source: str) -> None:
        filling = any(state in self.missing for state in self.plan.feeds(source))
        places: dict[int, Stretch] = {}
        for frame in self.history.frames(source):
            for place, part in self.before.split(source, frame).items():
                places[place] = self._note(source, part).join(places.get(place))
                if filling or not place % 2:
                    self._keep(self.history.flow(source, part), self.old if place % 2 else self.new)
                if not place % 2:
                    self.spool.add(source, part)
        if filling:
            self._check_enough(source)
        for place, given in places.items():
            if place % 2:
                self._check_same(source, given, self.before.sources[source][place // 2], filling)
                self.known += given.count
            else:
                self.after = self.after.recording(source, given)
                self.added += given.count

    def _check_same(self, source: str, given: Stretch, held: Stretch, filling: bool) -> None:
        if given.matches(held):
            return
        overlap = (
            f"the store has taken {held.count:,} events of {source!r} from {held.extent}, "
            f"and the {given.count:,} that this history has in that time are not just the same ones"
        )
        if filling:
            log.warning(f"{overlap}. The new features take them from this history; the others keep what they have.")
            return
        first, last = self.before.extent(source) or held.extent
        raise StateError(
            f"{overlap}, so adding them could count some twice. Nothing was changed. Add only what is later with "
            f"--since {format_instant(last + 1)}, or earlier with --until {format_instant(first)}, "
            "or rebuild the store from the whole history with --replace."
        )

    def _check_enough(self, source: str) -> None:
        """New features must get all the events that the store has had and that their windows can still reach."""
        held, seen = self.before.extent(source), self.history.seen.get(source)
        if held is None:
            return
        states = [state for state in self.plan.feeds(source) if state in self.missing]
        back = max(reach(it.span) + self.plan.states[state].grace for state in states for it in self.missing[state])
        needed = Extent(max(held.first, held.last - back), held.last)
        if seen is None or not self.history.period.narrow(seen).covers(needed):
            raise StateError(
                f"the new features need the events of {source!r} from {needed}, which the store has had, "
                "and this history does not cover that time. Nothing was changed. Give more history, "
                "rebuild the store from this alone with --replace, or serve with --from-now."
            )
