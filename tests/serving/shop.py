"""A small pipeline whose values have every type that the wire must keep, and events with known answers."""

from datetime import UTC, datetime, timedelta

import muntin as mt

AT = datetime(2025, 3, 1, 12, tzinfo=UTC)

orders = mt.Source(
    "orders",
    schema={"user": str, "shop": int, "amount": float, "units": int, "gift": bool, "due": datetime, "note": str},
    time="ts",
)
user = orders.by("user").aggregate(
    orders=mt.count().over("1h"),
    spend=mt.sum("amount").over("1h", "1d"),
    units=mt.sum("units").over("1h"),
    by_shop=mt.count(per="shop").over("1h"),
    by_gift=mt.count(per="gift").over("1h"),
    latest=mt.last(["due", "note"]).over("1h"),
    seen=mt.contains("shop", capacity=2).over("1h"),
)
shop = orders.by("shop").aggregate(ticket=mt.mean("amount").over("1h"))
pipeline = mt.Pipeline("shop", [user, shop, mt.Derived(ratio="spend_1h / ticket_1h")])


def order(seconds_before, user="ann", shop=1, amount=10.0, **others):
    return {
        "ts": (AT - timedelta(seconds=seconds_before)).isoformat(),
        "user": user,
        "shop": shop,
        "amount": amount,
    } | others


EVENTS = [
    order(7200, amount=100.0),
    order(600, amount=10.0, units=2**62, gift=True),
    order(300, shop=2, amount=20.0, units=1, gift=False),
    order(200, shop=2, amount=0.0, gift=False),
    order(100, shop=2, amount=0.0, gift=False, due="2025-03-04T00:00:00Z", note="é"),
    order(60, user="bob", amount=30.0),
]
ANN = {
    "orders_1h": 4,
    "spend_1h": 30.0,
    "spend_1d": 130.0,
    "units_1h": 2**62 + 1,
    "by_shop_1h": {1: 1, 2: 3},
    "by_gift_1h": {True: 1, False: 3},
    "latest_1h": {"due": datetime(2025, 3, 4, tzinfo=UTC), "note": "é"},
    "seen_1h": True,
    "ticket_1h": 20.0,
    "ratio": 1.5,
}
"""The features of ann at shop 1, as of AT."""
