"""Frames come back from the shelf as they went, whichever thread put them there."""

import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

from muntin.replay.shelf import Shelf
from scripts.local import wait_until


def test_frames_that_many_threads_put_at_once_all_come_back():
    frames = [pl.select(n=pl.int_range(size), text=pl.lit(f"frame of {size} rows")) for size in range(1, 40_000, 200)]
    with Shelf(1 << 16) as shelf, ThreadPoolExecutor(8) as pool:
        items = list(pool.map(shelf.put, frames))
        assert all(map(pl.DataFrame.equals, pool.map(shelf.get, items), frames))


def test_the_file_of_work_that_outlasts_the_shelf_is_closed_after_it():
    left, items = threading.Event(), []
    with Shelf() as shelf:
        putting = shelf.later(lambda: left.wait(60) and items.append(shelf.put(pl.DataFrame({"n": [1]}))))
    left.set()
    putting.result()
    wait_until(lambda: items[0].place[0].closed)


def test_a_full_disk_is_named_with_the_way_out(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Path("/dev/full").open("r+b", buffering=0))  # noqa: SIM115
    with Shelf() as shelf, pytest.raises(OSError, match=r"cannot spill to .*No space left on device.*set TMPDIR"):
        shelf.put(pl.DataFrame({"n": [1]}))
