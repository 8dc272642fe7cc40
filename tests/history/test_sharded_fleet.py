"""Sharded states on real workers."""

import polars as pl
import pytest

from muntin.errors import StateError
from muntin.planner import build, load
from muntin.topics.cluster import Cluster
from muntin.topics.generations import Registry
from muntin.topics.settings import Broker
from tests.fleet.payments import DECLARATION, ROWS, Payments, expected
from tests.history.support import from_topic, write

SHARDED = DECLARATION.replace("[user, merchant, everyone]", "[user.shard(2), merchant, everyone.shard(8)]")


def test_another_number_of_shards_needs_another_generation_even_from_now(broker, tmp_path):
    with Payments(broker, tmp_path, SHARDED) as fleet:
        registry = Registry(Cluster(Broker(broker)), fleet.name)

        def choose(declaration):
            return registry.choose(build(load(fleet.declare(declaration))), True, None)

        assert sorted(choose(SHARDED).shards.values()) == [2, 8]
        for changed in (SHARDED.replace("shard(8)", "shard(4)"), SHARDED.replace(".shard(8)", "")):
            with pytest.raises(StateError, match="keeps total_all in another number of shards"):
                choose(changed)
        added = "payments.by('amount').aggregate(n=mt.count().over('1h')).shard(3)"
        adopted = choose(SHARDED.replace("everyone.shard(8)", added))
        assert (adopted.number, sorted(adopted.shards.values())) == (1, [2, 3, 8])


def test_shards_stay_exact_through_a_replay_a_kill_a_simulation_an_export_and_an_erasure(broker, tmp_path, muntin):
    with Payments(broker, tmp_path, SHARDED, partitions=3) as fleet:
        fleet.pay(400)
        muntin("replay", fleet.file, *from_topic(fleet), "--partitions", 3)
        fleet.pay()
        survivor, victim = fleet.start(), fleet.start()
        fleet.balanced()
        fleet.check(survivor)
        fleet.check(victim)
        fleet.pay()
        victim.kill()
        fleet.pay()
        fleet.check(survivor)

        wanted = expected(fleet.events, fleet.at)
        queries = write(tmp_path / "queries.jsonl", [row | {"ts": int(fleet.at.timestamp()) * 1000} for row in ROWS])
        muntin("simulate", fleet.file, *from_topic(fleet), "--queries", queries, "--out", tmp_path / "rows.parquet")
        assert pl.read_parquet(tmp_path / "rows.parquet").select(list(wanted[0])).to_dicts() == wanted

        def exported():
            out = tmp_path / "all.parquet"
            muntin("export", fleet.file, "--broker", broker, "--at", fleet.at.isoformat(), "--out", out)
            frame = pl.read_parquet(out)
            spent = frame.drop_nulls("user").select("user", "spend_1h", "spend_all")
            return sorted(spent.rows()), frame["total_all"].drop_nulls().to_list()

        users = [(row["user"], it["spend_1h"], it["spend_all"]) for row, it in zip(ROWS, wanted, strict=True)][:-1]
        assert exported() == (sorted(users), [1000])
        muntin("erase", fleet.file, "user=u0", "--broker", broker)
        assert exported() == (sorted(users[1:]), [1000])
        assert fleet.get(ROWS[:1], ["payments_all"], fleet.at) == [{"payments_all": 0}]
