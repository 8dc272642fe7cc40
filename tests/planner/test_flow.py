"""Batches through a plan's steps: constants, nothing at all, nulls, and the columns that ride along."""

import math

import polars as pl
import pytest

import muntin as mt
from muntin.columns import AVAILABLE, ID, TIME
from muntin.planner import build

SCHEMA = {"k": str, "x": float, "xs": list[float]}
events = mt.Source("events", SCHEMA, time="ts", unit="s")
FRAME = pl.DataFrame(
    {"k": ["a", None, "b"], "x": [1.0, 2.0, math.inf], "xs": [[1.0, math.nan], [], None], TIME: [1, 2, 3]}
).with_row_index("__offset")


def flowed(stream, value, *keys, frame=FRAME):
    plan = build(mt.Pipeline("p", [stream.by(*keys).aggregate(v=mt.last(value).over("1h"))]))
    found = plan.flow("events", frame, carry=["__offset"])
    (batch,) = found.batches.values()
    return list(batch.select("__offset", plan.features["v_1h"].measure.aggregate.columns[0]).iter_rows()), *found[1:]


@pytest.mark.parametrize(
    ("stream", "value", "rows"),
    [
        (events, "x", [(0, 1.0), (1, 2.0), (2, None)]),
        (events.where("x > 1"), "x", [(1, 2.0)]),
        (events.where("true"), "7", [(0, 7), (1, 7), (2, 7)]),
        (events.where("null"), "x", []),
        (events.derive(c="10.0").where("x < 2"), "3 / c", [(0, 0.3)]),
        (events.explode("xs"), "xs + x", [(0, 2.0), (0, None)]),
        (events.where("k = 'a'").explode("[1, 2]", into="a").explode("[1, 2]", into="b").where("a < b"), "b", [(0, 2)]),
        (mt.union(events.where("x = 2"), events.where("x = 1").derive(x="-x")), "x", [(0, -1.0), (1, 2.0)]),
    ],
)
def test_rows_keep_their_carried_column_and_no_rows_give_an_empty_batch(stream, value, rows):
    assert flowed(stream, value)[0] == rows
    assert flowed(stream, value, frame=FRAME.clear()) == ([], 0, 0)


def test_null_keys_and_filtered_rows_are_counted():
    assert flowed(events.where("x > 0"), "x", "k") == ([(0, 1.0)], 1, 1)


def test_a_union_fills_in_ids_and_availability_that_only_one_source_has():
    late = mt.Source("late", SCHEMA, time="ts", unit="s", id="k", available="known")
    plan = build(mt.Pipeline("p", [mt.union(events, late).by().aggregate(n=mt.count().over("1h"))]))
    (plain,) = plan.flow("events", FRAME).batches.values()
    (known,) = plan.flow("late", FRAME.with_columns(pl.lit(9, pl.Int64).alias(AVAILABLE))).batches.values()
    assert plain.schema == known.schema
    assert (plain[ID].null_count(), plain[AVAILABLE].to_list()) == (3, [1, 2, 3])
    assert (known[ID].null_count(), known[AVAILABLE].to_list()) == (1, [9, 9, 9])


def test_a_join_on_several_columns_gives_nulls_for_a_null_or_unknown_key_and_a_deleted_row():
    schema = {"shop": str, "area": int, "tags": list[str], "gone": bool}
    shops = mt.Dimension("shops", ["shop", "area"], schema, time="ts", unit="s", deleted="gone")
    joined = events.derive(n="cast(x as int)").join(shops, on=["k", "n"])
    pipeline = mt.Pipeline("p", [joined.by().aggregate(seen=mt.first("coalesce(tags[1], '-')", n=9).over("1h")), shops])
    versions = [
        {"shop": "a", "area": 1, "tags": ["old"], "gone": False, "ts": 0},
        {"shop": "a", "area": 1, "tags": ["stale"], "gone": True, "ts": 5},
    ]
    keys = [(None, 1), ("a", 1), ("a", None), ("a", 2), ("a", 1), ("a", 1)]
    rows = [{"k": k, "x": x, "xs": [], "ts": time} for time, (k, x) in enumerate(keys)]
    queries = [{"shop": "a", "area": 1, "ts": time} for time in (4, 9)]
    found = mt.simulate(pipeline, {"events": rows, "shops": versions}, queries)
    assert found["seen_1h"][1].to_list() == ["-", "old", "-", "-", "old", "-"]
    assert found["tags"].to_list() == [["old"], None]


def test_an_unknown_source_is_an_input_error():
    with pytest.raises(mt.InputError, match="did you mean 'events'"):
        build(mt.Pipeline("p", [events.by().aggregate(n=mt.count().over("1h"))])).flow("event", FRAME)
