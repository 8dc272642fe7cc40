"""What travels on a generation's replay topic, and the replies that come back on the pipeline's results topic.

Rows come first, in `(key, time)` order, and then an order that says what to do with them. Every run of a command has
an id of its own, so what a killed one left on the topic is never taken for another's.
"""

from collections.abc import Iterator, Sequence
from typing import cast

import polars as pl
from msgspec import Struct

from muntin.features.measures import Measure
from muntin.frames import frame_bytes, size_of
from muntin.planner.reads import Reading
from muntin.replay.sweeps import ROW
from muntin.state.results import Column
from muntin.state.spec import StateSpec
from muntin.topics.envelope import unseal

RESULTS_CONFIG = {"cleanup.policy": "delete", "retention.ms": str(86_400_000), "segment.ms": str(3_600_000)}

_MESSAGE_BYTES = 4 << 20


def results_topic(pipeline: str) -> str:
    return f"muntin.{pipeline}.results"


def in_messages(frame: pl.DataFrame) -> Iterator[bytes]:
    """A frame's rows in order, in pieces that each fit a message."""
    for piece in frame.iter_slices(max(1, frame.height * _MESSAGE_BYTES // max(1, size_of(frame)))):
        data = frame_bytes(piece)
        if len(data) > 4 * _MESSAGE_BYTES and piece.height > 1:
            yield from in_messages(piece)
        else:
            yield data


class Past(Struct, frozen=True, tag=True):
    """Rows of a cold start. The `pieces` messages of one part are staged together."""

    run: str
    state: str
    part: int
    piece: int
    pieces: int
    frame: bytes


class Install(Struct, frozen=True, tag=True):
    """Make a cold start's parts the partition's history, if it has none yet."""

    run: str
    parts: int


class Trial(Struct, frozen=True, tag=True):
    """Rows of a simulation: a state's events, or the questions of one reading."""

    run: str
    state: str
    reading: int | None
    frame: bytes


class Order(Struct, frozen=True, tag=True):
    """Work that a partition replies to. Doing it twice does no harm."""

    request: str


class Confirm(Order, frozen=True):
    """Reply once the history is installed and every recorded erasure is carried out."""


class State(Struct, frozen=True):
    """A `StateSpec` without its code, so that workers can simulate features that they do not serve."""

    id: str
    keys: tuple[str, ...]
    types: dict[str, str]
    measures: tuple[Measure, ...]
    grace: int

    @classmethod
    def of(cls, spec: StateSpec) -> "State":
        return cls(spec.id, spec.keys, dict(spec.types), spec.measures, spec.grace)


class Sweep(Order, frozen=True):
    """Answer the questions among the `Trial` messages of these runs, which lie from `start` on."""

    runs: list[str]
    start: int
    messages: int
    states: list[State]
    readings: list[Reading]


class Entities(Order, frozen=True):
    """Send the keys of a state's entities."""

    state: str


class Values(Order, frozen=True):
    """Send these measures of some entities. `frame` has their keys, `TIME` and `ROW`."""

    state: str
    measures: tuple[Measure, ...]
    frame: bytes


def values_frame(asked: pl.DataFrame, columns: Sequence[Column]) -> pl.DataFrame:
    return pl.DataFrame([asked[ROW], *(column.to_series().alias(str(place)) for place, column in enumerate(columns))])


class Partial(Order, frozen=True):
    """Send this shard's part of those measures, as of `at`, for the keys in `frame`."""

    state: str
    measures: tuple[Measure, ...]
    frame: bytes
    at: int


def bytes_as_rows(data: bytes) -> pl.DataFrame:
    """A frame that `in_messages` can split."""
    return pl.DataFrame({"bytes": [data[at : at + _MESSAGE_BYTES] for at in range(0, len(data), _MESSAGE_BYTES)]})


Message = Past | Install | Trial | Confirm | Sweep | Entities | Values | Partial


def read_message(data: bytes | None) -> Message:
    return unseal(data, cast(type[Message], Message))


class Reply(Struct, frozen=True):
    """A frame, or with none the end of an attempt. A partition that moves begins another attempt."""

    pool: str
    partition: int
    attempt: str
    label: int = 0
    frame: bytes | None = None
    error: str = ""
