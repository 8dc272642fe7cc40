"""The Faust app. It joins the group, shares out partitions, restores the table, and its agents read the batches.

It has a thread and an event loop to itself, so that no read waits behind it.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import faust
from aiokafka.errors import KafkaError
from faust.stores import rocksdb
from faust.types import TP, EventT, StreamT

from muntin.agents import internals
from muntin.agents.host import Host
from muntin.agents.inbox import Letter
from muntin.agents.partition import KINDS, Partition
from muntin.topics.cluster import PATIENCE
from muntin.topics.settings import Broker

log = logging.getLogger(__name__)

_WATCH = 0.05
_STALLED = 1.0
"""Seconds without the next message, though Kafka has it, after which it is fetched again."""


class _Repeats(logging.Filter):
    """While Kafka is away, aiokafka logs every attempt to reach it. Each message is let through now and then."""

    def __init__(self) -> None:
        super().__init__()
        self._next: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if due := record.created >= self._next.get(where := (record.pathname, record.lineno), 0.0):
            self._next[where] = record.created + 30
        return due


class _Store(rocksdb.Store):
    """The table's store. The engine writes it through `Changelog`, since a Faust table can be written only during
    an event, and does not say whether its changelog record arrived."""

    logger = logging.getLogger("faust")
    host: Host
    _group_generation = -1
    _assigning: "asyncio.Task[None] | None" = None
    _restoring = False

    async def on_rebalance(self, assigned: set[TP], revoked: set[TP], newly: set[TP], generation_id: int = 0) -> None:
        numbers = [tp.partition for tp in assigned if tp.topic == self.table.changelog_topic.get_topic_name()]
        continuous, self._group_generation = generation_id == self._group_generation + 1, generation_id
        earlier, self._restoring = self._assigning, False

        async def assign() -> None:
            if earlier:
                await earlier
            try:
                await asyncio.to_thread(self.host.assign, numbers, self.partition_path, continuous)
            except Exception as error:
                self.host.lifetime.end(error)

        self._assigning = asyncio.create_task(assign())

    async def fenced(self) -> dict[int, int]:
        """Wait for the latest assignment. Gives the last offset on disk of each partition that needs restoring."""
        while (assigning := self._assigning) and not assigning.done():
            await asyncio.shield(assigning)
        self._restoring = True
        storages = {number: partition.storage for number, partition in self.host.partitions.items()}
        return {number: storage.offset for number, storage in storages.items() if not storage.restored}

    def persisted_offset(self, tp: TP) -> None:
        """It is not known until the partition is `fenced`."""

    def apply_changelog_batch(self, batch: Iterable[EventT], to_key: Any, to_value: Any) -> None:
        records: dict[int, list[Any]] = defaultdict(list)
        for event in batch if self._restoring else ():
            records[event.message.partition].append((event.message.offset, event.message.key, event.message.value))
        try:
            for number, each in records.items():
                self.host.restore(number, each)
        except Exception as error:
            # Faust would log it and go on with the next record.
            self.host.partitions[number].storage.close()
            self.host.lifetime.end(error)


class Agents:
    """`url` is how other workers reach this one. They learn it from the group, where it is the client id."""

    def __init__(self, host: Host, url: str) -> None:
        self._host, self._url = host, url
        self._loop = asyncio.new_event_loop()
        self._sought: dict[tuple[Partition, str], tuple[float, int]] = {}

    def run(self) -> None:
        for name in ("aiokafka", "aiokafka.consumer.fetcher", "aiokafka.consumer.group_coordinator"):
            logging.getLogger(name).addFilter(_Repeats())
        asyncio.set_event_loop(self._loop)
        try:
            self._loop.run_until_complete(self._serve())
        except (KafkaError, TimeoutError) as error:
            log.warning("starting again, having lost touch with Kafka: %r", error)
            self._host.lifetime.end("restart")

    def leave(self, patience: float) -> None:
        """From another thread. If it fails, the others take over after the session timeout."""
        if self._host.joined and self._loop.is_running():
            with suppress(TimeoutError, KafkaError):
                asyncio.run_coroutine_threadsafe(self._app.stop(), self._loop).result(patience)

    async def _serve(self) -> None:
        self._app = app = self._build()
        starting = asyncio.create_task(app.start())
        rejoined = -1
        while not app.crashed:
            await asyncio.sleep(_WATCH)
            if starting.done():
                starting.result()
            if app.rebalancing or self._host.lifetime.ending.done():
                continue
            partitions = list(self._host.partitions.values())
            if rejoined != app.rebalancing_count and any(partition.storage.closed for partition in partitions):
                rejoined = app.rebalancing_count
                await app.consumer.rejoin()
            await self._align(partitions)
        raise app.crash_reason

    def _build(self) -> Any:
        host, session = self._host, self._host.options.session_timeout
        host.directory.mkdir(parents=True, exist_ok=True)
        app = faust.App(
            host.generation.name(host.pool),
            broker=[f"kafka://{server}" for server in host.cluster.broker.addresses],
            broker_credentials=_credentials(host.cluster.broker),
            broker_client_id=self._url,
            broker_session_timeout=session,
            broker_heartbeat_interval=min(session / 6, 0.5),
            broker_rebalance_timeout=max(PATIENCE, session),
            broker_request_timeout=max(PATIENCE, session) + 10,
            broker_check_crcs=False,
            consumer_max_fetch_size=max(1 << 20, host.options.inbox_bytes // 8),
            canonical_url=self._url,
            datadir=host.directory,
            store="rocksdb://",
            key_serializer="raw",
            value_serializer="raw",
            stream_buffer_maxsize=16,
            stream_wait_empty=False,
            stream_recovery_delay=0,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            topic_partitions=host.generation.partitions,
            web_enabled=False,
            TableManager=internals.Tables,
            loop=self._loop,
        )
        internals.install_consumer(app)
        changelog = app.topic(host.generation.topic("changelog", host.pool), acks=False, allow_empty=True)
        table = app.Table(internals.TABLE, changelog_topic=changelog, recovery_buffer_size=64)
        store = _Store("rocksdb://", app, table, loop=self._loop)
        store.host = host
        internals.use_store(table, store)
        for kind in KINDS:
            topic = app.topic(host.generation.topic(kind, host.pool), acks=False, allow_empty=True)
            app.agent(topic, name=kind)(self._agent(kind))
        return app

    def _agent(self, kind: str) -> Any:
        async def agent(stream: StreamT) -> None:
            async for event in stream.events():
                message = event.message
                if partition := self._host.partitions.get(message.partition):
                    while self._host.is_crowded(partition):
                        partition.inbox.progressed[kind] = time.monotonic()
                        await asyncio.sleep(0.005)
                    partition.inbox.offer(Letter(kind, message.offset, message.value))

        return agent

    async def _align(self, partitions: list[Partition]) -> None:
        """Seek to the offset that each inbox wants: at first, after a rebalance, and whenever it does not come."""
        consumer, now, rebalances = self._app.consumer, time.monotonic(), self._app.rebalancing_count
        crowded = any(map(self._host.is_crowded, partitions))
        self._sought = {each: sought for each, sought in self._sought.items() if each[0] in partitions}
        for partition in partitions:
            for kind, wanted in list(partition.inbox.wanted.items()):
                tp = TP(self._host.generation.topic(kind, self._host.pool), partition.number)
                sought, since = self._sought.get((partition, kind), (0.0, -1))
                # aiokafka refuses either way a partition that a rebalance has just taken.
                with suppress(KafkaError, AssertionError):
                    if since == rebalances:
                        quiet = now - max(sought, partition.inbox.progressed.get(kind, 0.0))
                        if crowded or quiet < _STALLED or (consumer.highwater(tp) or 0) <= wanted:
                            continue
                        first = (await consumer.earliest_offsets(tp))[tp]
                        partition.inbox.wanted[kind] = max(partition.inbox.wanted[kind], first)
                    await consumer.seek_wait({tp: partition.inbox.wanted[kind]})
                    self._sought[partition, kind] = time.monotonic(), rebalances


def _credentials(broker: Broker) -> Any:
    if broker.uses_sasl:
        return faust.SASLCredentials(
            username=broker.sasl_username,
            password=broker.sasl_password,
            mechanism=broker.sasl_mechanism,
            ssl_context=broker.tls_context(),
        )
    return faust.SSLCredentials(broker.tls_context()) if broker.uses_tls else None
