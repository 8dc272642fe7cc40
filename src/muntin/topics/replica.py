"""`mt.Replica`: a published group's sketches, followed into this process and read there."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from datetime import datetime
from typing import Self

from confluent_kafka import OFFSET_BEGINNING, Message, TopicPartition

from muntin.errors import InputError, StateError, UnavailableError, nearest
from muntin.planner import Pipeline, build
from muntin.planner.reads import Answer, Lookup, Reader, Row, feature_names
from muntin.serving.client.calls import Rows
from muntin.state.engine import now_us, snapshots
from muntin.topics import outputs
from muntin.topics.cluster import Cluster, positions, take
from muntin.topics.envelope import unseal
from muntin.topics.settings import Broker


class Replica:
    """Holds in memory what a group publishes with `sketches=True`, and keeps it fresh on a thread of its own.

    It returns once it has all that the topic held, or raises UnavailableError after `timeout` seconds. Any thread may
    read it.
    """

    def __init__(self, pipeline: Pipeline, topic: str, broker: str, *, timeout: float = 60.0) -> None:
        self._plan = plan = build(pipeline)
        published = {each.topic: each for each in plan.publications if each.sketches}
        if topic not in published:
            raise InputError(f"no group is published to {topic!r} with sketches=True; {nearest(topic, published)}")
        self._publication, self._reader = published[topic], Reader(plan)
        self._spec = plan.states[self._publication.state]
        self._blobs: dict[bytes, bytes] = {}
        self._as_of: dict[int, float] = {}
        self._closing, self._loaded = threading.Event(), threading.Event()
        self._failure: Future[None] = Future()
        cluster = Cluster(Broker.from_env(broker))
        cluster.reach()
        self._thread = threading.Thread(target=self._run, args=(cluster,), name=f"replica {topic}", daemon=True)
        self._thread.start()
        if not self._loaded.wait(timeout):
            self.close()
            raise UnavailableError(f"no fleet has published all of {topic} within {timeout:g} s: is one running?")
        self._check()

    @property
    def age(self) -> float:
        """Seconds since the last moment at which it had every event. It grows if the fleet or Kafka stalls."""
        return max(0.0, time.time() - min(list(self._as_of.values())))

    def get(self, rows: Sequence[Row], features: Sequence[str] | None = None, at: datetime | str | None = None) -> Rows:
        """As a store's `get`, with the group's features by default. `lag_seconds` on the answer is the age."""
        self._check()
        names, age = feature_names(features) or self._publication.features, self.age
        for feature in self._plan.request(names).features:
            if feature.state != self._spec.id:
                raise InputError(f"{feature.name!r} is not of the group that is published to {self._publication.topic}")
        read = self._reader.prepare(rows, names, now_us() if at is None else self._plan.instant(at))
        found = Rows(read.finish([self._answer(lookup) for lookup in read.lookups]))
        found.lag_seconds = age
        return found

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check(self) -> None:
        if self._failure.done():
            self._failure.result()

    def _answer(self, lookup: Lookup) -> Answer:
        distinct = list(dict.fromkeys(lookup.keys))
        blobs = dict(
            zip(distinct, map(self._blobs.get, outputs.record_keys(self._publication.keys, distinct)), strict=True)
        )
        measures, _, times, probes = lookup.arguments()
        columns = snapshots.read(self._spec, [blobs[key] for key in lookup.keys], measures, times, probes)
        return Answer.of(columns)

    def _run(self, cluster: Cluster) -> None:
        try:
            self._follow(cluster)
        except Exception as error:
            self._failure.set_exception(error)
            self._loaded.set()

    def _follow(self, cluster: Cluster) -> None:
        topic = self._publication.topic
        bounds: dict[int, tuple[int, int]] = {}
        while not bounds:
            with suppress(UnavailableError):
                bounds = cluster.bounds(topic)
            if self._closing.wait(0 if bounds else 0.2):
                return
        with closing(cluster.broker.consumer()) as consumer:
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in bounds])
            while not self._closing.is_set():
                for message in take(consumer, 1000, 0.05):
                    self._take(message)
                if not self._loaded.is_set() and self._as_of.keys() == bounds.keys():
                    reached = positions(consumer, topic, bounds)
                    if all(reached[partition] >= end for partition, (_, end) in bounds.items()):
                        self._loaded.set()

    def _take(self, message: Message) -> None:
        outputs.check_format(message)
        key, value = message.key() or b"", message.value()
        if key == outputs.PULSE:
            pulse = unseal(value, outputs.Pulse)
            if pulse.state != self._spec.id:
                raise StateError(f"{self._publication.topic} holds another stream or key than this declaration's")
            self._as_of[message.partition() or 0] = pulse.as_of
        elif value is None:
            self._blobs.pop(key, None)
        else:
            self._blobs[key] = value
