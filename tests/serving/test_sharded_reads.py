"""Reads of a sharded state between servers."""

import contextlib

import pytest

import muntin as mt
from muntin.planner import build
from muntin.serving.standalone import Standalone
from tests.serving import shop
from tests.serving.hosts import Cluster, Member, call, hosted

SHARDED = mt.Pipeline("shop", [shop.user.shard(3), shop.shop])
EVENTS = [shop.order(seconds, amount=1.0) for seconds in range(1, 61)]
ASKED = {"rows": [{"user": "ann", "shop": 1}], "features": ["spend_1h", "ticket_1h"], "at": shop.AT.isoformat()}
WANTED = [{"spend_1h": 60.0, "ticket_1h": 1.0}]


@pytest.fixture
def members():
    cluster = Cluster(SHARDED, "orders", EVENTS, partitions=3)
    with contextlib.ExitStack() as stack:
        members = [Member(cluster) for _ in range(3)]
        for number, member in enumerate(members):
            member.url = cluster.owners[number] = stack.enter_context(hosted(member))
        yield members


def read(url):
    return call(f"{url}/v1/features", ASKED)


def test_any_server_merges_the_shards_and_gives_their_worst_lag(members):
    members[0].cluster.lags[:] = [0.1, 9.0, 0.3]
    assert [read(member.url).json for member in members] == [{"rows": WANTED, "lag_seconds": 9.0}] * 3


def test_a_missing_shard_is_a_503_and_never_a_part_of_the_value(members):
    members[0].cluster.owners[2] = None
    assert read(members[0].url).status == 503


def test_an_owner_with_another_number_of_shards_refuses_the_lookup(members):
    members[1].plan = build(mt.Pipeline("shop", [shop.user, shop.shop]))
    response = read(members[0].url)
    assert response.status == 503
    assert "another number of shards" in response.json["error"]


def test_an_embedded_server_ignores_shards(tmp_path):
    with mt.open(SHARDED, tmp_path) as store, hosted(Standalone(store)) as url:
        store.ingest("orders", EVENTS)
        assert read(url).json["rows"] == WANTED
