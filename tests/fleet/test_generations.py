"""The registry and the internal topics, on a real broker and without workers."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource

from muntin.errors import MuntinError, StateError
from muntin.planner import build, load
from muntin.topics.cluster import Cluster
from muntin.topics.generations import Registry
from muntin.topics.settings import Broker
from scripts.local import wait_until
from tests.fleet import admin
from tests.fleet.payments import DECLARATION
from tests.support import kafka


def registry(fleet):
    return Registry(Cluster(Broker(fleet.broker)), fleet.name)


def choose(fleet, declaration=DECLARATION, partitions=None):
    return registry(fleet).choose(build(load(fleet.declare(declaration))), False, partitions)


def refusal(fleet):
    try:
        choose(fleet)
    except MuntinError as error:
        return str(error)
    return ""


def test_workers_that_start_together_agree_on_one_generation_with_the_right_topics(fleet):
    fleet.pay(10)
    admin.expire(fleet.broker, fleet.topic("payments"))
    plan = build(fleet.pipeline)
    with ThreadPoolExecutor() as pool:
        chosen = list(pool.map(lambda _: registry(fleet).choose(plan, False, 3), range(3)))
    assert registry(fleet).all() * 3 == chosen
    assert chosen[0].starts == {"payments": {0: 5, 1: 5}}

    client = AdminClient({"bootstrap.servers": fleet.broker})
    for kind, policy in {"changelog": "compact", "batches": "delete", "replay": "delete"}.items():
        resource = ConfigResource("topic", fleet.internal(kind))
        assert client.describe_configs([resource])[resource].result()["cleanup.policy"].value == policy
        assert len(kafka.end_offsets(fleet.broker, fleet.internal(kind))) == 3


def test_a_worker_gets_the_newest_generation_that_has_its_history(fleet):
    longer = DECLARATION.replace('count().over("1h"', 'count().over("90d", "1h"').replace(
        ", mt.Lifetime()), spend", "), spend"
    )
    longer = longer.replace("takings=", "peak=mt.max('amount').over('90d'), takings=")
    assert choose(fleet, partitions=1).number == 1
    with pytest.raises(StateError, match="peak_90d"):
        choose(fleet, longer)

    second = registry(fleet).create(build(load(fleet.declare(longer))))
    fewer = DECLARATION.replace("[user, merchant, everyone]", "[merchant]").replace("takings", "renamed")
    assert [choose(fleet, each).number for each in (DECLARATION, longer, fewer)] == [1, 2, 2]

    registry(fleet).retire(second)
    assert choose(fleet, fewer).number == 1
    wait_until(lambda: not Cluster(Broker(fleet.broker)).partitions(fleet.internal("changelog", 2)))


def test_topics_that_do_not_match_are_a_clear_error(fleet):
    choose(fleet, partitions=2)
    with pytest.raises(MuntinError, match=r"--partitions is 5, but .* has 2"):
        choose(fleet, partitions=5)

    admin.configure(fleet.broker, fleet.internal("changelog"), {"cleanup.policy": "delete"})
    wait_until(lambda: "cleanup.policy=delete, and Muntin needs compact" in refusal(fleet))
    admin.add_partitions(fleet.broker, fleet.internal("batches"), 3)
    wait_until(lambda: "batches has 3 partitions, and Muntin needs it to have 2" in refusal(fleet))
    admin.delete(fleet.broker, fleet.internal("batches"))
    wait_until(lambda: "batches has been deleted" in refusal(fleet))
