"""One owned partition: its engine, and the thread that writes to it."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import polars as pl
from msgspec import Struct

from muntin.agents.changelog import Changelog, DisownedError
from muntin.agents.companion import Companion
from muntin.agents.companions import COMPANIONS
from muntin.agents.inbox import Inbox, Letter
from muntin.errors import StateError, UnavailableError
from muntin.serving import metrics
from muntin.state.engine import Engine
from muntin.topics.batches import Batch, Ledger, Rewind, read_message
from muntin.topics.cluster import Sender, patiently
from muntin.topics.envelope import DamagedError, seal, unseal
from muntin.topics.generations import feature_names, no_history, pool_sources, pool_specs
from muntin.turns import in_background, in_turn

if TYPE_CHECKING:
    from muntin.agents.host import Host

log = logging.getLogger(__name__)

KINDS = ("batches", *(companion.kind for companion in COMPANIONS if companion.kind))
"""The topics that Faust's agents read."""

_TICK = 0.25
_SAVE_BUSY, _SAVE_QUIET, _SAVE_IDLE = 10.0, 1.0, 60.0
"""Seconds between checkpoints: while events come, once they pause, and while only offsets move."""
_PACE = 0.05
"""The least seconds between the writer's applies."""
_BEHIND = 1.5
"""With more lag than this, freshness is lost anyway, and it pays to wait for larger batches."""
_REWIND_AGAIN = 3.0


class Position(Struct):
    """What a checkpoint holds beside the state. It, and not the consumer group, says where reading resumes."""

    offsets: dict[str, int]
    ledger: Ledger
    notes: dict[str, Any]


class Partition:
    engine: Engine
    """Set once `opened`."""

    def __init__(self, host: "Host", number: int, storage: Changelog) -> None:
        self._host, self.number, self.storage = host, number, storage
        self.plan, self.generation, self.pool, self.cluster = host.plan, host.generation, host.pool, host.cluster
        self.specs = pool_specs(self.plan, self.pool)
        self.directory = host.directory / "scratch" / str(number)
        self.memory, self.dimensions = host.options.job_bytes, host.dimensions
        self.erase_dimensions = host.erase_dimensions
        self.inbox = Inbox()
        self.opened = self.caught_up = self.leaving = False
        self.notes: dict[str, Any] = {}
        self._companions: list[Companion] = []
        self._writing = threading.Lock()
        """Held by the writer except between its steps, and for good once it has ended."""
        self._saving: Future[None] | None = None
        """A checkpoint, or a merge of unsaved runs, that is being made while events go on being applied."""
        self._assigned_at = time.time()
        self._as_of: dict[tuple[str, int], float] = {}
        self._handed: dict[tuple[str, int], int] = {}
        self._asked: dict[tuple[str, int], float] = {}
        self._saved_at = self._applied_at = time.monotonic()
        self._save_busy = _SAVE_BUSY * (1 - number / self.generation.partitions / 2)  # not all at the same moment

    @cached_property
    def sender(self) -> Sender:
        return Sender(self.cluster.broker, **{"message.timeout.ms": 0})

    @property
    def phase(self) -> str:
        if self.storage.closed:
            return "moving"
        if not self.opened:
            return "restoring"
        return self._blocked() or ("ready" if self.caught_up else "catching up")

    @property
    def lag_seconds(self) -> float:
        """The time since the last moment at which everything in the source topics had been applied here."""
        now = time.time()
        return max(0.0, now - min(list(self._as_of.values()), default=now if self.opened else self._assigned_at))

    def run(self) -> None:
        """The writer thread, from the end of the restore until the partition moves or the worker leaves."""
        self._writing.acquire()
        try:
            self._open()
            began = 0.0
            while not (self.leaving or self.storage.closed):
                behind = self.lag_seconds > _BEHIND
                self._writing.release()
                time.sleep(0 if behind else max(0.0, began + _PACE - time.monotonic()))
                began = time.monotonic()
                items = self.inbox.drain(_TICK, self._host.inbox_room / 2 if behind else 0)
                self._writing.acquire()
                self._step(items)
            self.checkpoint()
        except DisownedError as error:
            log.info("%s", error)
        finally:
            for companion in self._companions:
                companion.close()
            self.storage.close()
            if self.opened:
                self.engine.uncache()

    def may_skip_queue(self, batch: Batch) -> bool:
        """Whether intake can hand this over without passing a batch that is still on its way through Kafka."""
        if not self.opened:
            return False
        for cover in batch.covers:
            origin = batch.source, cover.partition
            if cover.start > self._ledger.mark(*origin) and cover.start != self._handed.get(origin):
                return False
        self._handed |= {(batch.source, cover.partition): cover.stop for cover in batch.covers}
        return True

    def take_at_once(self, batch: Batch) -> bool:
        """Apply a batch on the caller's thread, if it is the next one and nothing stands in its way.

        A small batch takes about as long to hand to the writer, whose core has cold caches, as to apply.
        """
        if self.lag_seconds > _BEHIND or not self._writing.acquire(blocking=False):
            return False
        try:
            is_next = all(cover.start <= self._ledger.mark(batch.source, cover.partition) for cover in batch.covers)
            if taken := is_next and self.phase == "ready":
                self._take([batch])
            return taken
        except BaseException as error:
            self.storage.close()  # The ledger may be past rows that were never applied, and must not be saved.
            if isinstance(error, DisownedError):
                return True
            raise
        finally:
            self._writing.release()

    def position(self) -> dict[str, Any]:
        held = {each.kind: offset for each in self._companions if (offset := each.resume_at()) is not None}
        return {"fleet": seal(Position(self._offsets | held, self._ledger, self.notes))}

    def checkpoint(self) -> None:
        self._finish_saving()
        if not self.storage.closed:
            self._begin_checkpoint()()

    def upkeep(self) -> AbstractContextManager[None]:
        """Checkpoints and merges wait for batches, while there is freshness to keep."""
        return nullcontext() if self.lag_seconds > _BEHIND else in_background()

    def _begin_checkpoint(self) -> Callable[[], None]:
        self._saved_at, save = time.monotonic(), self.engine.begin_checkpoint(self.position())

        def timed() -> None:
            with metrics.CHECKPOINTS.time():
                save()

        return timed

    def _keep_up(self, work: Callable[[], None]) -> None:
        with self.upkeep():
            work()

    def _finish_saving(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def _blocked(self) -> str | None:
        return next(filter(None, (companion.blocked() for companion in self._companions)), None)

    def _open(self) -> None:
        try:
            self.engine = Engine(self.storage, self.specs, cache=self._host.cache, slack=3)
        except StateError as error:
            raise self.storage.discard(error) from error
        if self.engine.missing and not self._host.options.from_now:
            refusal = no_history(feature_names(self.plan, self.engine.missing))
            if not self._host.serving:
                raise refusal
            log.warning("partition %d: %s", self.number, refusal)  # A rolling deploy must not end the old workers.
        self._host.serving = True
        self._adopt()
        stored = (self.engine.position or {}).get("fleet")
        saved = unseal(stored, Position) if stored else Position({}, Ledger(), {})
        self._ledger, self.notes = saved.ledger, saved.notes
        for source, starts in self.generation.starts.items():
            self._ledger.marks.setdefault(source, dict(starts))
        patiently(lambda: self._find_bounds(saved.offsets))
        self._companions = [companion(self) for companion in COMPANIONS]
        self.inbox.wanted, self.opened = dict(self._offsets), True
        metrics.RESTORES.observe(time.time() - self._assigned_at)

    def _find_bounds(self, saved: dict[str, int]) -> None:
        """Where to resume, and how far to get before anything is served: to what the sources hold now."""
        topics = {kind: self.cluster.bounds(self.generation.topic(kind, self.pool)) for kind in KINDS}
        if not all(topics.values()):
            raise UnavailableError(f"a topic of {self.generation.name(self.pool)} is missing")
        bounds = {kind: partitions[self.number] for kind, partitions in topics.items()}
        self._offsets = {
            kind: saved[kind] if first <= saved.get(kind, -1) <= end else first for kind, (first, end) in bounds.items()
        }
        self._backlog = bounds["batches"][1]
        now, self._goals = time.time(), {}
        for source in pool_sources(self.plan, self.pool):
            for partition, (_, end) in self.cluster.bounds(self.generation.topic_of(self.plan.sources[source])).items():
                self._goals[source, partition] = end
        self._as_of = dict.fromkeys(self._goals, now)

    def _step(self, items: list[Letter | Batch]) -> None:
        batches = []
        for item in items:
            if isinstance(item, Batch):
                batches.append(item)
            elif item.kind == "batches" and (batch := self._read(item)):
                batches.append(batch)
        if batches and not self._blocked():  # What is dropped meanwhile is a gap later, and is asked for again.
            self._take(batches)
        for companion in self._companions:
            for item in items:
                if isinstance(item, Letter) and item.kind == companion.kind:
                    self._finish_saving()
                    companion.take(item.offset, item.value or b"")
                    self._offsets[item.kind] = item.offset + 1
            companion.tick()
        self.caught_up = self.caught_up or all(self._ledger.mark(*each) >= end for each, end in self._goals.items())
        if self._saving and (self._saving.done() or self.engine.unsaved_bytes > 1.5 * self._host.unsaved_room):
            self._finish_saving()
        if not self._saving:
            work = self._begin_checkpoint() if self._checkpoint_is_due() else self.engine.begin_merge()
            if work:
                self._saving = self._host.savers.submit(self._keep_up, work)

    def _read(self, letter: Letter) -> Batch | None:
        self._offsets[letter.kind] = letter.offset + 1
        try:
            message = read_message(letter.value)
        except DamagedError as error:
            where = f"offset {letter.offset} of {self.generation.topic(letter.kind, self.pool)}[{self.number}]"
            log.error("skipping %s: %s. Any events in it will be read again from their source", where, error)
            return None
        if isinstance(message, Batch):
            return message
        if letter.offset >= self._backlog:
            self._host.rewind(message)
        return None

    def _take(self, batches: list[Batch]) -> None:
        """Fold the batches of each source and declaration into one, since the engine's cost is mostly per call."""
        folds: dict[tuple[str, tuple[int, ...]], list[dict[str, pl.DataFrame]]] = defaultdict(list)
        gaps: dict[tuple[str, int], Rewind] = {}
        with in_turn():
            for batch in batches:
                frames, missing = self._ledger.admit(batch)
                gaps |= {(gap.source, gap.partition): gap for gap in missing}
                if frames is not None:
                    folds[batch.source, batch.fed].append(frames)
            for (_, fed), fold in folds.items():
                self._apply(fold, fed)
        newest = dict(sorted(each for batch in batches for each in batch.newest.items()))
        for spec in self.specs:
            if spec.id in newest:
                self.engine.advance(spec.id, newest[spec.id])
        for batch in batches:
            for cover in batch.covers if batch.source in self.plan.sources else ():
                if self._ledger.mark(*(origin := (batch.source, cover.partition))) >= cover.stop:
                    self._as_of[origin] = max(cover.as_of, self._as_of.get(origin) or time.time() - self.lag_seconds)
        self._ask_again([gap for origin, gap in gaps.items() if gap.offset == self._ledger.mark(*origin)])

    def _apply(self, fold: list[dict[str, pl.DataFrame]], fed: tuple[int, ...]) -> None:
        """Even with no rows: another declaration may have left out just the rows that ours would have had."""
        parts = {spec.id: [frames[spec.id] for frames in fold if spec.id in frames] for spec in self.specs}
        batches = {state: pl.concat(frames) for state, frames in parts.items() if frames}
        for companion in self._companions:
            batches = companion.admit(batches)
        self.engine.apply(batches, fed)
        self._adopt()
        if batches:
            self._applied_at = time.monotonic()
            for companion in self._companions:
                companion.applied(batches)

    def _adopt(self) -> None:
        if self._host.options.from_now and self.engine.missing:
            self.engine.adopt()

    def _ask_again(self, gaps: list[Rewind]) -> None:
        """The request goes down the batch partition whose owner reads that source partition."""
        if self._offsets["batches"] < self._backlog:
            return
        for gap in gaps:
            if time.monotonic() >= self._asked.get((gap.source, gap.partition), 0.0):
                self._asked[gap.source, gap.partition] = time.monotonic() + _REWIND_AGAIN
                log.info(
                    "partition %d asks for %s[%d] again from offset %d", self.number, *msgspec.structs.astuple(gap)
                )
                reader = gap.partition % self.generation.partitions
                self.sender.send(self.generation.topic("batches", self.pool), seal(gap), partition=reader)
                self.sender.flush()

    def _checkpoint_is_due(self) -> bool:
        now, unsaved = time.monotonic(), self.engine.unsaved_bytes
        if not unsaved:
            return now - self._saved_at > _SAVE_IDLE
        crowded = unsaved > self._host.unsaved_room
        paused = now - self._applied_at > _TICK
        return crowded or now - self._saved_at > (_SAVE_QUIET if paused else self._save_busy)
