"""A command's line to the workers of one generation."""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing

import numpy as np
import polars as pl
from confluent_kafka import TopicPartition

from muntin.columns import TIME
from muntin.errors import MuntinError, UnavailableError
from muntin.frames import bytes_frame
from muntin.progress import Task
from muntin.replay.shelf import Item, Shelf
from muntin.state.keys import Keys, in_order
from muntin.state.spec import StateSpec
from muntin.topics.batches import split
from muntin.topics.cluster import Cluster, Sender, take
from muntin.topics.envelope import seal, unseal
from muntin.topics.generations import Generation
from muntin.topics.groups import has_members
from muntin.topics.history.messages import RESULTS_CONFIG, Confirm, Message, Order, Reply, results_topic

Place = tuple[str, int]
"""A pool, and one of its partitions."""

ABSENCE = 60.0
"""Seconds for which a pool may have no worker before a command gives up on it."""


def new_id() -> str:
    return uuid.uuid4().hex


def has_workers(cluster: Cluster, generation: Generation, pool: str = "") -> bool:
    return has_members(cluster.broker, generation.name(pool))


def sorted_shares(
    spec: StateSpec, rows: pl.DataFrame, partitions: int, shards: int = 1
) -> Iterator[tuple[int, pl.DataFrame]]:
    """Each partition's rows: an entity's together, and in time order."""
    for partition, share in split(spec, rows, partitions, shards).items():
        entities, distinct = Keys.of_batch(spec, share).distinct()
        yield partition, share[in_order(entities, len(distinct), np.asarray(share[TIME]))[0]]


class Channel:
    def __init__(self, cluster: Cluster, generation: Generation) -> None:
        self.cluster, self.generation = cluster, generation
        self._sender = Sender(cluster.broker)
        self._results = results_topic(generation.pipeline)

    def places(self, pools: Iterable[str]) -> list[Place]:
        return [(pool, partition) for pool in sorted(set(pools)) for partition in range(self.generation.partitions)]

    def send(self, place: Place, message: Message | Order) -> None:
        self._sender.send(self.generation.topic("replay", place[0]), seal(message), partition=place[1])

    def flush(self) -> None:
        self._sender.flush()

    def confirm(self, pools: Iterable[str], title: str) -> None:
        """Wait until these pools have their history, and have carried out every erasure."""
        if places := self.places(pools):
            with Shelf() as shelf:
                list(self.ask(dict.fromkeys(places, Confirm), shelf, title))

    def ask(
        self, orders: Mapping[Place, Callable[[str], Order]], shelf: Shelf, title: str
    ) -> Iterator[tuple[int, pl.DataFrame]]:
        """Send an order to each place, and yield the labelled frames of the first attempt to finish there."""
        self.cluster.ensure(self._results, 1, RESULTS_CONFIG)
        request, start = new_id(), self.cluster.ends(self._results, [0])[0]
        for place, order in orders.items():
            self.send(place, order(request))
        self.flush()
        waiting = set(orders)
        attempts: dict[str, list[tuple[int, Item]]] = defaultdict(list)
        with Task(title, "partitions", len(waiting)) as task:
            for reply in self._replies(request, start, waiting):
                if reply.error:
                    raise MuntinError(
                        f"partition {reply.partition} of {self.generation.name(reply.pool)}: {reply.error}"
                    )
                if reply.frame is not None:
                    attempts[reply.attempt].append((reply.label, shelf.put(bytes_frame(reply.frame))))
                    continue
                waiting.remove((reply.pool, reply.partition))
                task.advance()
                for label, item in attempts.pop(reply.attempt, []):
                    yield label, shelf.get(item)

    def _replies(self, request: str, start: int, waiting: set[Place]) -> Iterator[Reply]:
        attended: dict[str, float] = defaultdict(time.monotonic)
        with closing(self.cluster.broker.consumer()) as consumer:
            consumer.assign([TopicPartition(self._results, 0, start)])
            due = time.monotonic() + 1
            while waiting:
                for message in take(consumer, 8, 0.05):
                    if message.key() == request.encode():
                        reply = unseal(message.value(), Reply)
                        if (reply.pool, reply.partition) in waiting:
                            yield reply
                if time.monotonic() > due:
                    due = time.monotonic() + 1
                    self._check_attendance({pool for pool, _ in waiting}, attended)

    def _check_attendance(self, pools: set[str], attended: dict[str, float]) -> None:
        for pool in pools:
            if has_workers(self.cluster, self.generation, pool):
                attended[pool] = time.monotonic()
            elif time.monotonic() - attended[pool] > ABSENCE:
                raise UnavailableError(
                    f"{self.generation.name(pool)} has had no worker for {ABSENCE:.0f} s: see the workers' logs, "
                    "start them, and run this command again"
                )
