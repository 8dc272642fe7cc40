"""The types of expressions, and which converts to which without being asked."""

from typing import Any

import polars as pl

from muntin.columns import DTYPES

STR, INT, FLOAT, BOOL, DATETIME = (DTYPES[name] for name in ("str", "int", "float", "bool", "datetime"))
INTERVAL = pl.Duration("us")
NULL = pl.Null()
"""The type of the literal NULL and of a column whose type is not known yet. It converts to any other."""

_NAMES = {dtype: name for name, dtype in DTYPES.items()} | {INTERVAL: "interval", NULL: "null"}


def type_name(dtype: pl.DataType) -> str:
    """The name under which a type is declared and stored."""
    return _NAMES.get(dtype) or str(dtype).lower()


def common(left: pl.DataType, right: pl.DataType) -> pl.DataType | None:
    """The type that holds the values of both, if there is one."""
    if left == right or right == NULL:
        return left
    if left == NULL:
        return right
    if left.is_numeric() and right.is_numeric():
        return INT if left.is_integer() and right.is_integer() else FLOAT
    if isinstance(left, pl.List) and isinstance(right, pl.List):
        inner = common(element(left), element(right))
        return None if inner is None else pl.List(inner)
    return None


def element(dtype: pl.DataType) -> pl.DataType:
    """The type of a list's elements; NULL for anything else."""
    return instance(dtype.inner) if isinstance(dtype, pl.List) else NULL


def instance(dtype: Any) -> pl.DataType:
    return dtype if isinstance(dtype, pl.DataType) else dtype()
