import pytest

from examples.fraud import data, demo
from tests.support import oracle as o
from tests.support.scenarios import assert_agree


@pytest.fixture(scope="module")
def history():
    return data.history()


@pytest.fixture(scope="module")
def expect(history):
    def category(row):
        return o.version(history["merchants"], "merchant", row["merchant"], row["ts"])["category"]

    payments = history["payments"]
    paid = [row | {"category": category(row)} for row in payments if row["status"] == "paid"]
    attempts = o.Group(
        payments,
        "user",
        attempts=o.count().over("10m", "1d", o.Session(gap="15m")),
        declines=o.count(where=lambda row: row["status"] == "declined").over("1h"),
        idle=o.since_last().over(o.Lifetime()),
    )
    groups = [
        attempts,
        o.Group(
            paid,
            "user",
            spend=o.sum("amount").over("1h", o.Sliding("30d", step="1h"), o.Tumbling("1d", tz="Europe/Paris")),
            usual=o.mean("amount").over("30d"),
            spread=o.std("amount").over("30d"),
            by_category=o.sum("amount", per="category").over("7d"),
            known_device=o.contains("device", 100).over("30d"),
            recent=o.last(["merchant", "amount"], n=5).over("7d"),
        ),
        o.Group(payments, "device", device_users=o.distinct("user").over("1d")),
        o.Group(paid, "merchant", merchant_p95=o.quantile("amount", 0.95).over("30d")),
        o.Group(history["chargebacks"], "merchant", available="reported", merchant_chargebacks=o.count().over("30d")),
    ]

    def expect(row):
        payee = {f"payee_{name}": value for name, value in attempts.at({"user": row["payee"]}, row["ts"]).items()}
        own = {name: value for group in groups for name, value in group.at(row, row["ts"]).items()}
        return own | payee | {"category": category(row)}

    return expect


def test_the_training_set_agrees_with_the_oracle(history, expect):
    rows = demo.training_set(history).gather_every(29).to_dicts()
    assert_agree(rows, [expect(row) for row in rows], rows)


def test_live_scoring_agrees_with_the_oracle(history, expect):
    rows = demo.score_live(history)
    assert len(rows) >= 24
    assert_agree(rows, [expect(row) for row in rows], rows)


def test_the_demo_blocks_the_six_large_payments_that_follow_the_declines(capsys):
    demo.main()
    blocked = [line.split()[2:5] for line in capsys.readouterr().out.splitlines() if " block " in line]
    assert blocked == [["900.00", "from", f"u{user}:"] for user in range(6)]
