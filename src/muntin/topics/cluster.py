"""What Muntin asks of a Kafka cluster: its topics and offsets, who owns what, and bulk reads and writes."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import ConfigResource, NewTopic, OffsetSpec, ResourceType

from muntin.errors import MuntinError, UnavailableError
from muntin.topics.settings import LARGEST_MESSAGE, Broker

T = TypeVar("T")

log = logging.getLogger(__name__)

PATIENCE = 30.0
"""Seconds to wait for the cluster before calling it unavailable."""

_REFUSALS = (KafkaError._AUTHENTICATION, KafkaError._SSL)
_FORBIDDEN = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)


class LostInputError(MuntinError):
    """Messages that Kafka deleted before they were read."""


class Cluster:
    """Every method blocks, may be called from any thread, and raises UnavailableError if Kafka does not answer."""

    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self._errors: deque[KafkaError] = deque(maxlen=8)
        self._admin = broker.admin(error_cb=self._errors.append)

    def reach(self) -> None:
        """Wait for a first answer, and say why if there is none. A refusal of credentials ends the wait."""
        deadline = time.monotonic() + PATIENCE
        while True:
            with suppress(KafkaException):
                self._admin.describe_cluster(request_timeout=2).result()
                return
            self._admin.poll(0)
            refusals = [error for error in self._errors if error.code() in _REFUSALS]
            if refusals or time.monotonic() > deadline:
                causes = refusals or [error for error in self._errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
                cause = causes[-1].str() if causes else "no answer"
                raise UnavailableError(f"cannot reach Kafka at {self.broker.servers}: {cause}")

    def describe(self, topic: str) -> tuple[str, int]:
        """The id that tells a topic from an earlier one of its name, and its partitions: `("", 0)` if it is absent."""
        with self._asking(f"describe the topic {topic}"):
            try:
                found = self._admin.describe_topics(TopicCollection([topic]), request_timeout=PATIENCE)[topic].result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
                return "", 0
        return str(found.topic_id), len(found.partitions)

    def partitions(self, topic: str) -> int:
        return self.describe(topic)[1]

    def bounds(self, topic: str) -> dict[int, tuple[int, int]]:
        """Each partition's first offset, and the end of what is committed."""
        partitions = range(self.partitions(topic))
        firsts, ends = self._offsets(topic, partitions, OffsetSpec.earliest()), self.ends(topic, partitions)
        return {partition: (firsts[partition], ends[partition]) for partition in partitions}

    def ends(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(topic, partitions, OffsetSpec.latest())

    def ensure(self, topic: str, partitions: int, config: Mapping[str, str], large: bool = True) -> None:
        """Create the topic with as many replicas as fit the cluster, up to three. If it exists, check it."""
        if not self.partitions(topic):
            with self._asking(f"create the topic {topic}"):
                replicas = min(3, len(self._admin.describe_cluster(request_timeout=PATIENCE).result().nodes))
                sized = {"max.message.bytes": str(LARGEST_MESSAGE), "min.insync.replicas": str(max(1, replicas - 1))}
                new = NewTopic(topic, partitions, replicas, config=sized | dict(config))
                try:
                    self._admin.create_topics([new], request_timeout=PATIENCE)[topic].result()
                except KafkaException as error:
                    if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                        raise
            _eventually(lambda: self.bounds(topic), f"the new topic {topic} has no leaders")
        self.check(topic, partitions, config, large)

    def check(self, topic: str, partitions: int, config: Mapping[str, str], large: bool = True) -> None:
        """Refuse a topic that could lose or misplace data. A retention by time that is finite anyway may be changed."""
        found = self.partitions(topic)
        if not found:
            raise MuntinError(
                f"the internal topic {topic} has been deleted; `muntin replay --broker` rebuilds the state"
            )
        if found != partitions:
            raise MuntinError(f"the topic {topic} has {found} partitions, and Muntin needs it to have {partitions}")
        actual = self.config(topic)
        for name, wanted in config.items():
            if (name == "cleanup.policy" or wanted == "-1") and actual[name] != wanted:
                raise MuntinError(f"the topic {topic} has {name}={actual[name]}, and Muntin needs {wanted}")
        if large and int(actual["max.message.bytes"]) < LARGEST_MESSAGE:
            raise MuntinError(f"the topic {topic} needs max.message.bytes={LARGEST_MESSAGE} or more")

    def config(self, topic: str) -> dict[str, str]:
        resource = ConfigResource(ResourceType.TOPIC, topic)
        with self._asking(f"describe the topic {topic}"):
            entries = self._admin.describe_configs([resource], request_timeout=PATIENCE)[resource].result()
        return {name: entry.value for name, entry in entries.items()}

    def delete(self, topics: Iterable[str]) -> None:
        for topic in filter(self.partitions, topics):
            with self._asking(f"delete the topic {topic}"):
                self._admin.delete_topics([topic], request_timeout=PATIENCE)[topic].result()

    def read(self, topic: str, ranges: Mapping[int, tuple[int, int]] | None = None) -> Iterator[list[Message]]:
        """The committed messages in `[start, stop)` of each partition: by default, all that are there now."""
        ranges = self.bounds(topic) if ranges is None else ranges
        stops = {partition: stop for partition, (start, stop) in ranges.items() if start < stop}
        if not stops:
            return
        with closing(self.broker.consumer()) as consumer:
            consumer.assign([TopicPartition(topic, partition, ranges[partition][0]) for partition in stops])
            deadline = time.monotonic() + PATIENCE
            while stops:
                messages = take(consumer, 20_000, 0.05)
                reached = positions(consumer, topic, stops)
                if any(offset > stops[partition] for partition, offset in reached.items()):
                    messages = [each for each in messages if _before(each, stops)]
                if done := [partition for partition, offset in reached.items() if offset >= stops[partition]]:
                    consumer.incremental_unassign([TopicPartition(topic, partition) for partition in done])
                    stops = {partition: stop for partition, stop in stops.items() if partition not in done}
                if messages:
                    yield messages
                    deadline = time.monotonic() + PATIENCE
                elif time.monotonic() > deadline:
                    raise UnavailableError(f"Kafka stopped sending the topic {topic}")

    def _offsets(self, topic: str, partitions: Iterable[int], spec: OffsetSpec) -> dict[int, int]:
        asked = {TopicPartition(topic, partition): spec for partition in partitions}
        if not asked:
            return {}
        with self._asking(f"list the offsets of {topic}"):
            found = self._admin.list_offsets(
                asked, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=PATIENCE
            )
            return {each.partition: future.result().offset for each, future in found.items()}

    @contextmanager
    def _asking(self, what: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            kind = MuntinError if error.args[0].code() in _FORBIDDEN else UnavailableError
            raise kind(f"cannot {what} at {self.broker.servers}: {error.args[0].str()}") from error
        finally:
            self._admin.poll(0)


def _before(message: Any, stops: Mapping[int, int]) -> bool:
    return message.offset() < stops[message.partition()]


def _eventually(attempt: Callable[[], T], failure: str) -> T:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(UnavailableError):
            if result := attempt():
                return result
        time.sleep(0.05)
    raise UnavailableError(failure)


def patiently(attempt: Callable[[], T]) -> T:
    """The result of `attempt`, however long Kafka or a schema registry stays away."""
    pause = 0.05
    while True:
        try:
            return attempt()
        except UnavailableError as error:
            log.warning("%s; trying again", error)
            time.sleep(pause := min(2 * pause, 3.0))


@contextmanager
def fatal_errors() -> Iterator[None]:
    """A producer that meets a fatal error while it runs Python callbacks raises a SystemError in its place."""
    try:
        yield
    except SystemError as error:
        raise KafkaException(KafkaError(KafkaError._FATAL, "the producer was fenced, or cannot go on")) from error


def flush_in_time(producer: Producer) -> None:
    """Once a transaction has failed, its other messages are never sent, and a plain flush waits for ever."""
    if producer.flush(PATIENCE):
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "Kafka refused a message, or did not answer in time"))


def take(consumer: Consumer, most: int, wait: float) -> list[Message]:
    """Up to `most` messages. Errors that the client recovers from are left out, and the others raised."""
    messages = consumer.consume(most, wait)
    if not any(map(Message.error, messages)):
        return messages
    for message in messages:
        if (error := message.error()) is None:
            continue
        where = f"{message.topic()}[{message.partition()}]"
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise LostInputError(f"Kafka no longer has the next offset of {where}: {error.str()}")
        if error.fatal() or error.code() in (*_FORBIDDEN, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED):
            raise MuntinError(f"cannot read {where}: {error.str()}")
    return [message for message in messages if message.error() is None]


def positions(consumer: Consumer, topic: str, partitions: Iterable[int]) -> dict[int, int]:
    """The next offset of each partition that has yielded anything. It passes aborted messages and markers too."""
    found = consumer.position([TopicPartition(topic, partition) for partition in partitions])
    return {each.partition: each.offset for each in found if each.offset >= 0}


class Sender:
    """A producer for one thread at a time, that never loses a message quietly."""

    def __init__(self, broker: Broker, **options: Any) -> None:
        self._producer = broker.producer(**options)
        self._failures: list[str] = []

    def send(self, topic: str, value: bytes | None, **fields: Any) -> None:
        """Queue a message, waiting for room. `fields` are `partition`, `key`, `headers` and `timestamp`."""
        while True:
            try:
                self._producer.produce(topic, value, on_delivery=self._delivered, **fields)
                return
            except BufferError:
                self._producer.poll(0.01)
            except KafkaException as error:
                raise UnavailableError(f"cannot write to the topic {topic}: {error.args[0].str()}") from error

    def flush(self) -> None:
        """Wait until Kafka has everything that was sent."""
        try:
            with fatal_errors():
                self._producer.flush()
        except KafkaException as error:
            raise UnavailableError(f"cannot write to Kafka: {error.args[0].str()}") from error
        if self._failures:
            failure = self._failures[0]
            self._failures.clear()
            raise UnavailableError(failure)

    def _delivered(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self._failures.append(f"cannot write to the topic {message.topic()}: {error.str()}")
