"""Sending dead letters again, so that each counts once however often it is asked for or replayed.

A letter goes back to its own topic and partition. The same transaction writes a receipt, which stops a second
resend, and tells a later reader of the whole topic that the copy repeats a message which it has read itself.
"""

import time
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from confluent_kafka import KafkaException, Message, Producer
from msgspec import Struct

from muntin.errors import MuntinError, UnavailableError
from muntin.inputs import decode_messages
from muntin.topics import dead_letters
from muntin.topics.batches import OFFSET_BITS
from muntin.topics.cluster import PATIENCE, Cluster, flush_in_time
from muntin.topics.dead_letters import DeadLetter
from muntin.topics.envelope import seal, unseal
from muntin.topics.generations import Registry

if TYPE_CHECKING:
    from muntin.planner import Plan

_CONFIG = {"cleanup.policy": "delete", "retention.ms": "-1"}
_LETTERS_A_TRANSACTION = 1_000


class Receipt(Struct, frozen=True, array_like=True):
    topic: str
    partition: int
    offset: int
    copy: int
    """The offset of the copy, in the same partition."""
    generation: int
    """The generation that the copy was sent for."""


class Resent(NamedTuple):
    sent: int
    still_bad: int
    """The declaration still cannot read them."""
    read_afresh: int
    """A dimension's, which workers read again at each start; or from before the newest generation's replay."""


def receipts(cluster: Cluster, pipeline: str) -> list[Receipt]:
    written = (message for messages in cluster.read(_topic(pipeline)) for message in messages)
    return [receipt for message in written for receipt in unseal(message.value(), list[Receipt])]


def waiting(cluster: Cluster, pipeline: str, source: str | None = None, last: int | None = None) -> list[DeadLetter]:
    """The dead letters that have not been sent again, oldest first."""
    done = {(receipt.topic, receipt.partition, receipt.offset) for receipt in receipts(cluster, pipeline)}
    return [
        letter
        for letter in dead_letters.read(cluster, pipeline, last)
        if source in (None, letter.source) and _origin(letter) not in done
    ]


def repeats(
    cluster: Cluster, pipeline: str, topic: str, starts: Mapping[int, int], generation: int | None = None
) -> np.ndarray:
    """The origins of the copies to skip, for a replay or a later generation that reads a topic from `starts`."""
    return np.array(
        [
            receipt.partition << OFFSET_BITS | receipt.copy
            for receipt in receipts(cluster, pipeline)
            if receipt.topic == topic
            and receipt.offset >= starts.get(receipt.partition, 0)
            and (generation is None or receipt.generation < generation)
        ],
        dtype=np.int64,
    )


def resend(cluster: Cluster, plan: "Plan", source: str | None = None, last: int | None = None) -> Resent:
    """Send again the waiting letters that the plan can now read."""
    live = [each for each in Registry(cluster, plan.name).all() if not each.retired]
    if not live:
        raise MuntinError(f"the pipeline {plan.name!r} has no fleet at {cluster.broker.servers}")
    cluster.ensure(_topic(plan.name), 1, _CONFIG)
    producer = cluster.broker.producer(**{"transactional.id": _topic(plan.name)})
    try:
        producer.init_transactions(PATIENCE)  # ends any rival's transaction before the receipts are read
        letters = waiting(cluster, plan.name, source, last)
        owed = [
            letter
            for letter in letters
            if letter.source not in plan.dimensions
            and letter.offset >= live[-1].starts.get(letter.source, {}).get(letter.partition, 0)
        ]
        readable = _readable(plan, owed)
        for start in range(0, len(readable), _LETTERS_A_TRANSACTION):
            _send(producer, plan.name, live[-1].number, readable[start : start + _LETTERS_A_TRANSACTION])
    except KafkaException as error:
        raise UnavailableError(f"the resend stopped, and is safe to run again: {error.args[0].str()}") from error
    return Resent(len(readable), len(owed) - len(readable), len(letters) - len(owed))


def _topic(pipeline: str) -> str:
    return f"{dead_letters.topic_name(pipeline)}.resent"


def _origin(letter: DeadLetter) -> tuple[str, int, int]:
    return letter.topic, letter.partition, letter.offset


def _readable(plan: "Plan", letters: Sequence[DeadLetter]) -> list[DeadLetter]:
    """Each message once, though two sources that share a topic may both have refused it."""
    readable: dict[tuple[str, int, int], DeadLetter] = {}
    for source, group in groupby(letters, key=lambda letter: letter.source):
        if source in plan.sources:
            own = list(group)
            decoded = decode_messages(
                plan.sources[source].shape,
                [letter.value for letter in own],
                columns=plan.columns(source),
                now=time.time_ns() // 1_000,
                keys=[letter.key for letter in own],
                timestamps=[letter.timestamp for letter in own],
            )
            readable |= {_origin(own[row]): own[row] for row in decoded.rows}
    refused = {(letter.source, _origin(letter)) for letter in letters}
    for origin in readable:
        readers = [name for name, source in plan.sources.items() if source.topic == origin[0]]
        if counted := [name for name in readers if (name, origin) not in refused]:
            raise MuntinError(
                f"the source {counted[0]!r} also reads {origin[0]}, and would count a resent message twice: "
                "fill the fleet with `muntin replay --broker` instead"
            )
    return list(readable.values())


def _send(producer: Producer, pipeline: str, generation: int, letters: Sequence[DeadLetter]) -> None:
    written: list[Receipt] = []

    def produce(letter: DeadLetter) -> None:
        def delivered(error: object, copy: Message) -> None:
            if not error:  # a failure makes the commit fail
                written.append(Receipt(*_origin(letter), copy.offset() or 0, generation))

        while True:
            try:
                return producer.produce(
                    letter.topic,
                    letter.value,
                    key=letter.key,
                    partition=letter.partition,
                    timestamp=max(letter.timestamp, 0),
                    on_delivery=delivered,
                )
            except BufferError:
                producer.poll(0.01)

    producer.begin_transaction()
    for letter in letters:
        produce(letter)
    flush_in_time(producer)
    producer.produce(_topic(pipeline), seal(written), partition=0)
    producer.commit_transaction(PATIENCE)
