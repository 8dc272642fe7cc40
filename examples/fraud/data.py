"""Two weeks of made-up payments. Near the end, one device tries out many users' cards."""

import random
from datetime import UTC, datetime, timedelta

START = datetime(2025, 3, 17, tzinfo=UTC)
END = START + timedelta(days=14)
CATEGORIES = ["groceries", "travel", "games", "fuel"]
USERS, MERCHANTS = 60, 12


def payment(rng: random.Random, user: int, time: datetime, **overrides: object) -> dict:
    return {
        "id": f"{rng.getrandbits(48):012x}",
        "ts": time,
        "user": f"u{user}",
        "payee": f"u{rng.randrange(USERS)}" if rng.random() < 0.1 else None,
        "merchant": f"m{rng.randrange(MERCHANTS)}",
        "device": f"phone{user}",
        "amount": round(rng.lognormvariate(3, 0.7), 2),
        "status": "paid" if rng.random() < 0.97 else "declined",
        "fraud": False,
    } | overrides


def history(seed: int = 0) -> dict[str, list[dict]]:
    """The rows of each source, dimensions first. Payments carry their label, `fraud`."""
    rng = random.Random(seed)
    payments = [payment(rng, rng.randrange(USERS), START + (END - START) * rng.random()) for _ in range(3000)]
    for attempt in range(24):
        time = END - timedelta(minutes=30 - attempt)
        outcome = {"status": "paid", "amount": 900.0} if attempt >= 18 else {"status": "declined", "amount": 1.0}
        payments.append(payment(rng, attempt % 6, time, device="emulator", fraud=True, **outcome))
    payments.sort(key=lambda row: row["ts"])

    disputed = rng.sample([row for row in payments if row["status"] == "paid"], 60)
    chargebacks = [
        {"merchant": row["merchant"], "amount": row["amount"], "ts": row["ts"], "reported": reported}
        for row in disputed
        if (reported := row["ts"] + timedelta(days=rng.randint(2, 9))) < END - timedelta(hours=1)
    ]
    merchants = [{"merchant": f"m{n}", "category": rng.choice(CATEGORIES), "ts": START} for n in range(MERCHANTS)]
    merchants.append({"merchant": "m0", "category": "gambling", "ts": START + timedelta(days=10)})
    return {"merchants": merchants, "payments": payments, "chargebacks": chargebacks}
