"""`muntin plan` and `muntin dry-run`."""

import json
import random

import polars as pl
import pytest

import muntin as mt
from muntin.cli import main
from muntin.cli.fleet_jobs import connect
from muntin.planner import build
from muntin.topics.generations import Registry
from tests.support.kafka import create_topic, produce, unique

DECLARATION = """
import muntin as mt

payments = mt.Source("payments", {{"user": str, "amount": float, "status": str, "note": str}}, time="ts", unit="s")
paid = payments.where({condition!r}).derive(large="amount > 500")
users = paid.by("user").aggregate(
    spend=mt.sum("amount").over({windows}),
    large=mt.count(where="large").over(mt.Sliding("1d", step="1h")),
    kinds=mt.approx_distinct("amount").over("1d"),
)
pipeline = mt.Pipeline({name!r}, [users, mt.Derived(share="large_1d / kinds_1d")])
"""
EVENTS = [
    {"user": user, "amount": amount, "status": status, "note": "", "ts": time}
    for time, (user, amount, status) in enumerate([("u1", 7.5, "paid"), ("u2", 1.0, "failed"), (None, 900.0, "paid")])
]


@pytest.fixture
def declare(tmp_path):
    def write(windows="mt.Sliding('1h', step='1m')", condition="status = 'paid'", name="risk"):
        (tmp_path / "features.py").write_text(DECLARATION.format(windows=windows, condition=condition, name=name))
        return tmp_path / "features.py"

    return write


@pytest.fixture
def muntin(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main([str(each) for each in arguments])
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


def test_plan_shows_steps_states_default_steps_and_rules(declare, muntin):
    text = muntin("plan", declare())
    assert text.startswith("Pipeline risk: 4 features in 1 state\n")
    assert "reading user, amount, status\n    -> where status = 'paid'\n      -> state payments_by_user-" in text
    assert "kinds_1d  approx_distinct(amount, error=0.02) over sliding 1d, step 1h by user" in text
    assert "prune_columns      payments does not decode note" in text
    assert "prune_columns" not in muntin("plan", declare(), "--without", "prune_columns")
    assert "did you mean 'prune_columns'?" in muntin("plan", declare(), "--without", "prune_column", status=1)


def test_plan_as_json_gives_a_ceiling_only_for_bounded_state(declare, muntin):
    (bounded,) = json.loads(muntin("plan", declare(), "--json"))["states"]
    (exact,) = json.loads(muntin("plan", declare("'1h'"), "--json"))["states"]
    assert [each["name"] for each in bounded["features"]] == ["spend_1h", "large_1d", "kinds_1d"]
    assert bounded["entity_bytes"]["day"] < bounded["entity_bytes"]["minute"] < bounded["ceiling_bytes"]
    assert exact["ceiling_bytes"] is None


def test_plan_as_mermaid_keeps_users_text_as_text(declare, muntin):
    assert muntin("plan", declare(condition="""status = '"]<b>;'"""), "--mermaid").splitlines() == [
        "flowchart LR",
        '    n0(["payments"])',
        """    n1["where status = '#34;#93;#60;b#62;#59;'"]""",
        "    n0 --> n1",
        '    n2[("3 features by user")]',
        "    n1 --> n2",
        '    n3("share")',
        "    n2 --> n3",
    ]


def test_a_sample_gives_rate_keys_skew_and_a_forecast_near_the_later_state(declare, muntin, tmp_path):
    rng, day = random.Random(3), 86_400
    users = ["hot" if number % 4 == 0 else f"u{rng.randrange(200)}" for number in range(2 * day // 4)]
    amounts = [rng.uniform(0, 1000) for _ in users]
    events = pl.DataFrame({"user": users, "amount": amounts, "status": "paid", "note": "", "ts": range(0, 2 * day, 4)})
    events.filter(pl.col("ts") < day / 2).write_parquet(tmp_path / "sample.parquet")

    found = json.loads(muntin("plan", declare(), "--json", "--events", f"payments={tmp_path / 'sample.parquet'}"))
    sample = found["states"][0]["sample"]
    assert (sample["rows"], sample["keys"], sample["busiest_share"]) == (day // 8, 201, 0.25)
    assert sample["rows_per_second"] == pytest.approx(0.25, rel=0.001)
    assert found["sizing"]["partitions"] == 8
    with mt.open(mt.load(declare()), tmp_path / "state") as store:
        store.ingest("payments", events)
        assert found["sizing"]["memory_bytes"] == pytest.approx(store.engine.stats().bytes, rel=0.25)


def test_the_rows_of_closed_windows_are_measured_and_drawn_after_their_source(muntin, tmp_path):
    (tmp_path / "peaks.py").write_text(
        "import muntin as mt\nsales = mt.Source('sales', {'shop': str}, time='ts', unit='s')\n"
        "hours = mt.closed('hours', sales.by('shop').aggregate(n=mt.count().over(mt.Tumbling('1h'))))\n"
        "pipeline = mt.Pipeline('p', [hours.by('shop').aggregate(peak=mt.max('n_1h').over('7d'))])"
    )
    pl.DataFrame({"shop": "a", "ts": range(0, 36_001, 600)}).write_csv(tmp_path / "sales.csv")
    assert "sample: 10 rows" in muntin("plan", tmp_path / "peaks.py", "--events", f"sales={tmp_path / 'sales.csv'}")
    assert '    n1(["hours"])\n    n0 --> n1\n' in muntin("plan", tmp_path / "peaks.py", "--mermaid")


def test_plan_says_which_features_a_store_lacks_and_changes_nothing(declare, muntin, tmp_path):
    state = tmp_path / "state"
    assert "there is no store" in muntin("plan", declare(), "--state", state, status=1)
    with mt.open(mt.load(declare("'1d'")), state) as store:
        store.ingest("payments", EVENTS)
    assert "or --from-now: spend_7d\n" in muntin("plan", declare("'1h', '7d'"), "--state", state)
    assert "no replay is needed" in muntin("plan", declare("'1h'"), "--state", state)
    with mt.open(mt.load(declare("'1d'")), state) as store:
        assert store.get([{"user": "u1"}], ["spend_1d"], at="1970-01-01T12:00:00Z") == [{"spend_1d": 7.5}]


def test_plan_says_which_features_a_fleet_lacks(declare, muntin, broker):
    name = unique("plan")
    assert json.loads(muntin("plan", declare(name=name), "--broker", broker, "--json"))["needs_replay"] is None
    Registry(connect(broker), name).create(build(mt.load(declare("'1d'", name=name))), partitions=1)
    found = muntin("plan", declare("'1d', '7d'", name=name), "--broker", broker, "--json")
    assert json.loads(found)["needs_replay"] == ["spend_7d"]


def headings(text):
    return [line for line in text.splitlines() if line.endswith(("row", "rows"))]


def test_dry_run_shows_the_rows_after_each_step_and_writes_nothing(declare, muntin, tmp_path):
    pl.DataFrame(EVENTS).write_csv(tmp_path / "events.csv")
    file = declare()
    text = muntin("dry-run", file, "--events", f"payments={tmp_path / 'events.csv'}")
    (state,) = build(mt.load(file)).states
    assert headings(text) == [
        "read payments: 3 rows",
        "-> where status = 'paid': 2 rows",
        "-> -> derive amount > 500.0: 2 rows",
        f"-> -> -> state {state}: 1 row",
    ]
    assert "failed" in text.split("-> where")[0] and "failed" not in text.split("-> where")[1]
    assert {each.name for each in tmp_path.iterdir()} == {"events.csv", "features.py"}


def test_dry_run_takes_the_newest_events_of_a_live_topic(declare, muntin, broker):
    topic = create_topic(broker, unique("dry"))
    produce(broker, topic, EVENTS)
    text = muntin("dry-run", declare(), "--events", f"payments=kafka:{topic}", "--broker", broker, "--limit", 2)
    assert headings(text)[:2] == ["read payments: 2 rows", "-> where status = 'paid': 1 row"]
    assert "900.0" in text and "7.5" not in text
