"""Make training data for a fraud model, then score the last hour's payments as they happen.

python -m examples.fraud.demo
"""

import tempfile
from datetime import timedelta

import polars as pl

import muntin as mt
from examples.fraud import data
from examples.fraud.features import pipeline

LIVE_FROM = data.END - timedelta(hours=1)


def training_set(history: dict[str, list[dict]]) -> pl.DataFrame:
    """Each payment is its own query, and an event at exactly the query's time is never counted."""
    return mt.simulate(pipeline, events=history, queries=history["payments"])


def score_live(history: dict[str, list[dict]]) -> list[dict]:
    """Each payment of the last hour with its features, read just before the payment is taken in."""
    scored = []
    with tempfile.TemporaryDirectory() as state, mt.open(pipeline, state) as store:
        for source, rows in history.items():
            store.ingest(source, [row for row in rows if row["ts"] < LIVE_FROM])
        for payment in history["payments"]:
            if payment["ts"] >= LIVE_FROM:
                scored.append(payment | store.get([payment], at=payment["ts"])[0])
                store.ingest("payments", [payment])
    return scored


def main() -> None:
    history = data.history()
    training = training_set(history)
    print(f"Training set: {training.height:,} payments, {training.width} columns. Means by label:")
    print(training.group_by("fraud").agg(pl.mean("declines_1h", "device_users_1d", "surprise")).sort("fraud"))
    for row in score_live(history):
        if row["card_testing"]:
            print(
                f"{row['ts']:%H:%M} block {row['amount']:.2f} from {row['user']}: {row['declines_1h']} declines in an "
                f"hour, {row['device_users_1d']} users on its device, {row['surprise']:.0f} deviations above the usual"
            )


if __name__ == "__main__":
    main()
