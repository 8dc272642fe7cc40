"""One partition of the Faust table: a RocksDB, and the changelog partition of which it is a copy.

The order is always fence, restore, write. A write is a Kafka transaction first and a RocksDB batch second, so the
copy is never ahead of the changelog, and can be thrown away at any time.
"""

import logging
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer
from faust.stores.rocksdb import Store
from msgspec import Struct

from muntin.errors import MuntinError, StateError, UnavailableError
from muntin.sizes import in_groups
from muntin.state.engine import erasures
from muntin.state.storage import RocksStorage
from muntin.topics.cluster import PATIENCE, Cluster, fatal_errors, flush_in_time
from muntin.topics.envelope import DamagedError, seal, unseal
from muntin.topics.generations import TOMBSTONES_KEPT_MS
from muntin.turns import give_way

log = logging.getLogger(__name__)

_FENCE = b"__muntin\0fence__"
_UNPURGED = "unpurged"
_LOCAL_WRITE = 128 << 10
_REQUEST = 900_000
"""Bytes that go to Kafka in one request. Given more at a time, librdkafka spins while it waits for each answer."""


class DisownedError(UnavailableError):
    """The partition must be fenced and restored again before anyone here may use it."""


class _Stamp(Struct):
    """Which changelog the copy follows, how far, and when it last did."""

    identity: str
    offset: int
    time: float


class Changelog:
    """The engine's `Storage`. Making one fences the previous owner, and blocks."""

    def __init__(
        self, cluster: Cluster, topic: str, partition: int, path: Path, write_buffer: int, open_files: int
    ) -> None:
        self._topic, self._partition, self._path = topic, partition, path
        self._rocks = partial(RocksStorage, path, durable=False, write_buffer=write_buffer, open_files=open_files)
        self._identity = cluster.describe(topic)[0]
        self._producer = cluster.broker.producer(**{"transactional.id": f"{topic}.{partition}", "linger.ms": 100})
        self._fence_offset = self._fence(cluster)
        self._lock = threading.Lock()
        self._readers: list[None] = []
        self.offset = -1
        """The last record that the copy holds."""
        self.closed = False
        self._local = self._open()
        self._rebuilt = self.offset < 0
        self.unpurged = (path / _UNPURGED).exists()
        """Whether a restore has brought an erasure, whose deleted pages may still be in the copy's files."""

    @property
    def restored(self) -> bool:
        return self.offset >= self._fence_offset

    def restore(self, records: Sequence[tuple[int, bytes, bytes | None]]) -> None:
        """Take the next records of the changelog, as offset, key and value, up to our own fence."""
        records = [record for record in records if self.offset < record[0] <= self._fence_offset]
        if records:
            latest = {key: value for _, key, value in records if key != _FENCE}
            if erasures.KEY in latest:
                (self._path / _UNPURGED).touch()
                self.unpurged = True
            puts = [(key, value) for key, value in latest.items() if value is not None]
            self._copy(puts, [key for key, value in latest.items() if value is None], records[-1][0])

    def write(self, puts: Sequence[tuple[bytes, bytes]], deletes: Sequence[bytes]) -> None:
        if self.closed:
            raise self._disowned("it has moved")
        try:
            with fatal_errors():
                self._producer.begin_transaction()
                offset = self._produce(self._producer, [*puts, *((key, None) for key in deletes)])
                self._producer.commit_transaction(PATIENCE)
        except KafkaException as error:
            # Fenced, or the outcome is unknown. Either way only the changelog can say what the state is.
            self.close()
            raise self._disowned(error.args[0].str()) from error
        self._copy(puts, deletes, offset)

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        with self._reading():
            return self._local.get(keys)

    def keys(self, start: bytes) -> Iterator[bytes]:
        with self._reading():
            yield from (key for key in self._local.keys(start) if key != Store.offset_key)

    def purge(self) -> None:
        with self._reading():
            self._local.purge()
            (self._path / _UNPURGED).unlink(missing_ok=True)
            self.unpurged = False

    def close(self) -> None:
        with self._lock:
            if not self.closed:
                self.closed, deadline = True, time.monotonic() + PATIENCE
                while self._readers and time.monotonic() < deadline:  # RocksDB cannot be closed under a read.
                    time.sleep(0.001)
                with suppress(StateError):
                    self._local.close()

    def discard(self, error: StateError) -> MuntinError:
        """Throw away a damaged copy, and give the error to raise. One that was just rebuilt is not to blame."""
        if self._rebuilt:
            return error
        log.warning("rebuilding partition %d from its changelog: %s", self._partition, error)
        self.close()
        shutil.rmtree(self._path, ignore_errors=True)
        return self._disowned("its copy on disk was damaged")

    def _fence(self, cluster: Cluster) -> int:
        """End the previous owner's transactions, then write a plain record: Faust's restore waits for the last offset
        of the changelog, and would wait for ever for a transaction's marker."""
        try:
            with fatal_errors():
                self._producer.init_transactions(PATIENCE)
                return self._produce(cluster.broker.producer(), [(_FENCE, b"")])
        except KafkaException as error:
            refused = error.args[0].code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
            kind = MuntinError if refused else UnavailableError
            raise kind(f"cannot take over {self._topic}[{self._partition}]: {error.args[0].str()}") from error

    def _produce(self, producer: Producer, records: Sequence[tuple[bytes, bytes | None]]) -> int:
        """Write records and wait for them. Gives the last one's offset.

        Few are reported on, as each report waits for the GIL. The loss of another fails its transaction.
        """
        reports: list[tuple[KafkaError | None, Any]] = []
        for *earlier, (last_key, last_value) in in_groups(records, _size, _REQUEST):
            for key, value in earlier:
                give_way()
                producer.produce(self._topic, value, key, self._partition)
            producer.produce(
                self._topic, last_value, last_key, self._partition, on_delivery=lambda *report: reports.append(report)
            )
            flush_in_time(producer)
        if failure := next((error for error, _ in reports if error), None):
            raise KafkaException(failure)
        return reports[-1][1].offset() if reports else self.offset

    def _open(self) -> RocksStorage:
        """The copy on disk if it can be brought up to date, else an empty one."""
        local = None
        try:
            local = self._rocks()
            if (stored := local.get([Store.offset_key])[0]) is None:
                if next(local.keys(b""), None) is None:
                    return local
                raise StateError("it does not say how far it is")
            stamp = unseal(stored, _Stamp)
            if stamp.identity != self._identity or stamp.offset >= self._fence_offset:
                raise StateError("it is not a copy of this changelog")
            if time.time() - stamp.time > TOMBSTONES_KEPT_MS / 2000:
                raise StateError("it is so old that the changelog may have forgotten what was deleted since")
        except (StateError, DamagedError) as error:
            log.warning("rebuilding partition %d from its changelog: %s", self._partition, error)
            if local is not None:
                with suppress(StateError):
                    local.close()
            shutil.rmtree(self._path, ignore_errors=True)
            return self._rocks()
        self.offset = stamp.offset
        return local

    def _copy(self, puts: Sequence[tuple[bytes, bytes]], deletes: Sequence[bytes], offset: int) -> None:
        """In small batches, because RocksDB holds the GIL while it writes. The offset comes with the last of them, so
        after a crash in between, the restore repeats them all."""
        stamp = seal(_Stamp(self._identity, offset, time.time()))
        with self._lock:
            if self.closed:
                raise self._disowned("it has moved")
            *earlier, last = list(in_groups(puts, _size, _LOCAL_WRITE)) or [[]]
            for group in earlier:
                give_way()
                self._local.write(group, ())
            self._local.write([*last, (Store.offset_key, stamp)], deletes)
            self.offset = offset

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            self._readers.append(None)
            try:
                if self.closed:
                    raise self._disowned("it has moved")
                yield
            finally:
                self._readers.pop()
        except StateError as error:
            raise (self._disowned("it has moved") if self.closed else self.discard(error)) from error

    def _disowned(self, cause: str) -> DisownedError:
        return DisownedError(f"partition {self._partition} is no longer served here: {cause}")


def _size(record: tuple[bytes, bytes | None]) -> int:
    return len(record[0]) + len(record[1] or b"") + 16
