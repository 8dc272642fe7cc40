import random
from datetime import UTC, datetime

import polars as pl
import pytest

import muntin as mt
from tests.replay.ledgers import DAY, HOUR, START, events, expected, instant, payments, pipeline
from tests.support import oracle as o

HISTORY = events(1500)
QUERIES = random.Random(1).sample(events(200, seed=1), 200)


def features(frame, queries):
    return frame.drop(queries[0]).to_dicts()


def test_every_query_row_comes_back_in_order_with_its_columns_and_features():
    queries = [*QUERIES, QUERIES[0], QUERIES[1] | {"user": None}, QUERIES[2] | {"user": "nobody", "shop": None}]
    frame = mt.simulate(pipeline(), {"payments": HISTORY}, queries)
    assert frame.columns == [*queries[0], "n_1h", "n_2d", "spend_1d", "spend_all", "top_1d"]
    assert frame.select(*queries[0]).to_dicts() == queries
    assert features(frame, queries) == expected(HISTORY, queries)


def test_no_queries_and_no_events_keep_the_columns_and_their_types():
    whole = mt.simulate(pipeline(), {"payments": HISTORY}, QUERIES)
    assert mt.simulate(pipeline(), {"payments": HISTORY}, pl.DataFrame(QUERIES).clear()).schema == whole.schema
    empty = mt.simulate(pipeline(), {"payments": []}, QUERIES)
    assert (empty.schema, features(empty, QUERIES)) == (whole.schema, expected([], QUERIES))


def test_queries_whose_keys_are_all_null_get_nulls():
    queries = [{"ts": START + DAY, "user": None, "shop": 3}]
    assert features(mt.simulate(pipeline(), {"payments": HISTORY}, queries), queries) == expected(HISTORY, queries)


def every_kind(m):
    return {
        "items": m.distinct("item").over(m.Tumbling("1d", tz="Asia/Kolkata")),
        "visit": m.count().over(m.Session(gap="10m")),
        "recent": m.last("item", n=3).over(m.Hopping("1d", step="6h")),
        "each": m.sum("amount", per="item").over("6h"),
        "seen": m.frequency("item").over("1d"),
    }


@pytest.mark.parametrize("memory", ["160KB", "64KB"], ids=["by key", "and the hot key by time"])
def test_work_past_the_memory_budget_gives_the_same_values(memory):
    shuffled = random.Random(2).sample(HISTORY, len(HISTORY))
    frame = mt.simulate(pipeline(**every_kind(mt)), {"payments": shuffled}, QUERIES, memory=memory)
    assert frame.select(*QUERIES[0]).to_dicts() == QUERIES
    assert features(frame, QUERIES) == expected(HISTORY, QUERIES, **every_kind(o))


def test_one_global_entity_past_the_budget_counts_repeated_ids_once():
    source = mt.Source("payments", schema={"id": int}, time="ts", unit="ms", id="id")
    history = [{"id": number, "ts": event["ts"]} for number, event in enumerate(HISTORY)]
    everyone = mt.Pipeline("all", [source.by().aggregate(n=mt.count().over(mt.Lifetime()))])
    frame = mt.simulate(everyone, {"payments": history * 2}, QUERIES, memory="128KB")
    assert frame["n_all"].to_list() == [sum(it["ts"] < query["ts"] for it in history) for query in QUERIES]


@pytest.mark.parametrize("memory", ["1GB", "64KB"])
def test_a_label_looks_ahead_and_is_null_until_the_history_covers_it(memory):
    frame = mt.simulate(
        pipeline(next=mt.sum("amount").over(mt.Ahead("1d"))), {"payments": HISTORY}, QUERIES, memory=memory
    )
    values = expected(HISTORY, QUERIES, next=o.sum("amount").over(o.Ahead("1d")))
    for query, row in zip(QUERIES, values, strict=True):
        if query["ts"] + DAY > HISTORY[-1]["ts"]:
            row["next_1d"] = None
    assert 0 < frame["next_1d"].null_count() < len(QUERIES)
    assert features(frame, QUERIES) == values


def test_a_label_is_covered_up_to_until_if_the_history_goes_on_past_it():
    labelled = mt.Pipeline("labels", [payments.by("user").aggregate(next=mt.count().over(mt.Ahead("1h")))])
    history = [HISTORY[0] | {"user": "a", "ts": START + offset} for offset in (5, 9 * HOUR)]
    queries = [{"user": "a", "ts": START + offset} for offset in (0, HOUR, HOUR + 1)]
    frame = mt.simulate(labelled, {"payments": history}, queries, until=instant(START + 2 * HOUR))
    assert frame["next_1h"].to_list() == [1, 0, None]


@pytest.mark.parametrize("memory", ["1GB", "32KB"])
def test_an_event_counts_only_from_when_it_became_known(memory):
    source = mt.Source("disputes", schema={"user": str}, time="ts", unit="ms", available="known")
    history = [event | {"known": event["ts"] + event["shop"] * 3 * HOUR} for event in HISTORY]
    disputes = mt.Pipeline("disputes", [source.by("user").aggregate(n=mt.count().over("2d"))])
    oracle = o.Group(history, "user", unit="ms", available="known", n=o.count().over("2d"))
    frame = mt.simulate(disputes, {"disputes": history}, QUERIES, memory=memory)
    assert features(frame, QUERIES) == [oracle.at(query, query["ts"]) for query in QUERIES]


def test_since_is_inside_the_history_and_until_is_outside():
    since, until = HISTORY[300]["ts"], HISTORY[900]["ts"]
    frame = mt.simulate(pipeline(), {"payments": HISTORY}, QUERIES, since=instant(since), until=instant(until))
    assert features(frame, QUERIES) == expected(HISTORY[300:900], QUERIES)


def test_queries_whose_windows_begin_before_the_history_are_counted(caplog):
    first = HISTORY[0]["ts"]
    queries = [{"user": "hot", "shop": 1, "ts": first + 2 * DAY + offset} for offset in (-DAY, -1, 0, DAY)]
    mt.simulate(pipeline(), {"payments": HISTORY}, queries)
    assert "2 of 4 queries have a window that begins before the history" in caplog.text
    caplog.clear()
    mt.simulate(pipeline(), {"payments": HISTORY}, queries[2:])
    assert not caplog.text


def test_a_label_whose_window_begins_before_the_history_is_counted_too(caplog):
    labelled = mt.Pipeline("labels", [payments.by("user").aggregate(next=mt.count().over(mt.Ahead("1h")))])
    queries = [{"user": "hot", "ts": HISTORY[0]["ts"] + offset} for offset in (-DAY, -1, 0)]
    mt.simulate(labelled, {"payments": HISTORY}, queries)
    assert "2 of 3 queries have a window that begins before the history" in caplog.text


def test_a_label_over_logic_ends_with_the_input_that_ends_first():
    class Unanswered(mt.Logic):
        def on_event(self, event, context):
            context.set_timer("10m")

        def on_timer(self, name, context):
            context.emit()

    shown, clicked = (mt.Source(name, {"user": str}, time="ts", unit="ms") for name in ("shown", "clicked"))
    rows = mt.process("rows", mt.union(shown, clicked).by("user"), Unanswered)
    labelled = mt.Pipeline("labels", [rows.by("user").aggregate(next=mt.count().over(mt.Ahead("1h")))])
    impressions = [{"user": "a", "ts": START + hours * HOUR} for hours in (0, 5, 9)]
    history = {"shown": impressions, "clicked": [{"user": "b", "ts": START + 2 * HOUR}]}
    assert mt.simulate(labelled, history, impressions)["next_1h"].to_list() == [1, None, None]


def test_a_sample_keeps_whole_entities_with_exact_values_and_grows_with_its_share():
    small, large = (mt.simulate(pipeline(), {"payments": HISTORY}, QUERIES, sample=share) for share in (0.3, 0.6))
    users = set(small["user"])
    queries = [query for query in QUERIES if query["user"] in users]
    assert set() < users < set(large["user"]) < {query["user"] for query in QUERIES}
    assert small.select(*queries[0]).to_dicts() == queries
    assert features(small, queries) == expected(HISTORY, queries)


def test_a_sample_does_not_depend_on_the_order_in_which_features_are_asked_for():
    users, shops = (payments.by(key).aggregate(**{key: mt.count().over("1h")}) for key in ("user", "shop"))
    both, history = mt.Pipeline("both", [users, shops]), {"payments": HISTORY}
    whole = mt.simulate(both, history, QUERIES, sample=0.5)
    reordered = mt.simulate(both, history, QUERIES, sample=0.5, features=["shop_1h", "user_1h"])
    assert reordered.to_dicts() == whole.to_dicts() != []


def test_only_the_named_features_need_their_sources_and_columns():
    refunds = mt.Source("refunds", schema={"card": str}, time="ts", unit="ms")
    both = mt.Pipeline(
        "both",
        [payments.by("user").aggregate(n=mt.count().over("1h")), refunds.by("card").aggregate(r=mt.count().over("1h"))],
    )
    assert mt.simulate(both, {"payments": HISTORY}, QUERIES, features=["n_1h"]).columns == [*QUERIES[0], "n_1h"]
    with pytest.raises(mt.InputError, match="--events refunds=PATH"):
        mt.simulate(both, {"payments": HISTORY}, QUERIES)


def test_the_queries_time_may_have_another_name_and_spelling():
    history = [HISTORY[0] | {"user": "a", "ts": int(datetime(2024, 3, 1, 11, 30, tzinfo=UTC).timestamp()) * 1000}]
    queries = [{"user": "a", "when": "01/03/2024 13:00"}, {"user": "a", "when": "01/03/2024 12:00"}]
    options = {"time": "when", "format": "%d/%m/%Y %H:%M", "tz": "Europe/Paris", "features": ["n_1h"]}
    assert mt.simulate(pipeline(), {"payments": history}, queries, **options)["n_1h"].to_list() == [1, 0]


def test_bad_events_stop_the_job_unless_there_is_a_file_for_them(tmp_path, caplog):
    history = [*HISTORY, HISTORY[0] | {"amount": "lots"}]
    with pytest.raises(mt.InputError, match="lots"):
        mt.simulate(pipeline(), {"payments": history}, QUERIES)
    frame = mt.simulate(pipeline(), {"payments": history}, QUERIES, rejects=tmp_path / "bad.jsonl")
    assert features(frame, QUERIES) == expected(HISTORY, QUERIES)
    assert "lots" in (tmp_path / "bad.jsonl").read_text()
    assert "bad.jsonl: 1" in caplog.text


IN_SECONDS = [event | {"ts": event["ts"] // 1000} for event in QUERIES]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"events": {"payments": IN_SECONDS}}, "1970.* decades from every query .*2023.* check unit="),
        ({"queries": IN_SECONDS}, "2023.* decades from every query .*1970.* check unit="),
        ({"queries": [QUERIES[0] | {"n_1h": 5}]}, "already have a column named like the feature 'n_1h'"),
        ({"queries": [{"ts": START, "user": "a"}]}, "'shop'"),
        ({"events": {"payment": HISTORY}}, "did you mean 'payments'"),
        ({"events": "history.csv"}, "a dict by source"),
        ({"features": ["n_1d"]}, "no feature 'n_1d'"),
        ({"features": "n_1h"}, "a list of names"),
        ({"events": {payments: HISTORY}}, "give a source by its name, such as 'payments'"),
        ({"sample": 10}, "at most 1"),
        ({"sample": "1%"}, "at most 1"),
        ({"memory": "plenty"}, "like 512MB"),
        ({"since": "2024-01-02", "until": "2024-01-01"}, "must be before"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(mt.InputError, match=message):
        mt.simulate(pipeline(), **{"events": {"payments": HISTORY}, "queries": QUERIES} | arguments)


def test_paths_may_come_from_a_glob_of_pathlib(tmp_path):
    history = events(40)
    for name, part in [("e1", history[:20]), ("e2", history[20:]), ("q", history[-3:])]:
        pl.DataFrame(part).write_csv(tmp_path / f"{name}.csv")
    frame = mt.simulate(pipeline(), {"payments": tmp_path.glob("e*.csv")}, tmp_path.glob("q*.csv"))
    assert frame.drop(*history[0]).to_dicts() == expected(history, history[-3:])
