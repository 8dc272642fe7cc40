"""The store that runs inside the user's process: one engine on RocksDB, and no broker."""

from muntin.embedded.cold_start import replay
from muntin.embedded.store import Store, exists, open

__all__ = ["Store", "exists", "open", "replay"]
