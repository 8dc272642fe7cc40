"""Every use of a private name of Faust or aiokafka, each the way round one trap. Their versions are pinned for it."""

import asyncio
import logging
from typing import Any

from aiokafka import AIOKafkaConsumer
from faust.tables import TableManager
from faust.tables.recovery import Recovery, ServiceStopped
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

TABLE = "state"
_FETCH_WAIT = 0.1

_log = logging.getLogger("faust")
"""A service logs under its class's module, where Faust's chatter would pass for Muntin's own notes."""


class _NeverEmpty(set[TP]):
    """aiokafka reads an empty set of partitions as all of them, and Faust then discards what the paused ones give."""

    def __bool__(self) -> bool:
        return True


class _Thread(driver.AIOKafkaConsumerThread):
    logger = _log

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        consumer = super()._create_worker_consumer(transport)
        # Faust restores aborted transactions too, and its long poll keeps a partition waiting after each seek.
        consumer._isolation_level = "read_committed"
        consumer._fetch_max_wait_ms = int(_FETCH_WAIT * 1000)
        consumer._fetch_max_bytes = self.app.conf.consumer_max_fetch_size * 4
        return consumer

    async def rejoin(self) -> None:
        await self.call_thread(self._ensure_consumer()._coordinator.request_rejoin)


class Consumer(driver.Consumer):
    """Reads from where the checkpoints say, and commits nothing."""

    logger = _log
    _thread: _Thread

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    def _reset_state(self) -> None:
        super()._reset_state()
        self._active_partitions = _NeverEmpty()

    async def _getmany(self, active_partitions: Any, timeout: float) -> Any:
        """A partition that is resumed during a wait is not looked at until the wait ends."""
        return await super()._getmany(active_partitions, _FETCH_WAIT)

    def on_buffer_full(self, tp: TP) -> None:
        """Faust pauses it, then resumes it even if a rebalance has paused it too. A full queue holds it back anyway."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust takes a partition that it has never committed for a stalled one."""

    async def perform_seek(self) -> None:
        """The agents seek for themselves."""

    async def rejoin(self) -> None:
        """Start a rebalance, which is the only time at which Faust restores a partition."""
        await self._thread.rejoin()


def install_consumer(app: Any) -> None:
    app.transport.Consumer = Consumer


class _Recovery(Recovery):
    logger = _log

    async def _build_highwaters(self, consumer: Any, tps: set[TP], destination: Any, title: str) -> None:
        """The first step of a restore, and so the place to wait for the fences: aiokafka sends no heartbeats during
        `on_rebalance`, so a worker that waited there could be thrown out of the group again and again.

        A partition that stays open is left out. It is still being written, and has no end to be restored to.
        """
        # A restore that this one interrupts may have let records flow, from other offsets.
        consumer.stop_flow()
        consumer.pause_partitions(tps)
        self.app.flow_control.suspend()
        self.app.flow_control.clear()
        table: Any = self.tables[TABLE]
        starts = await table.data.fenced()
        self.buffers.clear()
        tps.difference_update([tp for tp in tps if tp.partition not in starts])
        for tp in tps:
            self.active_offsets[tp] = starts[tp.partition]
        await super()._build_highwaters(consumer, tps, destination, title)

    async def _wait(self, coro: Any, timeout: Any = None) -> None:
        """Faust takes a timeout for a shutdown, and quietly never restores anything again."""
        try:
            await super()._wait(coro, timeout)
        except ServiceStopped:
            if self.should_stop:
                raise
            raise TimeoutError("Kafka did not answer during a restore") from None


class Tables(TableManager):
    logger = _log

    @property
    def recovery(self) -> Recovery:
        if self._recovery is None:
            self._recovery = _Recovery(self.app, self, beacon=self.beacon, loop=self.loop)
        return self._recovery

    async def on_start(self) -> None:
        """As Faust's, less a second's sleep."""
        await asyncio.sleep(0)
        await self._update_channels()
        await self.recovery.start()


def use_store(table: Any, store: Any) -> None:
    table._data = store
