"""Entities that were erased, remembered by digest so that no replay brings them back and their keys are not kept."""

from collections.abc import Sequence
from hashlib import sha256
from itertools import combinations

import msgspec
import numpy as np
import polars as pl

from muntin.state.keys import Keys
from muntin.state.runs.blobs import Blobs
from muntin.state.spec import StateSpec
from muntin.state.words.jit import Ints, Mask

KEY = b"erasures"


class Erasures:
    """Each is `digest -> (the key's hash, the time up to which its events are dropped)`.

    The digest of a key's names alone marks that some entity has been erased by them.
    """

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
        entries = self._entries | {_digest(names): (0, 0)}
        for digest, hashed in zip(_digests(names, keys), keys.hashes.tolist(), strict=True):
            entries[digest] = hashed, max(until, entries.get(digest, (0, until))[1])
        return Erasures(entries)

    def cover_batch(self, spec: StateSpec, frame: pl.DataFrame, keys: Keys, times: Ints) -> Mask:
        """As `cover`, by the whole key or by some of its parts: a user's pairs with merchants go with the user."""
        covered, places = self.cover(spec.keys, keys, times), range(len(spec.keys) if self._entries else 0)
        for parts in (each for size in places[1:] for each in combinations(places, size)):
            if _digest(names := [spec.keys[part] for part in parts]) in self._entries:
                columns = [spec.key_columns[part] for part in parts]
                theirs = Keys.from_frame(frame.select(columns), [spec.types[column] for column in columns])
                covered |= self.cover(names, theirs, times)
        return covered

    def cover(self, names: Sequence[str], keys: Keys, times: Ints) -> Mask:
        """The events that belong to an erased entity, from before its erasure."""
        covered = np.zeros(len(keys), np.bool_)
        if self._entries and len(suspects := np.flatnonzero(np.isin(keys.hashes, self._hashes))):
            ids, distinct = keys.take(suspects).distinct()
            until = np.array([self._entries.get(digest, (0, -(1 << 63)))[1] for digest in _digests(names, distinct)])
            covered[suspects] = times[suspects] <= until[ids]
        return covered


def _digests(names: Sequence[str], keys: Keys) -> list[bytes]:
    return [_digest(names, keys.rows.row(row).tobytes()) for row in range(len(keys))]


def _digest(names: Sequence[str], key: bytes = b"") -> bytes:
    return sha256(msgspec.msgpack.encode(tuple(names)) + key).digest()[:16]
