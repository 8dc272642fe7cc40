"""Every event counts once, whatever happens to a worker or its disk."""

import itertools
import json
import shutil
import signal
import threading

from confluent_kafka import Producer

from scripts.local import wait_until
from tests.fleet import faulty
from tests.fleet.admin import configure
from tests.fleet.payments import ROWS, Payments, expected
from tests.support import kafka


def pay_until(fleet, happened, what):
    """Keep events coming, with pauses in which the worker makes checkpoints."""
    ticks = itertools.count()
    wait_until(lambda: happened() or (next(ticks) % 12 == 0 and fleet.pay(50)), what, every=0.05, timeout=240)


def test_kill_9_at_each_stage_of_intake_checkpoint_merge_and_restore(broker, tmp_path):
    state, trigger = tmp_path / "state", tmp_path / "trigger"
    with Payments(broker, tmp_path, session_timeout=1) as fleet:
        for stage in faulty.KILLS:
            trigger.touch()
            if stage == "inside a restore":
                shutil.rmtree(state)
            worker = fleet.start(state=state, program=faulty.program(stage, trigger))
            pay_until(fleet, lambda worker=worker: not worker.alive, f"a kill {stage}")
            assert worker.process.returncode == -signal.SIGKILL, worker.log()
        # A takeover that lasts longer than the session must not cost the worker its place in the group.
        trigger.touch()
        fleet.start(state=state, program=faulty.program("slow fence", trigger))
        fleet.check()


def test_a_stale_corrupt_or_lost_state_directory_is_rebuilt(fleet, tmp_path):
    def run(state):
        fleet.pay()
        worker = fleet.start(state=state)
        fleet.check()
        worker.stop()
        return worker

    state, stale = tmp_path / "state", tmp_path / "stale"
    run(state)
    shutil.copytree(state, stale)
    run(tmp_path / "empty")
    run(stale)

    first, second = sorted(stale.rglob("*.db"))
    (first / "CURRENT").write_bytes(b"nonsense")
    for table in second.glob("*.sst"):
        table.write_bytes(bytes(64) + table.read_bytes()[64:])
    assert "rebuilding partition 0 from its changelog" in run(stale).log()


def test_a_batch_that_fails_to_be_applied_is_not_saved_as_taken(fleet, tmp_path):
    worker = fleet.start(program=faulty.program("a failure in applying", trigger := tmp_path / "trigger"))
    fleet.pay(50)
    fleet.saved(worker)
    trigger.touch()
    fleet.pay(50)
    assert worker.wait() == 1
    fleet.start(state=worker.state)
    fleet.check()


def test_a_full_disk_stops_the_worker_clearly_and_loses_nothing(fleet, tmp_path):
    trigger = tmp_path / "trigger"
    worker = fleet.start(program=faulty.program("disk full", trigger))
    fleet.pay(8000)
    fleet.saved(worker)
    trigger.touch()
    pay_until(fleet, lambda: not worker.alive, "the disk to fill")
    assert worker.wait() == 1
    assert "error: " in worker.log()
    assert "File too large" in worker.log()
    assert "unexpected error" not in worker.log()

    # Faust would only log a write that fails during a restore, and go on without the record.
    trigger.touch()
    restoring = fleet.start(program=faulty.program("disk full", trigger))
    assert restoring.wait() == 1
    assert "File too large" in restoring.log()

    fleet.start(state=worker.state)
    fleet.check()


def test_a_worker_frozen_past_its_timeout_is_fenced_and_serves_nothing_stale(fleet, tmp_path):
    trigger = tmp_path / "trigger"
    sleeper, other = fleet.start(program=faulty.program("frozen before a checkpoint", trigger)), fleet.start()
    fleet.balanced()
    trigger.touch()
    pay_until(fleet, lambda: not trigger.exists(), "the freeze")
    other.until(lambda: other.metric("muntin_partition_ready") == [1, 1], "the takeover")
    fleet.pay()
    fleet.check(other)
    fleet.saved(other)

    sleeper.thaw()
    status, text = sleeper.call("/v1/features", {"rows": ROWS, "at": fleet.at.isoformat()})
    assert status == 503 or json.loads(text)["rows"] == expected(fleet.events, fleet.at)
    fleet.balanced()
    sleeper.until(lambda: "is no longer served here" in sleeper.log(), "the refused checkpoint")
    fleet.pay()
    fleet.check(sleeper)


def test_scaling_from_one_to_three_to_one_under_load_never_shows_less(broker, tmp_path):
    with Payments(broker, tmp_path, topic_partitions=5, partitions=4) as fleet:
        first = fleet.start()
        fleet.pay()
        fleet.check()
        at, done, totals = fleet.at.replace(year=2026), threading.Event(), []

        def load():
            while not done.wait(0.05):
                fleet.pay(20)
                status, text = first.call(
                    "/v1/features", {"rows": [{}], "features": ["total_all"], "at": at.isoformat()}
                )
                totals.append(json.loads(text)["rows"][0]["total_all"] if status == 200 else status * -1)

        thread = threading.Thread(target=load)
        thread.start()
        try:
            second, third = fleet.start(), fleet.start()
            fleet.balanced()
            second.stop()
            third.kill()
            fleet.balanced()
        finally:
            done.set()
            thread.join()
        fleet.check()
        answered = [total for total in totals if total != -503]
        assert answered[0] >= 200
        assert answered == sorted(answered)


def test_a_restore_ignores_aborted_records_and_survives_compaction(fleet):
    changelog = fleet.internal("changelog")
    fleet.pay()
    worker = fleet.start().ready()
    configure(
        fleet.broker, changelog, {"segment.ms": "100", "delete.retention.ms": "0", "min.cleanable.dirty.ratio": "0"}
    )

    def compacted():
        fleet.pay(20)
        fleet.saved(worker)
        return kafka.read_topic(fleet.broker, changelog)[1].offset() > 2

    wait_until(compacted, "Kafka to compact the changelog")
    configure(fleet.broker, changelog, {"segment.ms": "3600000"})  # Or compaction would remove what is aborted next.
    worker.stop()

    producer = Producer({"bootstrap.servers": fleet.broker, "transactional.id": f"{changelog}.0"})
    producer.init_transactions()
    producer.begin_transaction()
    for message in kafka.read_topic(fleet.broker, changelog):
        if message.partition() == 0:
            producer.produce(changelog, b"never committed", message.key(), 0)
    producer.flush()
    fleet.start()
    fleet.check()
