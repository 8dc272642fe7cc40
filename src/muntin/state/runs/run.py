"""Runs: immutable tables in pages, in memory or in storage."""

import os
import time
from collections.abc import Container, Iterable
from itertools import chain, pairwise

import numpy as np
from msgspec import Struct

from muntin.state.families.base import Family
from muntin.state.items import FAR
from muntin.state.runs.blobs import Blobs, Outbox, part_keys
from muntin.state.runs.pages import paginate
from muntin.state.tables import Table
from muntin.state.words.jit import Ints, brief_kernel
from muntin.state.words.ragged import Ragged, concat

PREFIX = b"r"
ID_SIZE = 12


def new_id() -> bytes:
    """Never used twice, even by two owners of a partition; and rising, which spares RocksDB from rewriting runs."""
    return time.time_ns().to_bytes(8) + os.urandom(ID_SIZE - 8)


class RunInfo(Struct, frozen=True, array_like=True):
    id: bytes
    words: int
    oldest: int
    newest: int


class Run:
    """Its index is the directory's size, each directory page's first hash, number and weight, and each page's size."""

    def __init__(self, info: RunInfo, index: Ints, memory: Ragged | None = None) -> None:
        self.info, self.index, self.memory = info, index, memory
        self.firsts, self.directory, self.weights = index[1 : 1 + 3 * index[0]].reshape(3, -1)
        sizes = index[1 + 3 * index[0] :]
        self.table = np.zeros((len(sizes), 2), np.int64)
        """Each page's address, or 0 while it is not in memory, and its size."""
        self.table[:, 1] = sizes
        if memory is not None:
            self.table[:, 0] = _address(memory.words) + 8 * memory.starts
        self.described = self.describe(self.table)

    @classmethod
    def open(cls, info: RunInfo, blobs: Blobs) -> "Run":
        return cls(info, np.frombuffer(blobs.get([PREFIX + info.id])[0], np.int64))

    def describe(self, table: Ints) -> tuple[int, ...]:
        """This run as `walk` takes it."""
        addresses = map(_address, (table.reshape(-1), self.firsts, self.directory))
        return *addresses, len(self.firsts), self.info.oldest, self.info.newest

    def stored_keys(self) -> list[bytes]:
        sizes = enumerate(self.table[:, 1].tolist())
        pages = [key for page, size in sizes for key in part_keys(page_key(self.info.id, page), 8 * size)]
        return part_keys(PREFIX + self.info.id, self.index.nbytes) + pages


def page_key(run: bytes, page: int) -> bytes:
    return b"%b%bp%b" % (PREFIX, run, page.to_bytes(4))


def build_run(tables: Iterable[Table], family: Family, outbox: Outbox | None) -> Run | None:
    """A run of tables that follow each other in hash order: in memory, or else sent to the outbox."""
    run, count, oldest, newest = new_id(), 0, FAR, -FAR
    held, columns, sizes = [], [], []
    for table in tables:
        if not len(table.items):
            continue
        parts, firsts, weights = paginate(table, family, count)
        end = count + sum(map(len, parts))
        directory = range(end - len(firsts), end)
        for pages in parts:
            if outbox is None:
                held.append(pages)
            else:
                _put_pages(run, count, pages, directory, outbox)
            count += len(pages)
            sizes.append(pages.sizes)
        columns.append((firsts, np.array(directory), weights))
        first, last = _extent(table.items.words, table.items.offsets, table.bounds)
        oldest, newest = min(oldest, first), max(newest, last)
    if not count:
        return None
    listed = sum(len(firsts) for firsts, _, _ in columns)
    index = np.concatenate([[listed], *chain(*zip(*columns, strict=True)), *sizes])
    if outbox is not None:
        outbox.put(PREFIX + run, index.tobytes())
    return Run(RunInfo(run, int(index[-count:].sum()), oldest, newest), index, concat(held) if held else None)


@brief_kernel
def _extent(words: Ints, offsets: Ints, bounds: Ints) -> tuple[int, int]:
    oldest, newest = FAR, -FAR
    for entity in range(len(bounds) - 1):
        oldest = min(oldest, words[offsets[bounds[entity]]] >> 2)
        newest = max(newest, words[offsets[bounds[entity + 1] - 1]] >> 2)
    return oldest, newest


def save_run(run: Run, outbox: Outbox) -> Run:
    """Send a run that is in memory to the outbox as it is."""
    assert run.memory is not None
    info = RunInfo(new_id(), run.info.words, run.info.oldest, run.info.newest)
    _put_pages(info.id, 0, run.memory, set(run.directory.tolist()), outbox)
    outbox.put(PREFIX + info.id, run.index.tobytes())
    return Run(info, run.index)


def _put_pages(run: bytes, first: int, pages: Ragged, directory: Container[int], outbox: Outbox) -> None:
    """Every read looks into the directory. It opens another page only where the edge of a window falls in it."""
    data = pages.words.data.cast("B")
    for page, (start, end) in enumerate(pairwise((8 * pages.offsets).tolist()), first):
        outbox.put(page_key(run, page), data[start:end], wanted=page in directory)


def address_of(data: memoryview) -> int:
    return _address(np.frombuffer(data, np.int64))


@brief_kernel
def _address(words: Ints) -> int:
    """In Python, this expression takes as long as the page's checksum."""
    return words.ctypes.data
