"""A worker as the HTTP layer sees it: where each partition is, and whether it may be read."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from muntin.agents.dimensions import Dimensions
from muntin.agents.host import Host
from muntin.errors import InputError, UnavailableError
from muntin.serving.backend import Partition, Shard
from muntin.topics import groups
from muntin.topics.posted import Poster

if TYPE_CHECKING:
    from muntin.planner import Plan

_POLL = 0.25


class FleetBackend:
    def __init__(self, host: Host, dimensions: Dimensions) -> None:
        self._host, self._dimensions = host, dimensions
        self._poster = Poster(host.plan, host.cluster)
        self._owners: dict[str, dict[int, str]] = {}
        self._url = ""
        self._awake = self._woke = self._confirmed = time.monotonic()

    @property
    def plan(self) -> "Plan":
        return self._host.plan

    def start(self, url: str) -> None:
        self._url = url
        self._host.lifetime.spawn("pulse", self._pulse)
        self._host.lifetime.spawn("owners", self._follow_owners)

    def partitions(self, state: str) -> int:
        return 1 if state in self._dimensions.states else self._host.generation.partitions

    def locate(self, state: str, partition: int) -> Shard | str:
        if state in self._dimensions.states:
            return self._dimensions.shard(state)
        pool = self.plan.pools.get(state, "")
        owner = self._owners.get(pool, {}).get(partition)
        if owner not in (None, self._url):
            return owner
        if pool == self._host.pool and (held := self._host.partitions.get(partition)):
            if (phase := self._phase(partition)) != "ready":
                raise UnavailableError(f"partition {partition} is {phase}")
            return Shard(held.engine, held.lag_seconds)
        raise UnavailableError(f"no worker has partition {partition}" + (f" of the pool {pool!r}" if pool else ""))

    def held(self) -> Sequence[Partition]:
        found = self._host.partitions
        return [
            Partition(number, self._phase(number), held.lag_seconds, held.engine if held.opened else None)
            if (held := found.get(number))
            else Partition(number, "restoring", 0.0, None)
            for number in sorted(self._host.assigned)
        ]

    def ready(self) -> bool:
        ready = self._host.joined and self._dimensions.loaded
        return ready and all(self._phase(number) == "ready" for number in self._host.assigned)

    async def ingest(self, source: str, body: bytes) -> int:
        if source in self._host.options.dimension_files:
            raise InputError(f"this worker reads the dimension {source!r} from a file, so posted rows would be lost")
        return await asyncio.to_thread(self._poster.post, source, body)

    def _phase(self, number: int) -> str:
        held = self._host.partitions.get(number)
        if held is None:
            return "restoring"
        if self._slept(time.monotonic()) or self._confirmed < self._woke:
            return "in doubt, since this worker was paused"
        return held.phase

    def _slept(self, now: float) -> bool:
        return now - self._awake > self._host.options.session_timeout * 0.75

    def _pulse(self) -> None:
        """A process that was frozen may have lost its partitions, and cannot know until it asks Kafka again."""
        while True:
            if self._slept(now := time.monotonic()):
                self._woke = now
            self._awake = now
            time.sleep(0.1)

    def _follow_owners(self) -> None:
        while True:
            with suppress(UnavailableError):
                asyncio.run(self._poll_owners())
            time.sleep(_POLL)

    async def _poll_owners(self) -> None:
        host, generation = self._host, self._host.generation
        pools = {host.pool, *(self.plan.pools.get(state, "") for state in self.plan.states)}
        async with groups.connected(host.cluster.broker) as admin:
            while True:
                asked, held = time.monotonic(), host.partitions
                self._owners = {
                    pool: await groups.owners(admin, generation.name(pool), generation.topic("batches", pool))
                    for pool in pools
                }
                if all(self._owners[host.pool].get(number) == self._url for number in held):
                    self._confirmed = asked
                await asyncio.sleep(_POLL)
