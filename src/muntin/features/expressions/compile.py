"""Typed nodes as Polars expressions."""

import math
from collections.abc import Callable, Container, Iterable, Mapping

import polars as pl

from muntin.features.expressions import logic
from muntin.features.expressions.casts import converter
from muntin.features.expressions.catalog import fitting
from muntin.features.expressions.nodes import SUPPLIED, Node
from muntin.features.expressions.types import BOOL, FLOAT, INT, NULL

_NOT_FINITE = pl.Series([math.inf, -math.inf, math.nan])
_CARRIES = frozenset({"+", "-", "*", "negate", "abs"})
"""A value that is not finite stays so through these, and need only be caught after the last of them."""
_KEEPS_FINITE = SUPPLIED | {"column", "literal", "case", "coalesce", "nullif", "greatest", "least"}


def finite(values: pl.Series) -> pl.Series:
    """A column as expressions expect it, with null for any float that is not finite. One sum tells if there is any."""
    if values.dtype != FLOAT or math.isfinite(values.sum()):
        return values
    return values.replace(_NOT_FINITE, None)


def only_finite(frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    for name in names:
        values = frame.get_column(name)
        if (clean := finite(values)) is not values:
            frame = frame.with_columns(clean)
    return frame


def adding(nodes: Mapping[str, Node], ready: Container[Node] = ()) -> Callable[[pl.DataFrame], pl.DataFrame]:
    """What adds these columns to a frame, in one query. Checking its floats afterwards is quicker than within it."""
    columns = [_unguarded(node, ready).alias(name) for name, node in nodes.items()]
    floats = [name for name, node in nodes.items() if node.dtype == FLOAT]
    return (lambda frame: only_finite(frame.with_columns(columns), floats)) if columns else (lambda frame: frame)


def to_polars(node: Node, ready: Container[Node] = ()) -> pl.Expr:
    """The expression for a node, over a frame that already holds the nodes in `ready`."""
    if node in ready:
        return pl.col(node.label)
    value = _unguarded(node, ready)
    if node.dtype != FLOAT or node.op in _KEEPS_FINITE:
        return value
    return value.replace(_NOT_FINITE, None)  # reads its argument once, so nesting stays linear


def _unguarded(node: Node, ready: Container[Node]) -> pl.Expr:
    if node in ready or node.op == "column" or node.op in SUPPLIED:
        return pl.col(node.label)
    match node.op, node.args:
        case "literal", _:
            return pl.lit(node.value, node.dtype)
        case "cast", (value,):
            convert = converter(value.dtype, node.dtype)
            assert convert is not None
            return convert(to_polars(value, ready))
        case "case", (*pairs, _):
            wanted = [BOOL, node.dtype] * (len(pairs) // 2) + [node.dtype]
            return logic.case(*(_as(arg, dtype, ready) for arg, dtype in zip(node.args, wanted, strict=True)))
        case "category", (whole, key):
            return to_polars(whole, ready).map.get(to_polars(key, ready))
        case "field", (whole,) if isinstance(whole.dtype, pl.List):
            return to_polars(whole, ready).list.eval(pl.element().struct.field(node.value))
        case "field", (whole,):
            return to_polars(whole, ready).struct.field(node.value)
        case "row_id", (first, *parts):
            return _row_id(first, [to_polars(part, ready) for part in parts], ready)
    return _call(node, ready)


def _call(node: Node, ready: Container[Node]) -> pl.Expr:
    found = fitting(node.op, node.args)
    if NULL in found.wanted and node.op != "is_null":
        return pl.lit(True if node.op == "is_same" else None, node.dtype)
    args = []
    for index, (arg, dtype, constant) in enumerate(zip(node.args, found.wanted, found.constant, strict=True)):
        if constant:
            args.append(float(arg.value) if dtype == FLOAT else arg.value)
        elif arg.dtype == FLOAT and (node.op in _CARRIES or (node.op, index) == ("/", 0)):
            args.append(_unguarded(arg, ready))
        else:
            args.append(_as(arg, dtype, ready))
    return found.form.build(*args)


def _as(node: Node, dtype: pl.DataType, ready: Container[Node]) -> pl.Expr:
    value = to_polars(node, ready)
    return value if node.dtype == dtype else value.cast(dtype, strict=False)


def _row_id(event: Node, parts: list[pl.Expr], ready: Container[Node]) -> pl.Expr:
    """An event's id and the numbers that tell its rows apart, as text that sorts the way the id does."""
    value = to_polars(event, ready)
    if event.dtype.is_integer() or event.dtype.is_temporal():
        value = (value.cast(INT).cast(pl.Int128) + 2**63).cast(pl.String).str.zfill(20)
    return pl.concat_str(value, *(part.cast(pl.String).str.zfill(8) for part in parts), separator="\0")
