"""`muntin export` and `muntin erase` for a fleet."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from muntin.columns import TIME
from muntin.embedded.entities import states_of
from muntin.errors import StateError, UnavailableError
from muntin.features.measures import Measure
from muntin.frames import bytes_frame
from muntin.planner import Plan
from muntin.replay.shelf import Shelf
from muntin.replay.sweeps import ROW
from muntin.state.engine import now_us, shards
from muntin.state.keys import Keys
from muntin.state.results import Column
from muntin.topics.batches import split
from muntin.topics.cluster import Cluster
from muntin.topics.generations import Generation, Registry, no_history
from muntin.topics.history import erasures
from muntin.topics.history.channel import Channel, Place, has_workers
from muntin.topics.history.messages import Entities, Partial, Values, in_messages, values_frame


class FleetState:
    """Lists and reads entities as an engine does, by asking the partitions of the generation that is serving."""

    def __init__(self, cluster: Cluster, plan: Plan, shelf: Shelf) -> None:
        self._plan, self._shelf = plan, shelf
        generation = serving(cluster, plan)
        if not has_workers(cluster, generation):
            raise UnavailableError(f"no worker of {generation.name()} is running, and an export needs them")
        self._channel = Channel(cluster, generation)

    def entities(self, state: str) -> Iterator[pl.DataFrame]:
        pool = self._channel.generation.pools.get(state)
        places = [("", 0)] if pool is None else self._channel.places([pool])
        orders = dict.fromkeys(places, partial(Entities, state=state))
        return (frame for _, frame in self._channel.ask(orders, self._shelf, "Listing entities"))

    def read(self, state: str, measures: Sequence[Measure], keys: Keys, times: np.ndarray) -> list[Column]:
        spec, generation = self._plan.states[state], self._channel.generation
        asked = keys.to_frame(spec.key_columns, spec.key_types)
        asked = asked.with_columns(pl.Series(TIME, times), pl.Series(ROW, np.arange(len(keys))))
        ask = self._merged if state in generation.shards else self._whole
        answers = ask(state, tuple(measures), split(spec, asked, generation.partitions))
        return [Column(series) for series in pl.concat(answers).sort(ROW).drop(ROW)]

    def _whole(
        self, state: str, measures: tuple[Measure, ...], shares: Mapping[int, pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        pool = self._channel.generation.pools.get(state, "")
        pieces: dict[Place, Iterator[bytes]] = {(pool, home): in_messages(share) for home, share in shares.items()}
        while orders := {
            place: partial(Values, state=state, measures=measures, frame=piece)
            for place, each in pieces.items()
            if (piece := next(each, None))
        }:
            yield from (frame for _, frame in self._channel.ask(orders, self._shelf, "Reading"))

    def _merged(
        self, state: str, measures: tuple[Measure, ...], shares: Mapping[int, pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        """For a sharded state, this process does the second phase."""
        spec, generation = self._plan.states[state], self._channel.generation
        for home, share in shares.items():
            holders = shards.holders(home, generation.shards[state], generation.partitions)
            for piece in chain.from_iterable(map(in_messages, share.partition_by(TIME))):
                asked, found = bytes_frame(piece), dict.fromkeys(holders, b"")
                order = partial(Partial, state=state, measures=measures, frame=piece, at=asked[TIME][0])
                orders = {(generation.pools[state], holder): order for holder in holders}
                for holder, frame in self._channel.ask(orders, self._shelf, "Reading"):
                    found[holder] += b"".join(frame.to_series())
                keys, times = Keys.of_batch(spec, asked), asked[TIME].to_numpy()
                yield values_frame(asked, shards.read(spec, list(found.values()), measures, keys, times))


def erase(cluster: Cluster, plan: Plan, entity: Mapping[str, str]) -> list[str]:
    """Record an erasure, and wait until every running worker has carried it out. Gives the pools with no worker."""
    states_of(plan.states.values(), entity)
    _live(cluster, plan)
    erasures.record(cluster, plan.name, erasures.Erasure(dict(entity), now_us()))
    unattended = []
    for generation in _live(cluster, plan):
        pools = {"", *generation.pools.values()}
        running = {pool for pool in pools if not generation.draft and has_workers(cluster, generation, pool)}
        Channel(cluster, generation).confirm(running, f"Erasing from {generation.name()}")
        unattended += [generation.name(pool) for pool in sorted(pools - running)]
    return unattended


def serving(cluster: Cluster, plan: Plan) -> Generation:
    """The generation that a worker of this plan would join."""
    live = [each for each in _live(cluster, plan) if not each.draft]
    if not (covering := [each for each in live if not each.lacks(plan)]):
        raise no_history(live[0].lacks(plan) if live else list(plan.features))
    return max(covering, key=lambda each: each.declares(plan))


def _live(cluster: Cluster, plan: Plan) -> list[Generation]:
    """Newest first. A mistyped broker must not pass for a fleet."""
    if not (known := Registry(cluster, plan.name).all()):
        raise StateError(f"there is no fleet for the pipeline {plan.name!r} at {cluster.broker.servers}")
    return [each for each in reversed(known) if not each.retired]
