import polars as pl
import pytest
from polars.testing import assert_frame_equal

from muntin.columns import TIME, key_column
from muntin.replay.buckets import Buckets
from muntin.replay.shelf import Shelf
from muntin.state.spec import StateSpec

KEY = key_column(0)
SPEC = StateSpec("state", ("user",), {KEY: "int"}, (), 0)
ROWS = pl.select(pl.int_range(100_000).shuffle(seed=1).alias(TIME)).with_columns(
    pl.when(pl.col(TIME) % 2 == 0).then(-1).otherwise(pl.col(TIME) % 5000).alias(KEY)
)
LIMIT = 100_000


@pytest.mark.parametrize("chunks", [1, 5])
def test_no_rows_are_given_up_after_a_spill_has_failed(monkeypatch, chunks):
    def fail_once(*_, **__):
        monkeypatch.undo()
        raise OSError("the disk is full")

    def fill_and_take(buckets):
        for chunk in ROWS.iter_slices(len(ROWS) // chunks):
            buckets.add(SPEC, chunk)
        next(buckets.pieces(LIMIT))

    monkeypatch.setattr("muntin.replay.shelf.write_frame", fail_once)
    with Shelf() as shelf, pytest.raises(OSError, match="the disk is full"):
        fill_and_take(Buckets(shelf, LIMIT))


def test_spilled_rows_come_back_by_key_and_a_hot_key_by_time_within_the_size_asked_for():
    with Shelf() as shelf:
        buckets = Buckets(shelf, 4 * LIMIT)
        for chunk in ROWS.iter_slices(7000):
            buckets.add(SPEC, chunk)
        pieces = list(buckets.pieces(LIMIT))
        frames = [shelf.join(piece.items[None]) for piece in pieces]
        assert_frame_equal(pl.concat(frames).sort(TIME), ROWS.sort(TIME))
        assert sum(frame[KEY].n_unique() for frame in frames) == ROWS[KEY].n_unique()

        [hot] = [piece for piece in pieces if piece.size > LIMIT]
        slices = buckets.slices(hot, LIMIT)
        assert max(each.piece.size for each in slices) < 1.3 * LIMIT
        times = [shelf.join(each.piece.items[None])[TIME].sort() for each in slices]
        assert [each.start for each in slices] == [each[0] for each in times]
        assert pl.concat(times).to_list() == shelf.join(hot.items[None])[TIME].sort().to_list()


def test_a_hot_key_that_fills_the_memory_is_spilled_in_items_that_are_small_enough_to_read(monkeypatch):
    monkeypatch.setattr("muntin.replay.buckets._GROUP", LIMIT)
    with Shelf() as shelf:
        buckets = Buckets(shelf, 10 * LIMIT)
        for chunk in ROWS.with_columns(pl.col(KEY) * 0).iter_slices(2000):
            buckets.add(SPEC, chunk)
        assert buckets.spilled
        [piece] = buckets.pieces(LIMIT)
        assert max(item.size for item in piece.items[None]) <= LIMIT
        assert shelf.join(piece.items[None])[TIME].equals(ROWS[TIME])
