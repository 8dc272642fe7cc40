"""The manifest: the one value that says which runs are live and how far the input had got. It is written last."""

from typing import Any

import msgspec
from msgspec import Struct

from muntin.state.layout import Series
from muntin.state.runs.blobs import Blobs
from muntin.state.runs.run import RunInfo

KEY = b"manifest"


class ShelfInfo(Struct, frozen=True):
    id: bytes
    state: str
    series: Series
    runs: tuple[RunInfo, ...]


class Progress(Struct, frozen=True):
    """A state's newest event, and its frontier. Neither ever goes back."""

    newest: int
    frontier: int


class Staged(Struct, frozen=True):
    """A load that is not installed yet."""

    job: str
    only_missing: bool
    shelves: tuple[ShelfInfo, ...]
    progress: dict[str, Progress]
    parts: frozenset[str]


class Manifest(Struct, frozen=True):
    started: bool = False
    """Whether any events were taken. Until then, any declaration has all its history."""
    shelves: tuple[ShelfInfo, ...] = ()
    progress: dict[str, Progress] = {}
    position: dict[Any, Any] | None = None
    staged: Staged | None = None


def read(blobs: Blobs) -> Manifest | None:
    data = blobs.find(KEY)
    return None if data is None else msgspec.msgpack.decode(data, type=Manifest)
