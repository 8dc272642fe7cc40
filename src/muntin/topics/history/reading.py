"""`NAME=kafka:TOPIC`: the committed records that a topic holds, as a source's history."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from muntin.columns import TIME
from muntin.errors import InputError, UnavailableError
from muntin.inputs import Rejects
from muntin.inputs.pieces import Fault, Piece
from muntin.planner import Plan
from muntin.replay.history import Extent, History
from muntin.topics import dead_letters
from muntin.topics.batches import ORIGIN
from muntin.topics.cluster import PATIENCE, Cluster, Sender
from muntin.topics.dead_letters import DeadLetter
from muntin.topics.follower import Follower
from muntin.topics.records import Taken, events_of, flow_past_failures
from muntin.topics.resending import repeats

log = logging.getLogger(__name__)

PREFIX = "kafka:"
_CHUNK_BYTES = 16 << 20


@dataclass
class TopicHistory:
    """A source's events, for `History`. A bad record cannot be mended in a topic, so it is reported and passed."""

    cluster: Cluster
    pipeline: str
    topic: str
    ranges: dict[int, tuple[int, int]]
    """The offsets to read in each partition. They are fixed beforehand, since producers may keep writing."""
    files: list[str] = field(default_factory=list)
    """Older history. The files own the times up to their newest event, and the topic the rest."""
    dead_letters: bool = False
    """Whether bad records go to the dead-letter topic. Only a job that builds state writes to Kafka."""

    @classmethod
    def of(cls, cluster: Cluster, pipeline: str, topic: str) -> "TopicHistory":
        if not topic or not (ranges := cluster.bounds(topic)):
            raise InputError(f"there is no topic {topic!r} at {cluster.broker.servers}")
        return cls(cluster, pipeline, topic, ranges)

    def __call__(self, history: History, source: str) -> Iterator[pl.DataFrame]:
        older: Extent | None = None
        for frame in history.read(source, self.files) if self.files else ():
            older = Extent.of(frame).join(older)
            yield frame
        for frame in self._frames(history, source):
            yield frame.filter(pl.col(TIME) > older.last) if older and source not in history.plan.dimensions else frame

    def _frames(self, history: History, source: str) -> Iterator[pl.DataFrame]:
        """Without the records that a worker would refuse, which include those that a user's function fails on."""
        starts = {partition: start for partition, (start, _) in self.ranges.items()}
        copies, plan, rejects = repeats(self.cluster, self.pipeline, self.topic, starts), history.plan, history.rejects
        first, count = None, 0
        for taken in self._chunks():
            frame, letters = events_of(plan, source, taken)
            frame = frame.filter(~np.isin(frame[ORIGIN].to_numpy(), copies))
            if plan.runs_users_code(source):
                _, frame, refused = flow_past_failures(plan, source, taken, frame, history.lookup)
                letters += refused
            if letters:
                self._set_aside(letters, rejects)
                first, count = first or letters[0], count + len(letters)
            yield frame.drop(ORIGIN)
        if first:
            places = [dead_letters.topic_name(self.pipeline)] * self.dead_letters + [str(rejects and rejects.path)]
            kept = " and ".join(places if rejects else places[:-1])
            where = f"They are in {kept}" if kept else "--rejects PATH keeps them"
            log.warning(f"left out {count:,} bad records, such as {first.origin}: {first.cause}. {where}")

    def _chunks(self) -> Iterator[Taken]:
        stops = {partition: stop for partition, (_, stop) in self.ranges.items()}
        with closing(Follower(self.cluster, self.topic, _CHUNK_BYTES)) as follower:
            follower.go_to({partition: start for partition, (start, stop) in self.ranges.items() if start < stop})
            while before := dict(follower.positions):
                taken = follower.gather(PATIENCE).before(stops)
                if follower.positions == before:
                    raise UnavailableError(f"Kafka stopped sending the topic {self.topic}")
                follower.leave([each for each, offset in follower.positions.items() if offset >= stops[each]])
                if taken:
                    yield taken

    def _set_aside(self, letters: list[DeadLetter], rejects: Rejects | None) -> None:
        if rejects:
            for letter in letters:
                origin, record = f"{letter.topic}[{letter.partition}]", {letter.offset: letter.value}.get
                piece = Piece({}, np.empty(0, np.int64), origin=origin, counts="offset", record=record)
                rejects.write(letter.source, piece, [Fault(letter.offset, None, letter.cause)])
        if self.dead_letters:
            self.cluster.ensure(dead_letters.topic_name(self.pipeline), 1, dead_letters.CONFIG)
            sender = Sender(self.cluster.broker)
            for letter in letters:
                dead_letters.send(sender, self.pipeline, letter)
            sender.flush()


def feeds(cluster: Cluster, plan: Plan, paths: Mapping[str, list[str]], dead_letters: bool = False) -> dict[str, Any]:
    """The values of `--events` as `History` takes them: paths as they are, and a `TopicHistory` for a topic."""
    events: dict[str, Any] = dict(paths)
    for source, given in paths.items():
        plan.columns(source)  # refuses an unknown source
        topics = {path.removeprefix(PREFIX) for path in given if path.startswith(PREFIX)}
        if len(topics) > 1:
            raise InputError(f"the history of {source!r} can come from one topic, not {len(topics)}")
        for topic in topics:
            events[source] = feed = TopicHistory.of(cluster, plan.name, topic)
            feed.files, feed.dead_letters = [path for path in given if not path.startswith(PREFIX)], dead_letters
    return events
