"""Users' Python functions in streams: their results, their failures and their identity."""

from functools import partial

import polars as pl
import pytest

import muntin as mt
from muntin.columns import TIME
from muntin.features.functions import FunctionError
from muntin.planner import build

events = mt.Source("events", {"v": int}, time="ts")
FRAME = pl.DataFrame({"v": [4, 0, 2, 0, 1], TIME: range(5), "__offset": range(10, 15)})


def plan_of(stream):
    return build(mt.Pipeline("p", [stream.by().aggregate(s=mt.sum("x").over("1h"))]))


def results(stream):
    (batch,) = plan_of(stream).flow("events", FRAME, carry=["__offset"]).batches.values()
    return batch.drop(TIME, "__offset").to_series().to_list()


def inverse(v) -> float | None:
    return 1 / v


def test_a_function_takes_rows_series_or_a_frame():
    def doubled(frame):
        return frame.with_columns(x=pl.col("v") * 2)

    assert results(events.derive(x=mt.function(lambda v: v * 2, returns=int))) == [8, 0, 4, 0, 2]
    assert results(events.derive(x=mt.function(lambda v: v * 2, returns=float, batch=True))) == [8, 0, 4, 0, 2]
    assert results(events.transform(doubled, {"x": int})) == [8, 0, 4, 0, 2]


def test_a_result_that_is_not_finite_is_null():
    assert results(events.derive(x=mt.function(inverse, batch=True))) == [0.25, None, 0.5, None, 1.0]


def test_an_exception_names_the_function_and_finds_every_bad_record():
    with pytest.raises(FunctionError) as raised:
        results(events.derive(x=inverse))
    message = "the function 'inverse' failed with ZeroDivisionError: division by zero, on the record {'v': 0}"
    assert str(raised.value) == message
    assert list(raised.value.failures()) == [({"__offset": 11}, message), ({"__offset": 13}, message)]


def test_a_function_never_sees_a_record_that_was_filtered_out_before_it():
    assert results(events.where("v <> 0").derive(x=inverse)) == [0.25, 0.5, 1.0]
    assert results(events.where("v < 0").derive(x=inverse)) == []


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda frame: frame.filter(pl.col("v") > 0).rename({"v": "x"}), "it returned 0 rows for 1"),
        (lambda frame: frame.select(x=pl.col("v") / 2), "it returned float values where int was declared"),
        (lambda frame: frame, '"x" not found'),
        (lambda frame: None, "not a Polars frame"),
    ],
)
def test_a_result_of_the_wrong_shape_is_an_error_and_not_a_guess(function, cause):
    with pytest.raises(FunctionError, match=cause):
        results(events.transform(function, {"x": int}))


def test_a_function_needs_a_return_type_and_known_parameters():
    with pytest.raises(mt.DeclarationError, match="column 'x': '<lambda>' has no return type"):
        events.derive(x=lambda v: v)
    with pytest.raises(mt.DeclarationError, match="there is no column 'vv'; did you mean 'v'"):
        events.derive(x=mt.function(lambda vv: vv, returns=int))


def test_a_function_is_another_when_its_code_changes_but_not_its_comments(tmp_path):
    def measure(body, factor=2, version=1):
        (tmp_path / "f.py").write_text(
            f"import muntin as mt\nFACTOR = {factor}\ndef f(v) -> int:\n    {body}\n"
            f"s = mt.Source('s', {{'v': int}}, time='ts').derive(x=mt.function(f, version={version}))\n"
            "pipeline = mt.Pipeline('p', [s.by().aggregate(s=mt.sum('x').over('1h'))])"
        )
        return build(mt.load(tmp_path / "f.py")).features["s_1h"].measure

    first = measure("return v * FACTOR")
    assert measure("'Doubles.'\n    return v*FACTOR  # twice") == first
    others = [measure("return v + FACTOR"), measure("return v * FACTOR", 3), measure("return v * FACTOR", version=2)]
    assert len({first, *others}) == 4


def test_lambdas_on_one_line_are_told_apart():
    plus, minus = mt.function(lambda v: v + 1, returns=int), mt.function(lambda v: v - 1, returns=int)
    assert results(events.derive(a=plus, b=minus, x="a * b")) == [15, -1, 3, -1, 0]


def test_two_functions_that_only_their_closures_tell_apart_are_refused():
    def looking_up(table):
        return mt.function(lambda v: table[v], returns=int)

    with pytest.raises(mt.DeclarationError, match="cannot be told apart"):
        plan_of(events.derive(a=looking_up({}), b=looking_up({1: 2}), x="a + b"))
    with pytest.raises(mt.DeclarationError, match="cannot be told apart"):
        count = events.by().aggregate(n=mt.count().over("1h"))
        mt.Pipeline("p", [count, mt.Derived(a=looking_up({}), b=looking_up({1: 2}))])


def test_an_exception_in_a_custom_aggregate_names_it_and_the_value():
    harmonic = mt.custom("harmonic", lift=inverse, merge=lambda a, b: a + b, finish=inverse, returns=float)
    pipeline = mt.Pipeline("p", [events.by().aggregate(h=harmonic("v").over("1h"))])
    with pytest.raises(mt.MuntinError, match=r"lift of harmonic.* failed on 0: ZeroDivisionError"):
        mt.simulate(pipeline, {"events": [{"v": 0, "ts": "2025-01-01"}]}, [{"ts": "2025-01-01T00:01:00"}])


@pytest.mark.parametrize("events_each", [3, 3000])
def test_a_custom_merge_that_fails_for_one_entity_costs_only_the_reads_of_it(tmp_path, events_each):
    def add(a, b):
        assert 13 not in (a, b)
        return a + b

    source = mt.Source("events", {"user": str, "v": int}, time="ts", unit="s")
    total = mt.custom("total", lift=int, merge=add, finish=int, returns=int)
    pipeline = mt.Pipeline("p", [source.by("user").aggregate(total=total("v").over(mt.Lifetime()))])
    with mt.open(pipeline, tmp_path) as store:
        store.ingest("events", [{"user": "unlucky", "v": 13, "ts": 0}])
        for hour in range(1, 9):
            users = ["unlucky", "other"] * events_each
            store.ingest("events", [{"user": user, "v": 2, "ts": 3600 * hour} for user in users])
            store.merge()
        assert store.engine.compact(fully=True)
        assert store.get([{"user": "other"}]) == [{"total_all": 16 * events_each}]
        with pytest.raises(mt.MuntinError, match=r"merge of total.* failed on .*13"):
            store.get([{"user": "unlucky"}])


WRAPPED = {
    "keyword default": "def f(v, *, k=NUMBER): return v * k",
    "tuple default": "def f(v, ks=(1, NUMBER)): return v in ks",
    "partial's argument": "f = functools.partial(lambda k, v: v * k, k=NUMBER)",
    "partial's body": "f = functools.partial(lambda k, v: v * k * NUMBER, 5)",
    "global in a generator": "K = NUMBER\ndef f(v): return sum(K * it for it in range(v))",
    "cached": "@functools.cache\ndef f(v): return v * NUMBER",
    "decorated": "def g(v): return v * NUMBER\nf = functools.wraps(g)(lambda v: g(v))",
    "method": "class C:\n def m(self, v): return v * NUMBER\nf = C().m",
    "callable object": "class C:\n def __call__(self, v): return v * NUMBER\nf = C()",
}


@pytest.mark.parametrize("text", WRAPPED.values(), ids=WRAPPED)
def test_an_edit_is_seen_wherever_the_function_keeps_it(tmp_path, text):
    def measure(number, name):
        (tmp_path / name).write_text(
            f"import functools, muntin as mt\n{text.replace('NUMBER', number)}\n"
            "s = mt.Source('s', {'v': int}, time='ts').derive(x=mt.function(f, returns=int))\n"
            "pipeline = mt.Pipeline('p', [s.by().aggregate(s=mt.sum('x').over('1h'))])"
        )
        return build(mt.load(tmp_path / name)).features["s_1h"].measure

    assert measure("2", "a.py") == measure("2", "b.py") != measure("3", "c.py")


def test_a_function_may_call_one_that_is_defined_after_it_is_declared():
    stream = events.derive(x=mt.function(lambda v: later(v), returns=int))

    def later(v):
        return -v

    assert results(stream) == [-4, 0, -2, 0, -1]


def test_parameters_may_be_keywords_only():
    def scaled(k, *, v) -> int:
        return k * v

    assert results(events.derive(k="v + 1", x=scaled)) == [20, 0, 6, 0, 2]
    assert results(events.derive(x=partial(scaled, k=3))) == [12, 0, 6, 0, 3]


def test_one_function_declared_with_two_types_gives_each():
    def size(v):
        return abs(v)

    stream = events.derive(a=mt.function(size, returns=int), b=mt.function(size, returns=float))
    group = stream.by().aggregate(a=mt.max("a").over("1h"), b=mt.max("b").over("1h"))
    given = {"events": [{"v": -3, "ts": "2025-01-01"}]}
    frame = mt.simulate(mt.Pipeline("p", [group]), given, [{"ts": "2025-01-01T00:01:00"}]).drop("ts")
    assert (frame.dtypes, frame.row(0)) == ([pl.Int64, pl.Float64], (3, 3.0))
