"""Checked values of any size in a storage.

A blob's first part is `checksum, format, number of parts, data`; a long one goes on under its key plus a part number.
"""

import struct
from collections.abc import Iterator, Sequence
from threading import Lock

import mmh3

from muntin.errors import StateError
from muntin.state.storage import Storage
from muntin.turns import give_way

FORMAT = 1

_HEADER = struct.Struct("<8sII")
_PART = 500_000
_WRITE = 8_000_000
_DELETES = 50_000


def _checksum(key: bytes, data: bytes | memoryview) -> bytes:
    return mmh3.mmh3_x64_128_digest(data, mmh3.hash(key, signed=False))[:8]


def seal(key: bytes, data: bytes | memoryview) -> bytes:
    """The checksum covers the key too, so a value in the wrong place is refused."""
    return b"".join((_HEADER.pack(_checksum(key, data), FORMAT, _part_count(len(data))), data))


def unseal(key: bytes, blob: bytes, what: str) -> memoryview:
    data = memoryview(blob)[_HEADER.size :]
    if len(blob) < _HEADER.size or blob[:8] != _checksum(key, data):
        raise StateError(f"{what} is damaged: it fails its checksum")
    if (version := _HEADER.unpack_from(blob)[1]) != FORMAT:
        raise StateError(f"{what} has format {version}, and this release of Muntin reads format {FORMAT}")
    return data


def part_keys(key: bytes, size: int) -> list[bytes]:
    """The keys of a blob that holds `size` bytes."""
    return [key, *(key + part.to_bytes(4) for part in range(1, _part_count(size)))]


def _part_count(size: int) -> int:
    return -(-(size + _HEADER.size) // _PART)


class Blobs:
    """One engine's way to its storage."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.reads = 0
        self._writing = Lock()

    def find(self, key: bytes) -> memoryview | None:
        (first,) = self.storage.get([key])
        return None if first is None else self._whole(key, first)

    def get(self, keys: list[bytes]) -> list[memoryview]:
        self.reads += len(keys)
        return [self._whole(key, first or b"") for key, first in zip(keys, self.storage.get(keys), strict=True)]

    def _whole(self, key: bytes, blob: bytes) -> memoryview:
        if len(blob) == _PART:
            parts = min(_HEADER.unpack_from(blob)[2], 1 << 16)
            rest = self.storage.get([key + part.to_bytes(4) for part in range(1, parts)])
            blob = b"".join([blob, *filter(None, rest)])
        return unseal(key, blob, f"the stored value {key.hex()}")

    def keys(self, prefix: bytes, start: bytes = b"") -> Iterator[bytes]:
        for key in self.storage.keys(max(prefix, start)):
            if not key.startswith(prefix):
                return
            yield key

    def write(self, puts: Sequence[tuple[bytes, bytes]], deletes: Sequence[bytes] = ()) -> None:
        with self._writing:
            self.storage.write(puts, deletes)

    def delete(self, keys: Sequence[bytes]) -> None:
        for start in range(0, len(keys), _DELETES):
            self.write((), keys[start : start + _DELETES])


class Outbox:
    """Blobs on their way to storage. Pages go ahead as they pile up; they count only once a manifest names them."""

    def __init__(self, blobs: Blobs, keep: int = 0) -> None:
        self._blobs, self._keep = blobs, keep
        self._puts: list[tuple[bytes, bytes]] = []
        self._size = 0
        self.kept: dict[bytes, memoryview] = {}
        """What reads will want, as `Blobs.get` would give it; or nothing, if that is more than `keep` bytes."""

    def put(self, key: bytes, data: bytes | memoryview, *, wanted: bool = False) -> None:
        give_way()
        blob = seal(key, data)
        if wanted:
            self.kept[key], self._keep = memoryview(blob)[_HEADER.size :], self._keep - len(data)
            if self._keep < 0:
                self.kept.clear()
        for part in _parts(key, blob):
            if self._size >= _WRITE:
                self._blobs.write(self._puts)
                self._puts, self._size = [], 0
            self._puts.append(part)
            self._size += len(part[1])

    def commit(self, last: dict[bytes, bytes], deletes: Sequence[bytes]) -> None:
        """Write what is left, with blobs that must change together."""
        puts = self._puts + [part for key, data in last.items() for part in _parts(key, seal(key, data))]
        self._blobs.write(puts, deletes[:_DELETES])
        self._puts, self._size = [], 0
        self._blobs.delete(deletes[_DELETES:])


def _parts(key: bytes, blob: bytes) -> list[tuple[bytes, bytes]]:
    if len(blob) <= _PART:
        return [(key, blob)]
    names = part_keys(key, len(blob) - _HEADER.size)
    return [(name, blob[i * _PART : (i + 1) * _PART]) for i, name in enumerate(names)]
