import asyncio
import threading

import pytest

from muntin.errors import TooEarlyError
from muntin.inputs import parse_instant
from muntin.planner.reads import Reader
from muntin.serving import wire
from muntin.serving.local import LocalReads
from muntin.serving.standalone import Standalone
from muntin.state.engine import upkeep
from muntin.state.storage import RocksStorage
from tests.serving.hosts import call, metric
from tests.serving.shop import ANN, AT, order

CROWD = {"rows": [{"user": f"u{n}"} for n in range(100)], "features": ["spend_1h"], "at": AT.isoformat()}
SPENT = [{"spend_1h": float(n)} for n in range(100)]


def test_any_server_answers_for_keys_spread_over_all_of_them(start_cluster):
    for url in start_cluster().urls:
        assert call(f"{url}/v1/features", CROWD).json["rows"] == SPENT


def test_values_of_every_type_survive_the_hop_between_servers(start_cluster):
    cluster = start_cluster()
    cluster.owners[:] = [cluster.urls[1]] * 6
    asked = {"rows": [{"user": "ann", "shop": 1}], "at": AT.isoformat()}
    assert wire.unpack(call(f"{cluster.urls[0]}/v1/features", asked, Accept=wire.MSGPACK).body)["rows"] == [ANN]


def test_a_sum_past_64_bits_stays_exact_between_servers_and_in_both_encodings(start_cluster):
    cluster = start_cluster(more=[order(seconds, "rich", units=2**63 - 1) for seconds in (1, 2, 3)])
    cluster.owners[:] = [cluster.urls[1]] * 6
    url, asked = f"{cluster.urls[0]}/v1/features", CROWD | {"rows": [{"user": "rich"}], "features": ["units_1h"]}
    packed = wire.unpack(call(url, asked, Accept=wire.MSGPACK).body)
    assert call(url, asked).json["rows"] == packed["rows"] == [{"units_1h": 3 * (2**63 - 1)}]


def test_each_other_owner_is_asked_once_however_many_partitions_it_has(start_cluster):
    url = start_cluster().urls[0]
    before = metric(url, "muntin_request_seconds_count", route="lookups")
    call(f"{url}/v1/features", CROWD)
    assert metric(url, "muntin_request_seconds_count", route="lookups") == before + 2


def test_the_answer_carries_the_worst_lag_of_the_partitions_read(start_cluster):
    cluster = start_cluster()
    cluster.lags[:] = [0.1, 0.2, 0.3, 0.4, 75.0, 0.6]
    assert call(f"{cluster.urls[0]}/v1/features", CROWD).json["lag_seconds"] == 75.0


def test_a_restoring_partition_is_a_503_and_never_a_zero(start_cluster):
    cluster = start_cluster()
    cluster.owners[4] = None
    response = call(f"{cluster.urls[0]}/v1/features", CROWD)
    assert (response.status, response.json) == (503, {"error": "partition 4 is restoring", "kind": "unavailable"})
    assert [call(cluster.urls[0] + path).status for path in ("/readyz", "/healthz")] == [503, 200]


def test_an_owner_that_is_gone_is_a_503(start_cluster):
    cluster = start_cluster()
    cluster.stops[1]()
    response = call(f"{cluster.urls[0]}/v1/features", CROWD)
    assert response.status == 503
    assert f"cannot reach {cluster.urls[1]}" in response.json["error"]


def test_a_server_that_no_longer_owns_a_partition_does_not_pass_the_lookup_on(start_cluster):
    cluster = start_cluster()
    cluster.owners[1] = cluster.urls[1].replace("127.0.0.1", "localhost")  # It is reached, but is not the owner.
    response = call(f"{cluster.urls[0]}/v1/features", CROWD)
    assert response.status == 503
    assert "partition 1 has moved" in response.json["error"]


def test_servers_use_the_token_between_themselves(start_cluster):
    url = start_cluster(tokens=["open-sesame"] * 3).urls[0]
    assert call(f"{url}/v1/features", CROWD, Authorization="Bearer open-sesame").json["rows"] == SPENT
    assert call(f"{url}/v1/lookups", b"\x90").status == 401


def test_servers_with_different_tokens_say_so(start_cluster):
    url = start_cluster(tokens=["open-sesame", "open-barley", "open-sesame"]).urls[0]
    assert "same MUNTIN_TOKEN" in call(f"{url}/v1/features", CROWD, Authorization="Bearer open-sesame").json["error"]


def test_reads_that_arrive_together_keep_their_own_keys_times_probes_and_errors(store):
    store.ingest("orders", [order(-30, shop=3, amount=5.0)])
    local, reader = LocalReads(Standalone(store)), Reader(store.plan)

    async def get(seconds_after, *rows):
        read = reader.prepare(rows, ["spend_1h", "seen_1h"], parse_instant(AT) + seconds_after * 10**6)
        return [tuple(row.values()) for row in read.finish((await local.read(read.lookups)).answers)]

    async def together(*reads):
        return await asyncio.gather(*reads, return_exceptions=True)

    ann, bob = {"user": "ann", "shop": 3}, {"user": "bob", "shop": 1}
    found = asyncio.run(together(get(0, ann), get(60, bob, ann), get(7200, bob)))
    assert found == [[(30.0, False)], [(30.0, True), (35.0, True)], [(0.0, False)]]
    early, fine = asyncio.run(together(get(-7200, ann), get(0, bob)))
    assert isinstance(early, TooEarlyError)
    assert fine == [(30.0, True)]


def test_a_read_that_waits_for_the_disk_holds_up_no_later_one(store, monkeypatch):
    local, reader = LocalReads(Standalone(store)), Reader(store.plan)
    fetch, asked, spun_up = RocksStorage.get, threading.Event(), threading.Event()

    def slow_at_first(storage, keys):
        if not asked.is_set():
            asked.set()
            spun_up.wait(60)
        return fetch(storage, keys)

    monkeypatch.setattr(RocksStorage, "get", slow_at_first)

    async def get(user):
        read = reader.prepare([{"user": user}], ["spend_1h"], parse_instant(AT))
        return read.finish((await local.read(read.lookups)).answers)[0]["spend_1h"]

    async def one_after_the_other():
        slow = asyncio.create_task(get("ann"))
        await asyncio.to_thread(asked.wait, 60)
        quick, overtook = await get("bob"), not slow.done()
        spun_up.set()
        return await slow, quick, overtook

    assert asyncio.run(one_after_the_other()) == (30.0, 30.0, True)


def test_a_read_leaves_the_loop_only_for_storage(store, monkeypatch):
    local, reader, fetchers, readers = LocalReads(Standalone(store)), Reader(store.plan), [], []
    fetch, read = RocksStorage.get, store.engine.read
    monkeypatch.setattr(RocksStorage, "get", lambda *asked: fetchers.append(threading.get_ident()) or fetch(*asked))
    monkeypatch.setattr(store.engine, "read", lambda *asked: readers.append(threading.get_ident()) or read(*asked))
    asked = reader.prepare([{"user": "ann"}], ["spend_1h"], parse_instant(AT))

    for _ in range(2):
        readers.clear()
        assert asked.finish(asyncio.run(local.read(asked.lookups)).answers) == [{"spend_1h": 30.0}]
    assert fetchers
    assert threading.get_ident() not in fetchers
    assert readers == [threading.get_ident()]


def test_a_read_that_fails_is_not_tried_again(store, monkeypatch):
    tries, read = [], store.engine.read
    monkeypatch.setattr(store.engine, "read", lambda *asked: tries.append(asked) or read(*asked))
    asked = Reader(store.plan).prepare([{"user": "ann"}], ["spend_1h"], parse_instant(AT) - 7200 * 10**6)
    with pytest.raises(TooEarlyError):
        asyncio.run(LocalReads(Standalone(store)).read(asked.lookups))
    assert len(tries) == 1


def test_the_error_of_a_read_keeps_no_run_from_being_erased(store, monkeypatch):
    monkeypatch.setattr(upkeep, "_READS_END_WITHIN", 1)
    reader = Reader(store.plan)
    asked = reader.prepare([{"user": "ann"}], ["spend_1h"], parse_instant(AT) - 7200 * 10**6)
    with pytest.raises(TooEarlyError) as _still_held:
        asyncio.run(LocalReads(Standalone(store)).read(asked.lookups))
    store.erase({"user": "ann"})
    assert store.get([{"user": "ann"}], ["spend_1h"], at=AT) == [{"spend_1h": 0.0}]
