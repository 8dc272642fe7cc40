"""Users' logic on the fleet. The worker that owns partition 0 runs it, on all the partitions of its input topics.

One Kafka transaction holds the emitted rows, the dead letters, the state and the input offsets, so each event counts
once whoever is killed when. The emitted rows go to a topic, which intake reads like any source's.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import closing

import msgspec
import numpy as np
import polars as pl

from muntin.columns import TIME
from muntin.errors import UnavailableError
from muntin.logic.emitted import Failure, inputs_of
from muntin.logic.runner import Runner, placed
from muntin.planner.flow import Lookup
from muntin.serving import metrics
from muntin.topics import resending
from muntin.topics.batches import OFFSET_BITS, ORIGIN
from muntin.topics.cluster import LostInputError
from muntin.topics.dead_letters import DeadLetter
from muntin.topics.follower import Follower
from muntin.topics.intake import HEARTBEAT, Home
from muntin.topics.logic_state import Progress, Writer, apply_erasures, is_draft, saved
from muntin.topics.records import Taken, convert, report

log = logging.getLogger(__name__)

_MANY_WAITING = 500_000
"""Past this many waiting rows, partitions that are ahead in time pause for the others."""


class LiveLogic:
    def __init__(self, home: Home, lookup: Lookup, batch_bytes: int, skip_lost: bool) -> None:
        self.home, self.lookup, self.batch_bytes, self.skip_lost = home, lookup, batch_bytes, skip_lost

    def run(self) -> None:
        while True:
            try:
                if 0 in self.home.assigned and not is_draft(self.home.cluster, self.home.generation):
                    with closing(Term(self)) as term:
                        while 0 in self.home.assigned:
                            term.step()
            except UnavailableError as error:
                log.info("users' logic starts again from its last transaction: %s", error)
            time.sleep(HEARTBEAT)


class Term:
    """From one fence to the next failure or rebalance."""

    def __init__(self, logic: LiveLogic) -> None:
        home = logic.home
        self._plan, self._cluster, self._generation, self._logic = home.plan, home.cluster, home.generation, logic
        self._writer, self._progress = Writer(home.cluster, home.generation), Progress(home.cluster, home.generation)
        self._failures: list[Failure] = []
        self._runner = Runner(home.plan, logic.lookup, self._failures.append, saved(home.cluster, home.generation))
        self._inputs = [_Input(logic, source, self._runner) for source in inputs_of(home.plan)]
        self._beat = 0.0

    def step(self) -> None:
        runner, changed = self._runner, False
        if due := time.monotonic() >= self._beat:
            self._beat, changed = time.monotonic() + HEARTBEAT, apply_erasures(self._cluster, self._plan.name, runner)
            for each in self._inputs:
                each.survey()
        taken = {each.source: each.gather() for each in self._inputs}
        now = time.time_ns() // 1000
        letters = [letter for each in self._inputs for letter in self._take(each, taken[each.source], now)]
        # Asked after all the gathering: a partition is quiet only if it was so when the others had got this far.
        drained = {lane: moment for each in self._inputs for lane, moment in each.drained()}
        emitted = runner.advance(runner.watermark.at(now, drained))
        letters += [self._letter(failure, taken) for failure in self._failures]
        self._failures.clear()
        if changed or emitted or letters or any(taken.values()):
            self._commit(emitted, letters)
        if due:
            self._progress.note(min(each.as_of for each in self._inputs))

    def close(self) -> None:
        for each in self._inputs:
            each.close()

    def _take(self, source: "_Input", taken: Taken, now: int) -> list[DeadLetter]:
        if not taken:
            return []
        name, letters = source.source, []
        cutover = self._generation.cutovers.get(name)
        for stream, (emitted, _, _) in self._runner.running.items():
            if name in emitted.upstream.sources:
                converted = convert(emitted.upstream.plan, name, taken, self._logic.lookup, cutover, source.repeats)
                batch = converted.flowed.batches[emitted.upstream.spec.id]
                self._runner.take(stream, placed(batch.drop(ORIGIN), name, batch[ORIGIN]))
                letters += converted.letters
        source.heard(converted.frame, now)
        if not self._plan.feeds(name):
            metrics.EVENTS.labels(name).inc(converted.frame.height)
        return letters

    def _commit(self, emitted: dict[str, pl.DataFrame], letters: list[DeadLetter]) -> None:
        for each in self._inputs:
            each.note_offsets()
        with self._writer.saving(self._runner.changes()):
            for name, rows in emitted.items():
                topic = self._generation.topic_of(self._plan.sources[name])
                for line in rows.rename({TIME: "ts"}).write_ndjson().encode().split(b"\n")[:-1]:
                    self._writer.send(topic, line)
            for letter in letters:
                report(self._writer, self._plan.name, letter)

    def _letter(self, failure: Failure, taken: dict[str, Taken]) -> DeadLetter:
        """With the message's own bytes while they are at hand, and else with the record as JSON.

        Its source is none of the pipeline's, so it is never resent: other features have counted the message.
        """
        name, value = f"logic of {failure.stream}", msgspec.json.encode(failure.record)
        if failure.source is None or failure.place is None:
            number = self._runner.notes.items.get(b"letters", 0)
            self._runner.notes.put(b"letters", number + 1)
            return DeadLetter(name, self._writer.topic, 0, number, failure.time // 1000, failure.cause, None, value)
        batch = taken[failure.source]
        for index in np.flatnonzero(batch.origins == failure.place).tolist():
            return batch.letter(name, index, failure.cause)
        origin = self._plan.sources[failure.source].topic, *divmod(failure.place, 1 << OFFSET_BITS)
        return DeadLetter(name, *origin, failure.time // 1000, failure.cause, None, value)


class _Input:
    """One source's topic. Each of its partitions is a lane of the watermark."""

    def __init__(self, logic: LiveLogic, source: str, runner: Runner) -> None:
        home = logic.home
        self.source, self._runner, self._cluster, self._skip_lost = source, runner, home.cluster, logic.skip_lost
        self._topic, self._note = home.plan.sources[source].topic, f"offsets of {source}".encode()
        self._follower = Follower(home.cluster, self._topic, logic.batch_bytes)
        starts = home.generation.starts.get(source, {})
        self.repeats = resending.repeats(home.cluster, home.plan.name, self._topic, starts, home.generation.number)
        self._offsets: dict[int, int] = starts | runner.notes.items.get(self._note, {})
        self.as_of = 0.0

    def survey(self) -> None:
        """Follow added partitions, and pause those that are far ahead."""
        runner, reading = self._runner, self._follower.positions.keys()
        self._offsets = dict.fromkeys(range(self._cluster.partitions(self._topic)), 0) | self._offsets
        wanted = set(self._offsets)
        if sum(len(each.waiting) for each in runner.running.values()) > _MANY_WAITING:
            wanted = {each for each in wanted if not runner.watermark.is_ahead(self._lane(each), runner.time)}
        self._follower.leave(reading - wanted)
        if added := wanted - reading:
            self._follower.go_to({each: self._offsets[each] for each in added})

    def gather(self) -> Taken:
        try:
            taken = self._follower.gather()
        except LostInputError as error:
            if not self._skip_lost:
                raise LostInputError(f"{error}. Rebuild with `muntin replay --broker`, or pass --skip-lost") from error
            log.error("%s: users' logic goes on without what was deleted", error)
            self._follower.go_to(self._follower.still_held(error))
            taken = Taken(self._topic)
        self._offsets |= self._follower.positions
        return taken

    def heard(self, events: pl.DataFrame, now: int) -> None:
        for partition, newest in events.group_by(pl.col(ORIGIN) // (1 << OFFSET_BITS)).agg(pl.max(TIME)).iter_rows():
            self._runner.watermark.heard(self._lane(partition), newest, now)

    def drained(self) -> Iterator[tuple[str, int]]:
        asked = time.time()
        self._follower.sample_ends(asked)
        moments = dict.fromkeys(self._offsets, 0.0) if self._offsets else {0: asked}
        moments |= {each: self._follower.as_of(each, at) for each, at in self._follower.positions.items()}
        self.as_of = max(self.as_of, min(moments.values()))
        return ((self._lane(each), int(asked * 1e6) if moment == asked else 0) for each, moment in moments.items())

    def note_offsets(self) -> None:
        self._runner.notes.put(self._note, dict(self._offsets))

    def close(self) -> None:
        self._follower.close()

    def _lane(self, partition: int) -> str:
        return f"{self.source}[{partition}]"
