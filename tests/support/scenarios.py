"""Every aggregate and window, and seeded events that are awkward for them.

A declaration here is a function of `m`, which is either `muntin` or the oracle.
"""

import random

from tests.support import oracle

SCHEMA = {"k": str, "id": int, "i": int, "huge": int, "x": float, "s": str, "c": str, "w": int, "b": bool}

AGGREGATES = {
    "count": lambda m, **o: m.count(**o),
    "count_values": lambda m, **o: m.count("x", **o),
    "sum": lambda m, **o: m.sum("x", **o),
    "sum_integers": lambda m, **o: m.sum("huge", **o),
    "min": lambda m, **o: m.min("x", **o),
    "max": lambda m, **o: m.max("huge", **o),
    "max_text": lambda m, **o: m.max("s", **o),
    "mean": lambda m, **o: m.mean("x", **o),
    "mean_integers": lambda m, **o: m.mean("huge", **o),
    "var": lambda m, **o: m.var("x", **o),
    "std": lambda m, **o: m.std("i", **o),
    "first": lambda m, **o: m.first("x", **o),
    "first_n": lambda m, **o: m.first("s", n=3, **o),
    "last": lambda m, **o: m.last("s", **o),
    "last_flag": lambda m, **o: m.last("b", **o),
    "last_n": lambda m, **o: m.last("i", n=4, **o),
    "last_distinct": lambda m, **o: m.last("s", n=3, distinct=True, **o),
    "last_structs": lambda m, **o: m.last(["s", "i", "x"], n=2, **o),
    "largest": lambda m, **o: m.largest("x", 3, **o),
    "smallest": lambda m, **o: m.smallest("huge", 3, **o),
    "distinct": lambda m, **o: m.distinct("s", **o),
    "distinct_floats": lambda m, **o: m.distinct("x", **o),
    "since_last": lambda m, **o: m.since_last(**o),
    "decayed_sum": lambda m, **o: m.decayed_sum("x", "3h", **o),
    "approx_distinct": lambda m, **o: m.approx_distinct("huge", **o),
    "frequency": lambda m, **o: m.frequency("s", **o),
    "frequency_weighted": lambda m, **o: m.frequency("i", weight="w", **o),
    "contains": lambda m, **o: m.contains("s", 1000, **o),
    "top_k": lambda m, **o: m.top_k("s", 3, **o),
    "top_k_weighted": lambda m, **o: m.top_k("i", 2, weight="w", error=0.05, **o),
    "quantile": lambda m, **o: m.quantile("x", 0.5, **o),
    "quantiles": lambda m, **o: m.quantile("i", [0.0, 0.07, 0.9, 1.0], **o),
    "sample": lambda m, **o: m.sample("s", 3, **o),
}

BOUNDED = ("sum", "mean", "var", "std", "decayed_sum", "top_k")
"""The aggregates whose answer may depend, within a bound, on how events were batched."""


def windows(m):
    return [
        m.Sliding("1h", name="hour"),
        m.Sliding("3d", name="days"),
        m.Sliding("90m", step="7m", name="stepped"),
        m.Sliding("1d", offset="5h", name="offset"),
        m.Hopping("2h", step="30m", name="hopping"),
        m.Tumbling("1h", name="clock"),
        m.Tumbling("1d", tz="America/Chicago", name="chicago"),
        m.Tumbling("1w", tz="Asia/Kolkata", name="week"),
        m.Tumbling("1mo", tz="Australia/Lord_Howe", name="month"),
        m.Session(gap="30m", limit="6h"),
        m.Lifetime(),
    ]


def features(m, names=AGGREGATES, over=windows, **options):
    return {name: AGGREGATES[name](m, **options).over(*over(m)) for name in names}


KEYS = ["a", "A", "", "a\x00", "007", "键🔑", "k" * 300]
TEXTS = ["", " ", "a", "a\x00", "ab", "é", "e\u0301", "\uffff", "😀", "NA", "null", "x" * 300, "x" * 300 + "y"]
FLOATS = [0.0, -0.0, 0.1, 0.25, -0.25, 1e-12, 1e17, -1e17, 1e9 + 0.5, float("nan")]
STARTS = ["2024-10-31T12:00:00Z", "2024-03-08T20:00:00Z", "1969-12-29T00:00:00Z", "2024-04-04T18:30:00Z"]
"""Days before: a month's end and Chicago's clocks going back; going forward; the epoch; Lord Howe's half hour."""

MINUTE, HOUR, DAY = map(oracle.duration, ["1m", "1h", "1d"])
GRACE = 10 * MINUTE
PAUSES = [0, 0, 1, 999, MINUTE, 7 * MINUTE, 30 * MINUTE - 1, 30 * MINUTE, HOUR, 5 * HOUR]
EDGES = [0, 0, 30 * MINUTE, HOUR, 90 * MINUTE, 2 * HOUR, 5 * HOUR, 6 * HOUR, DAY, 29 * HOUR, 3 * DAY]


def values(rng):
    row = {
        "i": rng.randint(-5, 5),
        "huge": rng.choice([1, -1]) * (2**53 + rng.randrange(50)),
        "x": rng.choice(FLOATS) if rng.random() < 0.3 else round(rng.gauss(0, 100), 2),
        "s": rng.choice(TEXTS),
        "c": rng.choice(["red", "", "绿"]),
        "w": rng.randint(1, 9),
        "b": rng.random() < 0.6,
    }
    return {column: None if rng.random() < 0.12 else value for column, value in row.items()}


def events(seed, count=200):
    """Events in time order, with ties, pauses as long as a session's gap, and times on the edges of panes."""
    rng = random.Random(seed)
    time, rows = oracle.micros(STARTS[seed % len(STARTS)]), []
    for id_ in rng.sample(range(-count, count), count):
        time += rng.choice(PAUSES)
        if rng.random() < 0.15:
            time += -time % rng.choice([MINUTE, 7 * MINUTE, HOUR])
        key = rng.choices([*KEYS, None], [30, 6, 2, 1, 1, 1, 1, 1])[0]
        rows.append({"k": key, "id": id_, "ts": time, **values(rng)})
    return rows


def queries(seed, rows, count=30):
    """Queries in time order, each within a microsecond of when an event enters or leaves a window."""
    rng = random.Random(seed)
    asked = []
    for event in rng.choices(rows, k=count):
        time = event["ts"] + rng.choice(EDGES) + rng.choice([-1, 0, 0, 1])
        key = event["k"] if rng.random() < 0.9 else rng.choice(["nobody", None])
        asked.append({"k": key, "s": rng.choice(TEXTS), "i": rng.randint(-6, 6), "ts": time})
    return sorted(asked, key=lambda query: query["ts"])


def assert_agree(answers, expected, asked):
    """Compare rows of features, and name the first few that differ."""
    wrong = [
        f"{name} of {query!r:.150}: got {answer[name]!r:.300}, expected {value!r:.300}"
        for answer, row, query in zip(answers, expected, asked, strict=True)
        for name, value in row.items()
        if answer[name] != value
    ]
    assert not wrong, f"{len(wrong)} values differ:\n" + "\n".join(wrong[:8])
