"""Where an engine keeps its bytes: an ordered key-value store with atomic writes."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any, Protocol

from rocksdict import (
    BlockBasedOptions,
    BottommostLevelCompaction,
    Cache,
    CompactOptions,
    DBCompressionType,
    Options,
    Rdict,
    WriteBatch,
    WriteOptions,
)

from muntin.errors import StateError

log = logging.getLogger(__name__)

Puts = Sequence[tuple[bytes, bytes]]

_STALL = 0.005
"""Seconds between tries, while RocksDB has no room for a write."""
_WASTE = 0.5
"""Once deleted pages are this share of the blob files, the other pages are copied out of those."""
_MANY_DELETES, _DELETED_SHARE = 4096, 0.25
"""Past both, the keys are compacted at once: only that frees deleted pages, and an idle store would never do it."""


class Storage(Protocol):
    """`get` may be called from any thread at any time; `write` from any thread, one at a time."""

    def get(self, keys: list[bytes]) -> list[bytes | None]: ...

    def write(self, puts: Puts, deletes: Sequence[bytes]) -> None:
        """All or nothing, and durable when it returns. At most about 8 MB a call, and 512 KB a value."""

    def keys(self, start: bytes) -> Iterator[bytes]:
        """In order, from `start`."""

    def purge(self) -> None:
        """Rid the medium of what was deleted."""

    def close(self) -> None: ...


class MemoryStorage:
    def __init__(self) -> None:
        self.data: dict[bytes, bytes] = {}

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        return [self.data.get(key) for key in keys]

    def write(self, puts: Puts, deletes: Sequence[bytes]) -> None:
        self.data.update(puts)
        for key in deletes:
            self.data.pop(key, None)

    def keys(self, start: bytes) -> Iterator[bytes]:
        return iter(sorted(key for key in self.data if key >= start))

    def purge(self) -> None:
        pass

    def close(self) -> None:
        pass


def _options(write_buffer: int, open_files: int) -> Options:
    """The engine caches pages and merges runs itself. So there is little cache, and pages go to blob files, which
    compactions do not copy. Such a file is deleted with its last page, and a run's pages all go at once."""
    table = BlockBasedOptions()
    table.set_block_cache(Cache(1 << 20))
    table.set_bloom_filter(10, False)
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(DBCompressionType.none())
    options.set_write_buffer_size(write_buffer)
    options.set_enable_blob_files(True)
    options.set_min_blob_size(1 << 10)
    options.set_blob_gc_age_cutoff(1.0)
    options.set_blob_gc_force_threshold(_WASTE)
    options.set_level_zero_file_num_compaction_trigger(12)
    options.set_level_zero_slowdown_writes_trigger(40)
    options.set_level_zero_stop_writes_trigger(60)
    options.set_bytes_per_sync(1 << 20)  # A whole file's sync would fill the disk's queue ahead of reads.
    options.set_advise_random_on_open(False)  # A merge reads pages in order, and the system can read ahead of it.
    options.set_keep_log_file_num(2)
    options.set_max_open_files(open_files)
    options.set_table_cache_num_shard_bits(0)  # Each shard would keep a file open, whatever the limit.
    return options


class RocksStorage:
    """Unless it is `durable`, a crash takes it back to how it stood after some earlier write."""

    def __init__(
        self, path: str | Path, *, durable: bool = True, write_buffer: int = 32 << 20, open_files: int = 512
    ) -> None:
        self.path, self._durable, self._write_options = Path(path), durable, WriteOptions()
        self._collecting, self._purges, self._choosing = False, 0, Lock()
        self._deleted = 0
        self._write_options.no_slowdown = True
        self._write_options.disable_wal = not durable  # type: ignore[assignment, method-assign]
        with self._explained():
            self.path.mkdir(parents=True, exist_ok=True)
            self._db: Any = Rdict(str(path), _options(write_buffer, open_files))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # rocksdict raises nothing more particular
            if "LOCK" in str(error) and "lock " in str(error):
                raise StateError(f"{self.path} is in use: a state directory can be open only once at a time") from None
            raise StateError(f"the state in {self.path} cannot be used: {error}") from error

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        with self._explained():
            return list(self._db.get(keys))

    def write(self, puts: Puts, deletes: Sequence[bytes]) -> None:
        """rocksdict holds the GIL while it writes, so all waiting for the disk is done outside that call."""
        with self._explained():
            while not self._try_to_write(puts, deletes):
                time.sleep(_STALL)
            if self._durable:
                self._db.flush_wal(True)
        self._deleted += len(deletes)
        try:
            self._free_room()
        except Exception as error:  # The write stands, and must not be made again.
            log.warning("the room of deleted pages in %s cannot be freed: %s", self.path, error)

    def _free_room(self) -> None:
        """The writer waits for a compaction that moves only keys, and never starts one that copies pages."""
        many = max(_MANY_DELETES, _DELETED_SHARE * self._count("estimate-num-keys"))
        if self._deleted > many and not self._collecting:
            self._compact()
        with self._choosing:
            self._collect(self._purges > 0 or self._waste() > _WASTE)

    def _waste(self) -> float:
        """It counts a deleted page once a compaction has dropped its key."""
        return self._count("live-blob-file-garbage-size") / max(1, self._count("live-blob-file-size"))

    def _count(self, what: str) -> int:
        return int(self._db.property_int_value(f"rocksdb.{what}"))

    def _compact(self) -> None:
        everything, self._deleted = CompactOptions(), 0
        everything.set_bottommost_level_compaction(BottommostLevelCompaction.force())
        self._db.flush()
        self._db.compact_range(None, None, everything)

    def _collect(self, wanted: bool) -> None:
        """Whether compactions copy pages. Left on, it would have them copy every one, each time."""
        if wanted != self._collecting:
            self._db.set_options({"enable_blob_garbage_collection": str(wanted).lower()})
            self._collecting = wanted

    def _try_to_write(self, puts: Puts, deletes: Sequence[bytes]) -> bool:
        batch = WriteBatch(raw_mode=True)
        for key, value in puts:
            batch.put(key, value)
        for key in deletes:
            batch.delete(key)
        try:
            self._db.write(batch, self._write_options)
        except Exception as error:
            if "Write stall" not in str(error):
                raise
            return False
        return True

    def keys(self, start: bytes) -> Iterator[bytes]:
        with self._explained():
            yield from self._db.keys(from_key=start)

    def purge(self) -> None:
        with self._explained():
            self._compact()
            if self._waste():
                self._count_purges(1)
                self._compact()
                self._count_purges(-1)

    def _count_purges(self, more: int) -> None:
        with self._choosing:
            self._purges += more
            self._collect(self._purges > 0)

    def close(self) -> None:
        with self._explained():
            self._db.close()
