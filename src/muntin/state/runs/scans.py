"""Reading whole runs a step at a time, so that a merge needs little memory whatever their size."""

from collections.abc import Iterator, Sequence

import numpy as np

from muntin.state.items import FAR
from muntin.state.keys import Keys
from muntin.state.runs import walk
from muntin.state.runs.blobs import Blobs
from muntin.state.runs.run import Run, address_of, page_key
from muntin.state.words.jit import Ints
from muntin.state.words.ragged import Ragged

_STEP = 1 << 19
"""About how many words a step takes."""

_LOWEST, _HIGHEST = -(1 << 63), (1 << 63) - 1


def hash_ranges(runs: Sequence[Run]) -> list[tuple[int, int]]:
    """The first and last hash of each step. A hash that fills a step has a range to itself."""
    if not runs:
        return []
    firsts, pages = np.unique(np.concatenate([run.firsts for run in runs]), return_inverse=True)
    weights = np.bincount(pages, np.concatenate([run.weights for run in runs]))
    heavy = firsts[weights > _STEP].tolist()
    cuts = {*firsts[1:][np.diff(weights.cumsum() // _STEP) > 0].tolist(), *heavy, *(hashed + 1 for hashed in heavy)}
    starts = sorted({_LOWEST, *cuts} - {_HIGHEST + 1})
    return list(zip(starts, [start - 1 for start in starts[1:]] + [_HIGHEST], strict=True))


def scan(
    runs: Sequence[Run], blobs: Blobs, hashes: tuple[int, int], row_size: int, detail: int = walk.BASE
) -> Iterator[tuple[Keys, Ints, Ragged]]:
    """Every run's entries in a range: their keys, bounds and items. One very busy hash comes in slices of time."""
    since, end = min(run.info.oldest for run in runs), max(run.info.newest for run in runs) + 1
    width, room, pages = end - since, 2 * _STEP, _Pages(runs, blobs)
    while since < end:
        out = pages.walk((*hashes, since, since + width), row_size, detail, room)
        items, (found, bounds, keys) = out.items(), out.found()
        if not out.full:
            yield Keys(keys, found), bounds, items
            since, pages = since + width, _Pages(runs, blobs)
            width = min(2 * width, FAR) if len(items.words) < room // 4 else width
        elif hashes[0] == hashes[1] and width > 1 and len(items) > max(_STEP // 16, 64 * len(found)):
            width //= 2
        else:
            room *= 4  # an entry's few panes must be seen together, or they would never be merged


class _Pages:
    """Pages held for one step, apart from the cache that reads use."""

    def __init__(self, runs: Sequence[Run], blobs: Blobs) -> None:
        self._runs, self._blobs = runs, blobs
        self._tables = [run.table if run.memory is not None else run.table * (0, 1) for run in runs]
        self._held: list[memoryview] = []

    def walk(self, wanted: tuple[int, int, int, int], row_size: int, detail: int, room: int) -> walk.Output:
        described = np.array([run.describe(table) for run, table in zip(self._runs, self._tables, strict=True)])
        while True:
            out = walk.Output.with_room(room)
            walk.scan(described, *wanted, row_size, detail, *out)
            if out.full or not (missing := out.missing_pages().tolist()):
                return out
            found = self._blobs.get([page_key(self._runs[run].info.id, page) for run, page in missing])
            self._held += found
            for (run, page), data in zip(missing, found, strict=True):
                self._tables[run][page, 0] = address_of(data)
