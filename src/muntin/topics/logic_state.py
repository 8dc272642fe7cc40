"""Where a generation keeps the state of users' logic: one partition of a compacted topic, written in transactions."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaException

from muntin.errors import UnavailableError
from muntin.logic.records import Changes
from muntin.logic.runner import Runner
from muntin.topics.bookmarks import Bookmarks
from muntin.topics.cluster import PATIENCE, Cluster, Sender
from muntin.topics.envelope import seal, unseal
from muntin.topics.generations import Generation, Registry
from muntin.topics.history import erasures


def saved(cluster: Cluster, generation: Generation) -> dict[bytes, bytes]:
    """The committed records."""
    records: dict[bytes, bytes] = {}
    for messages in cluster.read(generation.topic("logic")):
        for message in messages:
            if (value := message.value()) is None:
                records.pop(message.key() or b"", None)
            else:
                records[message.key() or b""] = unseal(value, bytes)
    return records


def apply_erasures(cluster: Cluster, pipeline: str, runner: Runner) -> bool:
    """Make a runner forget the entities that were erased since it last heard, and refuse their past events."""
    done = runner.notes.items.get(b"erasures", 0)
    if runner.sieves and erasures.count(cluster, pipeline) == done:
        return False
    recorded = erasures.recorded(cluster, pipeline)
    for erasure in recorded[done:]:
        runner.erase(erasure.entity)
    runner.notes.put(b"erasures", len(recorded))
    for name, running in runner.running.items():
        runner.sieves[name] = erasures.Erased(running.source.upstream.spec, recorded).without
    return len(recorded) > done


def seed(cluster: Cluster, generation: Generation, runner: Runner) -> None:
    """Hand a replay's runner over to the workers, which wait while the generation is a draft."""
    writer = Writer(cluster, generation)
    if is_draft(cluster, generation):
        with writer.saving(dict.fromkeys(saved(cluster, generation)) | runner.changes()):
            pass


def is_draft(cluster: Cluster, generation: Generation) -> bool:
    return Registry(cluster, generation.pipeline).all()[generation.number - 1].draft


class Writer(Sender):
    """Making one fences the writer before it. After an UnavailableError, make another and read the records again."""

    def __init__(self, cluster: Cluster, generation: Generation) -> None:
        self.topic = generation.topic("logic")
        super().__init__(cluster.broker, **{"transactional.id": self.topic})
        with self._explained():
            self._producer.init_transactions(PATIENCE)

    @contextmanager
    def saving(self, changes: Changes) -> Iterator[None]:
        """The records change together with all that is sent inside the block, or nothing does."""
        with self._explained():
            self._producer.begin_transaction()
            yield
            for key, value in changes.items():
                self.send(self.topic, None if value is None else seal(value), key=key, partition=0)
            self._producer.commit_transaction(PATIENCE)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise UnavailableError(f"cannot write to the topic {self.topic}: {error.args[0].str()}") from error
        except SystemError as error:  # how the client reports being fenced while it runs a Python callback
            raise UnavailableError(f"cannot write to the topic {self.topic}: another writer has it") from error


class Progress:
    """The moment up to which the logic has taken all its input, so that `lag_seconds` shows when it stalls.

    It is kept in milliseconds.
    """

    def __init__(self, cluster: Cluster, generation: Generation) -> None:
        self._group = Bookmarks(cluster.broker, generation.topic("logic"), generation.topic("logic"))

    def as_of(self) -> float:
        return self._group.read([0]).get(0, 0) / 1000

    def note(self, as_of: float) -> None:
        self._group.write({0: int(as_of * 1000)})
