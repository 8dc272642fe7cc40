"""From a source topic's messages to the batches of its states. A bad record costs that record only."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from muntin.columns import TIME
from muntin.features.functions import FunctionError
from muntin.inputs import decode_messages
from muntin.serving import metrics
from muntin.state.aggregates import unliftable
from muntin.topics import dead_letters
from muntin.topics.batches import OFFSET_BITS, ORIGIN
from muntin.topics.cluster import Sender, patiently
from muntin.topics.dead_letters import DeadLetter
from muntin.topics.record_batches import SCHEMA

if TYPE_CHECKING:
    from muntin.planner import Plan
    from muntin.planner.plan import Flowed


@dataclass(frozen=True)
class Taken:
    """Messages of one topic: the `ORIGIN`, timestamp, key and value of each."""

    topic: str
    messages: pl.DataFrame = field(default_factory=SCHEMA.to_frame)

    def __len__(self) -> int:
        return self.messages.height

    @cached_property
    def origins(self) -> np.ndarray:
        return self.messages[ORIGIN].to_numpy()

    def part(self, which: slice) -> "Taken":
        return Taken(self.topic, self.messages[which])

    def before(self, stops: Mapping[int, int]) -> "Taken":
        """Those below an offset for each partition."""
        partitions, offsets = np.divmod(self.origins, 1 << OFFSET_BITS)
        kept = offsets < pl.Series(partitions).replace_strict(stops, return_dtype=pl.Int64).to_numpy()
        return self if kept.all() else Taken(self.topic, self.messages.filter(kept))

    def letter(self, source: str, index: int, cause: str) -> DeadLetter:
        origin, timestamp, key, value = self.messages.row(index)
        partition, offset = divmod(origin, 1 << OFFSET_BITS)
        return DeadLetter(source, self.topic, partition, offset, timestamp, cause, key, value)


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
    read, letters = events_of(plan, source, taken)
    frame = read if cutover is None else read.filter(pl.col(TIME) >= cutover)
    if repeats is not None and len(repeats):
        frame = frame.filter(~pl.col(ORIGIN).is_in(repeats.tolist()))
    flowed, kept, refused = flow_past_failures(plan, source, taken, frame, lookup)
    return Converted(flowed, kept, read.height - frame.height, letters + refused)


def events_of(plan: "Plan", source: str, taken: Taken) -> tuple[pl.DataFrame, list[DeadLetter]]:
    """The typed events, with their `ORIGIN`, and the bad records. It waits while a schema registry is down."""
    _, timestamps, keys, values = taken.messages.get_columns()
    decode = partial(decode_messages, plan.sources[source].shape, values, keys=keys, timestamps=timestamps)
    decoded = patiently(lambda: decode(columns=plan.columns(source), now=time.time_ns() // 1000))
    letters = [taken.letter(source, index, cause) for index, cause in decoded.bad]
    return decoded.frame.with_columns(pl.Series(ORIGIN, taken.origins[decoded.rows])), letters


def flow_past_failures(
    plan: "Plan", source: str, taken: Taken, frame: pl.DataFrame, lookup: Callable[..., Any] | None
) -> tuple["Flowed", pl.DataFrame, list[DeadLetter]]:
    """The batches, the events that they came from, and the other events: those that a user's code fails on."""
    letters: list[DeadLetter] = []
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
                return flowed, frame, letters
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
