"""The aggregates that users declare: `mt.sum("amount").over("1h")`.

Several shadow builtins, so this module only collects arguments. `features.binding` checks them, once the feature has
a name to put in the message.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict, Unpack

from muntin.errors import DeclarationError, nearest
from muntin.features.checks import declared_type, flag, own_name
from muntin.features.expressions.types import type_name
from muntin.features.functions import fingerprint, name_of
from muntin.features.measures import Aggregate, Custom
from muntin.features.windows import Window, duration

Columns = str | Sequence[str]


class Narrowing(TypedDict, total=False):
    """What any aggregate takes: a condition on its events, and a column whose categories each get a value."""

    where: str | None
    per: str | None


@dataclass(frozen=True)
class Aggregation:
    """An aggregate and the windows over which it is wanted."""

    aggregate: Aggregate
    windows: tuple[Window | str, ...] = ()
    custom: Custom | None = None

    def over(self, *windows: Window | str) -> "Aggregation":
        """One feature for each window. A duration such as `"7d"` is an exact sliding window."""
        return replace(self, windows=self.windows + windows)


def _of(kind: str, col: Any, options: Narrowing, **parameters: Any) -> Aggregation:
    for option in options.keys() - {"where", "per"}:
        raise DeclarationError(f"{kind}() has no option {option!r}; {nearest(option, ['where', 'per', *parameters])}")
    if isinstance(options.get("per"), list | tuple):
        raise DeclarationError("per= takes one column: derive one from several, or put the others in by()")
    if isinstance(col, list | tuple):
        return Aggregation(Aggregate(kind, tuple(col), tuple(col), **options, **parameters))
    return Aggregation(Aggregate(kind, () if col is None else (col,), **options, **parameters))


def count(col: str | None = None, **options: Unpack[Narrowing]) -> Aggregation:
    """The number of events, or of those where `col` is not null."""
    return _of("count", None if col == "*" else col, options)


def sum(col: str, **options: Unpack[Narrowing]) -> Aggregation:
    """The sum; exact for integers."""
    return _of("sum", col, options)


def min(col: str, **options: Unpack[Narrowing]) -> Aggregation:
    """The least value."""
    return _of("min", col, options)


def max(col: str, **options: Unpack[Narrowing]) -> Aggregation:
    """The greatest value."""
    return _of("max", col, options)


def mean(col: str, **options: Unpack[Narrowing]) -> Aggregation:
    """The arithmetic mean."""
    return _of("mean", col, options)


def var(col: str, **options: Unpack[Narrowing]) -> Aggregation:
    """The sample variance."""
    return _of("var", col, options)


def std(col: str, **options: Unpack[Narrowing]) -> Aggregation:
    """The sample standard deviation."""
    return _of("std", col, options)


def first(col: Columns, n: int | None = None, **options: Unpack[Narrowing]) -> Aggregation:
    """The oldest value, or a list of the oldest `n`. A list of columns gives structs."""
    return _of("first", col, options, n=n)


def last(col: Columns, n: int | None = None, distinct: bool = False, **options: Unpack[Narrowing]) -> Aggregation:
    """The newest value, or a list of the newest `n`, newest first. A list of columns gives structs."""
    return _of("last", col, options, n=n, distinct=flag(distinct, "distinct") and n is not None)


def largest(col: str, n: int, **options: Unpack[Narrowing]) -> Aggregation:
    """The `n` greatest values, greatest first."""
    return _of("largest", col, options, n=n)


def smallest(col: str, n: int, **options: Unpack[Narrowing]) -> Aggregation:
    """The `n` least values, least first."""
    return _of("smallest", col, options, n=n)


def distinct(col: str, **options: Unpack[Narrowing]) -> Aggregation:
    """The exact number of distinct values."""
    return _of("distinct", col, options)


def since_last(**options: Unpack[Narrowing]) -> Aggregation:
    """Seconds from the newest event to the query's time."""
    return _of("since_last", None, options)


def decayed_sum(col: str, half_life: str, **options: Unpack[Narrowing]) -> Aggregation:
    """The sum, with each value halved for every `half_life` of its age."""
    return _of("decayed_sum", col, options, half_life=duration(half_life, "a half life"))


def approx_distinct(col: str, error: float = 0.02, **options: Unpack[Narrowing]) -> Aggregation:
    """The number of distinct values, by HyperLogLog; `error` is the standard error."""
    return _of("approx_distinct", col, options, error=error)


def frequency(
    col: str, weight: str | None = None, error: float = 0.001, confidence: float = 0.99, **options: Unpack[Narrowing]
) -> Aggregation:
    """How often the query row's own `col` occurred, by Count-Min: never too low."""
    return _of("frequency", col, options, weight=weight, error=error, confidence=confidence)


def contains(col: str, capacity: int, error: float = 0.01, **options: Unpack[Narrowing]) -> Aggregation:
    """Whether the query row's own `col` occurred, by a Bloom filter for up to `capacity` distinct values."""
    return _of("contains", col, options, capacity=capacity, error=error)


def top_k(
    col: str, k: int, weight: str | None = None, error: float = 0.001, **options: Unpack[Narrowing]
) -> Aggregation:
    """The `k` most frequent values, as a list of `{value, count}`."""
    return _of("top_k", col, options, n=k, weight=weight, error=error)


def quantile(col: str, q: float | Sequence[float], error: float = 0.01, **options: Unpack[Narrowing]) -> Aggregation:
    """The value at rank `q`, or at each of a list of ranks, within a relative `error`."""
    return _of("quantile", col, options, q=tuple(q) if isinstance(q, list | tuple) else q, error=error)


def sample(col: str, n: int, **options: Unpack[Narrowing]) -> Aggregation:
    """A uniform, repeatable sample of up to `n` values."""
    return _of("sample", col, options, n=n)


def custom(
    name: str,
    *,
    lift: Callable[[Any], Any],
    merge: Callable[[Any, Any], Any],
    finish: Callable[[Any], Any],
    returns: Any,
    version: int = 1,
) -> Callable[..., Aggregation]:
    """A new aggregate, used like `mt.sum`.

    `lift` makes an accumulator of one value, `merge` combines two in any order, and `finish` gives the result.
    Accumulators are stored, so they are MessagePack values. Editing `lift` or `merge`, or raising `version`, makes it
    another aggregate, which needs a replay.
    """
    own_name(name)
    for code in (lift, merge, finish):
        name_of(code)
    definition = Custom(lift, merge, finish, type_name(declared_type(returns, name)))
    identity = f"{name}@{fingerprint(lift, merge, version=version)}"

    def declare(col: str, **options: Unpack[Narrowing]) -> Aggregation:
        return replace(_of("custom", col, options, custom=identity), custom=definition)

    return declare
