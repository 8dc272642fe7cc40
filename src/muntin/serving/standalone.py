"""The embedded store as a backend, for `muntin serve`: one partition, always here, never behind."""

import asyncio

from muntin.embedded import Store
from muntin.errors import InputError
from muntin.inputs import decode_lines
from muntin.serving import metrics
from muntin.serving.backend import Partition, Shard
from muntin.state.engine import now_us


class Standalone:
    def __init__(self, store: Store) -> None:
        self.plan = store.plan
        self._store = store

    def partitions(self, state: str) -> int:
        return 1

    def locate(self, state: str, partition: int) -> Shard:
        return Shard(self._store.engine, 0.0)

    def held(self) -> list[Partition]:
        return [Partition(0, "ready", 0.0, self._store.engine)]

    def ready(self) -> bool:
        return True

    async def ingest(self, source: str, body: bytes) -> int:
        return await asyncio.to_thread(self._ingest, source, body)

    def _ingest(self, source: str, body: bytes) -> int:
        decoded = decode_lines(self.plan.sources[source].shape, body, columns=self.plan.columns(source), now=now_us())
        for index, cause in decoded.bad[:1]:
            raise InputError(f"line {index + 1}: {cause}")
        with metrics.CHECKPOINTS.time():
            taken = self._store.apply(source, [decoded.frame])
        metrics.EVENTS.labels(source).inc(taken.events)
        metrics.FILTERED.labels(source).inc(taken.filtered)
        metrics.NULL_KEYS.labels(source).inc(taken.null_keys)
        return taken.events
