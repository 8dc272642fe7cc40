"""The agent of the replay topic: it builds a partition's state from history, erases, and takes orders for answers."""

import logging
from concurrent.futures import Future
from typing import TYPE_CHECKING

import polars as pl

from muntin.agents import replay_orders
from muntin.agents.companion import Companion
from muntin.errors import StateError
from muntin.frames import bytes_frame
from muntin.serving import metrics
from muntin.topics.cluster import patiently
from muntin.topics.envelope import DamagedError
from muntin.topics.history import erasures
from muntin.topics.history.erasures import Erased
from muntin.topics.history.messages import Confirm, Install, Order, Past, read_message

if TYPE_CHECKING:
    from muntin.agents.partition import Partition

log = logging.getLogger(__name__)

RUNS, INSTALLED, ERASED = "replay runs", "replay installed", "erasures done"
"""Names of notes in the checkpoint."""


class ReplayAgent(Companion):
    """History is staged beside the live state, unseen, and becomes part of it with one write of the manifest."""

    kind = "replay"

    def __init__(self, partition: "Partition") -> None:
        super().__init__(partition)
        self._run = ""
        self._pieces: list[pl.DataFrame] = []
        self._part_start: int | None = None
        self._working: dict[int, Future[None]] = {}
        self._erased: dict[str, Erased] = {}
        self._erase()
        if self.blocked():
            topic = partition.generation.topic(self.kind, partition.pool)
            first, end = patiently(lambda: partition.cluster.bounds(topic))[partition.number]
            if first == end > 0 and not partition.generation.draft:
                raise self._incomplete()

    def blocked(self) -> str | None:
        return "loading history" if self.partition.generation.job and not self.partition.notes.get(INSTALLED) else None

    def resume_at(self) -> int | None:
        return min([*self._working, *(() if self._part_start is None else [self._part_start])], default=None)

    def take(self, offset: int, value: bytes) -> None:
        try:
            message = read_message(value)
        except DamagedError as error:
            log.error("skipping offset %d of the replay topic: %s. Its job will fail", offset, error)
            return
        match message:
            case Past() if self._is_wanted(message.run):
                self._stage(offset, message)
            case Install() if self._is_wanted(message.run):
                self._install(message)
            case Confirm():
                self._erase()
                self.partition.erase_dimensions()
                failure = str(self._incomplete()) if self.blocked() else ""
                replay_orders.Attempt(self.partition, message, self.partition.sender).finish(failure)
            case Order():
                self._working[offset] = replay_orders.begin(self.partition, message, offset)

    def tick(self) -> None:
        for offset in [offset for offset, work in self._working.items() if work.done()]:
            self._working.pop(offset).result()
            self.partition.checkpoint()  # or the partition's next owner would do the work again

    def admit(self, batches: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
        """An erased user's old events may come under a key that the engine never held, such as a new pair."""
        return {state: self._erased[state].without(rows) for state, rows in batches.items() if state in self._erased}

    def close(self) -> None:
        for work in self._working.values():
            work.cancel()

    def _is_wanted(self, run: str) -> bool:
        """Runs of one job send the same history. If two overlap, the one that began last here counts."""
        if not self.blocked():
            return False
        runs = self.partition.notes.setdefault(RUNS, [])
        if run not in runs:
            runs.append(run)
        return bool(run == runs[-1])

    def _stage(self, offset: int, past: Past) -> None:
        if past.piece == 0:
            self._run, self._pieces, self._part_start = past.run, [], offset
        if (past.run, past.piece) != (self._run, len(self._pieces)):
            return
        self._pieces.append(bytes_frame(past.frame))
        if len(self._pieces) == past.pieces:
            rows = self._erased[past.state].without(pl.concat(self._pieces))
            with metrics.REPLAY_BATCHES.time():
                self.partition.engine.load(past.run).add(past.state, rows, str(past.part))
            metrics.REPLAYED_EVENTS.inc(rows.height)
            self._pieces, self._part_start = [], None

    def _install(self, order: Install) -> None:
        partition = self.partition
        load = partition.engine.load(order.run)
        if len(load.parts) != order.parts:
            log.error("%s", self._incomplete())
            return
        self._pieces, self._part_start = [], None
        partition.checkpoint()
        partition.notes[INSTALLED] = True
        load.install(partition.position())
        self._erase()

    def _erase(self) -> None:
        """Carry out the erasures that are new to this partition. An empty one only has to keep their events out."""
        partition = self.partition
        recorded = patiently(lambda: erasures.recorded(partition.cluster, partition.plan.name))
        self._erased = {spec.id: Erased(spec, recorded) for spec in partition.specs}
        if (pending := recorded[partition.notes.setdefault(ERASED, len(recorded)) :]) and not self.blocked():
            partition.engine.drop_unused()  # Removed features may hold an entity under keys that are not declared.
            for erasure in pending:
                erasure.carry_out(partition.specs, partition.engine)
            partition.notes[ERASED] = len(recorded)
            partition.checkpoint()

    def _incomplete(self) -> StateError:
        return StateError(
            f"the replay topic of {self.partition.generation.name()} lacks part of its history. Unless another "
            "`muntin replay` is still sending it, run that again with --replace"
        )
