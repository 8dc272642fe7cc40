"""What the user tells a worker, and how its one memory budget is shared out."""

import resource
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from muntin.sizes import LIBRARIES
from muntin.topics.settings import Broker

LEAST_MEMORY = LIBRARIES + (192 << 20)


@dataclass(frozen=True)
class Options:
    broker: Broker
    state: Path
    memory: int
    pool: str
    partitions: int | None
    dimension_files: Mapping[str, list[str]]
    from_now: bool
    skip_lost: bool
    session_timeout: float
    advertise: str | None

    @property
    def cache_bytes(self) -> int:
        return self._share(1 / 4)

    @property
    def unsaved_bytes(self) -> int:
        """For all partitions. A checkpoint briefly needs a few times what it saves."""
        return self._share(1 / 10)

    @property
    def inbox_bytes(self) -> int:
        """For all partitions."""
        return self._share(1 / 32)

    @property
    def batch_bytes(self) -> int:
        """Of raw messages, for all sources."""
        return min(self._share(1 / 64), 32 << 20)

    @property
    def write_buffer_bytes(self) -> int:
        """For all partitions' RocksDB, each of which may fill a second buffer while it flushes the first."""
        return self._share(1 / 16)

    @property
    def open_files(self) -> int:
        """For all partitions' RocksDB: half of those that the process may have. Each takes some memory too."""
        return min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2, 1 << 14)

    @property
    def job_bytes(self) -> int:
        """For a simulation or an export that runs beside the live state."""
        return self._share(1 / 4)

    def _share(self, fraction: float) -> int:
        return int((max(self.memory, LEAST_MEMORY) - LIBRARIES) * fraction)
