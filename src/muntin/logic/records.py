"""A runner's state as keys and values, which a host saves together with the rows that were emitted."""

from collections.abc import Callable, Iterator, Mapping
from typing import Generic, TypeVar

T = TypeVar("T")

Changes = dict[bytes, bytes | None]
"""Records to write. None deletes one."""


class Table(Generic[T]):
    """A dict that knows what has changed since it was last saved."""

    def __init__(self, items: dict[bytes, T], encode: Callable[[T], bytes]) -> None:
        self.items, self._encode = items, encode
        self._was_saved: dict[bytes, bool] = {}

    def put(self, key: bytes, value: T) -> None:
        self._was_saved.setdefault(key, key in self.items)
        self.items[key] = value

    def remove(self, key: bytes) -> None:
        if key in self.items:
            del self.items[key]
            if not self._was_saved.setdefault(key, True):
                del self._was_saved[key]

    def changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        changed, self._was_saved = self._was_saved, {}
        return ((key, self._encode(self.items[key]) if key in self.items else None) for key in changed)


class Records:
    """Tables under one prefix each. Saved records that no table claims are deleted at the next save."""

    def __init__(self, saved: Mapping[bytes, bytes]) -> None:
        self._unclaimed = dict(saved)
        self._tables: dict[bytes, Table] = {}

    def table(self, name: str, encode: Callable[[T], bytes], decode: Callable[[bytes], T]) -> Table[T]:
        prefix = f"{name}/".encode()
        keys = [key for key in self._unclaimed if key.startswith(prefix)]
        items = {key.removeprefix(prefix): decode(self._unclaimed.pop(key)) for key in keys}
        self._tables[prefix] = table = Table(items, encode)
        return table

    def changes(self) -> Changes:
        changes: Changes = dict.fromkeys(self._unclaimed)
        self._unclaimed = {}
        for prefix, table in self._tables.items():
            changes |= {prefix + key: value for key, value in table.changes()}
        return changes
