"""The records of an output topic. Each entity has one, under its key as a JSON object, or a tombstone once it is empty.

The value is the entity's features as a JSON object, or with `sketches=True` its state as the engine exports it.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from confluent_kafka import Message
from msgspec import Struct

from muntin.errors import MuntinError
from muntin.serving.wire import to_json

CONFIG = {"cleanup.policy": "compact", "max.compaction.lag.ms": str(86_400_000)}
_FORMAT_HEADER, _FORMAT = "muntin.format", b"1"
HEADERS: dict[str, str | bytes | None] = {_FORMAT_HEADER: _FORMAT}

PULSE = b"pulse"
"""The key under which each partition of a topic of sketches says how fresh it is, even when nothing has changed."""


class Pulse(Struct, frozen=True):
    state: str
    as_of: float
    """The Unix time up to which every event is in the records before this one."""


def record_keys(names: Sequence[str], keys: Iterable[Sequence[Any]]) -> list[bytes]:
    return [to_json(dict(zip(names, parts, strict=True))) for parts in keys]


def check_format(message: Message) -> None:
    """A topic that holds anything else is someone else's, and must be neither read as ours nor written over."""
    if dict(message.headers() or ()).get(_FORMAT_HEADER) != _FORMAT:
        raise MuntinError(
            f"offset {message.offset()} of {message.topic()}[{message.partition()}] was not published by this version "
            "of Muntin: an output needs a topic of its own"
        )
