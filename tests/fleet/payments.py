"""The workload of the fleet's tests. Its lifetime counts and integer sums show any event that is lost or repeated."""

import random

from tests.support import oracle as o
from tests.support.fleet import Fleet

START_MS = 1_735_689_600_000
STEP_MS = 20_000

SOURCE = """
import muntin as mt

payments = mt.Source(
    "payments", topic="{name}-payments", schema={"user": str, "merchant": int, "amount": int}, time="ts", unit="ms"
)
"""
GROUPS = """
user = payments.by("user").aggregate(
    payments=mt.count().over("1h", mt.Lifetime()), spend=mt.sum("amount").over("1h", mt.Lifetime())
)
merchant = payments.by("merchant").aggregate(takings=mt.sum("amount").over(mt.Sliding("1d", step="1h")))
everyone = payments.by().aggregate(total=mt.count().over(mt.Lifetime()))
"""
PIPELINE = 'pipeline = mt.Pipeline("{name}", [user, merchant, everyone])\n'
DECLARATION = SOURCE + GROUPS + PIPELINE

ROWS = [{"user": f"u{number}", "merchant": number % 7} for number in range(21)]
"""Every user, and one who never pays."""


def expected(events, at):
    lifetime = o.Lifetime()
    groups = [
        o.Group(
            events,
            "user",
            unit="ms",
            payments=o.count().over("1h", lifetime),
            spend=o.sum("amount").over("1h", lifetime),
        ),
        o.Group(events, "merchant", unit="ms", takings=o.sum("amount").over(o.Sliding("1d", step="1h"))),
        o.Group(events, unit="ms", total=o.count().over(lifetime)),
    ]
    return [{name: value for group in groups for name, value in group.at(row, at).items()} for row in ROWS]


class Payments(Fleet):
    """A fleet, and the events that it should have counted."""

    def __init__(self, broker, directory, declaration=DECLARATION, topic_partitions=2, **options):
        super().__init__(broker, directory, declaration, **options)
        self.events, self._random, self._made = [], random.Random(7), 0
        if topic_partitions:
            self.create_topic("payments", topic_partitions)

    @property
    def at(self):
        return o.instant((START_MS + self._made * STEP_MS) * 1000)

    def make(self, count):
        """New events, a little out of order, which are not expected until they are added to `events`."""
        draw, first, self._made = self._random.randrange, self._made, self._made + count
        return [
            {
                "ts": START_MS + n * STEP_MS - draw(120_000),
                "user": f"u{draw(20)}",
                "merchant": draw(7),
                "amount": draw(1, 999),
            }
            for n in range(first, self._made)
        ]

    def pay(self, count=200, **options):
        events = self.make(count)
        self.send("payments", events, **options)
        self.events += events

    def check(self, worker=None):
        """The first answer that says it is up to date must be right."""
        wanted = expected(self.events, self.at)
        assert self.get(ROWS, list(wanted[0]), self.at, worker) == wanted

    def saved(self, worker):
        """Wait until the worker has made all that was sent durable."""
        self.settle(worker)
        worker.until(lambda: not any(worker.metric("muntin_unsaved_bytes")), "a checkpoint")

    def internal(self, kind, generation=1):
        return f"muntin.{self.name}.g{generation}.{kind}"
