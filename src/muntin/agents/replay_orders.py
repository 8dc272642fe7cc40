"""Orders that take long: a simulation's sweep, and an export's reads. They run beside the partitions' writers."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING

import polars as pl

from muntin.columns import TIME
from muntin.errors import MuntinError
from muntin.frames import bytes_frame
from muntin.replay.shelf import Shelf
from muntin.replay.sweeps import Sweeps
from muntin.serving import metrics
from muntin.state.engine import Engine
from muntin.state.keys import Keys
from muntin.state.spec import StateSpec
from muntin.topics.cluster import Sender
from muntin.topics.envelope import seal
from muntin.topics.history.channel import new_id
from muntin.topics.history.messages import (
    Entities,
    Order,
    Partial,
    Reply,
    State,
    Sweep,
    Trial,
    Values,
    bytes_as_rows,
    in_messages,
    read_message,
    results_topic,
    values_frame,
)
from muntin.topics.settings import Broker

if TYPE_CHECKING:
    from muntin.agents.partition import Partition

log = logging.getLogger(__name__)

Labelled = Iterator[tuple[int, pl.DataFrame]]

_ONE_AT_A_TIME = ThreadPoolExecutor(1, "orders")
"""For all of a worker's partitions, so that one memory budget serves them."""


class Attempt:
    """The replies of one partition to one order."""

    def __init__(self, partition: "Partition", order: Order, sender: Sender) -> None:
        self._topic, self._key = results_topic(partition.plan.name), order.request
        self._origin = partition.pool, partition.number, new_id()
        self._sender = sender

    def send(self, label: int, frame: pl.DataFrame) -> None:
        for piece in in_messages(frame):
            self._sender.send(self._topic, seal(Reply(*self._origin, label, piece)), key=self._key, partition=0)

    def finish(self, error: str = "") -> None:
        self._sender.flush()
        self._sender.send(self._topic, seal(Reply(*self._origin, error=error)), key=self._key, partition=0)
        self._sender.flush()


def begin(partition: "Partition", order: Order, offset: int) -> Future[None]:
    return _ONE_AT_A_TIME.submit(_carry_out, partition, order, offset)


@cache
def _sender(broker: Broker) -> Sender:
    """A new producer waits half a second for its id, and an export gives many orders."""
    return Sender(broker, **{"message.timeout.ms": 0})


def _carry_out(partition: "Partition", order: Order, offset: int) -> None:
    """Nothing here writes to the state, so a failure is the command's and the worker goes on."""
    attempt, failure = Attempt(partition, order, _sender(partition.cluster.broker)), ""
    try:
        for label, frame in _answers(partition, order, offset):
            if partition.storage.closed:
                return
            attempt.send(label, frame)
    except (MuntinError, OSError) as error:
        failure = str(error)
    except Exception as error:
        log.exception("an order from the replay topic failed")
        failure = f"{error!r}; see the worker's log"
    if not partition.storage.closed:
        attempt.finish(failure)


def _answers(partition: "Partition", order: Order, offset: int) -> Labelled:
    match order:
        case Sweep():
            yield from _sweep(partition, order, offset)
        case Entities():
            yield from ((0, keys) for keys in _engine(partition, order.state).entities(order.state))
        case Values():
            engine, asked = _engine(partition, order.state), bytes_frame(order.frame)
            keys = Keys.of_batch(partition.plan.states[order.state], asked)
            yield 0, values_frame(asked, engine.read(order.state, order.measures, keys, asked[TIME].to_numpy()))
        case Partial():
            engine = _engine(partition, order.state)
            keys = Keys.of_batch(partition.plan.states[order.state], bytes_frame(order.frame))
            yield partition.number, bytes_as_rows(engine.partial(order.state, order.measures, keys, order.at))


def _engine(partition: "Partition", state: str) -> Engine:
    if state not in partition.plan.states:
        raise MuntinError("its worker runs another declaration, which lacks some of these features")
    while partition.phase == "catching up":
        time.sleep(0.05)
    if partition.phase != "ready":
        raise MuntinError(f"it is {partition.phase}: try again when it is ready")
    return partition.dimensions if state in partition.plan.dimensions.values() else partition.engine


def _sweep(partition: "Partition", order: Sweep, offset: int) -> Labelled:
    """The rows are read only now, so a command that is killed before its order costs the worker no memory."""
    states = {state.id: _with_code(partition, state) for state in order.states}
    topic, count = partition.generation.topic("replay", partition.pool), 0
    with Shelf() as shelf:
        sweeps = Sweeps(states, order.readings, shelf, partition.memory)
        for messages in partition.cluster.read(topic, {partition.number: (order.start, offset)}):
            for message in messages:
                trial = read_message(message.value())
                if isinstance(trial, Trial) and trial.run in order.runs:
                    count += 1
                    _add(sweeps, trial)
        if count != order.messages:
            raise MuntinError(f"it found {count:,} of the simulation's {order.messages:,} messages in {topic}")
        for reading, answers in sweeps.answers():
            metrics.REPLAYED_QUERIES.inc(answers.height)
            yield reading, answers


def _add(sweeps: Sweeps, trial: Trial) -> None:
    with metrics.REPLAY_BATCHES.time():
        rows = bytes_frame(trial.frame)
        if trial.reading is None:
            sweeps.add_events(trial.state, rows)
            metrics.REPLAYED_EVENTS.inc(rows.height)
        else:
            sweeps.add_queries(trial.reading, rows)


def _with_code(partition: "Partition", state: State) -> StateSpec:
    """No code travels, so a custom aggregate must be one that the worker has declared too."""
    known = {name: custom for spec in partition.plan.states.values() for name, custom in spec.customs.items()}
    if absent := {measure.aggregate.custom for measure in state.measures} - {"", *known}:
        raise MuntinError(
            f"its worker does not declare the custom aggregate {min(absent)!r}: deploy it, or use --local"
        )
    return StateSpec(state.id, state.keys, state.types, state.measures, state.grace, known)
