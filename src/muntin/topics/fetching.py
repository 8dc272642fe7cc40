"""Fetches from a source topic through aiokafka, which here gives whole record batches and makes nothing of a record.

That takes some of its private names, for which its version is pinned.
"""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition, conn, errors
from aiokafka.consumer import fetcher
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.memory_records import MemoryRecords

from muntin.errors import MuntinError
from muntin.topics.cluster import LostInputError
from muntin.topics.record_batches import RecordBatch
from muntin.topics.settings import Broker
from muntin.turns import BatchesNext

log = logging.getLogger(__name__)

_FETCH_WAIT_MS = 100
_TURNS_TO_SEND = 6
"""Turns of the event loop after which aiokafka has sent its next request."""


class Stretch(NamedTuple):
    """One partition's committed batches before the offset `end`. The first may begin before the one asked for."""

    partition: int
    batches: list[RecordBatch]
    end: int


def _in_stretches(value: bytes) -> bytes:
    """As a consumer's value deserializer, this asks `_Unpacking` for stretches."""
    return value


class _Fetched:
    """aiokafka's reader of one partition's bytes, with the bytes."""

    def __init__(self, data: bytes) -> None:
        records, self.data = MemoryRecords(data), memoryview(data)
        self.has_next, self.next_batch, self.size_in_bytes = records.has_next, records.next_batch, data.__len__


class _SetAside:
    """Shows aiokafka a record batch, and keeps the batch if aiokafka would have given its records."""

    __slots__ = ("_data", "_kept", "base_offset", "is_transactional", "next_offset", "producer_id")
    is_control_batch = False

    def __init__(self, batch: Any, data: memoryview, kept: list[RecordBatch]) -> None:
        self._data, self._kept = data, kept
        self.base_offset, self.next_offset = batch.base_offset, batch.next_offset
        self.is_transactional, self.producer_id = batch.is_transactional, batch.producer_id

    def __iter__(self) -> Iterator[None]:
        self._kept.append(RecordBatch(self._data, self.next_offset - self.base_offset))
        return iter(())


class _Batches:
    def __init__(self, fetched: _Fetched) -> None:
        self.has_next, self._next, self._data, self._end = fetched.has_next, fetched.next_batch, fetched.data, 0
        self.kept: list[RecordBatch] = []

    def next_batch(self) -> Any:
        batch, start = self._next(), self._end
        self._end += 12 + int.from_bytes(self._data[start + 8 : start + 12])  # an offset, a length, and that much
        return batch if batch.is_control_batch else _SetAside(batch, self._data[start : self._end], self.kept)


class _Unpacking(fetcher.PartitionRecords):
    """One partition's share of a fetch. aiokafka itself still passes over markers and aborted transactions."""

    _records: Any

    def _unpack_records(self) -> Iterator[Any]:
        if self._value_deserializer is not _in_stretches:
            yield from super()._unpack_records()
            return
        self._records = _Batches(self._records)
        yield from super()._unpack_records()
        yield Stretch(self._tp.partition, self._records.kept, self.next_fetch_offset)

    def _contains_abort_marker(self, batch: Any) -> bool:
        """Compaction can leave a marker's batch empty, on which aiokafka fails. This mends Faust's restore too."""
        return any(ControlRecord.parse(record.key) == ABORT_MARKER for record in batch)


vars(fetcher).update(MemoryRecords=_Fetched, PartitionRecords=_Unpacking)
conn.READER_LIMIT = 1 << 24  # With less, the socket is paused and resumed many times in each fetch.


class Fetcher:
    """For one thread, on which it runs an event loop during each call. It outlasts any absence of Kafka."""

    def __init__(self, broker: Broker, topic: str, fetch_bytes: int) -> None:
        self._broker, self._topic, self._fetch_bytes = broker, topic, fetch_bytes
        self._selector = BatchesNext()
        self._loop = asyncio.SelectorEventLoop(self._selector)
        self._consumer: AIOKafkaConsumer | None = None
        self._starts: Mapping[int, int] | None = None
        self.behind = False
        """Whether Kafka had more than the last fetch gave."""

    def start_at(self, offsets: Mapping[int, int]) -> None:
        """Fetch these partitions alone from now on, from these offsets."""
        self._starts = dict(offsets)

    def fetch(self, wait: float) -> list[Stretch]:
        """What comes next, or nothing after `wait` seconds. Raises LostInputError if Kafka no longer has it."""
        try:
            return self._loop.run_until_complete(self._fetch(wait))
        except errors.OffsetOutOfRangeError as error:
            ((lost, offset),) = error.args[0].items()
            raise LostInputError(f"Kafka no longer has offset {offset} of {self._topic}[{lost.partition}]") from error
        except errors.KafkaError as error:
            raise MuntinError(f"cannot read the topic {self._topic}: {error!r}") from error
        finally:
            self._selector.rest()

    def close(self) -> None:
        if self._consumer:
            self._loop.run_until_complete(self._consumer.stop())
        self._loop.close()

    async def _fetch(self, wait: float) -> list[Stretch]:
        self._consumer = consumer = self._consumer or await self._connect()
        if consumer is None:
            await asyncio.sleep(wait)
            return []
        if self._starts is not None:
            starts = {TopicPartition(self._topic, partition): offset for partition, offset in self._starts.items()}
            consumer.assign(list(starts))
            consumer._client.set_topics([])  # Asking after a topic by name would create one that had been deleted.
            for partition, offset in starts.items():
                consumer.seek(partition, offset)
            self._starts = None
        fetched: dict[TopicPartition, Any] = await consumer.getmany(timeout_ms=int(wait * 1000))
        self.behind = any(each.end < (consumer.last_stable_offset(tp) or 0) for tp, (each,) in fetched.items())
        for _ in range(_TURNS_TO_SEND if self.behind else 0):  # Kafka then answers while these are worked on.
            await asyncio.sleep(0)
        return [stretch for (stretch,) in fetched.values()]

    async def _connect(self) -> AIOKafkaConsumer | None:
        consumer = AIOKafkaConsumer(
            **self._broker.aiokafka_options(),
            value_deserializer=_in_stretches,
            isolation_level="read_committed",
            auto_offset_reset="none",
            enable_auto_commit=False,
            check_crcs=False,
            fetch_max_wait_ms=_FETCH_WAIT_MS,
            fetch_max_bytes=self._fetch_bytes,
        )
        try:
            await consumer.start()
        except (errors.KafkaError, OSError) as error:
            log.info("cannot reach Kafka to read %s: %r", self._topic, error)
            await consumer.stop()
            return None
        return consumer
