"""Entities that were erased, remembered by digest so that no replay brings them back and their keys are not kept."""

from collections.abc import Sequence
from hashlib import sha256

import msgspec
import numpy as np

from muntin.state.blobs import Blobs
from muntin.state.jit import Ints, Mask
from muntin.state.keys import Keys

KEY = b"erasures"


class Erasures:
    """Each is `digest -> (the key's hash, the time up to which its events are dropped)`."""

    def __init__(self, entries: dict[bytes, tuple[int, int]]) -> None:
        self._entries = entries
        self._hashes = np.array([hashed for hashed, _ in entries.values()], np.int64)

    @classmethod
    def read(cls, blobs: Blobs) -> "Erasures":
        data = blobs.find(KEY)
        return cls({} if data is None else msgspec.msgpack.decode(data, type=dict[bytes, tuple[int, int]]))

    def encoded(self) -> bytes:
        return msgspec.msgpack.encode(self._entries)

    def added(self, names: Sequence[str], keys: Keys, until: int) -> "Erasures":
        entries = dict(self._entries)
        for digest, hashed in zip(_digests(names, keys), keys.hashes.tolist(), strict=True):
            entries[digest] = hashed, max(until, entries.get(digest, (0, until))[1])
        return Erasures(entries)

    def cover(self, names: Sequence[str], keys: Keys, times: Ints) -> Mask:
        """The events that belong to an erased entity, from before its erasure."""
        covered = np.zeros(len(keys), np.bool_)
        if self._entries and len(suspects := np.flatnonzero(np.isin(keys.hashes, self._hashes))):
            ids, distinct = keys.take(suspects).distinct()
            until = np.array([self._entries.get(digest, (0, -(1 << 63)))[1] for digest in _digests(names, distinct)])
            covered[suspects] = times[suspects] <= until[ids]
        return covered


def _digests(names: Sequence[str], keys: Keys) -> list[bytes]:
    prefix = msgspec.msgpack.encode(tuple(names))
    return [sha256(prefix + keys.rows.row(row).tobytes()).digest()[:16] for row in range(len(keys))]
