"""From a source topic's messages to the batches of its states. A bad record costs that record only."""

import time
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl
from confluent_kafka import Message

from muntin.columns import TIME
from muntin.features.functions import FunctionError
from muntin.inputs import Decoded, Shape, decode_messages, uses_record
from muntin.serving import metrics
from muntin.topics import dead_letters
from muntin.topics.batches import OFFSET_BITS, ORIGIN
from muntin.topics.cluster import Sender, patiently
from muntin.topics.dead_letters import DeadLetter

if TYPE_CHECKING:
    from muntin.planner import Plan
    from muntin.planner.plan import Flowed


class Taken(NamedTuple):
    """Messages, with what has been taken from each. It is the only work done per event."""

    messages: list[Message]
    values: list[bytes | None]
    origins: np.ndarray

    @classmethod
    def of(cls, messages: list[Message], *, unbroken: bool = False) -> "Taken":
        """`unbroken` says that they come from one partition, and that no offset is missing between them."""
        if unbroken:
            partitions, offsets = _numbers(messages[:1], Message.partition), _numbers(messages[:1], Message.offset)
            offsets = offsets + np.arange(len(messages))
        else:
            partitions, offsets = _numbers(messages, Message.partition), _numbers(messages, Message.offset)
        return cls(messages, list(map(Message.value, messages)), partitions << OFFSET_BITS | offsets)

    @classmethod
    def join(cls, pieces: "list[Taken]") -> "Taken":
        messages: list[Message] = []
        values: list[bytes | None] = []
        for piece in pieces:
            messages += piece.messages
            values += piece.values
        return cls(messages, values, np.concatenate([np.empty(0, np.int64), *(piece.origins for piece in pieces)]))

    def part(self, which: slice) -> "Taken":
        return Taken(self.messages[which], self.values[which], self.origins[which])


def _numbers(messages: list[Message], part: Callable[[Message], Any]) -> np.ndarray:
    return np.fromiter(map(part, messages), np.int64, len(messages))


class Converted(NamedTuple):
    flowed: "Flowed"
    frame: pl.DataFrame
    skipped: int
    """Events that a replay, or an earlier copy, has counted."""
    letters: list[DeadLetter]


def dead_letter(source: str, message: Message, cause: str) -> DeadLetter:
    origin: tuple[Any, Any, Any, int] = message.topic(), message.partition(), message.offset(), message.timestamp()[1]
    return DeadLetter(source, *origin, cause, message.key(), message.value())


def convert(
    plan: "Plan",
    source: str,
    taken: Taken,
    lookup: Callable[..., Any] | None = None,
    cutover: int | None = None,
    repeats: np.ndarray | None = None,
) -> Converted:
    """Decode, filter, join and shape. Each batch carries `ORIGIN`.

    Events before `cutover` belong to a replay, and the origins in `repeats` are copies of other messages.
    """
    decoded = patiently(lambda: decode(plan.sources[source].shape, taken, plan.columns(source)))
    letters = [dead_letter(source, taken.messages[index], cause) for index, cause in decoded.bad]
    frame = decoded.frame.with_columns(pl.Series(ORIGIN, taken.origins[decoded.rows]))
    if cutover is not None:
        frame = frame.filter(pl.col(TIME) >= cutover)
    if repeats is not None and len(repeats):
        frame = frame.filter(~pl.col(ORIGIN).is_in(repeats.tolist()))
    skipped = decoded.frame.height - frame.height
    while True:
        try:
            return Converted(plan.flow(source, frame, lookup, carry=(ORIGIN,)), frame, skipped, letters)
        except FunctionError as error:
            causes = {carried[ORIGIN]: cause for carried, cause in error.failures()}
            if not causes:
                raise
            for index in np.flatnonzero(np.isin(taken.origins, list(causes))):
                letters.append(dead_letter(source, taken.messages[index], causes[taken.origins[index]]))
            frame = frame.filter(~pl.col(ORIGIN).is_in(list(causes)))


def account(sender: Sender, pipeline: str, source: str, converted: Converted) -> None:
    """Count the events, and send the dead letters."""
    metrics.EVENTS.labels(source).inc(converted.frame.height + converted.skipped)
    metrics.FILTERED.labels(source).inc(converted.flowed.filtered + converted.skipped)
    metrics.NULL_KEYS.labels(source).inc(converted.flowed.null_keys)
    for letter in converted.letters:
        report(sender, pipeline, letter)


def report(sender: Sender, pipeline: str, letter: DeadLetter) -> None:
    dead_letters.send(sender, pipeline, letter)
    metrics.dead_letter(letter.source, letter.origin, letter.cause)


def decode(shape: Shape, taken: Taken, columns: Iterable[str] | None) -> Decoded:
    """Raises UnavailableError while a schema registry is down, which says nothing about the records."""
    keys, timestamps = None, None
    if uses_record(shape):
        keys = list(map(Message.key, taken.messages))
        timestamps = list(map(itemgetter(1), map(Message.timestamp, taken.messages)))
    now = time.time_ns() // 1000
    return decode_messages(shape, taken.values, columns=columns, now=now, keys=keys, timestamps=timestamps)
