"""From a source topic's messages to the batches of its states. A bad record costs that record only."""

import time
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from muntin.columns import TIME
from muntin.features.functions import FunctionError
from muntin.inputs import Decoded, Shape, decode_messages, uses_record
from muntin.serving import metrics
from muntin.state.aggregates import unliftable
from muntin.topics import dead_letters
from muntin.topics.batches import OFFSET_BITS, ORIGIN
from muntin.topics.cluster import Sender, patiently
from muntin.topics.dead_letters import DeadLetter
from muntin.topics.fetching import Record

if TYPE_CHECKING:
    from muntin.planner import Plan
    from muntin.planner.plan import Flowed


class Taken(NamedTuple):
    """Messages of one topic, with the value and the `ORIGIN` of each."""

    topic: str
    messages: list[Record]
    values: list[bytes | None]
    origins: np.ndarray

    @classmethod
    def of(cls, topic: str, partition: int, messages: list[Record]) -> "Taken":
        offsets = np.arange(messages[0].offset, messages[0].offset + len(messages))
        if offsets[-1] != messages[-1].offset:
            offsets = np.fromiter(map(attrgetter("offset"), messages), np.int64, len(messages))
        return cls(topic, messages, list(map(attrgetter("value"), messages)), partition << OFFSET_BITS | offsets)

    @classmethod
    def join(cls, topic: str, pieces: "Sequence[Taken]" = ()) -> "Taken":
        messages: list[Record] = []
        values: list[bytes | None] = []
        for piece in pieces:
            messages += piece.messages
            values += piece.values
        origins = np.concatenate([np.empty(0, np.int64), *(piece.origins for piece in pieces)])
        return cls(topic, messages, values, origins)

    def part(self, which: slice) -> "Taken":
        return Taken(self.topic, self.messages[which], self.values[which], self.origins[which])

    def letter(self, source: str, index: int, cause: str) -> DeadLetter:
        message, partition = self.messages[index], int(self.origins[index]) >> OFFSET_BITS
        origin = self.topic, partition, message.offset, message.timestamp
        return DeadLetter(source, *origin, cause, message.key, message.value)


class Converted(NamedTuple):
    flowed: "Flowed"
    frame: pl.DataFrame
    skipped: int
    """Events that a replay, or an earlier copy, has counted."""
    letters: list[DeadLetter]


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
    letters = [taken.letter(source, index, cause) for index, cause in decoded.bad]
    frame = decoded.frame.with_columns(pl.Series(ORIGIN, taken.origins[decoded.rows]))
    if cutover is not None:
        frame = frame.filter(pl.col(TIME) >= cutover)
    if repeats is not None and len(repeats):
        frame = frame.filter(~pl.col(ORIGIN).is_in(repeats.tolist()))
    skipped = decoded.frame.height - frame.height
    while True:
        try:
            flowed = plan.flow(source, frame, lookup, carry=(ORIGIN,))
        except FunctionError as error:
            if not (causes := {carried[ORIGIN]: cause for carried, cause in error.failures()}):
                raise
        else:
            causes = {
                batch[ORIGIN][row]: cause
                for state, batch in flowed.batches.items()
                for row, cause in unliftable(plan.states[state], batch)
            }
            if not causes:
                return Converted(flowed, frame, skipped, letters)
        for index in np.flatnonzero(np.isin(taken.origins, list(causes))).tolist():
            letters.append(taken.letter(source, index, causes[taken.origins[index]]))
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
        keys = list(map(attrgetter("key"), taken.messages))
        timestamps = list(map(attrgetter("timestamp"), taken.messages))
    now = time.time_ns() // 1000
    return decode_messages(shape, taken.values, columns=columns, now=now, keys=keys, timestamps=timestamps)
