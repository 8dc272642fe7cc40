"""Reading some partitions of a source topic, and knowing how far behind the reading is."""

import time
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial

from confluent_kafka import KafkaException, TopicPartition

from muntin.errors import MuntinError, UnavailableError
from muntin.topics.cluster import Cluster, LostInputError, positions, take
from muntin.topics.records import Taken

LINGER = 0.04
"""Seconds for which a batch waits for company."""
_HANDFUL = 2048
"""Messages per call of the client, which holds the GIL meanwhile: a read waits for one handful at most."""
_OVERHEAD = 100
"""Bytes that a message counts for beyond its value, so that tiny ones fill a batch too."""


class Follower:
    """For one thread. `batch_bytes` bounds a batch, and the client fetches two ahead."""

    def __init__(self, cluster: Cluster, topic: str, group: str, batch_bytes: int) -> None:
        self._cluster, self.topic, self._batch_bytes = cluster, topic, batch_bytes
        ahead = {"queued.max.messages.kbytes": batch_bytes >> 9, "queued.min.messages": 200_000}
        self._connect = partial(
            cluster.broker.consumer, group, **ahead, **{"fetch.max.bytes": max(batch_bytes, 1 << 20)}
        )
        self._consumer = self._connect()
        self._seen: set[int] = set()
        self.positions: dict[int, int] = {}
        """The next offset of each partition being read."""
        self._ends: dict[int, deque[tuple[float, int]]] = {}
        self._as_of: dict[int, float] = {}
        self._committed: Mapping[int, int] = {}
        self._message_bytes = 1 << 16

    def committed(self, partitions: Collection[int]) -> dict[int, int]:
        try:
            found = self._consumer.committed([TopicPartition(self.topic, each) for each in partitions], 10)
        except KafkaException as error:
            raise UnavailableError(f"cannot fetch the committed offsets of {self.topic}") from error
        return {each.partition: each.offset for each in found if each.offset >= 0}

    def commit(self, offsets: Mapping[int, int]) -> None:
        """Note where the next reader should begin. A commit that fails only makes it repeat more."""
        if offsets != self._committed:
            self._committed = offsets
            with suppress(KafkaException):
                self._consumer.commit(offsets=[TopicPartition(self.topic, *each) for each in offsets.items()])

    def go_to(self, offsets: Mapping[int, int]) -> None:
        """Begin to read these partitions, or move within them.

        A client forgets its old position only some time later, and that position would claim messages that were never
        read. So a partition that it has had before takes a new client.
        """
        self.positions |= offsets
        self._ends |= {partition: deque() for partition in offsets}
        for partition in offsets:
            self._as_of.pop(partition, None)
        if self._seen.intersection(offsets):
            self._consumer.close()
            self._consumer, self._seen, offsets = self._connect(), set(), self.positions
        self._seen.update(offsets)
        self._consumer.incremental_assign([TopicPartition(self.topic, *each) for each in offsets.items()])

    def leave(self, partitions: Collection[int]) -> None:
        if partitions:
            self._consumer.incremental_unassign([TopicPartition(self.topic, each) for each in partitions])
        for partition in partitions:
            del self.positions[partition], self._ends[partition]
            self._as_of.pop(partition, None)

    def sample_ends(self, as_of: float | None = None) -> None:
        """`as_of` is for a topic whose writer lags: the moment up to which it has written all that it should."""
        now = time.time() if as_of is None else as_of
        for partition, end in self._cluster.ends(self.topic, self.positions).items():
            self._ends[partition].append((now, end))

    def as_of(self, partition: int, offset: int) -> float:
        """The latest moment at which the partition is known to have ended by `offset`, else 0."""
        ends = self._ends[partition]
        while ends and ends[0][1] <= offset:
            self._as_of[partition] = ends.popleft()[0]
        return self._as_of.get(partition, 0.0)

    def gather(self, wait: float = LINGER) -> Taken:
        """A batch: small and prompt on a quiet stream, and as large as allowed under backlog.

        It is empty if no message comes in `wait` seconds. Raises LostInputError, with `positions` unmoved,
        if Kafka no longer has one of them: see `still_held`.
        """
        reached = dict(self.positions)
        pieces, size, closes = [self._take(1, wait, reached)], 0, time.monotonic() + LINGER
        while pieces[0].messages and size < self._batch_bytes:
            most = max(1, min(_HANDFUL, self._batch_bytes // self._message_bytes))
            pieces.append(self._take(most, max(0.0, closes - time.monotonic()), reached))
            if messages := pieces[-1].messages:
                size += (added := sum(map(len, messages)) + _OVERHEAD * len(messages))
                self._message_bytes = added // len(messages)
            if len(messages) < most:
                break
        self.positions |= reached
        return Taken.join(pieces)

    def _take(self, most: int, wait: float, reached: dict[int, int]) -> Taken:
        """Some messages, with `reached` moved past them."""
        messages, moves = take(self._consumer, most, wait), []
        for partition, offset in positions(self._consumer, self.topic, reached).items():
            if offset > reached[partition]:
                moves.append(offset - reached[partition])
                reached[partition] = offset
        return Taken.of(messages, unbroken=moves == [len(messages)])

    def still_held(self, error: LostInputError) -> dict[int, int]:
        """For each partition, the first offset from its position on that Kafka still has."""
        bounds = self._cluster.bounds(self.topic)
        for partition, offset in self.positions.items():
            if offset > bounds.get(partition, (0, 0))[1]:
                raise MuntinError(
                    f"{self.topic}[{partition}] now ends before offset {offset}, up to which it had been read: it was "
                    "truncated or made again. `muntin replay --broker` starts a generation that reads it afresh"
                ) from error
        return {partition: max(offset, bounds[partition][0]) for partition, offset in self.positions.items()}
