"""Events posted over HTTP go to their source's topic, and come back through intake like any other."""

import codecs
import threading
import time
import uuid
from contextlib import suppress
from typing import TYPE_CHECKING

import polars as pl
from confluent_kafka import KafkaError, KafkaException, Producer

from muntin.errors import InputError, UnavailableError
from muntin.inputs import Shape, decode_lines
from muntin.topics.cluster import Cluster, fatal_errors

if TYPE_CHECKING:
    from muntin.planner import Plan

_PATIENCE = 10.0
_LARGE, _FRAMING = 900_000, 80
"""Bytes of a line that is near the usual limit of a topic, and those that Kafka adds to it."""


class Poster:
    """Each request is one Kafka transaction, so that it is taken whole or not at all."""

    def __init__(self, plan: "Plan", cluster: Cluster) -> None:
        self._plan, self._cluster = plan, cluster
        self._lock = threading.Lock()
        self._producer: Producer | None = None
        self._topics: set[str] = set()

    def post(self, source: str, body: bytes) -> int:
        self._plan.check_input(source)
        shape, topic = self._plan.sources[source].shape, self._plan.sources[source].topic
        if shape.codec != "json" or shape.envelope or any(path.startswith("@") for path in shape.fields.values()):
            raise InputError(f"the messages of {source!r} are more than plain JSON: write them to the topic {topic!r}")
        decoded = decode_lines(shape, body, columns=self._plan.columns(source), now=time.time_ns() // 1000)
        for index, cause in decoded.bad[:1]:
            raise InputError(f"line {index + 1}: {cause}")
        lines = body.removeprefix(codecs.BOM_UTF8).split(b"\n")
        values = [lines[index] for index in decoded.rows.tolist()]
        if values:
            with self._lock:
                self._create(topic, shape)
                keys = _keys(shape, decoded.frame)
                self._check_sizes(topic, keys, values, decoded.rows.tolist())
                self._write(topic, keys, values)
        return len(values)

    def _create(self, topic: str, shape: Shape) -> None:
        if topic not in self._topics and not self._cluster.partitions(topic):
            self._cluster.ensure(topic, 1, {"cleanup.policy": "compact"} if shape.key else {})
        self._topics.add(topic)

    def _check_sizes(self, topic: str, keys: list[str | None], values: list[bytes], lines: list[int]) -> None:
        """Kafka would refuse a line too, but without naming it, and only once the transaction has timed out."""
        if max(map(len, values)) > _LARGE:
            most = int(self._cluster.config(topic)["max.message.bytes"])
            for line, key, value in zip(lines, keys, values, strict=True):
                if len((key or "").encode()) + len(value) + _FRAMING > most:
                    cause = f"it is larger than the topic {topic!r} allows (max.message.bytes={most})"
                    raise InputError(f"line {line + 1}: {cause}")

    def _write(self, topic: str, keys: list[str | None], values: list[bytes]) -> None:
        producer, self._producer = self._producer, None
        failures: list[KafkaError | None] = []
        try:
            producer = self._connect() if producer is None else producer
            producer.begin_transaction()
            for key, value in zip(keys, values, strict=True):
                producer.produce(topic, value, key, on_delivery=lambda error, _: failures.append(error))
            with fatal_errors():
                producer.commit_transaction(_PATIENCE)
        except KafkaException as error:
            if producer is not None:
                with suppress(KafkaException):
                    producer.abort_transaction(_PATIENCE)
            cause = next(filter(None, failures), error.args[0])
            if cause.code() == KafkaError.MSG_SIZE_TOO_LARGE:
                raise InputError(f"a line is larger than the topic {topic!r} allows (max.message.bytes)") from error
            raise UnavailableError(f"cannot write to the topic {topic!r}: {cause.str()}") from error
        self._producer = producer

    def _connect(self) -> Producer:
        options = {
            "transactional.id": f"muntin.{self._plan.name}.posted.{uuid.uuid4().hex}",
            "transaction.timeout.ms": int(_PATIENCE * 1000),
            "partitioner": "murmur2_random",
            "queue.buffering.max.messages": 0,
            "queue.buffering.max.kbytes": 1 << 20,
            "delivery.report.only.error": True,
        }
        producer = self._cluster.broker.producer(**options)
        producer.init_transactions(_PATIENCE)
        return producer


def _keys(shape: Shape, frame: pl.DataFrame) -> list[str | None]:
    """A dimension's topic is compacted by key: one column as text, or several as a JSON object."""
    if not shape.key:
        return [None] * frame.height
    key = pl.col(shape.key[0]).cast(pl.String) if len(shape.key) == 1 else pl.struct(shape.key).struct.json_encode()
    return frame.select(key).to_series().to_list()
