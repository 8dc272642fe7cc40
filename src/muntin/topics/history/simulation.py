"""`muntin simulate --broker`: events and questions go over the replay topic, and the workers sweep them.

Several processes can share the reading and sorting. Each sends its own files or topic partitions and posts a receipt,
and the first also reads the queries, gives the order to sweep and writes the file.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import mmh3
import msgspec
import polars as pl
from msgspec import Struct

from muntin.errors import InputError, UnavailableError
from muntin.inputs import Rejects
from muntin.inputs.files import list_files
from muntin.logic.emitted import emitted_by
from muntin.planner import Plan
from muntin.planner.reads import Reading
from muntin.progress import note
from muntin.replay.history import Batches, Extent, History, Period, sources_of
from muntin.replay.shelf import Shelf
from muntin.state.spec import StateSpec
from muntin.topics.cluster import Cluster, Sender
from muntin.topics.envelope import seal, unseal
from muntin.topics.generations import Generation, Registry
from muntin.topics.history.channel import Channel, has_workers, new_id, sorted_shares
from muntin.topics.history.messages import RESULTS_CONFIG, State, Sweep, Trial, in_messages
from muntin.topics.history.reading import TopicHistory


@dataclass(frozen=True)
class Share:
    """Process `number` of `count`, counted from 1, in the job of this name."""

    number: int = 1
    count: int = 1
    job: str = ""

    @classmethod
    def parse(cls, text: str | None, job: str | None) -> "Share":
        if text is None and job is None:
            return cls()
        number, _, count = (text or "").partition("/")
        if not (job and number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
            raise InputError("give each process its own --share, from 1/N to N/N, and all of them the same --job NAME")
        return cls(int(number), int(count), job)

    def of(self, plan: Plan, events: Mapping[str, Any]) -> dict[str, Any]:
        """This process's files and topic partitions. Dimensions are needed whole for joins."""
        if self.count == 1:
            return dict(events)
        return {name: data if name in plan.dimensions else self._of_source(name, data) for name, data in events.items()}

    def _of_source(self, name: str, data: Any) -> Any:
        if not isinstance(data, TopicHistory):
            return list_files(data)[self.number - 1 :: self.count] or (lambda *_, **__: ())
        if data.files:
            raise InputError(f"with --share, the history of {name!r} is either files or a topic, not both")
        mine = {each: span for each, span in data.ranges.items() if each % self.count == self.number - 1}
        return replace(data, ranges=mine)


class Receipt(Struct, frozen=True):
    """What one process has sent. Without `run`, it only claims the job's name."""

    job: str
    number: int
    terms: str = ""
    """A digest of all that the processes must agree on."""
    run: str = ""
    starts: dict[int, int] = {}
    messages: dict[int, int] = {}
    seen: dict[str, Extent] = {}


def attended(cluster: Cluster, pipeline: str) -> Generation | None:
    """The newest generation that has workers."""
    live = [each for each in reversed(Registry(cluster, pipeline).all()) if not each.retired]
    return next((each for each in live if has_workers(cluster, each)), None)


class Spread:
    """Stands where `Sweeps` does in a simulation, and has the workers do its work."""

    def __init__(self, cluster: Cluster, plan: Plan, readings: list[Reading], share: Share, shelf: Shelf) -> None:
        self._cluster, self._plan, self._readings, self.share, self._shelf = cluster, plan, readings, share, shelf
        if (generation := attended(cluster, plan.name)) is None:
            raise UnavailableError(
                f"no worker of the pipeline {plan.name!r} is running at {cluster.broker.servers}: start some with "
                "`muntin worker`, or pass --local to simulate in this process"
            )
        self._channel, self._topic = Channel(cluster, generation), f"muntin.{plan.name}.shares"
        self._states = {reading.state: plan.states[reading.state] for reading in readings}
        self._run = new_id()
        self._starts = cluster.ends(generation.topic("replay"), range(generation.partitions))
        self._sent: Counter[int] = Counter()
        self._receipts: list[Receipt] = []
        if share.count > 1:
            cluster.ensure(self._topic, 1, RESULTS_CONFIG)
            if any(each.number == share.number for each in self._posted()):
                raise InputError(f"share {share.number} of the job {share.job!r} has been run: pick a new --job name")
            self._post(Receipt(share.job, share.number))

    def add_events(self, state: str, batch: pl.DataFrame) -> None:
        self._send(self._states[state], None, batch)

    def add_queries(self, reading: int, questions: pl.DataFrame) -> None:
        self._send(self._states[self._readings[reading].state], reading, questions)

    def assist(self, history: "SharedHistory") -> None:
        """All that a process but the first does."""
        sources = sources_of(self._plan, self._states)
        history.require(sources)
        states = self._states.keys() - self._plan.dimensions.values()
        for batches in history.batches(sources):
            for state in states.intersection(batches):
                self.add_events(state, batches[state])
        self._post(self._receipt(history))

    def gather(self, history: "SharedHistory") -> None:
        """Wait for the other processes, and add the times that they saw to `history`."""
        mine, others, told = self._receipt(history), {}, False
        while self.share.count > 1:
            others = {each.number: each for each in self._posted() if each.run}
            if any(each.terms != mine.terms for each in others.values()):
                raise InputError(
                    f"the processes of the job {self.share.job!r} differ in their features, their list of files, "
                    "--since, --until or the number of shares"
                )
            if not (absent := [str(each) for each in range(2, self.share.count + 1) if each not in others]):
                break
            if not told:
                note(f"Waiting for share {', '.join(absent)} of the job {self.share.job!r}")
                told = True
            time.sleep(0.5)
        self._receipts = [mine, *others.values()]
        for receipt in others.values():
            history.seen |= {name: extent.join(history.seen.get(name)) for name, extent in receipt.seen.items()}

    def answers(self) -> Iterator[tuple[int, pl.DataFrame]]:
        orders = {
            (pool, partition): partial(
                Sweep,
                runs=[each.run for each in self._receipts],
                start=min(each.starts[partition] for each in self._receipts),
                messages=sum(each.messages.get(partition, 0) for each in self._receipts),
                states=[State.of(spec) for spec in self._states.values()],
                readings=self._readings,
            )
            for pool, partition in self._channel.places([""])
        }
        return self._channel.ask(orders, self._shelf, "Simulating")

    def _send(self, spec: StateSpec, reading: int | None, rows: pl.DataFrame) -> None:
        for partition, share in sorted_shares(spec, rows, self._channel.generation.partitions):
            for piece in in_messages(share):
                self._channel.send(("", partition), Trial(self._run, spec.id, reading, piece))
                self._sent[partition] += 1

    def _receipt(self, history: "SharedHistory") -> Receipt:
        self._channel.flush()
        states = [State.of(spec) for spec in self._states.values()]
        agreed = states, history.period, history.inputs, self.share.count, self._channel.generation.number
        terms = mmh3.hash_bytes(msgspec.msgpack.encode(agreed, order="deterministic")).hex()
        return Receipt(self.share.job, self.share.number, terms, self._run, self._starts, self._sent, history.seen)

    def _post(self, receipt: Receipt) -> None:
        sender = Sender(self._cluster.broker)
        sender.send(self._topic, seal(receipt), partition=0)
        sender.flush()

    def _posted(self) -> list[Receipt]:
        receipts = (unseal(each.value(), Receipt) for messages in self._cluster.read(self._topic) for each in messages)
        return [each for each in receipts if each.job == self.share.job]


class SharedHistory(History):
    """One process's share of the history. Once the first has read its own, `seen` covers all the shares."""

    def __init__(
        self, spread: Spread, plan: Plan, events: Mapping[str, Any], period: Period, rejects: Rejects | None
    ) -> None:
        super().__init__(plan, spread.share.of(plan, events), period, rejects)
        if spread.share.count > 1 and emitted_by(plan):
            raise InputError("--share cannot divide a pipeline with process() or closed(), which take events in order")
        self._spread = spread
        self.inputs = {
            name: data.topic if isinstance(data, TopicHistory) else [Path(each.path).name for each in list_files(data)]
            for name, data in events.items()
        }
        """What is being shared out, in words that are the same on every machine."""

    def batches(self, sources: Iterable[str] | None = None) -> Iterator[Batches]:
        yield from super().batches(sources)
        if self._spread.share.number == 1:
            self._spread.gather(self)
