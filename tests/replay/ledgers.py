"""A small pipeline of payments, seeded events for it, and what the oracle expects of them."""

import random

import muntin as mt
from tests.support import oracle as o

HOUR = 3_600_000
DAY = 24 * HOUR
START = 1_700_000_000_000

payments = mt.Source("payments", schema={"user": str, "shop": int, "amount": float, "item": str}, time="ts", unit="ms")


def by_user(m):
    """`m` is muntin or the oracle, which spell declarations alike."""
    return {"n": m.count().over("1h", "2d"), "spend": m.sum("amount").over(m.Sliding("1d", step="1h"), m.Lifetime())}


def by_shop(m):
    return {"top": m.max("amount").over("1d")}


def pipeline(**more):
    user, shop = payments.by("user").aggregate(**by_user(mt), **more), payments.by("shop").aggregate(**by_shop(mt))
    return mt.Pipeline("shop", [user, shop])


def events(count, seed=0, start=START, days=4):
    """In time order. The user "hot" has half of them."""
    rng = random.Random(seed)
    return [
        {
            "ts": time,
            "user": rng.choice(["hot", f"u{rng.randrange(40)}"]),
            "shop": rng.randrange(12),
            "amount": rng.randrange(1, 4000) / 4,
            "item": rng.choice("abcde"),
        }
        for time in sorted(rng.sample(range(start, start + days * DAY), count))
    ]


def expected(history, rows, when=None, **more):
    user = o.Group(history, "user", unit="ms", **by_user(o), **more)
    shop = o.Group(history, "shop", unit="ms", **by_shop(o))
    return [user.at(row, when or row["ts"]) | shop.at(row, when or row["ts"]) for row in rows]


ENTITIES = [{"user": user, "shop": shop} for shop, user in enumerate(["hot", "u1", "u2", "u39", "nobody"])]


def instant(milliseconds):
    return o.instant(milliseconds * 1000)


def check_store(store, history, **more):
    """The store's values just after the last event are those of exactly this history."""
    when = max((event["ts"] for event in history), default=START) + 1
    assert store.get(ENTITIES, at=instant(when)) == expected(history, ENTITIES, when, **more)
