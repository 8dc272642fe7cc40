"""What a declaration comes to, and what a mistaken one is told."""

import subprocess
import sys

import pytest

import muntin as mt
from muntin.features.measures import Span
from muntin.planner import build

HOUR = 3_600_000_000
SCHEMA = {"user": str, "shop": int, "amount": float, "status": str, "tags": list[str]}
payments = mt.Source("payments", SCHEMA, time="ts", unit="ms")
shops = mt.Dimension("shops", "shop", {"shop": int, "city": str}, time="ts")
users = payments.by("user").aggregate(spend=mt.sum("amount").over("1h", "7d"))


def declare(**aggregates):
    return mt.Pipeline("p", [payments.by("user").aggregate(**aggregates)])


def test_a_feature_is_named_after_its_window():
    windows = ["90m", mt.Hopping("1w", "1d"), mt.Tumbling("1mo"), mt.Session("5m"), mt.Lifetime(), mt.Ahead("2d")]
    pipeline = declare(n=mt.count().over(*windows, mt.Sliding("7d", offset="30d", name="before")))
    assert build(pipeline).outputs == ("n_90m", "n_1w", "n_1mo", "n_session", "n_all", "n_before")
    assert build(pipeline).labels == ("n_2d",)
    assert build(pipeline, labels=True).features["n_2d"].measure.span == Span("ahead", 48 * HOUR)


@pytest.mark.parametrize(
    ("window", "step"),
    [("10s", 10**6), ("23m", 10**6), ("24m", HOUR // 60), ("1d", HOUR), ("23d", HOUR), ("30d", 24 * HOUR)],
)
def test_a_sketch_gets_the_largest_step_that_fits_24_times(window, step):
    plan = build(declare(rough=mt.approx_distinct("shop").over(window), exact=mt.distinct("shop").over(window)))
    assert [feature.measure.span.step for feature in plan.features.values()] == [step, 1]


def test_descriptions_reach_every_window_and_role():
    described = users.describe(spend="Money spent", spend_7d="A week's money")
    derived = mt.Derived(half="spend_1h / 2").describe(half="Half of it")
    plan = build(mt.Pipeline("p", [described.role("payee"), users, derived, shops.describe(city="Where it is")]))
    assert plan.descriptions == {
        "payee_spend_1h": "Money spent",
        "payee_spend_7d": "A week's money",
        "spend_1h": "",
        "spend_7d": "",
        "half": "Half of it",
        "city": "Where it is",
    }


def test_a_role_reads_the_same_state_through_other_columns():
    group = payments.by("user").aggregate(seen=mt.contains("shop", 100).over("1d"))
    plan = build(mt.Pipeline("p", [group, group.role("payee", user="to", shop="to_shop")]))
    assert len(plan.states) == 1
    assert plan.request(["payee_seen_1d"]).columns == {"to": "str", "to_shop": "int"}


MISTAKES = [
    (
        lambda: declare(spend=mt.sum("amont").over("1h")),
        "feature 'spend': there is no column 'amont'; did you mean 'amount'?",
    ),
    (
        lambda: declare(n=mt.count(where="stats = 'x'").over("1h")),
        "feature 'n': there is no column 'stats'; did you mean",
    ),
    (lambda: declare(n=mt.count(where="amount").over("1h")), "feature 'n': a condition must be true or false"),
    (lambda: declare(n=mt.count(wehre="true")), "did you mean 'where'?"),
    (lambda: declare(s=mt.sum("status").over("1h")), "feature 's': sum() needs a number, but 'status' is str"),
    (lambda: declare(s=mt.sum(["amount", "shop"]).over("1h")), "only first() and last() take a list"),
    (lambda: declare(s=mt.sum(5).over("1h")), "feature 's': an expression is SQL text"),
    (lambda: declare(s=mt.sum("ts - ts").over("1h")), "take its epoch()"),
    (lambda: declare(d=mt.distinct("tags").over("1h")), "explode it first"),
    (lambda: declare(n=mt.count(per="tags").over("1h")), "per= needs single values"),
    (lambda: declare(n=mt.count()), "feature 'n': it has no window"),
    (lambda: declare(n=mt.count), "feature 'n': expected an aggregate"),
    (lambda: declare(n=mt.count().over("1 hour")), "feature 'n': '1 hour' is not a duration"),
    (lambda: declare(n=mt.count().over("0s")), "longer than zero"),
    (lambda: declare(n=mt.count().over("99999w")), "limit of 100 years"),
    (lambda: declare(n=mt.count().over("1d", mt.Tumbling("1d"))), "feature 'n_1d': there are two of that name"),
    (lambda: declare(r=mt.last("shop", n=0).over("1h")), "feature 'r': n must be a whole number from 1 to 100,000"),
    (lambda: declare(r=mt.top_k("shop", 10**6).over("1h")), "k must be a whole number from 1 to 100,000"),
    (lambda: declare(q=mt.quantile("amount", 99).over("1h")), "q must be a number from 0 to 1, not 99"),
    (lambda: declare(q=mt.quantile("amount", []).over("1h")), "q must be a number"),
    (lambda: declare(u=mt.approx_distinct("shop", error=2).over("1h")), "error must be a number from 0.001 to 0.5"),
    (lambda: declare(f=mt.frequency("shop + 1").over("1h")), "takes the name of a column"),
    (lambda: declare(f=mt.top_k("shop", 3, weight="status").over("1h")), "weight= needs a number"),
    (lambda: declare(s=mt.since_last().over(mt.Ahead("1h"))), "measures age"),
    (lambda: mt.Tumbling("1d", tz="Asia/Shangai"), "Asia/Shanghai"),
    (lambda: mt.count(per=["shop", "status"]), "per= takes one column"),
    (lambda: mt.Session("2d"), "raise limit="),
    (lambda: mt.Source("s", SCHEMA), "time= names the column"),
    (lambda: mt.Source("s s", SCHEMA, time="ts"), "not the name of a Kafka topic"),
    (lambda: mt.Source("s", SCHEMA, time="ts", partitioned_by="usr"), "did you mean 'user'?"),
    (lambda: mt.Dimension("d", True, SCHEMA, time="ts"), "key=: a column is named by text, not by True"),
    (lambda: mt.Source(SCHEMA, SCHEMA, time="ts", topic="t"), "takes its name first"),
    (lambda: mt.Source("s", SCHEMA, time="ts", key="user"), "key= is for a Dimension"),
    (lambda: mt.Source("s", SCHEMA, time="ts", fields={1: "a"}), "a column is named by text, not by 1"),
    (lambda: mt.Source("s", SCHEMA, time="ts", message="Payment"), "message= is a class that protoc generated"),
    (lambda: payments.join(shops, prefix=None), "prefix= takes text"),
    (lambda: mt.last("shop", n=2, distinct="false"), "distinct= is true or false"),
    (lambda: users.publish("out", sketches="no"), "sketches= is true or false"),
    (lambda: mt.function(lambda shop: shop, returns=int, batch="no"), "batch= is true or false"),
    (lambda: mt.function(lambda shop: shop, returns=int, version=object()), "version= is a whole number or text"),
    (lambda: mt.custom(None, lift=abs, merge=max, finish=abs, returns=int), "None cannot be a name"),
    (lambda: mt.Pipeline("p", [users], request=["credit"]), "request= maps columns to their types"),
    (lambda: payments.by("usr"), "did you mean 'user'?"),
    (lambda: payments.by("tags"), "a key needs single values"),
    (lambda: payments.derive(late="ts > now()"), "column 'late': now() is refused"),
    (lambda: payments.derive(__time="1"), "cannot be a name"),
    (lambda: payments.explode("status"), "it needs a list"),
    (lambda: payments.join(shops, on="user"), "'user' is str, but the dimension's key 'shop' is int"),
    (lambda: payments.join(shops).join(shops), "already has a column 'city'; give a prefix="),
    (lambda: mt.union(payments, payments.derive(shop="user")), "'shop' is both int and str"),
    (lambda: users.role("payee", usr="to"), "did you mean 'user'?"),
    (lambda: users.describe(spent="x"), "did you mean 'spend'?"),
    (lambda: mt.Pipeline("my risk", [users]), "letters, digits"),
    (lambda: mt.Pipeline("p", []), "at least one aggregate"),
    (lambda: mt.Pipeline("p", [payments]), "a stream has no features yet"),
    (lambda: mt.Pipeline("p", [users, mt.Derived(user="spend_1h")]), "read a query column of that name"),
    (lambda: mt.Pipeline("p", [users, shops.role("s", shop="user")]), "reads the query's 'user' as int"),
    (lambda: mt.Pipeline("p", [users.isolate("a"), users.isolate("b").role("x")]), "give both one name"),
    (lambda: mt.Pipeline("p", [users.publish("payments")]), "the source 'payments' reads that topic"),
    (lambda: mt.Pipeline("p", [users.publish("out").publish("out")]), "another publication writes to"),
    (lambda: mt.Pipeline("p", [users, mt.Dimension("payments", "shop", SCHEMA, time="ts")]), "declared twice"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[message[:40] for _, message in MISTAKES])
def test_a_mistake_is_told_with_its_cause(mistake, message):
    with pytest.raises(mt.DeclarationError) as raised:
        mistake()
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import muntin as mt\n\nmt.Sliding('1x')", "features.py, line 3: '1x' is not a duration"),
        (
            "import muntin as mt\nmt.Slidng",
            "line 2: AttributeError: module 'muntin' has no attribute 'Slidng'; did you",
        ),
        ("x = 1\ndef (", "features.py, line 2: invalid syntax"),
        ("x = 1", "does not define `pipeline`"),
        (None, "cannot read"),
    ],
)
def test_a_mistake_in_a_file_is_told_with_its_line(tmp_path, text, message):
    if text:
        (tmp_path / "features.py").write_text(text)
    with pytest.raises(mt.DeclarationError) as raised:
        mt.load(tmp_path / "features.py")
    assert message in str(raised.value)


def test_importing_muntin_loads_no_heavy_library():
    check = "import sys, muntin; print(sorted({'polars', 'numba', 'numpy', 'sqlglot'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_every_exported_name_exists():
    assert all(callable(getattr(mt, name)) for name in mt.__all__)


@pytest.mark.parametrize(
    ("length", "tz", "warned"),
    [("6h", "Asia/Kolkata", 1), ("2h", "Europe/London", 1), ("1h", "Asia/Shanghai", 0), ("1d", "Asia/Kolkata", 0)],
)
def test_a_zone_that_a_period_would_not_follow_is_pointed_out(caplog, length, tz, warned):
    mt.Tumbling(length, tz=tz)
    assert caplog.text.count("only whole days follow") == warned
