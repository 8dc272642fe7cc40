"""Publishing: a partition writes an entity to its group's topic when the entity's values change, and only then."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from confluent_kafka import KafkaException

from muntin.agents.companion import Companion
from muntin.agents.outputs_timetable import NEVER, Timetable, next_changes, within_reach
from muntin.agents.replay import ERASED
from muntin.columns import DTYPES
from muntin.errors import StateError, UnavailableError
from muntin.planner.plan import Publication
from muntin.serving import metrics
from muntin.serving.wire import to_json
from muntin.state.engine import now_us, snapshots
from muntin.state.keys import Keys
from muntin.state.words.jit import Ints
from muntin.topics import outputs
from muntin.topics.cluster import PATIENCE
from muntin.topics.envelope import seal
from muntin.topics.generations import Registry
from muntin.topics.history.channel import has_workers

if TYPE_CHECKING:
    from muntin.agents.partition import Partition

log = logging.getLogger(__name__)

Records = Iterable[tuple[bytes, bytes | None]]

_ENTITIES_AT_ONCE = 10_000
_PAUSE = 3.0
"""Seconds before a publisher that had to stop is begun again."""
_ONE = "__one"
"""A constant beside the key columns, so that a group with no key has a column too."""


class Outputs(Companion):
    """Each publication has a thread, so that neither its reads nor its writes hold up events."""

    def __init__(self, partition: "Partition") -> None:
        super().__init__(partition)
        states = {spec.id for spec in partition.specs}
        self._publications = [each for each in partition.plan.publications if each.state in states]
        self._publishers: dict[Publication, Publisher] = {}

    def applied(self, batches: Mapping[str, pl.DataFrame]) -> None:
        for publication, publisher in self._publishers.items():
            if publication.state in batches and not publisher.ended.done():
                publisher.touch(batches[publication.state])

    def tick(self) -> None:
        for publication in self._publications if self.partition.phase == "ready" else ():
            if publisher := self._publishers.get(publication):
                if not publisher.ended.done() or time.monotonic() < publisher.ended.result() + _PAUSE:
                    continue
                # This raises if the partition has moved. Beginning again would then fence its new owner.
                self.partition.checkpoint()
            self._publishers[publication] = Publisher(self.partition, publication)

    def close(self) -> None:
        for publisher in self._publishers.values():
            publisher.closing.set()


class Publisher:
    """It keeps nothing durable. It fences whoever published before, reads what the topic says, and mends that."""

    def __init__(self, partition: "Partition", publication: Publication) -> None:
        self._partition, self._publication, self._engine = partition, publication, partition.engine
        self._spec = spec = partition.plan.states[publication.state]
        self._measures = [partition.plan.features[name].measure for name in publication.features]
        self._none = self._keys_of(pl.DataFrame(schema={name: DTYPES[spec.types[name]] for name in spec.key_columns}))
        self._timetable = Timetable(self._none)
        self._touched: deque[pl.DataFrame] = deque()
        self._published: dict[bytes, int] = {}
        """A hash of the value that the topic has for each key."""
        self.closing = threading.Event()
        self.ended: Future[float] = Future()
        threading.Thread(target=self._run, name=f"publish {publication.topic}", daemon=True).start()

    def touch(self, batch: pl.DataFrame) -> None:
        self._touched.append(self._keys_of(batch).unique())

    def _keys_of(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(pl.Series(_ONE, np.ones(frame.height, bool))).select(*self._spec.key_columns, _ONE)

    def _run(self) -> None:
        try:
            while not self.closing.is_set() and self._is_superseded():
                self._touched.clear()
                self.closing.wait(_PAUSE)
            if not self.closing.is_set():
                self._publish()
        except (KafkaException, UnavailableError, StateError) as error:
            if not self.closing.is_set():
                log.warning("publishing to %s pauses: %s", self._publication.topic, error)
        except Exception as error:
            self.ended.set_exception(error)
            return
        self.ended.set_result(time.monotonic())

    def _is_superseded(self) -> bool:
        """Of two generations that run side by side, the newer publishes."""
        partition = self._partition
        newer = Registry(partition.cluster, partition.plan.name).all()[partition.generation.number :]
        return any(has_workers(partition.cluster, each) for each in newer if not (each.retired or each.draft))

    def _publish(self) -> None:
        partition, topic, every = self._partition, self._publication.topic, self._publication.every / 1e6
        partition.cluster.ensure(
            topic, partition.generation.partitions, outputs.CONFIG, large=self._publication.sketches
        )
        self._producer = partition.cluster.broker.producer(**{"transactional.id": f"muntin.{topic}.{partition.number}"})
        self._producer.init_transactions(PATIENCE)
        self._recall()
        erased = None
        while not self.closing.is_set():
            began = time.time()
            as_of = began - partition.lag_seconds
            if erased != (latest := partition.notes.get(ERASED, 0)):
                erased = latest
                self._mend()
            self._step()
            if self._publication.sketches:
                self._write({outputs.PULSE: seal(outputs.Pulse(self._spec.id, as_of))})
            self.closing.wait(every - time.time() % every)

    def _recall(self) -> None:
        cluster, topic, number = self._partition.cluster, self._publication.topic, self._partition.number
        for messages in cluster.read(topic, {number: cluster.bounds(topic)[number]}):
            for message in messages:
                outputs.check_format(message)
                self._remember(message.key() or b"", message.value())

    def _mend(self) -> None:
        """Look at every entity, and withdraw those that the topic has and the state has not."""
        strays = set(self._published) - {outputs.PULSE}
        for keys in self._engine.entities(self._spec.id):
            for some in self._keys_of(keys).iter_slices(_ENTITIES_AT_ONCE):
                strays.difference_update(self._look(some, touched=True))
        self._write(dict.fromkeys(strays))

    def _step(self) -> None:
        touched = pl.concat([self._none, *(self._touched.popleft() for _ in range(len(self._touched)))]).unique()
        due = self._timetable.pop(now_us()).unique().join(touched, on=touched.columns, how="anti")
        for keys in (touched, due):
            for some in keys.iter_slices(_ENTITIES_AT_ONCE):
                self._look(some, touched=keys is touched)

    def _look(self, frame: pl.DataFrame, touched: bool) -> list[bytes]:
        """Publish those of these entities that have changed, and note when they next may. Gives their record keys."""
        now, keys = now_us(), Keys.of_batch(self._spec, frame)
        names = outputs.record_keys(self._publication.keys, (row[:-1] for row in frame.iter_rows()))
        if self._publication.sketches:
            records, due = self._sketches(names, keys, now, touched)
        else:
            records, due = self._values(names, keys, now)
        self._timetable.add(frame, due)
        self._write({key: value for key, value in records if self._published.get(key) != (value and hash(value))})
        return names

    def _values(self, names: list[bytes], keys: Keys, now: int) -> tuple[Records, Ints]:
        spec, features = self._spec, self._publication.features
        due = next_changes(self._engine, spec.id, self._measures, keys, now)
        columns = self._engine.read(spec.id, self._measures, keys, np.full(len(keys), now))
        rows = zip(*(column.to_list() for column in columns), strict=True)
        empty = tuple(column.to_list()[0] for column in snapshots.read(spec, [None], self._measures, np.array([now])))
        values = (None if row == empty else to_json(dict(zip(features, row, strict=True))) for row in rows)
        return zip(names, values, strict=True), due

    def _sketches(self, names: list[bytes], keys: Keys, now: int, touched: bool) -> tuple[Records, Ints]:
        """A replica moves the windows itself, so time changes a record only when nothing is left in any of them."""
        spec, frontier = self._spec, now - self._spec.grace
        due = np.minimum(next_changes(self._engine, spec.id, self._measures, keys, frontier) + spec.grace, NEVER)
        held = within_reach(self._engine, spec.id, self._measures, keys, frontier)
        records: dict[bytes, bytes | None] = {names[each]: None for each in np.flatnonzero(~held)}
        if touched and len(kept := np.flatnonzero(held)):
            records |= zip((names[each] for each in kept), self._engine.export(spec.id, keys.take(kept)), strict=True)
        return records.items(), due

    def _write(self, records: Mapping[bytes, bytes | None]) -> None:
        if not records:
            return
        producer, topic, number = self._producer, self._publication.topic, self._partition.number
        producer.begin_transaction()
        for key, value in records.items():
            while True:
                with suppress(BufferError):
                    producer.produce(topic, value, key, number, headers=outputs.HEADERS)
                    break
                producer.poll(0.01)
            self._remember(key, value)
        producer.commit_transaction(PATIENCE)
        metrics.PUBLISHED.inc(len(records) - (outputs.PULSE in records))

    def _remember(self, key: bytes, value: bytes | None) -> None:
        if value is None:
            self._published.pop(key, None)
        else:
            self._published[key] = hash(value)
