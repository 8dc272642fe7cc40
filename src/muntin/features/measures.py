"""The normal form of a feature: an aggregate over a span of time. Plain values that can be stored and compared."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from msgspec import Struct

SpanKind = Literal["sliding", "hopping", "tumbling", "session", "lifetime", "ahead", "versions"]


class Span(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """The times that a window covers at a query time `T`. Durations are microseconds.

    sliding    [floor(T - offset - length), T - offset); a step of 1 makes it exact
    hopping    [floor(T) - length, floor(T))
    tumbling   the current period in `tz`: `months` long if set, else `length`
    session    the last run of events in [T - length, T) with no pause of `gap` or more
    lifetime   everything before T
    ahead      [T, T + length), for labels
    versions   everything up to and including T, readable at any T, for dimensions
    """

    kind: SpanKind
    length: int = 0
    step: int = 1
    offset: int = 0
    gap: int = 0
    months: int = 0
    tz: str = "UTC"


class Aggregate(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """What is computed over a window. `kind` is the name of the function that declared it, or "custom".

    `columns`, `where`, `per` and `weight` are expressions. In a plan they are normalized, and each names a column of
    the state's batch. `fields` names the columns when the result is a struct.
    """

    kind: str
    columns: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()
    where: str | None = None
    per: str | None = None
    weight: str | None = None
    n: int | None = None
    distinct: bool = False
    half_life: int = 0
    error: float = 0.0
    confidence: float = 0.0
    capacity: int = 0
    q: float | tuple[float, ...] = ()
    custom: str = ""


class Measure(Struct, frozen=True, cache_hash=True):
    """One aggregate over one span: a feature without its name."""

    aggregate: Aggregate
    span: Span


class Custom(NamedTuple):
    """A user's aggregate. `merge` is associative and commutative, and accumulators are MessagePack values."""

    lift: Callable[[Any], Any]
    merge: Callable[[Any, Any], Any]
    finish: Callable[[Any], Any]
    returns: str
