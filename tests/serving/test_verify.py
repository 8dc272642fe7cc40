import json
import os
import stat
import threading

import pytest

import muntin as mt
from muntin.cli import main
from muntin.cli.serve import http_settings
from muntin.errors import InputError
from muntin.serving import served, wire
from muntin.serving.standalone import Standalone
from muntin.serving.verify import verify
from scripts.local import wait_until
from tests.serving import shop
from tests.serving.hosts import hosted, metric
from tests.serving.shop import AT, EVENTS, order
from tests.support.kafka import unique

AT_US = int(AT.timestamp()) * 10**6
ROWS = [{"user": "ann", "shop": 1}, {"user": "bob", "shop": "2"}, {"user": "nobody", "shop": None}]


def record(values, lag=0.0, row=ROWS[0], pipeline="shop"):
    return served.Served(1, pipeline, AT_US, AT_US, lag, row, values)


def outcome(events, *records, pipeline=shop.pipeline, **other_sources):
    """(equal, lagging, the features that disagree), allowing events ten seconds to arrive."""
    verdict = verify(pipeline, {"orders": EVENTS + events, **other_sources}, records, 10 * 10**6, "1GB")
    return verdict.equal, verdict.lagging, [each.feature for each in verdict.disagreements]


def serve_rows(store, sink, rows=ROWS, sample=1.0):
    with hosted(Standalone(store), served_log=sink, served_sample=sample) as url, mt.Client(url, timeout=600) as client:
        client.get(rows, at=AT)


@pytest.fixture
def run_verify(tmp_path, capsys):
    def run(events, *options):
        path = tmp_path / "events.jsonl"
        path.write_text("\n".join(map(json.dumps, events)))
        with pytest.raises(SystemExit) as ended:
            main(["verify", shop.__file__, "--events", f"orders={path}", *map(str, options)])
        return ended.value.code, capsys.readouterr().out

    return run


def test_a_faithful_log_passes_and_an_event_that_the_server_lacks_fails(store, tmp_path, run_verify):
    log = tmp_path / "served.jsonl"
    serve_rows(store, served.file_sink(log))
    assert run_verify(EVENTS, "--served-log", log) == (0, "3 rows: 30 values agree, 0 lag, 0 disagree\n")
    code, report = run_verify([*EVENTS, order(7000, amount=5.0)], "--served-log", log)
    assert code == 1
    assert "spend_1d of {'user': 'ann', 'shop': 1} at 2025-03-01T12:00:00Z: served 130.0, simulated 135.0" in report


def test_a_last_line_that_is_cut_short_is_left_out(store, tmp_path, run_verify):
    serve_rows(store, served.file_sink(log := tmp_path / "served.jsonl"))
    log.write_bytes(log.read_bytes()[:-20])
    assert run_verify(EVENTS, "--served-log", log) == (0, "2 rows: 20 values agree, 0 lag, 0 disagree\n")


def test_the_log_can_be_a_topic(store, broker, run_verify):
    topic = f"kafka:{unique('served')}"
    serve_rows(store, http_settings("127.0.0.1", 0, topic, 1.0, broker).served_log)
    code, report = run_verify(EVENTS, "--served-log", topic, "--broker", broker, "--json")
    assert (code, json.loads(report)["equal"]) == (0, 30)


def test_the_log_is_a_private_sample_of_only_the_columns_that_features_need(store, tmp_path):
    log = tmp_path / "served.jsonl"
    serve_rows(store, served.file_sink(log), [ROWS[0] | {"card": "4111"}] * 2000, sample=0.25)
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert 350 < len(records) < 650  # Nearly eight standard deviations each way.
    assert all(each["row"] == ROWS[0] for each in records)
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_a_stuck_or_broken_log_never_holds_up_reads_and_its_losses_are_counted(store):
    released = threading.Event()

    def sink(records):
        released.wait(300)
        raise OSError(os.strerror(28))

    with hosted(Standalone(store), served_log=sink, served_sample=1.0) as url, mt.Client(url, timeout=600) as client:
        before = metric(url, "muntin_unlogged_rows_total")
        for _ in range(3):
            assert client.get(ROWS[:1], ["spend_1h"], AT) == [{"spend_1h": 30.0}]
        released.set()
        wait_until(lambda: metric(url, "muntin_unlogged_rows_total") == before + 3, "the losses to be counted")


def test_a_value_from_before_a_recent_event_is_lag_and_so_is_what_derives_from_it():
    stale = record({"spend_1h": 30.0, "by_shop_1h": {"1": 1, "2": 3}, "ratio": 1.5, "orders_1h": 5})
    assert outcome([order(2, amount=50.0)], stale) == (1, 3, [])


def test_two_entities_may_lag_apart():
    assert outcome([order(2, amount=50.0)], record({"ratio": 80 / 20}), record({"ratio": 30 / 30})) == (0, 2, [])


def test_a_recent_event_does_not_excuse_a_wrong_value():
    wrong = record({"spend_1h": 31.0, "ratio": 1.25, "latest_1h": {"due": None, "note": "made up"}})
    assert outcome([order(2, amount=50.0)], wrong) == (0, 0, ["spend_1h", "ratio", "latest_1h"])


def test_an_older_event_may_be_missing_only_if_the_server_said_it_was_that_far_behind():
    missed = [order(45, amount=50.0)]
    assert outcome(missed, record({"spend_1h": 30.0})) == (0, 0, ["spend_1h"])
    assert outcome(missed, record({"spend_1h": 30.0}, lag=40.0)) == (0, 1, [])


def test_recent_events_may_overtake_each_other_however_many_they_are():
    assert outcome([order(3, amount=50.0), order(2, amount=7.0)], record({"spend_1h": 37.0})) == (0, 1, [])
    burst = [order(n / 100, amount=1.0) for n in range(1, 500)]
    assert outcome(burst, record({"spend_1h": 131.0}), record({"spend_1h": 29.0})) == (0, 1, ["spend_1h"])


def test_a_dimension_and_a_second_role_can_lag_too():
    shops = mt.Dimension("shops", key="shop", schema={"shop": int, "city": str}, time="ts")
    gap = mt.Derived(gap="spend_1h - friend_spend_1h")
    pipeline = mt.Pipeline("shop", [shop.user, shop.user.role("friend", user="friend"), shops, gap])
    versions = [order(900, city="Oslo"), order(2, city="Bergen")]
    row = ROWS[0] | {"friend": "bob"}
    records = record({"city": "Oslo", "gap": 0.0}, row=row), record({"city": "Rome", "gap": 1.0}, row=row)
    found = outcome([order(2, "bob", amount=5.0)], *records, pipeline=pipeline, shops=versions)
    assert found == (0, 2, ["city", "gap"])


def test_a_window_that_has_just_closed_may_still_be_on_its_way():
    minutes = mt.closed("minutes", shop.orders.by("user").aggregate(n=mt.count().over(mt.Tumbling("1m"))))
    pipeline = mt.Pipeline("shop", [minutes.by("user").aggregate(peak=mt.max("n_1m").over("1h"))])
    records = (record({"peak_1h": peak}) for peak in (2, 1, 3))
    assert outcome([order(30), order(20)], *records, pipeline=pipeline) == (1, 1, ["peak_1h"])


def test_top_k_is_held_to_its_bound():
    pipeline = mt.Pipeline("shop", [shop.orders.by("user").aggregate(top=mt.top_k("shop", 1, error=0.1).over("1h"))])
    more = [order(1000 + n, shop=2) for n in range(96)]
    near, far = (record({"top_1h": [{"value": 2, "count": count}]}) for count in (95, 80))
    assert outcome(more, near, far, pipeline=pipeline) == (1, 0, ["top_1h"])


def test_a_log_with_nothing_to_compare_does_not_pass():
    for records in ([], [record({"spend_1h": 30.0}, pipeline="other")], [record({"removed_1h": 1})]):
        with pytest.raises(InputError, match="nothing to verify"):
            outcome([], *records)


def test_a_damaged_or_newer_record_is_named():
    good = wire.to_json(record({}))
    for bad in (good[:-5], good.replace(b'"version":1', b'"version":2')):
        with pytest.raises(InputError, match="line 2 is not a record"):
            list(served.parse([("line 1", good), ("line 2", bad)]))
