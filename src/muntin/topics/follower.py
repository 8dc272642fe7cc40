"""Reading some partitions of a source topic, and knowing how far behind the reading is."""

import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping

import polars as pl

from muntin.errors import MuntinError
from muntin.topics.batches import OFFSET_BITS, ORIGIN
from muntin.topics.cluster import Cluster, LostInputError
from muntin.topics.fetching import Fetcher
from muntin.topics.record_batches import Chunk, chunks
from muntin.topics.records import Taken
from muntin.turns import give_way, in_turn, wait_for_turns

LINGER = 0.06
"""The least seconds between batches, unless there is a backlog. Each costs every partition a millisecond or so."""


class Follower:
    """For one thread. `batch_bytes` bounds a batch, and about as much again may have been fetched."""

    def __init__(self, cluster: Cluster, topic: str, batch_bytes: int) -> None:
        self._cluster, self.topic, self._batch_bytes = cluster, topic, batch_bytes
        self._fetcher = Fetcher(cluster.broker, topic, max(batch_bytes // 2, 1 << 20))
        self._fetched: deque[tuple[int, Iterator[Chunk], int]] = deque()
        """A partition, its messages that are yet to be taken, and the offset after them."""
        self.positions: dict[int, int] = {}
        """The next offset of each partition being read."""
        self._ends: dict[int, deque[tuple[float, int]]] = {}
        self._as_of: dict[int, float] = {}
        self._next_batch, self._flowing = 0.0, False

    def go_to(self, offsets: Mapping[int, int]) -> None:
        """Begin to read these partitions, or move within them."""
        self.positions |= offsets
        self._ends |= {partition: deque() for partition in offsets}
        self._start_again(offsets)

    def leave(self, partitions: Collection[int]) -> None:
        for partition in partitions:
            del self.positions[partition], self._ends[partition]
        self._start_again(partitions)

    def close(self) -> None:
        self._fetcher.close()

    def _start_again(self, changed: Collection[int]) -> None:
        for partition in changed:
            self._as_of.pop(partition, None)
        if changed:
            self._fetched.clear()
            self._fetcher.start_at(self.positions)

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
        """A batch: prompt on a quiet stream, and as large as allowed under backlog.

        It is empty if no message comes in `wait` seconds. Raises LostInputError, with `positions` unmoved,
        if Kafka no longer has one of them: see `still_held`.
        """
        if not self.positions:
            time.sleep(wait)
        elif not self._fetched:
            self._fetch_when_due(wait)
        if not self._fetched:
            return Taken(self.topic)
        with in_turn():
            return self._take()

    def _fetch_when_due(self, wait: float) -> None:
        """Kafka is asked only when its answer can be used at once. One that had to wait would leave out what came
        meanwhile, and that would be a whole batch late."""
        if not self._fetcher.behind:
            pause = max(0.0, self._next_batch - time.monotonic())
            time.sleep(min(pause, wait))
            if (wait := wait - pause) < 0:
                return
            if self._flowing:
                wait_for_turns()
        began = time.monotonic()
        self._fetch(wait)
        self._flowing = bool(self._fetched)
        if self._flowing:
            self._next_batch = began + LINGER

    def _take(self) -> Taken:
        pieces, size, reached = [], 0, dict(self.positions)
        while self._fetched and size < self._batch_bytes:
            give_way()
            partition, rest, end = self._fetched[0]
            if chunk := next(rest, None):
                origins, base = chunk.messages[ORIGIN].to_numpy(), partition << OFFSET_BITS
                pieces.append(chunk.messages[int(origins.searchsorted(base + reached[partition])) :])
                size += chunk.size * pieces[-1].height // len(origins)
                reached[partition] = max(reached[partition], int(origins[-1]) - base + 1)
            if not chunk or reached[partition] == end:
                reached[partition] = end
                self._fetched.popleft()
            if not self._fetched and self._fetcher.behind and size < self._batch_bytes:
                self._fetch(LINGER)
        self.positions |= reached
        return Taken(self.topic, pl.concat(pieces)) if pieces else Taken(self.topic)

    def _fetch(self, wait: float) -> None:
        for partition, batches, end in self._fetcher.fetch(wait):
            self._fetched.append((partition, chunks(partition, batches, self._batch_bytes // 4), end))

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
