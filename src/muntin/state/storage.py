"""Where an engine keeps its bytes: an ordered key-value store with atomic writes."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from rocksdict import BlockBasedOptions, Cache, DBCompressionType, Options, Rdict, WriteBatch, WriteOptions

from muntin.errors import StateError

Puts = Sequence[tuple[bytes, bytes]]

_STALL = 0.005
"""Seconds between tries, while RocksDB has no room for a write."""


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


def rocks_options(write_buffer: int = 32 << 20) -> Options:
    """The engine caches pages and merges runs itself. So: little cache, and few compactions, whose many files a read
    passes over by their filters."""
    table = BlockBasedOptions()
    table.set_block_cache(Cache(1 << 20))
    table.set_bloom_filter(10, False)
    table.set_block_size(16 << 10)
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(DBCompressionType.none())
    options.set_write_buffer_size(write_buffer)
    options.set_level_zero_file_num_compaction_trigger(12)
    options.set_level_zero_slowdown_writes_trigger(40)
    options.set_level_zero_stop_writes_trigger(60)
    options.set_max_bytes_for_level_base(16 * write_buffer)
    options.set_bytes_per_sync(1 << 20)  # A whole file's sync would fill the disk's queue ahead of reads.
    options.set_keep_log_file_num(2)
    options.set_max_open_files(512)
    return options


class RocksStorage:
    """Unless it is `durable`, a crash takes it back to how it stood after some earlier write."""

    def __init__(self, path: str | Path, *, durable: bool = True, write_buffer: int = 32 << 20) -> None:
        self.path = Path(path)
        self._durable, self._write_options = durable, WriteOptions()
        self._write_options.no_slowdown = True
        self._write_options.disable_wal = not durable  # type: ignore[assignment, method-assign]
        with self._explained():
            self.path.mkdir(parents=True, exist_ok=True)
            self._db: Any = Rdict(str(path), rocks_options(write_buffer))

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
            self._db.flush()
            self._db.compact_range(None, None)

    def close(self) -> None:
        with self._explained():
            self._db.close()
