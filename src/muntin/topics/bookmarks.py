"""A number for each partition of a topic, kept as a consumer group's offsets, which any worker can fetch cheaply."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from confluent_kafka import KafkaException, TopicPartition

from muntin.errors import UnavailableError
from muntin.topics.settings import Broker


class Bookmarks:
    def __init__(self, broker: Broker, group: str, topic: str) -> None:
        self._consumer, self._topic = broker.consumer(group), topic
        self._written: Mapping[int, int] = {}

    def read(self, partitions: Collection[int]) -> dict[int, int]:
        try:
            found = self._consumer.committed([TopicPartition(self._topic, each) for each in partitions], 10)
        except KafkaException as error:
            raise UnavailableError(f"cannot fetch the committed offsets of {self._topic}") from error
        return {each.partition: each.offset for each in found if each.offset >= 0}

    def write(self, offsets: Mapping[int, int]) -> None:
        """It does not wait, and may fail unnoticed: an older bookmark must do no harm."""
        if offsets != self._written:
            self._written = offsets
            with suppress(KafkaException):
                self._consumer.commit(offsets=[TopicPartition(self._topic, *each) for each in offsets.items()])
