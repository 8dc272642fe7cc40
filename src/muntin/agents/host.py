"""The partitions that one worker holds, and the threads that feed and tidy them."""

import logging
import shutil
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from muntin.agents.changelog import Changelog, DisownedError
from muntin.agents.lifetime import Lifetime
from muntin.agents.options import Options
from muntin.agents.partition import Partition
from muntin.errors import StateError
from muntin.logic.emitted import emitted_by
from muntin.serving import metrics
from muntin.state.engine import Engine, PageCache
from muntin.topics.batches import Batch, Rewind, size_of_all
from muntin.topics.cluster import Cluster, patiently
from muntin.topics.generations import Generation, pool_sources
from muntin.topics.intake import Intake
from muntin.topics.logic import LiveLogic

if TYPE_CHECKING:
    from muntin.planner import Plan

log = logging.getLogger(__name__)


class Host:
    """`partitions` and `assigned` are replaced and never changed, so that any thread may look at them."""

    def __init__(
        self, plan: "Plan", options: Options, cluster: Cluster, generation: Generation, lifetime: Lifetime
    ) -> None:
        self.plan, self.options, self.cluster, self.generation = plan, options, cluster, generation
        self.pool, self.lifetime = options.pool, lifetime
        self.directory = options.state / generation.name(self.pool)
        self.cache = PageCache(options.cache_bytes)
        self.savers = ThreadPoolExecutor(2, "checkpoints")
        self.partitions: dict[int, Partition] = {}
        self.assigned: frozenset[int] = frozenset()
        self.joined = False
        self.serving = False
        """Whether any partition has opened, which ends the time in which starting can be refused."""
        self._writers: dict[Partition, threading.Thread] = {}
        self._intakes: dict[str, Intake] = {}

    def start(self, dimensions: Engine, erase_dimensions: Callable[[], None]) -> None:
        """Start to take events, once the dimensions that they join are loaded."""
        self.dimensions, self.erase_dimensions = dimensions, erase_dimensions
        sources = pool_sources(self.plan, self.pool)
        for source in sources:
            batch_bytes = self.options.batch_bytes // len(sources)
            self._intakes[source] = Intake(self, source, dimensions.read, batch_bytes, self.options.skip_lost)
            self.lifetime.spawn(f"intake {source}", self._intakes[source].run)
        if emitted_by(self.plan) and not self.pool:
            self.lifetime.spawn(
                "logic", LiveLogic(self, dimensions.read, self.options.batch_bytes // 4, self.options.skip_lost).run
            )
        self.lifetime.spawn("merges", self._merge)

    def assign(self, numbers: Collection[int], path: Callable[[int], Path], continuous: bool) -> None:
        """Let go of what has moved, and fence what has come. Blocks.

        A partition stays open through a rebalance only if no other worker can have had it meanwhile.
        """
        kept = {
            number: partition
            for number, partition in self.partitions.items()
            if continuous and number in numbers and not partition.storage.closed
        }
        gone, self.partitions = [each for number, each in self.partitions.items() if number not in kept], kept
        for partition in gone:
            partition.storage.close()
            self._writers.pop(partition, None)
        for number in set(range(self.generation.partitions)).difference(numbers):
            shutil.rmtree(path(number), ignore_errors=True)
        if self.assigned != frozenset(numbers) or not self.joined:
            metrics.REBALANCES.inc()
            log.info("%s: this worker has partitions %s", self.generation.name(self.pool), sorted(numbers))
        self.assigned, self.joined = frozenset(numbers), True

        def fence(number: int) -> Partition:
            topic = self.generation.topic("changelog", self.pool)
            buffer = max(1 << 20, self.options.write_buffer_bytes // self.generation.partitions)
            files = self.options.open_files // self.generation.partitions
            storage = patiently(partial(Changelog, self.cluster, topic, number, path(number), buffer, files))
            return Partition(self, number, storage)

        with ThreadPoolExecutor(8) as pool:
            self.partitions = kept | {each.number: each for each in pool.map(fence, self.assigned - kept.keys())}

    def restore(self, number: int, records: Sequence[tuple[int, bytes, bytes | None]]) -> None:
        """Take records of a changelog partition. The last one, our own fence, starts the partition's writer."""
        partition = self.partitions.get(number)
        if partition and not (partition.storage.restored or partition.storage.closed):
            partition.storage.restore(records)
            if partition.storage.restored:
                self._writers[partition] = self.lifetime.spawn(f"partition {number}", partition.run)

    @property
    def inbox_room(self) -> float:
        return self.options.inbox_bytes / max(1, len(self.assigned))

    @property
    def unsaved_room(self) -> float:
        return self.options.unsaved_bytes / max(1, len(self.assigned))

    def is_crowded(self, partition: Partition) -> bool:
        return partition.inbox.bytes > self.inbox_room and not partition.storage.closed

    def hand_over(self, partition: int, batch: Batch) -> bool:
        owned = self.partitions.get(partition)
        if owned is None or not owned.may_skip_queue(batch):
            return False
        if not owned.take_at_once(batch):
            while self.is_crowded(owned):
                time.sleep(0.005)
            owned.inbox.put(batch, size_of_all(batch.frames))
        return True

    def rewind(self, request: Rewind) -> None:
        if intake := self._intakes.get(request.source):
            intake.rewind(request)

    def leave(self, patience: float) -> None:
        """Have every partition make a last checkpoint."""
        deadline, writers = time.monotonic() + patience, dict(self._writers)
        for partition in writers:
            partition.leaving = True
        for writer in writers.values():
            writer.join(max(0.0, deadline - time.monotonic()))

    def _merge(self) -> None:
        """One merge at a time, for each partition in turn, which bounds their memory."""
        while True:
            merged = sum(_merge_once(partition) for partition in self.partitions.values() if partition.opened)
            metrics.MERGES.inc(merged)
            time.sleep(0 if merged else 0.25)


def _merge_once(partition: Partition) -> bool:
    try:
        if partition.storage.unpurged:
            partition.storage.purge()
        with partition.upkeep():
            return not partition.storage.closed and partition.engine.compact()
    except DisownedError:
        return False
    except StateError as error:
        if (failure := partition.storage.discard(error)) is error:
            raise
        log.info("%s", failure)
        return False
