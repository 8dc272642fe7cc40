"""Checks a declared aggregate against the columns of its stream."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import polars as pl
from msgspec.structs import replace

from muntin.columns import DTYPES
from muntin.errors import DeclarationError
from muntin.features.expressions.catalog import condition
from muntin.features.expressions.nodes import Node
from muntin.features.expressions.types import BOOL, FLOAT, INT, type_name
from muntin.features.measures import Aggregate, Custom

SKETCHES = frozenset({"approx_distinct", "frequency", "contains", "top_k", "quantile", "sample"})
PROBED = frozenset({"frequency", "contains"})

LARGEST_N = 100_000
LARGEST_CAPACITY = 1_000_000_000

_NUMERIC = frozenset({"sum", "mean", "var", "std", "decayed_sum", "quantile"})
_TAKES_LISTS = frozenset({"count", "first", "last", "custom"})
_NEEDS_N = frozenset({"largest", "smallest", "top_k", "sample"})
_LEAST_ERROR = {"approx_distinct": 0.001, "frequency": 1e-7, "contains": 1e-9, "top_k": 1e-6, "quantile": 1e-4}


def expressions(aggregate: Aggregate) -> tuple[str, ...]:
    """Every expression that an aggregate reads."""
    others = (aggregate.where, aggregate.per, aggregate.weight)
    return (*aggregate.columns, *(each for each in others if each is not None))


def renamed(aggregate: Aggregate, names: Mapping[str, str]) -> Aggregate:
    """The same aggregate with its expressions spelled another way."""
    others = {part: names[text] for part in ("where", "per", "weight") if (text := getattr(aggregate, part))}
    return replace(aggregate, columns=tuple(names[each] for each in aggregate.columns), **others)


def checked(aggregate: Aggregate, bind: Callable[[str], Node]) -> Aggregate:
    """The aggregate with its numbers in their normal form, or a `DeclarationError`."""
    kind = aggregate.kind
    if aggregate.fields and kind not in ("first", "last"):
        raise DeclarationError(f"{kind}() takes one column; only first() and last() take a list")
    if not aggregate.columns and kind not in ("count", "since_last"):
        raise DeclarationError(f"{kind}() needs a column")
    for text in aggregate.columns:
        dtype = storable(bind(text), text)
        if kind in _NUMERIC:
            _check_number(dtype, text, f"{kind}()")
        elif kind not in _TAKES_LISTS:
            check_single(dtype, text, f"{kind}()")
    if len(set(aggregate.fields)) < len(aggregate.fields):
        raise DeclarationError(f"{kind}() lists a column twice")
    if aggregate.where is not None:
        condition(bind(aggregate.where))
        storable(bind(aggregate.where), aggregate.where)
    if aggregate.per is not None:
        check_single(storable(bind(aggregate.per), aggregate.per), aggregate.per, "per=")
    if aggregate.weight is not None:
        _check_number(bind(aggregate.weight).dtype, aggregate.weight, "weight=")
    return replace(aggregate, **_parameters(aggregate))


def storable(node: Node, text: str) -> pl.DataType:
    if node.dtype not in DTYPES.values():
        advice = "take its epoch(), in seconds" if node.dtype == pl.Duration else "cast it"
        raise DeclarationError(f"{text!r} is of type {type_name(node.dtype)}, which a column cannot be; {advice}")
    return node.dtype


def check_single(dtype: pl.DataType, text: str, use: str) -> None:
    if dtype.is_nested():
        raise DeclarationError(f"{use} needs single values, but {text!r} is a {type_name(dtype)}; explode it first")


def _check_number(dtype: pl.DataType, text: str, use: str) -> None:
    if not dtype.is_numeric():
        raise DeclarationError(f"{use} needs a number, but {text!r} is {type_name(dtype)}; cast it, or count it")


def _parameters(aggregate: Aggregate) -> dict[str, Any]:
    kind, found = aggregate.kind, dict[str, Any]()
    if aggregate.n is not None or kind in _NEEDS_N:
        found["n"] = _whole(aggregate.n, "k" if kind == "top_k" else "n", LARGEST_N)
    if kind in _LEAST_ERROR:
        found["error"] = _between(aggregate.error, "error", _LEAST_ERROR[kind], 0.5)
    if kind == "frequency":
        found["confidence"] = _between(aggregate.confidence, "confidence", 0.5, 0.999999)
    if kind == "contains":
        found["capacity"] = _whole(aggregate.capacity, "capacity", LARGEST_CAPACITY)
    if kind == "quantile":
        ranks = aggregate.q
        many = isinstance(ranks, tuple) and tuple(_between(each, "q", 0, 1) for each in ranks)
        found["q"] = many or _between(ranks, "q", 0, 1)
    return found


def _whole(value: Any, name: str, largest: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= largest:
        raise DeclarationError(f"{name} must be a whole number from 1 to {largest:,}, not {value!r}")
    return int(value)


def _between(value: Any, name: str, least: float, greatest: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= greatest:
        raise DeclarationError(f"{name} must be a number from {least:g} to {greatest:g}, not {value!r}")
    return float(value)


def result_type(aggregate: Aggregate, types: Mapping[str, str], customs: Mapping[str, Custom]) -> pl.DataType:
    """The type of an aggregate's values, given the types of its expressions."""
    columns = [DTYPES[types[each]] for each in aggregate.columns]
    weight = DTYPES[types[aggregate.weight]] if aggregate.weight else INT
    match aggregate.kind:
        case "count" | "distinct" | "approx_distinct":
            dtype = INT
        case "mean" | "var" | "std" | "since_last" | "decayed_sum" | "quantile":
            dtype = FLOAT
        case "contains":
            dtype = BOOL
        case "frequency":
            dtype = weight
        case "top_k":
            dtype = pl.Struct({"value": columns[0], "count": weight})
        case "custom":
            dtype = DTYPES[customs[aggregate.custom].returns]
        case _:
            dtype = pl.Struct(dict(zip(aggregate.fields, columns, strict=True))) if aggregate.fields else columns[0]
    if aggregate.n is not None or (aggregate.kind == "quantile" and isinstance(aggregate.q, tuple)):
        dtype = pl.List(dtype)
    return pl.Map(DTYPES[types[aggregate.per]], dtype) if aggregate.per else dtype
