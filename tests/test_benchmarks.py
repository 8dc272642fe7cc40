"""The benchmarks' own checks can fail, and their report says what was measured."""

import importlib

import polars as pl
import pytest

from benchmarks.support import payments, report, suite
from benchmarks.support.rows import Figure, Row

EVENTS = pl.DataFrame({"ts": [0, 2 * payments.HOUR_MS], "user": "u1", "merchant": "m1", "amount": [5.0, 3.0]})
ROWS = [{"user": "u1", "merchant": "m1"}]


@pytest.mark.parametrize("name", suite.available())
def test_every_benchmark_imports_and_has_a_title(name):
    module = importlib.import_module(f"benchmarks.{name}")
    assert module.__doc__
    assert callable(module.measure)


def test_the_workload_is_repeatable_and_about_100_bytes_an_event():
    events = payments.events(1000)
    assert events.equals(payments.events(1000))
    assert 90 < len(payments.json_lines(events)) / events.height < 110


def test_a_wrong_feature_fails_the_check():
    right = {"user_count_1h": 1, "user_sum_1h": 3.0, "user_max_1h": 3.0, "user_mean_1h": 3.0}
    shape = {"keys": ["user"], "windows": {"1h": payments.HOUR_MS}}
    payments.check_features(EVENTS, ROWS, [right], **shape)
    with pytest.raises(AssertionError, match="user_sum_1h of u1 is None"):
        payments.check_features(EVENTS, ROWS, [right | {"user_sum_1h": None}], **shape)


def test_a_wrong_pane_fails_the_check():
    right = {"u1/0": [1, 5.0, 5.0], "u1/2": [1, 3.0, 3.0], "m1/0": [1, 5.0, 5.0], "m1/2": [1, 3.0, 3.0]}
    payments.check_panes(EVENTS, ROWS, right)
    with pytest.raises(AssertionError, match="the pane of m1 for hour 2 is 2"):
        payments.check_panes(EVENTS, ROWS, right | {"m1/2": [2, 6.0, 3.0]})


@pytest.mark.parametrize(
    ("ours", "theirs", "goal", "advantage", "met"),
    [
        (Figure(300, "events/s"), Figure(100, "events/s"), 3, 3, True),
        (Figure(200, "events/s"), Figure(100, "events/s"), 3, 2, False),
        (Figure(1, "s"), Figure(5, "s"), 5, 5, True),
        (Figure(10, "ms"), Figure(1, "ms"), 0.2, 0.1, False),
        (Figure(3, "s"), None, 2, None, False),
        (Figure(3, "events/s"), None, 2, None, True),
    ],
)
def test_more_is_better_for_a_rate_and_less_for_anything_else(ours, theirs, goal, advantage, met):
    row = Row("job", ours, "peer", theirs, goal)
    assert (row.advantage, row.met) == (advantage, met)


def test_running_one_benchmark_again_changes_only_its_rows(tmp_path, monkeypatch):
    page = tmp_path / "benchmarks.md"
    page.write_text("Before\n<!-- results -->\n<!-- end of results -->\nAfter\n")
    for name, path in {"PAGE": page, "RESULTS": tmp_path / "results", "IMAGES": tmp_path / "images"}.items():
        monkeypatch.setattr(report, name, path)

    report.save("kept", "Kept", [Row("Kept", Figure(1, "s"), goal=2)])
    for seconds in (4, 3):
        report.save("rerun", "Rerun", [Row("Rerun", Figure(seconds, "s"), goal=2)])
        report.publish(["kept", "rerun"])

    lines = page.read_text().splitlines()
    assert (lines[0], lines[-1]) == ("Before", "After")
    assert [line for line in lines if line.startswith("|")][2:] == [
        "| Kept | 1 s | 2 s, met |",
        "| Rerun | 3 s | 2 s, **missed** |",
    ]
