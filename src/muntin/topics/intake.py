"""Intake: reads a source topic in bulk, and sends each row to the partition that owns its key.

The worker that owns partition `p` of `n` reads the source partitions `s` with `s % n == p`, so one rebalance moves
both. Intake keeps no state that matters. Whatever it repeats is trimmed by the receiver's ledger, and whatever it
misses is asked for again with a `Rewind`.
"""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from muntin.columns import TIME
from muntin.errors import UnavailableError
from muntin.serving import metrics
from muntin.state.layout import lane_ids
from muntin.topics import resending
from muntin.topics.batches import OFFSET_BITS, Batch, Cover, Rewind, sendable, size_of_all, split
from muntin.topics.bookmarks import Bookmarks
from muntin.topics.cluster import Cluster, LostInputError, Sender, patiently
from muntin.topics.follower import LINGER, Follower
from muntin.topics.generations import Generation, pool_specs
from muntin.topics.logic_state import Progress
from muntin.topics.records import Converted, Taken, account, convert, report
from muntin.topics.settings import LARGEST_MESSAGE
from muntin.turns import in_turn

if TYPE_CHECKING:
    from muntin.planner import Plan

log = logging.getLogger(__name__)

HEARTBEAT = 0.5
"""Seconds between the batches that every partition gets, with rows or without."""


class Home(Protocol):
    """What intake asks of the worker that it runs in."""

    plan: "Plan"
    generation: Generation
    pool: str
    cluster: Cluster

    @property
    def assigned(self) -> Collection[int]: ...

    def hand_over(self, partition: int, batch: Batch) -> bool:
        """Give a batch straight to a partition, if it is open here and has all the earlier ones."""


class Intake:
    def __init__(self, home: Home, source: str, lookup: Callable[..., Any], batch_bytes: int, skip_lost: bool) -> None:
        self._home, self._source, self._lookup, self._skip_lost = home, source, lookup, skip_lost
        self._plan, self._generation, self._cluster = home.plan, home.generation, home.cluster
        self._topic = home.generation.topic_of(home.plan.sources[source])
        self._specs = {spec.id: spec for spec in pool_specs(home.plan, home.pool)}
        self._fed = lane_ids(list(self._specs.values()))
        group = f"{home.generation.name(home.pool)}.intake.{source}"
        self._follower = Follower(home.cluster, self._topic, batch_bytes)
        self._bookmarks = Bookmarks(home.cluster.broker, group, self._topic)
        self._sender = Sender(home.cluster.broker, **{"message.timeout.ms": 0, "linger.ms": 0})
        starts = home.generation.starts.get(source, {})
        self._repeats = resending.repeats(home.cluster, home.plan.name, self._topic, starts, home.generation.number)
        self._logic = Progress(home.cluster, home.generation) if home.plan.sources[source].made_from else None
        self._rewinds: SimpleQueue[Rewind] = SimpleQueue()
        self._identity = ""
        self._skipped: dict[int, int] = {}
        self._newest: dict[str, int] = {}
        self._chains: dict[int, list[int]] = {}
        """For each source partition, where the last batch for each destination stopped."""

    def rewind(self, request: Rewind) -> None:
        """May be called from any thread."""
        self._rewinds.put(request)

    def run(self) -> None:
        beat, assigned = 0.0, self._home.assigned
        while True:
            due = time.monotonic() >= beat or assigned != self._home.assigned or not self._rewinds.empty()
            if due:
                beat, assigned = time.monotonic() + HEARTBEAT, self._home.assigned
                with suppress(UnavailableError):
                    self._survey(assigned)
            try:
                taken = self._follower.gather(LINGER if due else max(0.0, beat - time.monotonic()))
            except LostInputError as error:
                # The jump is a gap to any partition that still needed those offsets, and it will say so.
                self._send(Taken(self._topic), dict(self._follower.positions), to_all=True)
                self._go_to(patiently(partial(self._follower.still_held, error)))
                continue
            self._send(taken, dict(self._follower.positions), to_all=due)
            if due and self._chains:
                self._sender.flush()
                self._bookmarks.write({partition: min(chain) for partition, chain in self._chains.items()})

    def _survey(self, assigned: Collection[int]) -> None:
        """Follow changes of assignment, added partitions and requests to rewind."""
        follower, width = self._follower, self._generation.partitions
        identity, count = self._cluster.describe(self._topic)
        self._identity = identity or self._identity
        mine = {partition for partition in range(count) if partition % width in assigned}
        follower.leave(follower.positions.keys() - mine)
        self._chains = {partition: chain for partition, chain in self._chains.items() if partition in mine}
        if added := mine - follower.positions.keys():
            known = self._generation.starts.get(self._source, {}) | self._bookmarks.read(added)
            self._go_to({partition: known.get(partition, 0) for partition in added})
        while not self._rewinds.empty():
            self._go_back(self._rewinds.get())
        follower.sample_ends(self._logic.as_of() if self._logic else None)

    def _go_to(self, offsets: Mapping[int, int]) -> None:
        self._follower.go_to(offsets)
        self._chains |= {partition: [offset] * self._generation.partitions for partition, offset in offsets.items()}

    def _go_back(self, request: Rewind) -> None:
        partition, offset = request.partition, request.offset
        if offset >= min(self._chains.get(partition, [0])):
            return
        first = self._cluster.bounds(self._topic)[partition][0]
        if (since := max(offset, self._skipped.get(partition, 0))) < first:
            lost = f"Kafka deleted offsets {since} to {first - 1} of {self._topic}[{partition}] before they were read"
            if not self._skip_lost:
                raise LostInputError(
                    f"{lost}. Rebuild with `muntin replay --broker`, or pass --skip-lost to go on without them"
                )
            log.error("%s: going on without them", lost)
            metrics.LOST.inc(first - since)
            self._skipped[partition] = first
        self._follower.go_to({partition: max(offset, first)})
        self._chains[partition] = [offset] * self._generation.partitions

    def _send(self, taken: Taken, stops: dict[int, int], to_all: bool) -> None:
        """Send what `taken` gives, which is all that the source holds up to `stops`."""
        frames: dict[int, dict[str, Any]] = {}
        if taken:
            cutover = self._generation.cutovers.get(self._source)
            with in_turn():
                converted = convert(self._plan, self._source, taken, self._lookup, cutover, self._repeats)
                frames = self._shuffle(converted)
            if any(size_of_all(each) > LARGEST_MESSAGE * 0.9 for each in frames.values()):
                return self._send_in_halves(taken, stops, to_all)
            account(self._sender, self._plan.name, self._source, converted)
        destinations = range(self._generation.partitions) if to_all and stops else frames
        for destination in sorted(destinations, key=self._home.assigned.__contains__):  # Other workers begin first.
            self._deliver(destination, frames.get(destination, {}), stops)
        return None

    def _send_in_halves(self, taken: Taken, stops: dict[int, int], to_all: bool) -> None:
        half = len(taken) // 2
        if not half:
            cause = f"its rows take more than the {LARGEST_MESSAGE >> 20} MB of one message"
            report(self._sender, self._plan.name, taken.letter(self._source, 0, cause))
            return self._send(taken.part(slice(0)), stops, to_all)
        later = taken.part(slice(half, None))
        partitions, firsts = np.unique(later.origins >> OFFSET_BITS, return_index=True)
        offsets = later.origins[firsts] - (partitions << OFFSET_BITS)
        self._send(
            taken.part(slice(half)), stops | dict(zip(partitions.tolist(), offsets.tolist(), strict=True)), False
        )
        return self._send(later, stops, to_all)

    def _shuffle(self, converted: Converted) -> dict[int, dict[str, Any]]:
        frames: dict[int, dict[str, Any]] = {}
        for state, batch in converted.flowed.batches.items():
            if state in self._specs and batch.height:
                newest = batch[TIME].to_numpy().max().item()
                self._newest[state] = max(newest, self._newest.get(state, newest))
                spread = self._generation.partitions, self._generation.shards.get(state, 1)
                for destination, rows in split(self._specs[state], batch, *spread).items():
                    frames.setdefault(destination, {})[state] = sendable(rows)
        return frames

    def _deliver(self, destination: int, frames: dict[str, Any], stops: dict[int, int]) -> None:
        covers = []
        for partition, stop in stops.items():
            chain = self._chains[partition]
            covers.append(Cover(partition, chain[destination], stop, self._follower.as_of(partition, stop)))
            chain[destination] = stop
        batch = Batch(self._source, self._identity, covers, frames, dict(self._newest), self._fed)
        if not (self._hands_over() and self._home.hand_over(destination, batch)):
            self._sender.send(
                self._generation.topic("batches", self._home.pool), batch.message(), partition=destination
            )

    def _hands_over(self) -> bool:
        """Rows that skip the batch topic must be read from the source again if their partition moves before it has
        saved them. That is worth it only where it spares half of the shuffle or more."""
        mostly_here = 2 * len(self._home.assigned) >= self._generation.partitions
        return mostly_here or bool(self._plan.sources[self._source].partitioned_by)
