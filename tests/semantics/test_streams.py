"""Filters, keys, unions, lists, dimensions, roles, derived values and custom aggregates, online and offline."""

import random

import pytest

import muntin as mt
from tests.semantics.hosts import served, simulated
from tests.support import oracle, scenarios
from tests.support.scenarios import DAY, HOUR, KEYS, MINUTE, SCHEMA, assert_agree

SEED = 6


def source(name="events", **options):
    return mt.Source(name, schema=SCHEMA | options.pop("extra", {}), time="ts", unit="us", **options)


def few_windows(m):
    return [m.Sliding("5h"), m.Session(gap="30m"), m.Lifetime()]


def few(m, names=("count", "sum", "last_n", "distinct", "top_k")):
    return scenarios.features(m, names, few_windows)


@pytest.fixture
def events():
    return scenarios.events(SEED, 120)


@pytest.fixture
def queries(events):
    return scenarios.queries(SEED, events, 12)


@pytest.fixture
def check(tmp_path):
    def check(parts, tables, queries, expect):
        pipeline = mt.Pipeline("streams", parts)
        expected = [expect(query, query["ts"]) for query in queries]
        assert any(value for row in expected for value in row.values())
        assert_agree(simulated(pipeline, tables, queries, SEED), expected, queries)
        assert_agree(served(pipeline, tables, queries, tmp_path, SEED), expected, queries)

    return check


def test_a_filter_keeps_only_rows_where_it_is_true_and_not_null(check, events, queries):
    stream = source().where("NOT (i < 0 AND b) AND s <> 'a'")
    kept = [
        e for e in events if (e["b"] is False or (e["i"] is not None and e["i"] >= 0)) and e["s"] not in ("a", None)
    ]
    check([stream.by("k").aggregate(**few(mt))], {"events": events}, queries, oracle.Group(kept, "k", **few(oracle)).at)


def test_division_is_of_floats_and_by_zero_is_null(check, events, queries):
    stream = source().derive(x="w / i")
    made = [e | {"x": e["w"] / e["i"] if e["w"] and e["i"] else None} for e in events]
    names = ("count_values", "sum", "min")
    group = oracle.Group(made, "k", **few(oracle, names))
    check([stream.by("k").aggregate(**few(mt, names))], {"events": events}, queries, group.at)


def test_a_session_is_held_open_by_events_that_its_aggregate_leaves_out(check, events):
    queries = [{"k": event["k"], "ts": event["ts"] + MINUTE} for event in events[::6]]
    group = source().by("k").aggregate(n=mt.count(where="i > 0").over(mt.Session(gap="30m")))
    counted = oracle.count(where=lambda e: (e["i"] or 0) > 0).over(oracle.Session(gap="30m"))
    check([group], {"events": events}, queries, oracle.Group(events, "k", n=counted).at)


@pytest.mark.parametrize("keys", [(), ("k", "b"), ("i", "c"), ("x",)], ids=str)
def test_any_number_and_type_of_key_columns(check, events, keys):
    picked = sorted(random.Random(SEED).sample(events, 12), key=lambda event: event["ts"])
    queries = [{key: event[key] for key in keys} | {"ts": event["ts"] + MINUTE} for event in picked]
    group = oracle.Group(events, *keys, **few(oracle))
    check([source().by(*keys).aggregate(**few(mt))], {"events": events}, queries, group.at)


@pytest.mark.parametrize("per", ["i", "b", "s"])
def test_categories_of_any_type(check, events, queries, per):
    def declare(m):
        return scenarios.features(m, ("count", "mean", "last"), few_windows, per=per)

    group = oracle.Group(events, "k", **declare(oracle))
    check([source().by("k").aggregate(**declare(mt))], {"events": events}, queries, group.at)


def test_a_union_has_the_events_of_both_sources(check, events, queries):
    both = mt.union(source("web"), source("app").where("b"))
    web, app = events[::2], events[1::2]
    group = oracle.Group(web + [event for event in app if event["b"]], "k", **few(oracle))
    check([both.by("k").aggregate(**few(mt))], {"web": web, "app": app}, queries, group.at)


def test_two_sources_of_a_union_may_use_the_same_ids(check, events, queries):
    both = mt.union(source("web", id="id"), source("app", id="id"))
    names = ("count", "sum")
    group = oracle.Group(events + events, "k", **few(oracle, names))
    check([both.by("k").aggregate(**few(mt, names))], {"web": events, "app": events}, queries, group.at)


@pytest.mark.parametrize("id_", [None, "id"])
def test_each_element_of_an_exploded_list_is_an_event_even_if_it_repeats(check, events, queries, id_):
    rng = random.Random(SEED)
    lists = [None, [], ["a"], ["a", "a"], ["A", None, "a"], KEYS]
    events = [event | {"tags": rng.choice(lists)} for event in events]
    stream = source(extra={"tags": list[str]}, id=id_).explode("tags")
    elements = [event | {"tags": tag} for event in events for tag in event["tags"] or []]
    names = ("count", "sum", "distinct")
    group = oracle.Group(elements, "tags", **few(oracle, names))
    queries = [query | {"tags": query["k"]} for query in queries]
    check([stream.by("tags").aggregate(**few(mt, names))], {"events": events}, queries, group.at)


def test_an_id_repeats_only_at_the_same_time_and_a_null_id_never(check, events, queries):
    events = [event | {"id": None if at % 3 else at % 2} for at, event in enumerate(events)]
    names = ("count",)
    group = oracle.Group(events + events, "k", id="id", **few(oracle, names))
    stream = source(id="id", grace="30d")
    check([stream.by("k").aggregate(**few(mt, names))], {"events": events + events}, queries, group.at)


def test_a_python_function_transforms_whole_batches(check, events, queries):
    stream = source().transform(lambda batch: batch.select(double=batch["i"] * 2), returns={"double": int})
    made = [event | {"double": event["i"] and event["i"] * 2} for event in events]
    group = oracle.Group(made, "k", total=oracle.sum("double").over("5h"))
    check([stream.by("k").aggregate(total=mt.sum("double").over("5h"))], {"events": events}, queries, group.at)


@pytest.fixture
def versions(events):
    """Rows of a dimension keyed by `k`, some at the very time of an event, and some with a null."""
    rng = random.Random(SEED)
    times = {(rng.choice(KEYS[:3]), event["ts"] + rng.choice([-HOUR, 0, 1])) for event in rng.sample(events, 25)}
    return [{"k": key, "ts": time, "tier": rng.choice([1, 2, 3, None])} for key, time in sorted(times)]


def tier(versions, key, time):
    return (oracle.version(versions, "k", key, time) or {}).get("tier")


def tiers():
    return mt.Dimension("tiers", key="k", schema={"k": str, "tier": int}, time="ts", unit="us")


def test_a_join_takes_the_row_that_held_at_each_event(check, events, queries, versions):
    def declare(m):
        return {"n": m.count().over("1d"), "by_tier": m.count(per="tier").over("1d", m.Lifetime())}

    joined = [event | {"tier": tier(versions, event["k"], event["ts"])} for event in events]
    group = source().join(tiers()).by("k").aggregate(**declare(mt))
    # The dimension is named first, so each version arrives before the events that it applies to.
    check([group], {"tiers": versions, "events": events}, queries, oracle.Group(joined, "k", **declare(oracle)).at)


def test_a_dimension_read_as_features_counts_a_row_at_the_query_time(check, versions):
    times = sorted((row["ts"] + shift, row["k"]) for row in versions[::4] for shift in (-1, 0, DAY))
    queries = [{"k": key, "ts": time} for time, key in times]
    check([tiers()], {"tiers": versions}, queries, lambda query, time: {"tier": tier(versions, query["k"], time)})


def test_a_role_reads_the_same_group_under_another_column(check, events, queries):
    group, expected = source().by("k").aggregate(**few(mt)), oracle.Group(events, "k", **few(oracle))
    queries = [query | {"other": KEYS[at % 2]} for at, query in enumerate(queries)]

    def expect(query, time):
        payee = expected.at({"k": query["other"]}, time)
        return expected.at(query, time) | {f"payee_{name}": value for name, value in payee.items()}

    check([group, group.role("payee", k="other")], {"events": events}, queries, expect)


def test_derived_values_build_on_features_the_query_and_each_other(check, events, queries):
    def label(share: float) -> str:
        return "none" if share is None else f"{share:.2f}"

    def declare(m):
        return {"n": m.count().over("1h", "1d")}

    parts = [
        mt.Derived(label=label, scaled="share * i"),
        mt.Derived(share="n_1h / n_1d"),
        source().by("k").aggregate(**declare(mt)),
    ]

    def expect(query, time):
        row = oracle.Group(events, "k", **declare(oracle)).at(query, time)
        share = row["n_1h"] / row["n_1d"] if row["n_1d"] else None
        return row | {"share": share, "scaled": share and share * query["i"], "label": label(share)}

    check(parts, {"events": events}, queries, expect)


def test_a_custom_aggregate_gets_every_window_and_option(check, events, queries):
    parts = {
        "lift": lambda value: [value, value],
        "merge": lambda a, b: [min(a[0], b[0]), max(a[1], b[1])],
        "finish": lambda ends: ends[1] - ends[0],
    }
    width = mt.custom("width", returns=int, **parts)
    group = source().by("k")
    group = group.aggregate(
        width=width("i").over(*scenarios.windows(mt)),
        widths=width("i", where="b", per="c").over("1d"),
    )
    expected = oracle.Group(
        events,
        "k",
        width=oracle.custom("i", **parts).over(*scenarios.windows(oracle)),
        widths=oracle.custom("i", where="b", per="c", **parts).over("1d"),
    )
    check([group], {"events": events}, queries, expected.at)


def test_simulate_counts_an_event_only_once_it_is_available(events, queries):
    rng = random.Random(SEED)
    events = [event | {"known": event["ts"] + rng.choice([0, 0, 30 * MINUTE, HOUR, 2 * DAY])} for event in events]
    pipeline = mt.Pipeline("streams", [source(available="known").by("k").aggregate(**scenarios.features(mt))])
    group = oracle.Group(events, "k", available="known", **scenarios.features(oracle))
    expected = [group.at(query, query["ts"]) for query in queries]
    assert_agree(simulated(pipeline, {"events": events}, queries), expected, queries)


def test_a_label_covers_the_time_ahead_and_is_null_until_history_does(events, queries):
    def declare(m):
        names = ("count", "sum", "first", "largest", "distinct")
        return scenarios.features(m, names, lambda m: [m.Ahead("5h")])

    pipeline = mt.Pipeline("streams", [source().by("k").aggregate(**declare(mt))])
    group, end = oracle.Group(events, "k", **declare(oracle)), events[-1]["ts"]
    queries = [*queries, {"k": "a", "ts": events[0]["ts"]}, {"k": "a", "ts": end - HOUR}]
    expected = [group.at(query, query["ts"]) for query in queries]
    expected = [
        row if q["ts"] + 5 * HOUR <= end else dict.fromkeys(row) for q, row in zip(queries, expected, strict=True)
    ]
    assert_agree(simulated(pipeline, {"events": events}, queries), expected, queries)
