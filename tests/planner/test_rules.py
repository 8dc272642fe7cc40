"""Each rule alone, and then the law for all of them: no rule changes a value."""

import random

import polars as pl
import pytest

import muntin as mt
from muntin.columns import TIME
from muntin.planner import build
from muntin.planner.rules import RULES, spell_step
from muntin.planner.sharing import firings
from muntin.planner.tree import Emit
from muntin.replay.history import History
from muntin.state.keys import Keys
from muntin.state.sweep import sweep

SCHEMA = {"k": str, "j": int, "v": int, "x": float, "a": bool, "b": bool, "tags": list[int]}
events = mt.Source("events", SCHEMA, time="ts", unit="s")
others = mt.Source("others", SCHEMA, time="ts", unit="s", id="v")
tiers = mt.Dimension("tiers", "j", {"j": int, "tier": int, "note": str}, time="ts", unit="s")


def counted(stream, name="n", key="k", **options):
    return stream.by(key).aggregate(**{name: mt.count(**options).over("1h")})


def alone(rule, *groups):
    """The plan with one rule on, once it is seen to fire there and not when it is off."""
    pipeline = mt.Pipeline("p", groups)
    plan = build(pipeline, off=set(RULES) - {rule})
    assert {firing.rule for firing in plan.firings} == {rule}
    assert not build(pipeline, off=RULES).firings
    return plan


def outline(forest):
    """Steps as nested lists, with each state as a full stop."""
    return ["." if isinstance(it.step, Emit) else [spell_step(it.step), *outline(it.children)] for it in forest]


def test_normalize_makes_two_spellings_one_computation():
    one, two = counted(events, where="a AND v > 1"), counted(events, "m", where="1 < v and a")
    assert len({it.measure for it in alone("normalize", one, two).features.values()}) == 1


def test_share_state_gives_one_stream_and_key_one_state():
    groups = counted(events), counted(events.derive(y="x + 1"), "m", where="y > 0"), counted(events, "o", key="j")
    states = [feature.state for feature in alone("share_state", *groups).features.values()]
    assert states[0] == states[1] != states[2]


def test_infer_filter_drops_events_that_no_aggregate_takes():
    group = events.by("k").aggregate(n=mt.count(where="a and b").over("1h"), m=mt.count(where="a and v = 1").over("1h"))
    plan = build(mt.Pipeline("p", [group]))
    assert outline(plan.steps["events"]) == [["where a and (b or (v = 1))", "."]]
    assert outline(alone("infer_filter", counted(events, where="a")).steps["events"]) == [["where a", "."]]


@pytest.mark.parametrize(
    "group",
    [
        events.by("k").aggregate(n=mt.count(where="a").over("1h"), all=mt.count().over("1h")),
        events.by("k").aggregate(n=mt.count(where="a").over(mt.Session("5m"))),
        events.by("k").aggregate(n=mt.count(where="a").over(mt.Ahead("5m"))),
        counted(others, where="a"),
    ],
    ids=["unfiltered", "session", "label", "ids"],
)
def test_no_filter_is_inferred_where_other_events_matter(group):
    (steps,) = build(mt.Pipeline("p", [group]), labels=True).steps.values()
    assert outline(steps) == ["."]


def test_reuse_prefixes_runs_common_steps_and_conditions_once():
    groups = counted(events.where("a and b")), counted(events.where("a").explode("tags"), "m")
    assert outline(alone("reuse_prefixes", *groups).steps["events"]) == [
        ["where a", ["where b", "."], ["explode tags", "."]]
    ]


def test_remove_unread_drops_joins_calls_and_columns_that_feed_nothing():
    stream = events.join(tiers).transform(print, {"z": int}).derive(y="x + 1", w="v + 1")
    plan = alone("remove_unread", counted(stream, where="w > 0"))
    assert outline(plan.steps["events"]) == [["derive v + 1", "."]]
    assert plan.joins("events") == ()


def test_push_filters_moves_what_it_can_before_a_join():
    plan = alone("push_filters", counted(events.join(tiers).where("a and tier = 1")))
    assert outline(plan.steps["events"]) == [["where a", ["join tiers on j", ["where tiers.tier[j] = 1", "."]]]]


def test_a_filter_is_not_pushed_into_a_join_that_another_stream_shares():
    joined = events.join(tiers)
    plan = build(mt.Pipeline("p", [counted(joined.where("a"), key="tier"), counted(joined, "m", key="tier")]))
    assert outline(plan.steps["events"]) == [["join tiers on j", ["where a", "."], "."]]


def test_merge_steps_joins_filters_and_derived_columns_in_a_row():
    stream = events.derive(y="x + 1").derive(w="v + 1").where("y > 0").where("w > 0").derive(z="v * 2")
    assert outline(alone("merge_steps", counted(stream)).steps["events"]) == [
        ["derive x + 1, v + 1", ["where (v + 1) > 0 and (x + 1) > 0", "."]]
    ]


def test_prune_columns_decodes_only_what_is_read():
    assert alone("prune_columns", counted(events.where("v > 0"))).columns("events") == ("k", "v")


def fired(*groups):
    found = {}
    for rule, detail in firings(build(mt.Pipeline("p", groups), off=["prune_columns", "merge_steps"])):
        found.setdefault(rule, []).append(detail.rpartition(": ")[2])
    return found


def test_the_engines_sharing_is_reported():
    windows = "1h", mt.Sliding("1d", step="1m"), mt.Sliding("30d", step="1h")
    rules = fired(events.by("k").aggregate(s=mt.sum("x").over(*windows), m=mt.mean("x").over("1h")))
    assert rules["merge_windows"] == ["3 windows share the panes of 2 accumulators"]
    assert rules["cascade_panes"] == ["with age, rows become 1m panes, then 1h panes"]
    assert rules["share_accumulators"] == ["2 aggregates share float_sum(x)"]
    assert fired(counted(events)) == {}


def test_deployment_rules_fire_only_where_they_change_what_runs():
    keyed = mt.Source("keyed", SCHEMA, time="ts", partitioned_by="k")
    assert fired(counted(keyed)).keys() == {"skip_shuffle"}
    assert fired(counted(keyed.derive(k="lower(k)"))) == {}
    assert fired(counted(events), counted(events, "m", key="j")).keys() == {"read_once"}
    assert fired(counted(events), counted(events, "m", key="j").isolate("hot")).keys() == {"isolate"}


def test_a_states_identity_is_its_stream_and_key_however_they_are_spelled():
    def state(stream, *keys, **options):
        return set(build(mt.Pipeline("p", [stream.by(*keys).aggregate(n=mt.count(**options).over("1h"))])).states)

    first = state(events.where("a and v > 1"), "k", "j")
    assert first == {"events_by_j_k-7ebd1ea6f59b"}, "stored state would be lost"
    assert first == state(events.derive(many="1 < v").where("many").where("a"), "j", "k", where="b")
    assert first != state(events.where("a and v > 2"), "k", "j")
    assert state(mt.union(events, others), "k") == state(mt.union(others, events), "k")


def test_a_stream_of_hundreds_of_steps_is_planned():
    stream = events
    for number in range(400):
        stream = stream.derive(**{f"c{number}": f"v + {number}"}).where(f"c{number} <> 399")
    plan = build(mt.Pipeline("p", [counted(stream)]))
    flowed = plan.flow("events", pl.DataFrame({"k": ["a", "b", None], "v": [5, 400, 401], TIME: 0}))
    assert ([len(each) for each in flowed.batches.values()], flowed.filtered, flowed.null_keys) == ([1], 1, 1)


def test_an_explode_does_not_copy_its_list_to_each_element():
    group = events.explode("tags", into="tag").by("tag").aggregate(share=mt.sum("1 / len(tags)").over("1h"))
    frame, sizes = pl.DataFrame({"tags": [list(range(2000))], TIME: 0}), []
    plan = build(mt.Pipeline("p", [group]))
    (batch,) = plan.flow("events", frame, watch=lambda _, rows: sizes.append(rows.estimated_size())).batches.values()
    assert batch["1 / length(tags)"].to_list() == [1 / 2000] * 2000
    assert max(sizes) < 2000 * 100


def halved(v) -> int | None:
    return None if v is None else v // 2


def random_condition(rng, stream):
    numbers = [name for name, kind in stream.schema.items() if kind in ("int", "float")]
    simple = ["a", "b", "not a", "{} > 1", "1 < {}", "not {} <= 1", "{} in (0, 2, 3)", "{} is not null", "{} <> j"]
    terms = [rng.choice(simple).format(rng.choice(numbers)) for _ in range(rng.choice([1, 1, 2, 3]))]
    return rng.choice([" and ", " or ", " AND "]).join(terms)


def random_step(rng, stream, streams):
    whole = [name for name, kind in stream.schema.items() if kind == "int"]
    one, other, new = rng.choice(whole), rng.choice(whole), f"c{len(stream.schema)}"
    return rng.choice(
        [
            lambda: stream.where(random_condition(rng, stream)),
            lambda: stream.where(random_condition(rng, stream)),
            lambda: stream.derive(**{rng.choice([new, "v", "j"]): f"{one} {rng.choice('+-%')} {other}"}),
            lambda: stream.derive(a=random_condition(rng, stream), x=f"x / {one} + len(tags)"),
            lambda: stream.derive(**{new: halved}),
            lambda: stream.explode("tags", into=new),
            lambda: stream.join(tiers, on=one, prefix=new),
            lambda: mt.union(stream, rng.choice(streams)),
        ]
    )()


def random_pipeline(rng):
    streams = [events, events, others]
    for _ in range(9):
        streams.append(random_step(rng, rng.choice(streams[-4:]), streams))
    groups = []
    for number in range(5):
        stream = rng.choice(streams[-6:])
        filtered = rng.random() < 0.5
        features = {}
        for name in "pq":
            where = random_condition(rng, stream) if filtered else None
            value = rng.choice([name for name, kind in stream.schema.items() if kind in ("int", "float")])
            window = rng.choice(["20s", "20s", mt.Hopping("30s", "10s"), mt.Session("3s")])
            features[f"{name}{number}"] = rng.choice([mt.count, mt.max, mt.min])(value, where=where).over(window)
        groups.append(stream.by(*rng.choice([["k"], ["k"], ["j"], []])).aggregate(**features))
    if rng.random() < 0.5:
        groups.append(counted(rng.choice(streams), "sharded", "v").shard(rng.randint(2, 4)))
    return mt.Pipeline("p", groups)


def random_rows(rng):
    def number():
        return rng.choice([None, 0, 1, 2, 3])

    def flag():
        return rng.choice([True, True, False, None])

    def event():
        row = {"k": rng.choice(["a", "b", None]), "j": number(), "v": number(), "x": rng.choice([None, 0.5, 2.0])}
        tags = rng.choice([None, [], [number() for _ in range(3)]])
        return row | {"a": flag(), "b": flag(), "tags": tags, "ts": rng.randrange(60)}

    versions = [{"j": rng.randrange(4), "tier": number(), "note": "", "ts": time} for time in range(0, 60, 5)]
    return {"events": [event() for _ in range(80)], "others": [event() for _ in range(80)], "tiers": versions}


QUERIES = pl.DataFrame({"k": ["a", "b"] * 10, "j": [0, 1, 2, 3] * 5, TIME: range(3_000_000, 63_000_000, 3_000_000)})
QUERIES = QUERIES.with_columns(v="j")


def values(plan, rows):
    batches = {}
    for chunk in History(plan, {name: rows[name] for name in plan.sources}).batches():
        batches |= {state: [*batches.get(state, []), batch] for state, batch in chunk.items()}
    found = {}
    for name, feature in plan.features.items():
        spec = plan.states[feature.state]
        keys = Keys.from_rows([tuple(row[part] for part in feature.keys) for row in QUERIES.to_dicts()], spec.key_types)
        (column,) = sweep(spec, [feature.measure], pl.concat(batches[spec.id]), keys, QUERIES[TIME].to_numpy())
        found[name] = column.to_list()
    return found


def test_any_pipeline_has_the_same_values_with_any_rules_on_or_off():
    rules_seen, with_values = set(), 0
    for seed in range(25):
        rng = random.Random(seed)
        pipeline, rows = random_pipeline(rng), random_rows(rng)
        expected = values(build(pipeline, off=RULES), rows)
        for off in ((), rng.sample(RULES, 3)):
            assert values(build(pipeline, off=off), rows) == expected, (seed, off)
        rules_seen |= {firing.rule for firing in build(pipeline).firings}
        with_values += sum(len(set(column)) > 1 for column in expected.values())
    assert rules_seen == set(RULES)
    assert with_values > 25 * 10 / 2
