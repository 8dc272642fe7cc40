"""Bad records, kept with their own key and value so that they can be sent again. Headers say the rest."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from muntin.errors import MuntinError
from muntin.topics.cluster import Cluster, Sender

CONFIG = {"cleanup.policy": "delete", "retention.ms": str(30 * 86_400_000)}
_FORMAT = "1"
_LONGEST_CAUSE = 2000


class DeadLetter(NamedTuple):
    source: str
    topic: str
    partition: int
    offset: int
    timestamp: int
    """The original record's, in milliseconds."""
    cause: str
    key: bytes | None
    value: bytes | None

    @property
    def origin(self) -> str:
        return f"{self.topic}[{self.partition}]@{self.offset}"


def topic_name(pipeline: str) -> str:
    return f"muntin.{pipeline}.dead-letters"


def send(sender: Sender, pipeline: str, letter: DeadLetter) -> None:
    described = letter._asdict() | {"cause": letter.cause[:_LONGEST_CAUSE], "format": _FORMAT}
    del described["key"], described["value"]
    headers = [(f"muntin.{name}", str(text).encode(errors="replace")) for name, text in described.items()]
    sender.send(topic_name(pipeline), letter.value, key=letter.key, headers=headers, partition=0)


def read(cluster: Cluster, pipeline: str, last: int | None = None) -> Iterator[DeadLetter]:
    """The letters among the `last` messages, oldest first. A restart may write one twice: it is given once."""
    topic = topic_name(pipeline)
    ranges = {
        partition: (first if last is None else max(first, end - last), end)
        for partition, (first, end) in cluster.bounds(topic).items()
    }
    seen = set()
    for messages in cluster.read(topic, ranges):
        for message in messages:
            head: dict[str, Any] = {
                name.removeprefix("muntin."): text for name, text in dict(message.headers() or ()).items()
            }
            if head.get("format") != _FORMAT.encode():
                raise MuntinError(f"offset {message.offset()} of {topic} is not a dead letter of format {_FORMAT}")
            source, original, cause = (head[name].decode() for name in ("source", "topic", "cause"))
            partition, offset, timestamp = (int(head[name]) for name in ("partition", "offset", "timestamp"))
            letter = DeadLetter(source, original, partition, offset, timestamp, cause, message.key(), message.value())
            if (source, letter.origin) not in seen:
                seen.add((source, letter.origin))
                yield letter
