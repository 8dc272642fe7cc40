"""RocksDB as the engine uses it: pages that are written once and deleted a run at a time."""

import random

import psutil
import pytest

from muntin.errors import StateError
from muntin.state.storage import RocksStorage
from tests.state.support import HOUR, Host, batch, measure

PAGE = 16_000


def pages(run, count):
    return {b"r%04d%04d" % (run, page): random.Random(run * count + page).randbytes(PAGE) for page in range(count)}


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


def test_writes_that_outrun_the_disk_wait_for_it_and_none_is_lost(tmp_path):
    storage = RocksStorage(tmp_path, durable=False, write_buffer=1 << 16)
    written = {b"%03d" % number: random.Random(number).randbytes(100_000) for number in range(200)}
    for record in written.items():
        storage.write([record], ())
    assert storage.get(list(written)) == list(written.values())
    storage.close()


def test_a_few_lasting_pages_do_not_keep_the_deleted_ones_round_them_on_disk(tmp_path):
    storage, kept, doomed = RocksStorage(tmp_path, durable=False, write_buffer=1 << 18), {}, []
    for run in range(300):
        written = pages(run, 16)
        storage.write(list(written.items()), doomed)
        lasting, *doomed = written
        kept[lasting] = written[lasting]
    assert storage.get(list(kept)) == list(kept.values())
    storage.close()
    assert len(on_disk(tmp_path)) < 6 * PAGE * len(kept)


def test_the_runs_that_a_last_merge_replaced_leave_the_disk_with_no_further_write(tmp_path):
    storage, (old, new) = RocksStorage(tmp_path), ([b"r%d%05d" % (run, n) for n in range(5000)] for run in (0, 1))
    for run in (old, new):
        storage.write([(key, key * 300) for key in run], ())
        storage.purge()
    storage.write((), old)
    assert storage.get(new) == [key * 300 for key in new]
    storage.close()
    assert len(on_disk(tmp_path)) < 1.2 * 300 * sum(map(len, new))


def test_a_write_that_is_durable_does_not_fail_for_want_of_room_to_compact(tmp_path, monkeypatch, caplog):
    def full():
        raise OSError("No space left on device")

    storage = RocksStorage(tmp_path)
    monkeypatch.setattr(storage, "_compact", full)
    storage.write([(b"kept", b"value")], [b"%05d" % number for number in range(5000)])
    assert "No space left" in caplog.text
    assert storage.get([b"kept"]) == [b"value"]
    storage.close()


def test_a_purge_leaves_nothing_of_a_deleted_page_among_many_that_stay(tmp_path):
    storage, written = RocksStorage(tmp_path), pages(0, 50)
    storage.write(list(written.items()), ())
    storage.purge()
    secret = written.pop(key := next(iter(written)))[:64]
    assert secret in on_disk(tmp_path)
    storage.write((), [key])
    storage.purge()
    assert secret not in on_disk(tmp_path)
    assert storage.get(list(written)) == list(written.values())
    storage.close()


def test_a_store_keeps_to_the_files_that_it_may_have_open(tmp_path):
    storage, keys = RocksStorage(tmp_path, durable=False, write_buffer=1 << 16, open_files=32), []
    for run in range(150):
        storage.write(list((written := pages(run, 8)).items()), ())
        keys += written
    assert all(storage.get([key])[0] for key in keys)
    assert len(list(tmp_path.iterdir())) > 64
    assert sum(file.path.startswith(str(tmp_path)) for file in psutil.Process().open_files()) <= 32
    storage.close()


def test_a_pane_larger_than_a_stored_value_survives_rocksdb(tmp_path):
    distinct, values = measure("distinct", "s"), [f"value number {i}" for i in range(60_000)]
    host = Host(distinct, storage=RocksStorage(tmp_path), grace=0).ingest(batch("a", range(60_000), s=values))
    with pytest.raises(StateError, match="in use"):
        RocksStorage(tmp_path)
    host.storage.close()
    host = Host(distinct, storage=RocksStorage(tmp_path))
    assert host.read("a", HOUR) == [60_000]
    host.storage.close()
