"""Dimensions on a worker. Each worker holds them whole, read afresh from their files or topics when it starts."""

import shutil
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import polars as pl

from muntin.agents.host import Host
from muntin.errors import InputError, UnavailableError, nearest
from muntin.inputs import read_events
from muntin.serving.backend import Shard
from muntin.state.engine import Engine
from muntin.state.storage import RocksStorage
from muntin.topics.batches import ORIGIN
from muntin.topics.cluster import Sender, patiently
from muntin.topics.follower import Follower
from muntin.topics.history import erasures
from muntin.topics.intake import HEARTBEAT
from muntin.topics.records import account, convert


class Dimensions:
    def __init__(self, host: Host) -> None:
        self._host, self._plan, self._files = host, host.plan, host.options.dimension_files
        for name in self._files.keys() - self._plan.dimensions.keys():
            raise InputError(
                f"a worker's --events gives the file of a dimension, and {name!r} is not one: "
                f"{nearest(name, self._plan.dimensions)}. History goes through `muntin replay --broker`"
            )
        self.states = {state: name for name, state in self._plan.dimensions.items()}
        path = host.directory / "dimensions"
        shutil.rmtree(path, ignore_errors=True)
        self.engine = Engine(
            RocksStorage(path, durable=False, write_buffer=4 << 20),
            [self._plan.states[state] for state in self.states],
            cache=host.cache,
        )
        self._writing = threading.Lock()
        self._as_of: dict[str, float] = {}
        self._erasures: int | None = None
        self._erased: dict[str, erasures.Erased] = {}
        self.loaded = False

    def load(self) -> None:
        """Return once every dimension has all that its file or topic held. Topics are followed from then on."""
        began = time.time()
        if self.states:
            self.erase()
            self._host.lifetime.spawn("dimension erasures", self._follow_erasures)
        for name in self._plan.dimensions:
            if name in self._files:
                for frame in read_events(
                    self._plan.sources[name].shape, self._files[name], columns=self._plan.columns(name)
                ):
                    self._apply(self._plan.flow(name, frame).batches)
            else:
                self._as_of[name] = 0.0
                self._host.lifetime.spawn(f"dimension {name}", partial(self._follow, name))
        while any(as_of < began for as_of in self._as_of.values()):
            time.sleep(0.02)
        self.loaded = True

    def shard(self, state: str) -> Shard:
        if not self.loaded:
            raise UnavailableError(f"the dimension {self.states[state]!r} is loading")
        now = time.time()
        return Shard(self.engine, now - self._as_of.get(self.states[state], now))

    def erase(self) -> None:
        """Carry out the erasures that are new. Those from before the load only have to keep their rows out."""
        cluster, specs = self._host.cluster, [self._plan.states[state] for state in self.states]
        if not specs or patiently(partial(erasures.count, cluster, self._plan.name)) == self._erasures:
            return
        recorded = patiently(partial(erasures.recorded, cluster, self._plan.name))
        with self._writing:
            if self._erasures is not None and len(recorded) <= self._erasures:
                return
            for erasure in recorded[len(recorded) if self._erasures is None else self._erasures :]:
                erasure.carry_out(specs, self.engine)
            self._erasures, self._erased = len(recorded), {spec.id: erasures.Erased(spec, recorded) for spec in specs}

    def _follow_erasures(self) -> None:
        """A worker with no partition is asked to confirm nothing, but it serves dimensions too."""
        while True:
            time.sleep(1)
            self.erase()

    def _apply(self, batches: Mapping[str, pl.DataFrame]) -> None:
        with self._writing:
            self.engine.apply(
                {state: it.without(batches[state]) for state, it in self._erased.items() if state in batches}
            )
            if self.engine.unsaved_bytes > self._host.options.batch_bytes:
                self.engine.checkpoint(None)
                while self.engine.compact():
                    pass

    def _follow(self, name: str) -> None:
        cluster, topic = self._host.cluster, self._plan.sources[name].topic
        if not patiently(lambda: cluster.partitions(topic)):
            raise InputError(
                f"the dimension {name!r} has no rows to join: create its topic {topic!r}, or pass --events {name}=PATH"
            )
        follower, sender = Follower(cluster, topic, self._host.options.batch_bytes // 4), Sender(cluster.broker)
        beat = 0.0
        while True:
            if time.monotonic() >= beat:
                beat = time.monotonic() + HEARTBEAT
                with suppress(UnavailableError):
                    bounds = cluster.bounds(topic)
                    follower.go_to({each: bounds[each][0] for each in bounds.keys() - follower.positions.keys()})
                    follower.sample_ends()
            if taken := follower.gather(HEARTBEAT / 5):
                converted = convert(self._plan, name, taken)
                self._apply({state: batch.drop(ORIGIN) for state, batch in converted.flowed.batches.items()})
                account(sender, self._plan.name, name, converted)
                sender.flush()
            self._as_of[name] = min((follower.as_of(*each) for each in follower.positions.items()), default=0.0)
