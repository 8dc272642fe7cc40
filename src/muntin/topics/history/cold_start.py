"""`muntin replay --broker`: history becomes a new generation, which takes over from it with no gap and no overlap.

The handover is fixed in the generation before a row is sent. Where the history is the source's own topic, intake
starts at the end offsets that were read. Where it is not, intake reads the whole topic and drops what lies before
the cutover, a time.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import mmh3
import msgspec
import polars as pl

from muntin.embedded.ledger import Stretch
from muntin.errors import InputError, StateError, UnavailableError
from muntin.inputs import Rejects
from muntin.inputs.values import format_instant
from muntin.logic.runner import Runner, stop
from muntin.planner import Plan
from muntin.progress import Task
from muntin.replay.buckets import Buckets
from muntin.replay.emitting import Spool
from muntin.replay.history import History, Period, joined_by, sources_of
from muntin.replay.shelf import Shelf
from muntin.state.aggregates import unliftable
from muntin.state.engine import now_us
from muntin.state.spec import StateSpec
from muntin.topics import logic_state
from muntin.topics.cluster import Cluster
from muntin.topics.generations import Generation, Registry
from muntin.topics.history import erasures
from muntin.topics.history.channel import Channel, Place, has_workers, new_id, sorted_shares
from muntin.topics.history.messages import Install, Past, in_messages
from muntin.topics.history.reading import TopicHistory

log = logging.getLogger(__name__)

_PART_BYTES = 32 << 20
"""What one partition holds in memory while it stages a part, if keys are spread evenly."""


@dataclass(frozen=True)
class Outcome:
    generation: Generation
    events: int | None
    """None if an earlier run had sent them."""
    installed: bool
    older: list[Generation]


class ColdStart:
    """One run of the command. All the history is read and checked before the fleet learns of it."""

    def __init__(
        self, cluster: Cluster, plan: Plan, events: Mapping[str, Any], period: Period, rejects: Rejects | None
    ) -> None:
        self._cluster, self._plan, self._period = cluster, plan, period
        self._registry = Registry(cluster, plan.name)
        self._streams = sources_of(plan, plan.states.keys() - plan.dimensions.values(), joined=False)
        if not (given := [name for name in events if name not in plan.dimensions]):
            raise InputError(
                f"give the history of a source, as in --events {self._streams[0]}=PATH. A fleet stores no dimension: "
                "each worker reads its topic, or the file in the worker's own --events"
            )
        events, joined = dict(events), joined_by(plan, given)
        for dimension in joined - events.keys():
            if cluster.partitions(topic := plan.sources[dimension].topic):
                events[dimension] = TopicHistory.of(cluster, plan.name, topic)
        self._followed: dict[str, TopicHistory] = {}
        for name in given:
            if isinstance(feed := events[name], TopicHistory) and feed.topic == plan.sources[name].topic:
                if feed.files:
                    events[name] = feed.files
                else:
                    self._followed[name] = feed
        self._history = History(plan, events, Period(period.since), rejects)
        self._history.require(joined)
        self._cutovers: dict[str, int] = {}
        self._events = 0

    def run(self, memory: int, partitions: int | None, replace: bool) -> Outcome:
        with Shelf() as shelf:
            buckets = Buckets(shelf, memory // 4)
            self._history.spool = spool = Spool(self._plan, shelf, self._history.lookup)
            self._history.require(spool.needs(self._history.sources))
            job = self._read_files(buckets)
            generation = None if replace else self._earlier_run(job, partitions)
            if generation and not generation.draft:
                return self._finish(generation, None, self._running(generation))
            if not (replace or generation):
                self._refuse_to_lose_history()
            self._read_topics(buckets, generation)
            runner = self._run_logic(spool, buckets) if spool.newest else None
            generation = generation or self._register(job, partitions)
            if runner:
                logic_state.seed(self._cluster, generation, runner)
            self._send(Channel(self._cluster, generation), self._parts(buckets, shelf, memory, generation.partitions))
        running = self._running(generation)
        while generation.draft:
            generation = self._registry.update(generation, draft=False)
        return self._finish(generation, self._events, running)

    def _read_files(self, buckets: Buckets) -> str:
        """Read all but the followed topics. Gives the job's identity: from content, since paths say nothing."""
        identity: dict[str, Any] = {}
        for source in self._history.sources:
            if source in self._plan.dimensions:
                list(self._history.batches([source]))
            elif source in self._followed:
                identity[source] = self._cluster.describe(self._followed[source].topic)[0], self._period.since
            else:
                stretch = None
                for frame in map(self._period.keep, self._history.frames(source)):
                    if frame.height:
                        stretch = Stretch.of(frame).join(stretch)
                        self._keep(buckets, source, frame)
                if seen := self._history.seen.get(source):
                    until = self._period.until
                    self._cutovers[source] = seen.last + 1 if until is None else min(seen.last + 1, until)
                    self._warn_of_a_gap(source)
                identity[source] = stretch, self._cutovers.get(source)
        return mmh3.hash_bytes(msgspec.msgpack.encode(identity, order="deterministic")).hex()

    def _read_topics(self, buckets: Buckets, draft: Generation | None) -> None:
        """A draft's workers may have begun at its offsets, so a resumed run reads up to just those."""
        for source, feed in self._followed.items():
            if draft:
                stops = draft.starts[source]
                feed.ranges = {each: (first, stops.get(each, 0)) for each, (first, _) in feed.ranges.items()}
            if self._period.until is not None:
                log.warning(f"--until does not bound {feed.topic}: the workers follow it, and must miss none of it")
            for frame in self._history.frames(source):
                self._keep(buckets, source, frame)

    def _run_logic(self, spool: Spool, buckets: Buckets) -> Runner:
        """Run users' logic as far as every source's history is whole. The workers take it on from there."""
        runner = Runner(self._plan, self._history.lookup, stop, {})
        logic_state.apply_erasures(self._cluster, self._plan.name, runner)
        until = min(self._cutovers.get(source, newest - runner.wait) for source, newest in spool.newest.items())
        for batches in self._history.emitted(spool, runner, until):
            for state, batch in batches.items():
                buckets.add(self._plan.states[state], batch)
        runner.watermark.heard("history", max(spool.newest.values()), now_us())
        return runner

    def _keep(self, buckets: Buckets, source: str, frame: pl.DataFrame) -> None:
        self._events += frame.height
        for state, batch in self._history.flow(source, frame).items():
            buckets.add(self._plan.states[state], batch)

    def _warn_of_a_gap(self, source: str) -> None:
        topic, cutover = self._plan.sources[source].topic, self._cutovers[source]
        for partition, (first, end) in self._cluster.bounds(topic).items():
            oldest = next(self._cluster.read(topic, {partition: (first, end)}), None) if first else None
            if first and (oldest is None or oldest[0].timestamp()[1] * 1000 > cutover):
                log.warning(
                    f"the history of {source!r} ends at {format_instant(cutover)}, and Kafka has deleted records of "
                    f"{topic} that may be later than that. Any such events will be missing"
                )
                return

    def _live(self) -> list[Generation]:
        """Newest first, leaving out any that has lost a topic."""
        known = reversed(self._registry.all())
        return [each for each in known if not each.retired and all(map(self._cluster.partitions, each.topics()))]

    def _earlier_run(self, job: str, partitions: int | None) -> Generation | None:
        newest = next((each for each in self._live() if each.declares(self._plan)), None)
        return newest if newest and newest.job == job and partitions in (None, newest.partitions) else None

    def _refuse_to_lose_history(self) -> None:
        """A new generation has only what it is given and what the topics still hold."""
        serving = next((each for each in self._live() if not each.draft), None)
        if serving is None or not (rare := [name for name in self._streams if self._only_in(serving, name)]):
            return
        if not serving.lacks(self._plan):
            raise StateError(
                f"{serving.name()} already serves these features, with history of {' and '.join(map(repr, rare))} "
                "that Kafka may not have. A replay takes its place and does not add to it: give all the history, "
                "and pass --replace"
            )
        self._history.require(rare)
        log.warning(
            f"{serving.name()} may hold older events of {' and '.join(map(repr, rare))} than Kafka does, and they are "
            "not carried over: the history given here must be enough for the existing features too"
        )

    def _only_in(self, generation: Generation, source: str) -> bool:
        """Whether a generation may have events of this source that its topic does not."""
        if source not in generation.starts:
            return False
        bounds = self._cluster.bounds(self._plan.sources[source].topic)
        starts = {} if generation.job else generation.starts[source]
        return source in generation.cutovers or any(first > starts.get(each, 0) for each, (first, _) in bounds.items())

    def _register(self, job: str, partitions: int | None) -> Generation:
        starts = {
            source: {partition: stop for partition, (_, stop) in feed.ranges.items()}
            for source, feed in self._followed.items()
        }
        made = self._registry.create(self._plan, partitions, starts, self._cutovers, job, draft=True)
        if (made.job, made.cutovers) != (job, self._cutovers) or made.starts | starts != made.starts:
            raise UnavailableError(f"{made.name()} was made by someone else at the same moment: run this again")
        return made

    def _parts(
        self, buckets: Buckets, shelf: Shelf, memory: int, partitions: int
    ) -> Iterator[tuple[StateSpec, pl.DataFrame]]:
        """The history by key, and a big key by time, so that events of one key and time are never parted."""
        size = min(memory // 8, _PART_BYTES * partitions)
        recorded = erasures.recorded(self._cluster, self._plan.name)
        for whole in buckets.pieces(size):
            erased = erasures.Erased(whole.spec, recorded)
            for piece in [whole] if whole.size <= size else [each.piece for each in buckets.slices(whole, size)]:
                yield piece.spec, erased.without(shelf.join(piece.items.pop(None)))

    def _send(self, channel: Channel, parts: Iterator[tuple[StateSpec, pl.DataFrame]]) -> None:
        generation, run = channel.generation, new_id()
        sent: Counter[Place] = Counter()
        with Task(f"Sending to {generation.name()}", "rows") as task:
            for spec, rows in parts:
                for _, cause in unliftable(spec, rows):
                    raise InputError(cause)
                shards = generation.shards.get(spec.id, 1)
                for partition, share in sorted_shares(spec, rows, generation.partitions, shards):
                    place, pieces = (generation.pools[spec.id], partition), list(in_messages(share))
                    for number, piece in enumerate(pieces):
                        channel.send(place, Past(run, spec.id, sent[place], number, len(pieces), piece))
                    sent[place] += 1
                task.advance(rows.height)
        channel.flush()
        for place in channel.places(["", *generation.pools.values()]):
            channel.send(place, Install(run, sent[place]))
        channel.flush()

    def _running(self, generation: Generation) -> list[str]:
        """The pools with workers that are in this generation, or will move to it."""
        same = [each for each in self._live() if each.declares(self._plan)]
        pools = {"", *generation.pools.values()}
        return [pool for pool in pools if any(has_workers(self._cluster, each, pool) for each in same)]

    def _finish(self, generation: Generation, events: int | None, running: list[str]) -> Outcome:
        older = [each for each in self._live() if each.number < generation.number]
        for abandoned in (each for each in older if each.draft and each.declares(self._plan)):
            self._registry.retire(abandoned)
            older = [each for each in older if each is not abandoned]
        Channel(self._cluster, generation).confirm(running, "Building state")
        return Outcome(generation, events, {*generation.pools.values()} <= {*running}, older)
