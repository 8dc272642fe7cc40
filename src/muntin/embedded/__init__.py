"""The store that runs inside the user's process: one engine on RocksDB, and no broker."""

from muntin.embedded.cold_start import replay
from muntin.embedded.directory import exists
from muntin.embedded.store import Store, open

__all__ = ["Store", "exists", "open", "replay"]
