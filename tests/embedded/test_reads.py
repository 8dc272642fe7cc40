import msgspec
import pytest

import muntin as mt
from muntin.planner import build
from muntin.planner.reads import Answer, Lookup, Reader, answer
from tests.replay.ledgers import START, instant

transfers = mt.Source("transfers", schema={"user": int, "item": str, "amount": int}, time="ts", unit="ms")
user = transfers.by("user").aggregate(
    sent=mt.sum("amount").over("1h", "1d"), bought=mt.contains("item", capacity=100).over("1d")
)
PIPELINE = mt.Pipeline(
    "transfers",
    [
        user,
        user.role("payee", user="payee"),
        transfers.by().aggregate(everyone=mt.count().over("1d")),
        mt.Derived(gap="sent_1h - payee_sent_1h", scaled="gap * amount"),
    ],
)
AT = (START + 1) * 1000


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with mt.open(PIPELINE, tmp_path_factory.mktemp("state")) as opened:
        opened.ingest("transfers", [{"ts": START, "user": n, "item": f"i{n}", "amount": 10 * n} for n in range(1, 30)])
        yield opened


def test_identical_lookups_are_made_once_and_a_state_is_read_once_for_all_its_features_and_roles():
    rows = [{"user": 1, "payee": 2}, {"user": "1", "payee": 3}, {"user": 2, "payee": None}]
    read = Reader(build(PIPELINE)).prepare(rows, ["sent_1h", "sent_1d", "payee_sent_1h", "everyone_1d"], AT)
    assert [(len(it.measures), it.keys) for it in read.lookups] == [(2, [(1,), (2,), (3,)]), (1, [()])]


def test_keys_are_converted_probes_asked_and_derived_values_layered(store):
    rows = [
        {"user": "3", "payee": 1, "item": "i3", "amount": "2"},
        {"user": 3, "payee": 99, "item": "i1", "amount": 1},
        {"user": None, "payee": 1, "item": "i1", "amount": 1},
    ]
    assert store.get(rows, ["scaled", "bought_1d", "payee_bought_1d", "everyone_1d"], instant(START + 1)) == [
        {"scaled": 40, "bought_1d": True, "payee_bought_1d": False, "everyone_1d": 29},
        {"scaled": 30, "bought_1d": False, "payee_bought_1d": False, "everyone_1d": 29},
        {"scaled": None, "bought_1d": None, "payee_bought_1d": True, "everyone_1d": 29},
    ]


def test_lookups_split_by_partition_and_sent_as_messagepack_give_the_same_rows(store):
    def sent(value, kind):
        return msgspec.msgpack.decode(msgspec.msgpack.encode(value), type=kind)

    rows = [{"user": n % 20 or None, "payee": n // 2, "item": f"i{n}", "amount": n} for n in range(50)]
    read = Reader(store.plan, lambda state: 4).prepare(rows, None, AT)
    answers = [sent(answer(store.engine, sent(lookup, Lookup)), Answer) for lookup in read.lookups]
    assert {lookup.partition for lookup in read.lookups} == {0, 1, 2, 3}
    assert read.finish(answers) == store.get(rows, at=instant(START + 1))


def test_no_rows_and_no_features_are_answered(store):
    assert store.get([]) == []
    assert store.get([{}, {}], []) == [{}, {}]
    assert store.get([{"user": None}], ["sent_1h"]) == [{"sent_1h": None}]


@pytest.mark.parametrize(
    ("rows", "features", "message"),
    [
        ([{"user": 1}, {"usr": 1}], ["sent_1h"], "row 2 lacks 'user'.*it has 'usr'"),
        ([{"user": 1, "payee": 2}], ["scaled"], "row 1 lacks 'amount'"),
        ([{"user": "one"}], ["sent_1h"], "row 1, column 'user'"),
        ([{"user": 2**70}], ["sent_1h"], "row 1, column 'user'"),
        ([{"user": [1]}], ["sent_1h"], "row 1, column 'user'"),
        ([{"user": 1}], [["sent_1h"]], "a list of names"),
        ([{"user": 1}], 5, "a list of names"),
        ({"user": 1}, None, "a list of dicts"),
        ([{"user": 1}], ["sent_2h"], "did you mean 'sent_1h'"),
    ],
)
def test_a_bad_request_is_named(store, rows, features, message):
    with pytest.raises(mt.InputError, match=message):
        store.get(rows, features)


def test_an_overfull_bloom_filter_is_reported_by_the_store_and_by_simulate(tmp_path, caplog):
    small = mt.Pipeline("small", [transfers.by().aggregate(sold=mt.contains("item", capacity=10).over("1d"))])
    events = [{"ts": START, "user": 1, "item": f"i{n}", "amount": 1} for n in range(300)]
    with mt.open(small, tmp_path) as store:
        store.ingest("transfers", events)
        store.get([{"item": "x"}], at=instant(START + 1))
    mt.simulate(small, {"transfers": events}, [{"item": "x", "ts": START + 1}])
    assert caplog.text.count("sold_1d has held more distinct values than its capacity") == 2
