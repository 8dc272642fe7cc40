"""Derived values: layers, the query's columns, and the types of the features that they read."""

import polars as pl
import pytest

import muntin as mt
from muntin.planner import build
from tests.support import scenarios

payments = mt.Source("payments", {"user": str, "shop": str, "amount": float, "items": int}, time="ts", unit="s")
users = payments.by("user").aggregate(
    spend=mt.sum("amount").over("1h", "1d"),
    by_shop=mt.count(per="shop").over("1d"),
    recent=mt.last(["shop", "amount"], n=3).over("1d"),
    top=mt.top_k("shop", 2).over("1d"),
    later=mt.count().over(mt.Ahead("1d")),
)
EVENTS = [
    {"user": "u", "shop": shop, "amount": amount, "items": 1, "ts": time}
    for shop, amount, time in [("a", 6.0, 0), ("b", 3.0, 7000), ("a", 1.0, 7100)]
]


def plan_of(request=None, **derived):
    return build(mt.Pipeline("p", [users, mt.Derived(**derived)], request=request))


def test_a_request_reads_only_what_its_values_need():
    plan = plan_of(score="share * items", share="spend_1h / spend_1d", other="by_shop_1d[shop]")
    request = plan.request(["score"])
    assert [feature.name for feature in request.features] == ["spend_1h", "spend_1d"]
    assert request.columns == {"user": "str", "items": "int"}
    values = {"spend_1h": [1.0, 0.0], "spend_1d": [4.0, 0.0], "items": [2, 2]}
    assert request.derive_lists(values, 2)["score"] == [0.5, None]
    assert request.derive(pl.DataFrame(values))["score"].to_list() == [0.5, None]


def test_derived_values_are_the_same_online_and_offline(tmp_path):
    def capped(share: float | None, cap: float) -> float | None:
        return None if share is None else min(share, cap)

    derived = mt.Derived(
        capped=capped,
        share="spend_1h / spend_1d",
        here="coalesce(by_shop_1d[shop], 0)",
        previous="recent_1d[2].shop",
        known="shop IN recent_1d.shop",
        best="top_1d[1].count",
        hour="hour(ts)",
        one="1",
    )
    pipeline = mt.Pipeline("p", [users, derived])
    rows = [{"user": "u", "shop": "a", "cap": "0.25"}, {"user": "new", "shop": "a", "cap": 1}]
    expected = [
        {"capped": 0.25, "share": 0.4, "here": 2, "previous": "b", "known": True, "best": 2, "hour": 2, "one": 1},
        dict.fromkeys(["capped", "share", "previous", "best"]) | {"here": 0, "known": False, "hour": 2, "one": 1},
    ]
    queries = [row | {"ts": 7200, "cap": float(row["cap"])} for row in rows]
    assert mt.simulate(pipeline, {"payments": EVENTS}, queries).select(derived.names()).to_dicts() == expected
    with mt.open(pipeline, tmp_path) as store:
        store.ingest("payments", EVENTS)
        assert store.get(rows, derived.names(), at="1970-01-01T02:00:00Z") == expected
        assert store.get(rows, ["one"]) == [{"one": 1}] * 2


@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        ("items * 2", {"items": "int"}),
        ("price * 2", {"price": "float"}),
        ("price > floor_price", {"price": "float", "floor_price": "float"}),
        ("channel = 'web'", {"channel": "str"}),
        ("if(vip, 1, 0)", {"vip": "bool"}),
        ("hour(opened)", {"opened": "datetime"}),
        ("coupon IS NULL", {"coupon": None}),
        ("spend_limit + 1", {"spend_limit": "int"}),
    ],
)
def test_a_query_column_gets_its_type_from_a_declaration_or_from_its_use(formula, columns):
    assert plan_of({"spend_limit": int}, x=formula).request(["x"]).columns == columns


def test_query_columns_of_types_that_do_not_go_together_are_an_input_error():
    request = plan_of(same="origin = target").request(["same"])
    assert request.derive_lists({"origin": ["a"], "target": ["a"]}, 1) == {"same": [True]}
    with pytest.raises(mt.InputError, match=r"feature 'same'.*not \(str, int\)"):
        request.derive_lists({"origin": ["a"], "target": [1]}, 1)


@pytest.mark.parametrize(
    ("derived", "message"),
    [
        ({"a": "b + 1", "b": "c + 1", "c": "a + spend_1h"}, "in the cycle a -> b -> c -> a"),
        ({"a": "spend_1hr / 2"}, "feature 'a': there is no feature 'spend_1hr'; did you mean 'spend_1h'?"),
        ({"a": "spend_30d / 2"}, "there is no feature 'spend_30d'"),
        ({"a": "spend / 2"}, "there is no feature 'spend'"),
        ({"a": "later_1d > 0"}, "'later_1d' is a label, which looks ahead and cannot feed a feature"),
        ({"a": "recent_1d[1].shp"}, "did you mean 'shop'?"),
        ({"a": "by_shop_1d[1]"}, "the categories of by_shop_1d are str"),
        ({"a": "lower(spend_1h)"}, "feature 'a': lower() takes (str), not (float)"),
        ({"a": "ts - ts"}, "take its epoch()"),
    ],
)
def test_a_mistaken_derived_value_is_refused_when_declared(derived, message):
    with pytest.raises(mt.DeclarationError) as raised:
        plan_of(**derived)
    assert message in str(raised.value)


def test_a_label_or_an_unknown_name_cannot_be_requested():
    with pytest.raises(mt.InputError, match="only simulate computes it"):
        plan_of().request(["later_1d"])
    with pytest.raises(mt.InputError, match="did you mean 'spend_1h'"):
        plan_of().request(["spend_1hr"])


@pytest.mark.parametrize("options", [{}, {"per": "c"}])
def test_the_declared_type_of_every_aggregate_is_the_one_that_it_gives(options):
    source = mt.Source("events", scenarios.SCHEMA, time="ts", unit="s")
    features = scenarios.features(mt, over=lambda m: ["1h"], **options)
    pipeline = mt.Pipeline("p", [source.by("k").aggregate(**features)])
    event = {"k": "a", "id": 1, "i": 1, "huge": 1, "x": 1.0, "s": "s", "c": "c", "w": 1, "b": True, "ts": 1}
    frame, plan = mt.simulate(pipeline, {"events": [event]}, [event | {"ts": 2}]), build(pipeline)
    assert {name: frame[name].dtype for name in plan.outputs} == {name: plan.dtype(name) for name in plan.outputs}
