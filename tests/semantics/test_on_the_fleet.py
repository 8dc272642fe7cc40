"""Every kind of feature has the same value in a real worker as in the oracle."""

from tests.support import oracle, scenarios
from tests.support.fleet import Fleet
from tests.support.scenarios import DAY, HOUR, assert_agree

DECLARATION = """
import muntin as mt
from tests.support import scenarios

def source(name, **options):
    schema = scenarios.SCHEMA | {"tags": list[str]}
    return mt.Source(name, topic="{name}-" + name, schema=schema, time="ts", unit="us", **options)

web, app = source("web", id="id", grace="30d"), source("app")
tiers = mt.Dimension("tiers", topic="{name}-tiers", key="k", schema={"k": str, "tier": int}, time="ts", unit="us")
most = mt.custom("most", lift=abs, merge=max, finish=int, returns=int)

joined = mt.union(web, app).join(tiers).by("k").aggregate(by_tier=mt.count(where="b", per="tier").over("3d"))
pipeline = mt.Pipeline(
    "{name}",
    [
        app.by("k").aggregate(most=most("i").over("3d"), **scenarios.features(mt)),
        web.by().aggregate(unique=mt.count().over(mt.Lifetime())),
        app.explode("tags", into="k").by("k").aggregate(tagged=mt.count().over("3d")),
        joined,
        joined.role("other"),
        tiers,
        mt.Derived(scaled="unique_all * i"),
    ],
)
"""


def test_a_worker_agrees_with_the_oracle_before_and_after_losing_its_disk(broker, tmp_path):
    # JSON has no NaN.
    app = [
        row | {"x": row["x"] if row["x"] == row["x"] else None, "tags": ["a", row["s"]]} for row in scenarios.events(0)
    ]
    web, end = app[::3], app[-1]["ts"]
    tiers = [{"k": "a", "tier": tier, "ts": end - tier * DAY} for tier in (1, 2)]

    def tier(key, time):
        return (oracle.version(tiers, "k", key, time) or {}).get("tier")

    both = [row | {"tier": tier(row["k"], row["ts"])} for row in web + app]
    joined = oracle.Group(both, "k", by_tier=oracle.count(where="b", per="tier").over("3d"))
    tags = [row | {"k": tag} for row in app for tag in row["tags"]]
    groups = [
        oracle.Group(app, "k", most=oracle.custom("i", abs, max, int).over("3d"), **scenarios.features(oracle)),
        oracle.Group(tags, "k", tagged=oracle.count().over("3d")),
        joined,
    ]
    rows = [{"k": key, "other": "a", "s": "a", "i": 2} for key in [*scenarios.KEYS, "nobody", None]]

    def check(fleet):
        for time in (end, end + 1, end + 5 * HOUR):
            shared = {"unique_all": (unique := sum(row["ts"] < time for row in web)), "scaled": 2 * unique}
            shared["other_by_tier_3d"] = joined.at({"k": "a"}, time)["by_tier_3d"]
            expected = [
                {name: value for group in groups for name, value in group.at(row, time).items()}
                | {"tier": tier(row["k"], time), **shared}
                for row in rows
            ]
            assert_agree(fleet.get(rows, at=oracle.instant(time)), expected, rows)

    with Fleet(broker, tmp_path, DECLARATION) as fleet:
        for source, events in {"tiers": tiers, "web": web + web, "app": app[::-1]}.items():
            fleet.create_topic(source)
            fleet.send(source, events)
        worker = fleet.start()
        check(fleet)
        worker.stop()
        fleet.start()
        check(fleet)
