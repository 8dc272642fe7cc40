"""The erasures of a pipeline. They have a topic of their own, since they must outlive every generation."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl
from msgspec import Struct

from muntin.columns import DTYPES, TIME, key_column
from muntin.embedded.entities import erase
from muntin.errors import InputError
from muntin.inputs import convert
from muntin.state.engine import Engine
from muntin.state.spec import StateSpec
from muntin.topics.cluster import Cluster, Sender
from muntin.topics.envelope import seal, unseal

_CONFIG = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_UNTIL = "__until"


class Erasure(Struct, frozen=True):
    """An entity's events up to and including `until`, in every state whose key includes the entity's."""

    entity: dict[str, str]
    until: int

    def parts(self, spec: StateSpec) -> dict[str, Any]:
        """The value of each of a state's key columns that it names. Empty if no entity of that state can be meant."""
        if not self.entity.keys() <= set(spec.keys):
            return {}
        named = [(part, name) for part, name in enumerate(spec.keys) if name in self.entity]
        try:
            return {key_column(part): convert(self.entity[name], spec.key_types[part]) for part, name in named}
        except InputError:
            return {}

    def carry_out(self, specs: Iterable[StateSpec], engine: Engine) -> None:
        if named := [spec for spec in specs if self.parts(spec)]:
            erase(named, engine, self.entity, self.until)

    def names(self, spec: StateSpec, key: Sequence[Any]) -> bool:
        """Whether it covers the entity of a state that has this key."""
        typed = dict(zip(spec.key_columns, map(convert, key, spec.key_types), strict=True))
        return bool(parts := self.parts(spec)) and parts.items() <= typed.items()


def record(cluster: Cluster, pipeline: str, erasure: Erasure) -> None:
    cluster.ensure(_topic(pipeline), 1, _CONFIG)
    sender = Sender(cluster.broker)
    sender.send(_topic(pipeline), seal(erasure), partition=0)
    sender.flush()


def recorded(cluster: Cluster, pipeline: str) -> list[Erasure]:
    """Oldest first. The list only ever grows at its end."""
    return [unseal(each.value(), Erasure) for messages in cluster.read(_topic(pipeline)) for each in messages]


def count(cluster: Cluster, pipeline: str) -> int:
    """How many there are, without reading them."""
    return sum(end for _, end in cluster.bounds(_topic(pipeline)).values())


def _topic(pipeline: str) -> str:
    return f"muntin.{pipeline}.erasures"


class Erased:
    """Keeps out the rows of one state that some erasures cover."""

    def __init__(self, spec: StateSpec, erasures: Iterable[Erasure]) -> None:
        rows: dict[tuple[str, ...], list[dict[str, Any]]] = defaultdict(list)
        for erasure in erasures:
            if parts := erasure.parts(spec):
                rows[tuple(parts)].append(parts | {_UNTIL: erasure.until})
        self._latest = max((row[_UNTIL] for same in rows.values() for row in same), default=None)
        self._tables = {
            columns: pl.DataFrame(same, {name: DTYPES[spec.types[name]] for name in columns} | {_UNTIL: pl.Int64()})
            .group_by(columns)
            .max()
            for columns, same in rows.items()
        }

    def without(self, batch: pl.DataFrame) -> pl.DataFrame:
        if self._latest is not None and (batch[TIME] <= self._latest).any():
            for columns, table in self._tables.items():
                joined = batch.join(table, on=columns, how="left", maintain_order="left")
                batch = joined.remove(pl.col(TIME) <= pl.col(_UNTIL)).drop(_UNTIL)
        return batch
