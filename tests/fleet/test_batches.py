"""The ledger and the message format, without a broker."""

import random
import re
import struct
import zlib

import polars as pl
import pytest

from muntin.columns import TIME, key_column
from muntin.errors import MuntinError
from muntin.frames import frame_bytes
from muntin.topics.batches import OFFSET_BITS, ORIGIN, Batch, Cover, Ledger, Rewind, read_message, split
from muntin.topics.envelope import DamagedError, seal, unseal
from tests.state import support


def batch(*covers, identity="topic"):
    """A batch with one row for each offset that it covers."""
    rows = [(partition, offset) for partition, start, stop in covers for offset in range(start, stop)]
    frame = pl.DataFrame(rows, schema={"partition": pl.Int64, "offset": pl.Int64}, orient="row")
    frame = frame.with_columns((pl.col("partition") * 2**OFFSET_BITS + pl.col("offset")).alias(ORIGIN))
    return Batch("payments", identity, [Cover(*cover) for cover in covers], {"state": frame_bytes(frame)})


def admit(ledger, message):
    frames, gaps = ledger.admit(unseal(seal(message), Batch))
    return frames["state"].rows() if frames else [], gaps


def test_each_share_of_a_batch_keeps_its_order_and_carries_no_other_keys():
    rows = support.batch([f"a key too long to be inlined: {n % 500:03}" for n in range(2000)], range(2000))
    rows = rows.with_columns(listed=pl.concat_list(key_column(0)))
    shares = split(support.spec_of(), rows, 8)
    assert pl.concat(shares.values()).sort(TIME).equals(rows)
    for share in shares.values():
        assert share[TIME].is_sorted()
        sent = re.findall(rb"a key too long to be inlined: \d+", frame_bytes(share, compressed=False))
        assert {key.decode() for key in sent} == set(share[key_column(0)])


def test_an_overlap_is_trimmed_for_each_source_partition_by_itself():
    ledger = Ledger({"payments": {0: 2}})
    assert admit(ledger, batch((0, 0, 4), (1, 0, 1))) == ([(0, 2), (0, 3), (1, 0)], [])
    assert admit(ledger, batch((0, 1, 3), (1, 0, 1))) == ([], [])
    assert ledger.marks == {"payments": {0: 4, 1: 1}}


def test_nothing_is_taken_from_beyond_a_gap_and_the_gap_is_asked_for():
    ledger = Ledger({"payments": {0: 2}})
    assert admit(ledger, batch((0, 3, 5), (1, 0, 1))) == ([(1, 0)], [Rewind("payments", 0, 2)])
    assert ledger.marks == {"payments": {0: 2, 1: 1}}


def test_offsets_of_another_topic_of_the_same_name_are_refused():
    ledger = Ledger()
    admit(ledger, batch((0, 0, 4)))
    with pytest.raises(MuntinError, match="deleted and made again"):
        admit(ledger, batch((0, 0, 2), identity="another"))


@pytest.mark.parametrize("seed", range(5))
def test_rival_intakes_and_lost_batches_leave_each_offset_taken_once(seed):
    draw, ledger, taken, cursors = random.Random(seed), Ledger(), [], [0, 0, 0]
    while ledger.mark("payments", 0) < 500:
        intake = draw.randrange(len(cursors))
        start = cursors[intake]
        cursors[intake] = stop = min(500, start + draw.randrange(30))
        if draw.random() < 0.8:
            rows, gaps = admit(ledger, batch((0, start, stop)))
            taken += rows
            for gap in gaps:
                cursors[intake] = draw.randint(max(0, gap.offset - 40), gap.offset)
    assert taken == [(0, offset) for offset in range(500)]


def test_every_flipped_bit_and_every_cut_is_seen_as_damage():
    sealed = seal(batch((0, 0, 20)))
    flipped = [
        sealed[:at] + bytes([sealed[at] ^ 1 << bit]) + sealed[at + 1 :] for at in range(len(sealed)) for bit in range(8)
    ]
    for damaged in [*flipped, *(sealed[:length] for length in range(len(sealed))), sealed + b"\0", None]:
        with pytest.raises(DamagedError):
            read_message(damaged)


def test_overwritten_and_spliced_messages_are_seen_as_damage():
    draw, one, other = random.Random(1), seal(batch((0, 0, 300))), seal(batch((1, 5, 400)))
    for _ in range(3000):
        start = draw.randrange(len(one))
        filling = draw.choice([draw.randbytes(draw.randint(1, 64)), bytes(32), other[start : start + 200]])
        if (damaged := one[:start] + filling + one[start + draw.randrange(200) :]) != one:
            with pytest.raises(DamagedError):
                read_message(damaged)


@pytest.mark.parametrize("message", [1, [], {"type": "Batch"}, {"type": "Rewind", "source": 1}])
def test_a_sound_message_of_another_kind_is_not_taken(message):
    with pytest.raises(DamagedError, match="not of the kind"):
        read_message(seal(message))


def test_a_later_format_is_refused_and_not_skipped_as_damage():
    body = seal(batch((0, 0, 1)))[8:]
    with pytest.raises(MuntinError, match="has format 2") as raised:
        unseal(struct.pack("<3sBI", b"MTN", 2, zlib.crc32(body, 2)) + body, Batch)
    assert not isinstance(raised.value, DamagedError)
