"""Impressions that get no click, and the busiest hour of them: as a declaration, and by brute force."""

import random
from collections import Counter
from pathlib import Path

import muntin as mt
from tests.support import oracle

DECLARATION = """
import muntin as mt

columns = {"user": str, "ad": int}
shown = mt.Source("shown", topic="{name}-shown", schema=columns, time="ts", unit="us")
clicked = mt.Source("clicked", topic="{name}-clicked", schema=columns, time="ts", unit="us")


class Ignored(mt.Logic):
    in_a_row: int = 0

    def on_event(self, event, context):
        if event["ad"] < 0:
            context.emit(ad=0)
            self.in_a_row = 1000
            raise ValueError("no such ad")
        if event["kind"] == "shown":
            context.set_timer("10m", str(event["ad"]))
        else:
            context.cancel_timer(str(event["ad"]))
            self.in_a_row = 0

    def on_timer(self, name, context):
        self.in_a_row += 1
        context.emit(ad=int(name), in_a_row=self.in_a_row)


both = mt.union(shown.derive(kind="'shown'"), clicked.derive(kind="'tapped'"))
ignored = mt.process("ignored", both.by("user"), Ignored, emits={"ad": int, "in_a_row": int}, wait="{wait}")
hours = mt.closed("hours", ignored.by("user").aggregate(n=mt.count().over(mt.Tumbling("1h"))), wait="{wait}")

pipeline = mt.Pipeline(
    "{name}",
    [
        shown.by("user").aggregate(shown=mt.count().over(mt.Lifetime())),
        ignored.by("user").aggregate(
            ignored=mt.count().over("1h", mt.Lifetime()),
            streak=mt.sum("in_a_row").over(mt.Lifetime()),
            ads=mt.last("ad", n=3).over(mt.Lifetime()),
        ),
        hours.by("user").aggregate(busiest=mt.max("n_1h").over("7d"), hours=mt.count().over("7d")),
    ],
)
"""

USERS = [{"user": f"u{number}"} for number in range(4)]
SECOND, MINUTE, HOUR, DAY = map(oracle.duration, ["1s", "1m", "1h", "1d"])
START = oracle.micros("2024-05-01T00:00:00Z")


def declared(folder, wait="1m", edit=("", "")):
    path = Path(folder, "ads.py")
    path.write_text(DECLARATION.replace("{name}", "ads").replace("{wait}", wait).replace(*edit))
    return mt.load(path)


def history(seed, count=300):
    """Impressions over eight hours, on whole minutes. Some are clicked at once, in time, or just too late."""
    rng = random.Random(seed)
    shown = [
        rng.choice(USERS) | {"ad": rng.randrange(6), "ts": START + rng.randrange(8 * 60) * MINUTE} for _ in range(count)
    ]
    delays = [0, MINUTE, 10 * MINUTE - 1, 10 * MINUTE, 11 * MINUTE]
    clicked = [event | {"ts": event["ts"] + rng.choice(delays)} for event in shown if rng.random() < 0.4]
    return {
        name: sorted(rows, key=lambda row: row["ts"]) for name, rows in {"shown": shown, "clicked": clicked}.items()
    }


def expected(events, when):
    """Each user's features at a time. An impression is ignored if nothing more happens to it for ten minutes."""
    shown = {(row["user"], row["ad"], row["ts"]) for row in events["shown"]}
    clicked = {(row["user"], row["ad"], row["ts"]) for row in events["clicked"]}
    due = sorted(
        (user, time + 10 * MINUTE, ad)
        for user, ad, time in shown
        if not any(other[:2] == (user, ad) and time < other[2] < time + 10 * MINUTE for other in shown)
        and not any(other[:2] == (user, ad) and time <= other[2] < time + 10 * MINUTE for other in clicked)
    )
    ignored = []
    for at, (user, time, ad) in enumerate(due):
        reset = max((other[2] for other in clicked if other[0] == user and other[2] < time), default=0)
        in_a_row = sum(other[0] == user and other[1] > reset for other in due[: at + 1])
        ignored.append({"user": user, "ts": time, "ad": ad, "in_a_row": in_a_row})
    per_hour = Counter((row["user"], row["ts"] // HOUR) for row in ignored)
    hours = [{"user": user, "ts": (hour + 1) * HOUR - 1, "n": n} for (user, hour), n in per_hour.items()]
    groups = [
        oracle.Group(events["shown"], "user", shown=oracle.count().over(oracle.Lifetime())),
        oracle.Group(
            ignored,
            "user",
            ignored=oracle.count().over("1h", oracle.Lifetime()),
            streak=oracle.sum("in_a_row").over(oracle.Lifetime()),
            ads=oracle.last("ad", n=3).over(oracle.Lifetime()),
        ),
        oracle.Group(hours, "user", busiest=oracle.max("n").over("7d"), hours=oracle.count().over("7d")),
    ]
    return [{name: value for group in groups for name, value in group.at(user, when).items()} for user in USERS]


def between(events, start, stop):
    return {name: [row for row in rows if start <= row["ts"] < stop] for name, rows in events.items()}
