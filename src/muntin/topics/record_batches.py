"""Kafka's record batches as columns. Its clients make Python objects of each record, which costs more than ingest."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from aiokafka import codec

from muntin.errors import MuntinError
from muntin.inputs.slices import slices
from muntin.state.words.encoding import Bytes
from muntin.state.words.jit import Ints, Mask, brief_kernel, let_go, shift_right, step, take_back, variable
from muntin.topics.batches import OFFSET_BITS, ORIGIN

SCHEMA = pl.Schema({ORIGIN: pl.Int64, "timestamp": pl.Int64, "key": pl.Binary, "value": pl.Binary})

# Places in a batch's header.
_ATTRIBUTES, _FIRST_TIME, _LAST_TIME, _COUNT, _RECORDS = 22, 27, 35, 57, 61
_CODEC, _TIMED_BY_BROKER = 7, 8
_DECODERS = {1: codec.gzip_decode, 2: codec.snappy_decode, 3: codec.lz4_decode, 4: codec.zstd_decode}
_OVERHEAD = 100
"""Bytes that a message counts for beyond its own, so that tiny ones fill a chunk too."""


class RecordBatch(NamedTuple):
    data: memoryview
    offsets: int
    """How many it spans. Compaction may have left fewer records."""


class Chunk(NamedTuple):
    messages: pl.DataFrame
    size: int


def chunks(partition: int, batches: Iterable[RecordBatch], size: int) -> Iterator[Chunk]:
    """The messages, about `size` bytes at a time. A batch is decompressed only when its turn comes."""
    parts: list[memoryview | bytes] = []
    held = most = 0
    for data, offsets in batches:
        if compression := data[_ATTRIBUTES] & _CODEC:
            data = memoryview(b"".join((data[:_RECORDS], _DECODERS[compression](data[_RECORDS:].tobytes()))))
        parts.append(data)
        held, most = held + len(data), most + min(offsets, len(data))
        if held + _OVERHEAD * most >= size:
            yield from _cut(partition, b"".join(parts), most, size)
            parts, held, most = [], 0, 0
    if parts:
        yield from _cut(partition, b"".join(parts), most, size)


def _cut(partition: int, data: bytes, most: int, size: int) -> Iterator[Chunk]:
    heads, bounds, there = np.empty((2, most), np.int64), np.zeros((2, most + 1), np.int64), np.empty((2, most), bool)
    texts = np.empty(len(data), np.uint8), np.empty(len(data), np.uint8)
    if (count := _unpack(np.frombuffer(data, np.uint8), heads, texts, bounds, there)) < 0:
        raise MuntinError(f"Kafka sent a damaged record batch of partition {partition}")
    if count:
        offsets, timestamps = heads[:, :count]
        keys, values = map(slices, texts, bounds[:, : count + 1], there[:, :count])
        columns = partition << OFFSET_BITS | offsets, timestamps, keys, values
        each = len(data) // count + _OVERHEAD
        for part in pl.DataFrame(dict(zip(SCHEMA, columns, strict=True))).iter_slices(max(1, 2 * size // each)):
            yield Chunk(part, part.height * each)


@step
def _fixed(data: Bytes, at: int, size: int) -> int:
    number = variable(0)
    for place in range(at, at + size):
        number = number << 8 | np.int64(data[place])
    return number


@step
def _varint(data: Bytes, at: int) -> tuple[int, int]:
    """A zigzag number and the place after it, which is past the end if the data is cut short."""
    number = shift = variable(0)
    while 0 <= at < len(data) and shift < 64:
        byte = np.int64(data[np.uint64(at)])
        number, shift, at = number | (byte & 0x7F) << shift, shift + 7, at + 1
        if byte < 0x80:
            return shift_right(number, 1) ^ -(number & 1), at
    return 0, len(data) + 1


@step
def _field(data: Bytes, at: int, text: Bytes, bounds: Ints, there: Mask, row: int) -> int:
    """Copy a key or a value to the end of `text`, and return the place after it."""
    length, at = _varint(data, at)
    size, to = max(0, min(length, len(data) - at)), bounds[row]
    for i in range(np.uint64(size)):
        text[np.uint64(to) + i] = data[np.uint64(at) + i]
    bounds[row + 1], there[row] = to + size, length >= 0
    return at + size


@brief_kernel
def _unpack(data: Bytes, heads: Ints, texts: tuple[Bytes, Bytes], bounds: Ints, there: Mask) -> int:
    """Each record's offset and time, and its key and value. Gives their number, or -1 if the sizes do not add up."""
    gil = let_go(heads.shape[1])
    at = row = variable(0)
    while 0 <= at <= len(data) - _RECORDS:
        end = min(row + _fixed(data, at + _COUNT, 4), heads.shape[1])
        base, by_broker = _fixed(data, at, 8), data[at + _ATTRIBUTES] & _TIMED_BY_BROKER
        since, at = _fixed(data, at + (_LAST_TIME if by_broker else _FIRST_TIME), 8), at + _RECORDS
        while row < end and at >= 0:
            size, start = _varint(data, at)
            later, at = _varint(data, start + 1)
            further, at = _varint(data, at)
            heads[0, row], heads[1, row] = base + further, since if by_broker else since + later
            at = _field(data, at, texts[0], bounds[0], there[0], row)
            at = _field(data, at, texts[1], bounds[1], there[1], row)
            at, row = start + size if at - start < size <= len(data) - start else -1, row + 1
    take_back(gil)
    return row if at == len(data) else -1
