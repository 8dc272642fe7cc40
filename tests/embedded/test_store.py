import errno
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import muntin as mt
from muntin.embedded import Store, replay
from muntin.planner import build
from muntin.state.keys import Keys
from muntin.state.storage import MemoryStorage
from muntin.testing import Harness
from scripts.local import wait_until
from tests.replay.ledgers import DAY, ENTITIES, START, check_store, events, expected, instant, payments, pipeline
from tests.support import oracle as o

HISTORY = events(600)
AFTER = HISTORY[-1]["ts"] + 1


@pytest.mark.parametrize("memory", ["1GB", "64KB"])
def test_what_was_ingested_is_there_after_reopening(tmp_path, memory):
    with mt.open(pipeline(), tmp_path, memory=memory) as store:
        assert store.ingest("payments", HISTORY[1::2]).events == 300
        store.ingest("payments", pl.DataFrame(HISTORY[::2]))
        store.ingest("payments", [])
        check_store(store, HISTORY)
    with mt.open(pipeline(), tmp_path) as store:
        check_store(store, HISTORY)


def test_large_ingests_with_ids_count_once_whether_they_follow_the_stored_events_or_repeat_some(tmp_path):
    schema = {"user": str, "shop": int, "amount": float, "id": int}
    source = mt.Source("payments", schema=schema, time="ts", unit="ms", id="id", grace="30d")
    counts = mt.Pipeline("ids", [source.by("user").aggregate(n=mt.count().over(mt.Lifetime()))])
    history = [event | {"id": number} for number, event in enumerate(events(3000))]
    with mt.open(counts, tmp_path, memory="64KB") as store:
        for part in (history[:1000], history[1000:2000] * 2, history[500:]):
            store.ingest("payments", part)
        assert store.get([{"user": "hot"}]) == [{"n_all": sum(event["user"] == "hot" for event in history)}]


def test_a_time_without_a_zone_means_the_same_in_events_queries_reads_and_periods(tmp_path):
    source = mt.Source("visits", schema={"user": str}, time="ts", tz="Asia/Shanghai")
    counts = mt.Pipeline("zoned", [source.by("user").aggregate(n=mt.count().over("1h"))])
    history = {"visits": [{"user": "a", "ts": f"2024-01-01 10:0{minute}"} for minute in range(4)]}
    query = {"user": "a", "ts": "2024-01-01 10:03"}
    assert mt.simulate(counts, history, [query], since="2024-01-01 10:01")["n_1h"].to_list() == [2]
    replay(counts, tmp_path, history, since="2024-01-01 10:01")
    with mt.open(counts, tmp_path) as store:
        assert store.get([query], at=query["ts"]) == store.get([query], at="2024-01-01T02:03Z") == [{"n_1h": 2}]


def test_a_field_in_another_case_is_refused_and_not_read_as_null(tmp_path):
    with mt.open(pipeline(), tmp_path) as store, pytest.raises(mt.InputError, match="did you mean 'Amount'"):
        store.ingest("payments", [{"ts": START, "user": "a", "shop": 1, "Amount": 2.0}])


def test_a_misspelt_field_is_refused_in_a_list_and_reported_once_for_single_events(tmp_path, caplog):
    tips = mt.Source("tips", schema={"user": str, "amount": float}, time="ts", unit="ms")
    totals = tips.by("user").aggregate(n=mt.count().over("1h"), sum=mt.sum("amount").over("1h"))
    bare = {"ts": START, "user": "a"}
    with mt.open(mt.Pipeline("tips", [totals]), tmp_path) as store:
        with pytest.raises(mt.InputError, match="has no column 'amount': did you mean 'amout'"):
            store.ingest("tips", [bare, bare | {"amout": 2.0}])
        store.ingest("tips", [bare, bare])
        store.ingest("tips", [bare | {"amount": 1.0}, bare | {"amounts": 2.0}])
        assert not caplog.text
        for _ in range(2):
            store.ingest("tips", [bare | {"amout": 2.0}])
        assert caplog.text.count("did you mean 'amout'") == 1
        assert store.get([bare], at=instant(START + 1)) == [{"n_1h": 6, "sum_1h": 1.0}]


def test_an_entity_to_erase_must_be_a_dict(tmp_path):
    with mt.open(pipeline(), tmp_path) as store, pytest.raises(mt.InputError, match="a dict of its key's columns"):
        store.erase("a")


def test_one_bad_event_keeps_the_whole_batch_out(tmp_path):
    with mt.open(pipeline(), tmp_path) as store:
        store.ingest("payments", HISTORY[:300])
        with pytest.raises(mt.InputError, match=r"row 301.*amount"):
            store.ingest("payments", [*HISTORY[300:], HISTORY[0] | {"amount": "lots"}])
        check_store(store, HISTORY[:300])


def test_an_ingest_that_could_not_be_saved_leaves_no_trace_and_may_be_tried_again():
    class Disk(MemoryStorage):
        full = False

        def write(self, puts, deletes):
            if self.full:
                raise OSError(errno.ENOSPC, "No space left on device")
            super().write(puts, deletes)

    disk = Disk()
    with Store(build(pipeline()), disk) as store:
        store.ingest("payments", HISTORY[:300])
        disk.full = True
        with pytest.raises(OSError, match="No space"):
            store.ingest("payments", HISTORY[300:])
        check_store(store, HISTORY[:300])
        disk.full = False
        store.ingest("payments", HISTORY[300:])
    with Store(build(pipeline()), disk) as store:
        check_store(store, HISTORY)


def test_readers_see_whole_batches_while_threads_ingest_and_merges_run_by_themselves(tmp_path):
    batch = [event | {"ts": START, "user": "hot"} for event in HISTORY[:10]]

    def count(_=None):
        return store.get([{"user": "hot"}], ["n_1h"], instant(START + 1))[0]["n_1h"]

    def work(_):
        store.ingest("payments", batch)
        return count()

    with mt.open(pipeline(), tmp_path) as store, ThreadPoolExecutor(4) as pool:
        assert {seen % 10 for seen in pool.map(work, range(40))} == {0}
        wait_until(lambda: store.engine.stats().runs < 30, "the runs to be merged")
        assert count() == 400


def test_a_directory_in_use_is_refused_until_it_is_closed(tmp_path):
    with mt.open(pipeline(), tmp_path) as store, pytest.raises(mt.StateError, match="in use"):
        mt.open(pipeline(), tmp_path)
    with pytest.raises(mt.StateError, match="closed"):
        store.get(ENTITIES)
    mt.open(pipeline(), tmp_path).close()


def test_a_read_before_the_frontier_points_to_simulate_and_a_label_is_never_served(tmp_path):
    with mt.open(pipeline(next=mt.count().over(mt.Ahead("1d"))), tmp_path) as store:
        store.ingest("payments", HISTORY)
        check_store(store, HISTORY)
        with pytest.raises(mt.TooEarlyError, match="simulate"):
            store.get(ENTITIES, at=instant(START + DAY))
        with pytest.raises(mt.InputError, match="only simulate"):
            store.get(ENTITIES, ["next_1d"])


def test_a_new_feature_is_refused_by_name_until_it_is_filled_or_started_from_now(tmp_path):
    with mt.open(pipeline(), tmp_path) as store:
        store.ingest("payments", HISTORY[:500])
    changed = pipeline(low=mt.min("amount").over("30d"))
    with pytest.raises(
        mt.StateError, match=r"of low_30d, .* `muntin replay FILE --events payments=PATH --state .*--from-now"
    ):
        mt.open(changed, tmp_path)
    with mt.open(pipeline(), tmp_path) as store:
        check_store(store, HISTORY[:500])
    mt.open(changed, tmp_path, from_now=True).close()
    with mt.open(changed, tmp_path) as store:
        store.ingest("payments", HISTORY[500:])
        low = o.Group(HISTORY[500:], "user", unit="ms", low=o.min("amount").over("30d"))
        values = [
            old | low.at(row, AFTER) for row, old in zip(ENTITIES, expected(HISTORY, ENTITIES, AFTER), strict=True)
        ]
        assert store.get(ENTITIES, at=instant(AFTER)) == values


def test_a_store_that_has_had_no_events_takes_any_declaration(tmp_path):
    mt.open(pipeline(), tmp_path).close()
    with mt.open(pipeline(low=mt.min("amount").over("30d")), tmp_path) as store:
        store.ingest("payments", HISTORY)
        check_store(store, HISTORY, low=o.min("amount").over("30d"))


def test_an_export_has_a_row_for_each_entity_of_each_kind(tmp_path):
    groups = [
        payments.by("user").aggregate(n=mt.count().over("2d"), had=mt.contains("item", capacity=9).over("1d")),
        payments.where("amount > 990").by("user").aggregate(big=mt.count().over("2d")),
        payments.by("shop").aggregate(sales=mt.count().over("2d")),
        payments.by().aggregate(total=mt.count().over("2d")),
        mt.Derived(share="n_2d / total_2d", mixed="n_2d + sales_2d"),
    ]
    with mt.open(mt.Pipeline("shop", groups), tmp_path) as store:
        recent = HISTORY[-200:]
        store.ingest("payments", recent)
        count = store.export(tmp_path / "all.parquet", at=instant(AFTER))
        with pytest.raises(mt.InputError, match="'mixed' needs more"):
            store.export(tmp_path / "all.parquet", ["mixed"])
    frame, given = pl.read_parquet(tmp_path / "all.parquet"), pl.DataFrame(recent)
    users = given.group_by("user").agg(n_2d=pl.len(), big_2d=(pl.col("amount") > 990).sum(), share=pl.len() / 200)
    assert set(frame.columns) == {"user", "shop", "n_2d", "big_2d", "share", "sales_2d", "total_2d"}
    assert count == len(frame) == len(users) + 12 + 1
    assert sorted(frame.select(users.columns).drop_nulls().rows()) == [pytest.approx(it) for it in sorted(users.rows())]
    assert sorted(frame.select("shop", "sales_2d").drop_nulls().rows()) == sorted(given["shop"].value_counts().rows())
    assert frame["total_2d"].drop_nulls().to_list() == [200]


def test_an_erased_entity_and_its_pairs_are_gone_and_no_replay_brings_them_back(tmp_path):
    paired = mt.Pipeline(
        "pairs",
        [
            payments.by("user").aggregate(n=mt.count().over("7d")),
            payments.by("user", "shop").aggregate(visits=mt.count().over("7d")),
        ],
    )
    history = [HISTORY[0] | {"user": user, "shop": 1} for user in ("ann", "bo")]
    rows, at = [{"user": it["user"], "shop": 1} for it in history], instant(AFTER)
    erased = [{"n_7d": 0, "visits_7d": 0}, {"n_7d": 1, "visits_7d": 1}]
    with mt.open(paired, tmp_path) as store:
        store.ingest("payments", history)
        store.erase({"user": "ann"})
        assert store.get(rows, at=at) == erased
        with pytest.raises(mt.InputError, match="did you mean 'user'"):
            store.erase({"usr": "a"})
    replay(paired, tmp_path, {"payments": [*history, history[0] | {"shop": 2}]}, replace=True)
    with mt.open(paired, tmp_path) as store:
        assert store.get([*rows, {"user": "ann", "shop": 2}], at=at) == [*erased, erased[0]]


@pytest.mark.parametrize("id_column", [None, "id"])
def test_an_erasure_reaches_the_pairs_of_a_group_that_is_no_longer_declared(tmp_path, id_column):
    def on_disk():
        return any(stored in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    clicks = mt.Source("clicks", schema={"user": str, "item": int, "id": int}, time="ts", unit="ms", id=id_column)
    user = clicks.by("user").aggregate(n=mt.count().over("1d"))
    both = mt.Pipeline("p", [user, clicks.by("user", "item").aggregate(again=mt.count().over("1d"))])
    stored = Keys.from_rows([("Zq8Wv3Kx",)], ["str"]).rows.words.tobytes()
    with mt.open(both, tmp_path) as store:
        store.ingest("clicks", [{"user": "Zq8Wv3Kx", "item": 7, "id": 1, "ts": 1000}])
    assert on_disk()
    with mt.open(mt.Pipeline("p", [user]), tmp_path) as store:
        store.erase({"user": "Zq8Wv3Kx"})
    assert not on_disk()
    with pytest.raises(mt.StateError, match="history of again_1d"):
        mt.open(both, tmp_path)


def test_weights_that_add_up_to_infinity_leave_a_top_k_that_can_be_merged(tmp_path):
    sales = mt.Source("sales", schema={"item": int, "price": float}, time="ts", unit="s")
    top = mt.top_k("item", k=1, weight="price", error=0.2).over(mt.Lifetime())
    with mt.open(mt.Pipeline("p", [sales.by().aggregate(top=top)]), tmp_path) as store:
        store.ingest("sales", [{"item": number % 400, "price": 1e308, "ts": 0} for number in range(800)])
        for hour in range(1, 4):
            store.ingest("sales", [{"item": -1, "price": 1.0, "ts": 3600 * hour}])
            store.engine.compact(fully=True)
        assert store.get([{}])[0]["top_all"][0]["count"] == float("inf")


def test_the_harness_runs_the_engine_on_a_clock_that_the_test_moves():
    with Harness(pipeline(), start="2040-01-01T00:00:00Z") as harness:
        harness.send("payments", {"user": "a", "amount": 2.5}, {"user": "a", "ts": "2039-12-31T23:30:00Z"})
        counts = []
        for pause in ("0s", "1s", "45m", "1h"):
            harness.advance(pause)
            counts.append(harness.get({"user": "a"}, ["n_1h"])["n_1h"])
        assert counts == [1, 2, 1, 0]
        assert harness.now.isoformat() == "2040-01-01T01:45:01+00:00"


@pytest.mark.parametrize(
    ("kind", "options", "time"),
    [(int, {"unit": "ms"}, 1735657200000), (str, {"format": "%d/%m/%Y"}, "2024-12-31T15:00:00Z")],
)
def test_the_harness_times_events_in_the_sources_zone_and_type(kind, options, time):
    source = mt.Source("s", schema={"ts": kind}, time="ts", tz="Asia/Tokyo", **options)
    last = source.by().aggregate(ts=mt.last("ts").over("1h"))
    with Harness(mt.Pipeline("p", [last]), start="2025-01-01 00:00") as harness:
        harness.send("s", {})
        harness.advance("1m")
        assert harness.get({}) == {"ts_1h": time}


@pytest.mark.parametrize(("event", "message"), [([{"user": "a"}], "a dict of its own"), ({"TS": 1}, "mean 'TS'")])
def test_the_harness_names_a_mistaken_event(event, message):
    with Harness(pipeline()) as harness, pytest.raises(mt.InputError, match=message):
        harness.send("payments", event)
