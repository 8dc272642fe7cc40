"""What a pipeline lists: groups of features by entity, the same groups under other roles, and derived values."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

from muntin.errors import DeclarationError, nearest
from muntin.features.aggregates import Aggregation
from muntin.features.binding import PROBED, SKETCHES, checked
from muntin.features.checks import declaring, flag, own_name, topic_name, topic_safe
from muntin.features.expressions.parse import Functions, names_in
from muntin.features.functions import as_function
from muntin.features.measures import Custom, Measure
from muntin.features.windows import Sliding, Window, duration

if TYPE_CHECKING:
    from muntin.features.streams import Definition, Stream

MOST_SHARDS = 1024


class Features:
    """Something that a pipeline can list."""

    descriptions: Mapping[str, str] = {}

    def names(self) -> list[str]:
        """The names that `describe` takes."""
        raise NotImplementedError

    def describe(self, /, **descriptions: str) -> Self:
        """The same, with descriptions for the catalog. One for `spend` serves `spend_1h` and `spend_7d`."""
        for name, text in descriptions.items():
            if name not in self.names():
                raise DeclarationError(f"describe(): there is no feature {name!r}; {nearest(name, self.names())}")
            if not isinstance(text, str):
                raise DeclarationError(f"describe(): the description of {name!r} must be text, not {text!r}")
        return self._changed(descriptions={**self.descriptions, **descriptions})

    def _changed(self, **attributes: object) -> Self:
        changed = copy(self)
        vars(changed).update(attributes)
        return changed


class Entity:
    """Features that are looked up by a key."""

    keys: tuple[str, ...]

    def probes(self) -> list[str]:
        return []

    def role(self, name: str, /, **columns: str) -> "Role":
        """The same features, named `<name>_<feature>`, for the entity in other columns of the query.

        `users.role("payee", user="payee_id")` reads the key `user` from `payee_id`. A single key is read from the
        column called `name` unless told otherwise. Nothing more is stored.
        """
        with declaring(f"role {name!r}"):
            own_name(name)
            if not columns and len(self.keys) != 1:
                raise DeclarationError(f"say which columns of the query stand for {list(self.keys)}")
            for part, instead in columns.items():
                if part not in (valid := [*self.keys, *self.probes()]):
                    raise DeclarationError(f"{part!r} is not read from the query; {nearest(part, valid)}")
                own_name(instead)
        return Role(self, f"{name}_", columns or {self.keys[0]: name})


@dataclass(frozen=True)
class Role:
    entity: Entity
    prefix: str
    columns: Mapping[str, str]


class Declared(NamedTuple):
    """One feature of a group. Its measure's expressions are still as the user wrote them."""

    name: str
    stem: str
    measure: Measure
    custom: Custom | None

    @property
    def probe(self) -> str | None:
        aggregate = self.measure.aggregate
        return aggregate.columns[0] if aggregate.kind in PROBED else None


class Publishing(NamedTuple):
    topic: str
    every: int
    sketches: bool


class Group(Entity, Features):
    """Features of one stream under one key."""

    pool: str | None = None
    shards: int | None = None
    publishing: tuple[Publishing, ...] = ()

    def __init__(self, stream: "Stream", keys: tuple[str, ...], features: list[Declared]) -> None:
        self.stream = stream
        self.keys = keys
        self.features = features

    def names(self) -> list[str]:
        return [name for each in self.features for name in (each.stem, each.name)]

    def probes(self) -> list[str]:
        return [each.probe for each in self.features if each.probe]

    def isolate(self, pool: str) -> "Group":
        """The same group, kept by workers of its own. Features that share its state go with it."""
        return self._changed(pool=topic_safe(pool, "pool of workers"))

    def shard(self, shards: int) -> "Group":
        """The same group, with each key spread over this many of a fleet's partitions and merged when it is read.

        Features that share its state go with it.
        """
        if type(shards) is not int or not 1 <= shards <= MOST_SHARDS:
            raise DeclarationError(f"the number of shards is a whole number from 1 to {MOST_SHARDS}, not {shards!r}")
        return self._changed(shards=shards)

    def publish(self, topic: str, every: str = "1s", sketches: bool = False) -> "Group":
        """The same group, whose changed values (or with `sketches`, states) also go to a compacted topic."""
        with declaring(f"publish({topic!r})"):
            added = Publishing(topic_name(topic), duration(every, "every="), flag(sketches, "sketches"))
        return self._changed(publishing=(*self.publishing, added))


@dataclass(frozen=True)
class Grouping:
    """A stream and a key, waiting for aggregates."""

    stream: "Stream"
    keys: tuple[str, ...]

    def aggregate(self, /, **aggregations: Aggregation) -> Group:
        """A feature named `<name>_<window>` for each aggregate and each of its windows."""
        if not aggregations:
            raise DeclarationError("aggregate() needs a feature, as in aggregate(n=mt.count().over('1h'))")
        features = []
        for name, aggregation in aggregations.items():
            with declaring(f"feature {name!r}"):
                features += self._declare(own_name(name), aggregation)
        return Group(self.stream, self.keys, features)

    def _declare(self, name: str, aggregation: Aggregation) -> list[Declared]:
        if not isinstance(aggregation, Aggregation):
            raise DeclarationError(f"expected an aggregate such as mt.count().over('1h'), not {aggregation!r}")
        if not aggregation.windows:
            raise DeclarationError("it has no window; add .over('1h'), or .over(mt.Lifetime()) for all time")
        aggregate = checked(aggregation.aggregate, lambda text: self.stream.bind(text)[0])
        if aggregate.kind in PROBED and aggregate.columns[0] not in self.stream.schema:
            raise DeclarationError(f"{aggregate.kind}() takes the name of a column, which queries also have")
        features = []
        for each in aggregation.windows:
            window = each if isinstance(each, Window) else Sliding(each)
            span = window.span_for(sketch=aggregate.kind in SKETCHES)
            if span.kind == "ahead" and aggregate.kind in ("since_last", "decayed_sum"):
                raise DeclarationError(f"{aggregate.kind}() measures age, and events ahead of the query have none")
            features.append(Declared(f"{name}_{window.suffix}", name, Measure(aggregate, span), aggregation.custom))
        return features


class Derived(Features):
    """Values computed at read time from features, other derived values and the query row's columns.

    Each is an SQL expression, or a function whose parameters name what it reads.
    """

    def __init__(self, /, **definitions: "Definition") -> None:
        self.definitions: dict[str, Definition] = {}
        self.reads: dict[str, list[str]] = {}
        self.functions: Functions = {}
        for name, definition in definitions.items():
            with declaring(f"feature {name!r}"):
                code = as_function(definition) if callable(definition) else None
                self.reads[own_name(name)] = list(code.parameters) if code else names_in(definition)  # type: ignore[arg-type]
                self.definitions[name] = code or definition

    def names(self) -> list[str]:
        return list(self.definitions)
