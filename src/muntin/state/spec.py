"""What the planner asks of the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from muntin.columns import key_column
from muntin.features.measures import Custom, Measure


@dataclass(frozen=True, eq=False)
class StateSpec:
    """Everything kept for one stream under one key.

    Its batches are frames with `key_column(0..)` (never null), `TIME`, `ID` if the stream has one, and a column for
    each expression that the measures name. `types` gives the type of all of them but `TIME`.
    """

    id: str
    keys: tuple[str, ...]
    """What the user calls the key's parts. An erasure applies to every state with the same names."""
    types: Mapping[str, str]
    measures: tuple[Measure, ...]
    grace: int
    customs: Mapping[str, Custom] = field(default_factory=dict)

    @property
    def key_columns(self) -> tuple[str, ...]:
        return tuple(key_column(part) for part in range(len(self.keys)))

    @property
    def key_types(self) -> tuple[str, ...]:
        return tuple(self.types[column] for column in self.key_columns)
