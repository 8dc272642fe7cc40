"""Record batches as columns, beside aiokafka's own reading of the same bytes."""

import random
import struct
from contextlib import suppress

import pytest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from muntin.errors import MuntinError
from muntin.topics.batches import OFFSET_BITS
from muntin.topics.record_batches import RecordBatch, chunks


def batch(rng, base, compression):
    """With headers, times out of order, and the gaps in offsets that compaction leaves."""
    builder = DefaultRecordBatchBuilder(2, compression, False, -1, -1, -1, 1 << 20)
    offsets = sorted(rng.sample(range(400), rng.choice([0, 1, 3, 200])))
    for offset in offsets:
        key, value = (rng.choice([None, b"", rng.randbytes(rng.choice([1, 12, 13, 300]))]) for _ in range(2))
        builder.append(offset, rng.randrange(1 << 42), key, value, rng.choice([[], [("trace", b"1"), ("no", None)]]))
    built = builder.build()
    struct.pack_into(">q", built, 0, base)
    built[22] |= rng.choice([0, 8])  # timed by the broker
    return RecordBatch(memoryview(bytes(built)), max(offsets, default=0) + 1)


@pytest.mark.parametrize("size", [1, 5000, 1 << 20])
@pytest.mark.parametrize("seed", range(3))
def test_every_record_reads_as_aiokafka_reads_it(seed, size):
    rng = random.Random(seed)
    batches = [batch(rng, (1 << 40) + 400 * number, rng.randrange(5)) for number in range(20)]
    wanted = [
        (7 << OFFSET_BITS | record.offset, record.timestamp, record.key, record.value)
        for each in batches
        for record in DefaultRecordBatch(bytes(each.data))
    ]
    found = list(chunks(7, batches, size))
    assert [row for chunk in found for row in chunk.messages.iter_rows()] == wanted
    assert all(chunk.size <= 2 * size or chunk.messages.height == 1 for chunk in found)


def test_a_damaged_batch_is_an_error_and_is_never_read_past_its_end():
    rng = random.Random(0)
    data, offsets = max((batch(rng, 0, 0) for _ in range(10)), key=lambda each: len(each.data))
    for end in rng.sample(range(30, len(data)), 100):
        with pytest.raises(MuntinError, match="damaged record batch of partition 3"):
            list(chunks(3, [RecordBatch(data[:end], offsets)], 1 << 20))
    for _ in range(500):
        damaged, at = bytearray(data), rng.randrange(23, len(data) - 12)
        damaged[at : at + 12] = rng.choice([b"\xff" * 12, rng.randbytes(12)])
        with suppress(MuntinError):
            for chunk in chunks(3, [RecordBatch(memoryview(damaged), offsets)], 1 << 20):
                assert all(text in damaged for text in chunk.messages["value"].drop_nulls())
