"""Failover after kill -9."""

from collections.abc import Iterator

from benchmarks.support import payments
from benchmarks.support.fleet import check, fill, payments_fleet
from benchmarks.support.rows import Row, Run
from benchmarks.support.timing import stopwatch


def measure(run: Run) -> Iterator[Row]:
    events = payments.events(run.size(2_000_000, 40_000))
    before = events.height * 9 // 10
    with payments_fleet(run) as fleet:
        survivor, victim = fleet.start(), fleet.start()
        fleet.balanced()
        fill(fleet, events[:before])
        fleet.settle()
        fill(fleet, events[before:])
        with stopwatch(survivor.process.pid) as took:
            victim.kill()
            fleet.balanced()
            fleet.settle()
        check(fleet, events, survivor)
    yield Row(f"From kill -9 until every key is fresh again, {events.height:,} events", took.seconds(), goal=15)
