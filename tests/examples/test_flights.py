from datetime import UTC, datetime

import polars as pl
import pytest

from examples.flights import data, demo
from tests.support.flights import expectation
from tests.support.scenarios import assert_agree


@pytest.fixture(scope="module")
def flights():
    return data.read_flights()


def test_every_flight_is_a_query_and_every_one_that_left_is_an_event(flights):
    assert data.predictions(flights).height == 336_776
    assert data.predictions(flights)["label_cancelled"].sum() == 8_255
    assert data.departures(flights).height == 336_776 - 8_255


def test_times_follow_the_clocks_of_new_york(flights):
    assert flights["left"].min() == datetime(2013, 1, 1, 10, 17, tzinfo=UTC)  # 05:17 in winter
    assert flights["left"].max() == datetime(2014, 1, 1, 5, 26, tzinfo=UTC)  # delayed into the next year
    midnights = flights["left"].dt.convert_time_zone("America/New_York").dt.strftime("%H%M") == "0000"
    assert midnights.sum() == 29  # written 2400 in the data, in summer and in winter


def test_no_flight_has_left_when_it_is_asked_about(flights):
    assert (data.predictions(flights)["ts"] < flights["left"]).all()


def test_the_demo_writes_a_training_set_that_agrees_with_the_oracle_and_the_store(flights, tmp_path, capsys):
    demo.main(tmp_path)
    assert "≠" not in capsys.readouterr().out
    training = pl.read_parquet(tmp_path / "training.parquet")
    assert training.select(data.predictions(flights).columns).equals(data.predictions(flights))

    early = pl.col("ts") < datetime(2013, 2, 10, tzinfo=UTC)
    expect = expectation(data.departures(flights).filter(early).to_dicts())
    rows = training.filter(early).sample(25, seed=1).to_dicts()
    assert_agree(rows, [expect(row, row["ts"]) for row in rows], rows)
