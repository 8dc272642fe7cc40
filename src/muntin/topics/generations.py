"""A generation is one set of internal topics, and the state in them. A registry topic lists a pipeline's generations.

State is never migrated: a declaration that needs more history gets a new generation, beside the old one.
"""

import time
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from muntin.errors import MuntinError, StateError
from muntin.features.measures import Measure
from muntin.state.layout import describe, uncovered
from muntin.state.spec import StateSpec
from muntin.topics import dead_letters
from muntin.topics.batches import Offsets
from muntin.topics.cluster import PATIENCE, Cluster, Sender
from muntin.topics.envelope import seal, unseal
from muntin.topics.groups import has_members

if TYPE_CHECKING:
    from muntin.features.streams import Table
    from muntin.planner import Plan

DEFAULT_PARTITIONS = 8
_DAY_MS = 86_400_000
TOMBSTONES_KEPT_MS = _DAY_MS

_FOR_EVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_TOPICS = {
    "batches": {"cleanup.policy": "delete", "retention.ms": str(_DAY_MS // 4), "segment.ms": str(_DAY_MS // 24)},
    "replay": {"cleanup.policy": "delete", "retention.ms": str(7 * _DAY_MS), "segment.ms": str(_DAY_MS)},
    "changelog": {
        "cleanup.policy": "compact",
        "segment.bytes": str(64 << 20),
        "max.compaction.lag.ms": str(_DAY_MS),
        "delete.retention.ms": str(TOMBSTONES_KEPT_MS),
    },
}


class Generation(Struct, frozen=True):
    pipeline: str
    number: int
    partitions: int
    declaration: bytes
    """What its partitions store, as the engine describes it, in MessagePack."""
    pools: dict[str, str]
    """The pool of workers that holds each state. The default pool's name is empty."""
    starts: Offsets
    """Where intake begins in each source partition. One that was added later begins at 0."""
    cutovers: dict[str, int] = {}
    """For a source whose history came from files: the time before which the topic's events are dropped."""
    job: str = ""
    """The replay that fills it, if any."""
    draft: bool = False
    """Its history is still being sent, so workers join it only if no other will do."""
    retired: bool = False
    revision: int = 0
    emitted: list[str] = []
    """The identity of each source whose rows users' logic makes."""
    shards: dict[str, int] = {}
    """For each sharded state, the partitions that one key is spread over."""

    def name(self, pool: str = "") -> str:
        """The prefix of a pool's topics, and the name of its consumer group."""
        return f"muntin.{self.pipeline}.g{self.number}" + (f".{pool}" if pool else "")

    def topic(self, kind: str, pool: str = "") -> str:
        return f"{self.name(pool)}.{kind}"

    def topic_of(self, source: "Table") -> str:
        """Where a source's events are. Each generation runs users' logic for itself."""
        return self.topic(f"emitted-{source.identity}") if source.made_from else source.topic

    def topics(self) -> dict[str, dict[str, str]]:
        """Every topic of the generation, with its configuration."""
        pools = sorted({"", *self.pools.values()})
        logic = {self.topic(f"emitted-{each}"): _TOPICS["replay"] for each in self.emitted}
        logic |= {self.topic("logic"): _TOPICS["changelog"]} if logic else {}
        return {self.topic(kind, pool): config for pool in pools for kind, config in _TOPICS.items()} | logic

    def lacks(self, plan: "Plan") -> list[str]:
        """The plan's features whose history is not here, or is with another pool or in other shards."""
        pools = _pools(plan)
        missing = uncovered(msgspec.msgpack.decode(self.declaration), _specs(plan))
        moved = {state: plan.states[state].measures for state in pools if self.pools.get(state) != pools[state]}
        return feature_names(plan, {**missing, **moved, **self.resharded(plan)})

    def resharded(self, plan: "Plan") -> dict[str, tuple[Measure, ...]]:
        """The measures of the states that are here with another number of shards than the plan's."""
        shared = (spec for spec in _specs(plan) if spec.id in self.pools)
        return {spec.id: spec.measures for spec in shared if self.shards.get(spec.id) != plan.shards.get(spec.id)}

    def declares(self, plan: "Plan") -> bool:
        """Whether it was made for just what the plan stores."""
        return (self.declaration, self.pools, self.shards) == (_declaration(plan), _pools(plan), plan.shards)


def pool_specs(plan: "Plan", pool: str) -> list[StateSpec]:
    """The states that a pool's partitions hold. Dimensions are not among them: every worker holds those whole."""
    return [plan.states[state] for state, holder in _pools(plan).items() if holder == pool]


def pool_sources(plan: "Plan", pool: str) -> list[str]:
    states = {spec.id for spec in pool_specs(plan, pool)}
    return [source for source in plan.sources if states.intersection(plan.feeds(source))]


def feature_names(plan: "Plan", measures: Mapping[str, Collection[Measure]]) -> list[str]:
    """The features that read any of these measures, which are given by state."""
    return [name for name, feature in plan.features.items() if feature.measure in measures.get(feature.state, ())]


def no_history(features: list[str]) -> StateError:
    return StateError(
        f"the fleet's state has no history for {', '.join(features)}. Fill it with `muntin replay FILE --events "
        "NAME=PATH --broker B` (or NAME=kafka:TOPIC), or pass --from-now to count only what comes from now on"
    )


def _pools(plan: "Plan") -> dict[str, str]:
    return {state: plan.pools.get(state, "") for state in sorted(plan.states) if state not in plan.dimensions.values()}


def _emitted(plan: "Plan") -> list[str]:
    return sorted(source.identity for source in plan.sources.values() if source.made_from)


def _specs(plan: "Plan") -> list[StateSpec]:
    return [plan.states[state] for state in _pools(plan)]


def _declaration(plan: "Plan") -> bytes:
    return msgspec.msgpack.encode(describe(_specs(plan)), order="deterministic")


class Registry:
    """An append-only list of generations. Of two writes of the same revision the first counts, so rivals agree."""

    def __init__(self, cluster: Cluster, pipeline: str) -> None:
        self._cluster, self._pipeline = cluster, pipeline
        self._topic = f"muntin.{pipeline}.generations"
        self._known: dict[int, Generation] = {}
        self._offset = 0

    def all(self) -> list[Generation]:
        """Every generation, retired ones too, oldest first."""
        end = self._cluster.ends(self._topic, range(self._cluster.partitions(self._topic))).get(0, 0)
        for messages in self._cluster.read(self._topic, {0: (self._offset, end)}):
            for message in messages:
                written = unseal(message.value(), Generation)
                known = self._known.get(written.number)
                if written.revision == (known.revision + 1 if known else 0):
                    self._known[written.number] = written
                self._offset += 1
        return [self._known[number] for number in sorted(self._known)]

    def create(
        self,
        plan: "Plan",
        partitions: int | None = None,
        starts: Offsets | None = None,
        cutovers: Mapping[str, int] | None = None,
        job: str = "",
        draft: bool = False,
        after: int | None = None,
    ) -> Generation:
        """Register the generation that follows number `after`, or the newest. If a rival was first, gives the rival's.

        It has as many partitions as the one before unless told otherwise, and a source without `starts` begins at the
        first offsets that Kafka has.
        """
        self._cluster.ensure(self._topic, 1, _FOR_EVER)
        known = self.all()
        number = (len(known) if after is None else after) + 1
        partitions = partitions or (known[-1].partitions if known else DEFAULT_PARTITIONS)
        starts = self._bounds(plan, side=0) | (starts or {})
        described = _declaration(plan), _pools(plan), starts, dict(cutovers or {})
        more: dict[str, Any] = {"emitted": _emitted(plan), "shards": plan.shards}
        return self._write(Generation(plan.name, number, partitions, *described, job, draft, **more))

    def update(self, generation: Generation, **fields: Any) -> Generation:
        """Change a generation unless someone else has meanwhile. Gives it as it now stands."""
        return self._write(msgspec.structs.replace(generation, revision=generation.revision + 1, **fields))

    def retire(self, generation: Generation) -> None:
        """End a generation's workers and delete its topics."""
        while not generation.retired:
            generation = self.update(generation, retired=True)
        groups, deadline = {generation.name(pool) for pool in generation.pools.values()}, time.monotonic() + PATIENCE
        while any(has_members(self._cluster.broker, group) for group in groups) and time.monotonic() < deadline:
            time.sleep(0.1)  # A worker that loses its topics before it has heard would stop with an error.
        self._cluster.delete(generation.topics())

    def choose(self, plan: "Plan", from_now: bool, partitions: int | None) -> Generation:
        """The generation for a worker: the newest made for its plan, else the newest with all its features' history."""
        while True:
            known = self.all()
            live = sorted((each for each in reversed(known) if not each.retired), key=lambda each: each.draft)
            if covering := [generation for generation in live if not generation.lacks(plan)]:
                # One made for more than the plan would lose the rest, since this worker does not feed it.
                chosen = next((generation for generation in covering if generation.declares(plan)), covering[0])
                break
            if not live:
                self.create(plan, partitions, after=len(known))
            elif resharded := feature_names(plan, live[0].resharded(plan)):
                raise StateError(
                    f"{live[0].name()} keeps {', '.join(resharded)} in another number of shards, and only a new "
                    "generation can change that: run `muntin replay FILE --events NAME=kafka:TOPIC --broker B`"
                )
            elif from_now:
                starts = self._bounds(plan, side=1) | live[0].starts
                pools, emitted = live[0].pools | _pools(plan), sorted({*live[0].emitted, *_emitted(plan)})
                added = {"pools": pools, "starts": starts, "emitted": emitted, "shards": live[0].shards | plan.shards}
                self.update(live[0], declaration=_declaration(plan), **added)
            else:
                raise no_history(live[0].lacks(plan))
        if partitions not in (None, chosen.partitions):
            raise MuntinError(
                f"--partitions is {partitions}, but {chosen.name()} has {chosen.partitions}. "
                "Leave the option out; only `muntin replay --broker` can change the number"
            )
        self._cluster.ensure(dead_letters.topic_name(plan.name), 1, dead_letters.CONFIG)
        for topic, config in chosen.topics().items():
            self._cluster.check(topic, chosen.partitions, config)
        return chosen

    def _bounds(self, plan: "Plan", side: int) -> Offsets:
        topics = {name: source.topic for name, source in plan.sources.items() if name not in plan.dimensions}
        return {
            name: {partition: bounds[side] for partition, bounds in self._cluster.bounds(topic).items()}
            for name, topic in topics.items()
        }

    def _write(self, generation: Generation) -> Generation:
        """Topics come first, so that a registered generation that lacks one has lost it."""
        known = self._known.get(generation.number)
        for topic, config in generation.topics().items():
            if not (known and topic in known.topics()):
                self._cluster.ensure(topic, generation.partitions, config)
        sender = Sender(self._cluster.broker)
        sender.send(self._topic, seal(generation), partition=0)
        sender.flush()
        while generation.number not in self._known or self._known[generation.number].revision < generation.revision:
            self.all()
        return self._known[generation.number]
