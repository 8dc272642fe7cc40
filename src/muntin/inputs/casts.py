"""Whole columns as their declared types. Nothing is rounded, cut or guessed: a value that does not fit is a fault."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from muntin.columns import DTYPES
from muntin.errors import InputError
from muntin.inputs.limits import LIST_ITEMS, TEXT_BYTES
from muntin.inputs.shape import Shape
from muntin.inputs.times import read_times, why_not_times
from muntin.inputs.values import BOOLEANS, MISSING, convert, shown

Values = pl.Series | list[Any]
"""A column as it was decoded: typed by its file or frame, or still Python objects."""

Faults = dict[int, str]
"""The cause for each row that does not fit."""

_PYTHON = {str: pl.String(), int: pl.Int64(), float: pl.Float64(), bool: pl.Boolean()}
_SEPARATED = re.compile(r"[+-]?[0-9]+([.,' ][0-9]+)+")


def cast(values: Values, kind: str, shape: Shape, most: int) -> tuple[pl.Series, Faults]:
    """The column as `kind`, null where it has a fault. After `most` faults the rest is not to be used."""
    if kind == "datetime":
        micros, faults = cast_times(values, shape, most)
        return micros.cast(DTYPES[kind]), faults
    column = values if isinstance(values, pl.Series) else _uniform(values)
    if column is not None and column.dtype.is_float() and math.isnan(column.sum()):
        column = column.fill_nan(None)
    typed = None if column is None else _in_bulk(column, kind, shape)
    if column is None or typed is None:
        return _one_by_one(values if isinstance(values, list) else values.to_list(), kind, shape, most)
    if typed.null_count() == column.null_count():
        return typed, {}
    left = _left_over(column, typed, kind)
    found, faults = _one_by_one(column.gather(left).to_list(), kind, shape, most)
    rows = left.to_list()
    if found.null_count() < len(found):
        typed = typed.scatter(left, found)
    return typed, {rows[index]: cause for index, cause in faults.items()}


def cast_times(values: Values, shape: Shape, most: int) -> tuple[pl.Series, Faults]:
    """The column as UTC microseconds, null where it has a fault."""
    if isinstance(values, pl.Series) and values.dtype in (pl.Object, pl.Binary):
        values = values.to_list()
    column = values if isinstance(values, pl.Series) else _uniform(values)
    if column is None:
        return _mixed_times(list(values), shape, most)
    if column.dtype.is_float():
        column = column.fill_nan(None)
    micros = read_times(column, shape)
    if micros.null_count() == column.null_count():
        return micros, {}
    left = _left_over(column, micros, "datetime")[:most]
    return micros, dict(zip(left.to_list(), why_not_times(column.gather(left), shape), strict=True))


def column_of(values: list[Any], kind: str) -> pl.Series:
    """Values that are all of the type as a column. Lists are cut from one flat column, as Polars is slow row by row."""
    if not kind.startswith("list") or not values:
        return pl.Series(values, dtype=DTYPES[kind])
    items = column_of(list(chain.from_iterable(filter(None, values))), kind[5:-1])
    lengths = pl.Series([None if each is None else len(each) for each in values], dtype=pl.Int64)
    return pl.select(
        pl.lit(items.implode()).list.slice(pl.lit(lengths.cum_sum() - lengths), pl.lit(lengths))
    ).to_series()


def _mixed_times(values: list[Any], shape: Shape, most: int) -> tuple[pl.Series, Faults]:
    """The integers in bulk, and the other values as text."""
    rows = _unusual(values, "int")
    others, faults = cast_times(pl.Series([_spelled(values[row]) for row in rows], dtype=pl.String), shape, most)
    for row in rows:
        values[row] = None
    micros, own_faults = cast_times(pl.Series(values, dtype=pl.Int64), shape, most)
    return micros.scatter(rows, others), own_faults | {rows[index]: cause for index, cause in faults.items()}


def _spelled(value: Any) -> str | None:
    """A time among values of other types, as the text that means the same."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return format(Decimal(str(value)), "f")
    if isinstance(value, date | Decimal | np.generic):
        return str(value)
    return None if value is None else shown(value)


def _uniform(values: list[Any]) -> pl.Series | None:
    """The values as a column, if they are all of one plain type."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1 and (dtype := _PYTHON.get(kinds.pop()) if kinds else pl.Null()) is not None:
        with suppress(TypeError, OverflowError, UnicodeError):
            return pl.Series(values, dtype=dtype)
    return None


def _left_over(column: pl.Series, typed: pl.Series, kind: str) -> pl.Series:
    """The rows that hold a value which the bulk conversion did not take."""
    left = (typed.is_null() & column.is_not_null()).arg_true()
    if column.dtype == pl.String and kind != "str":
        return left.filter(~is_missing(column.gather(left)))
    return left


def is_missing(text: pl.Series) -> pl.Series:
    """Which cells spell a missing value."""
    return pl.select(pl.lit(text).str.strip_chars().str.to_lowercase().is_in(list(MISSING))).to_series()


def _in_bulk(column: pl.Series, kind: str, shape: Shape) -> pl.Series | None:
    """The plain cases without Python, with nulls for values that need a closer look. None if there is no shortcut."""
    dtype, target = column.dtype, DTYPES[kind]
    if dtype == pl.Null:
        return column.cast(target)
    if dtype in (pl.Categorical, pl.Enum):
        return _in_bulk(column.cast(pl.String), kind, shape)
    if isinstance(target, pl.List):
        return _lists(column, kind, shape) if dtype in (pl.List, pl.Array) else None
    if dtype == pl.String:
        return _parsed(column, kind, shape)
    if dtype == target:
        return column
    if kind == "float" and dtype.is_numeric():
        return column.cast(target)
    if kind in ("int", "str") and dtype.is_integer():
        return column.cast(target, strict=False)
    if kind in ("int", "str") and dtype.is_numeric():
        whole = column.cast(pl.Int64, strict=False)
        exact = 2**24 if dtype == pl.Float32 else 2**53
        return _only(whole, (whole.cast(dtype, strict=False) == column) & whole.is_between(1 - exact, exact - 1)).cast(
            target
        )
    if kind == "bool" and dtype.is_integer():
        return _only(column != 0, column.is_between(0, 1))
    return None


def _only(column: pl.Series, keep: pl.Series) -> pl.Series:
    return column if keep.all() else column.zip_with(keep.fill_null(False), column.clear(1))


def _parsed(text: pl.Series, kind: str, shape: Shape) -> pl.Series:
    if kind == "str":
        return text if text.estimated_size() <= TEXT_BYTES else _only(text, text.str.len_bytes() <= TEXT_BYTES)
    if kind == "bool":
        return text.str.to_lowercase().replace_strict(BOOLEANS, default=None, return_dtype=pl.Boolean)
    text = plain_numbers(text, shape)
    numbers = text.cast(DTYPES[kind], strict=False)
    if kind == "float":
        return numbers if math.isfinite(numbers.sum()) else _only(numbers, numbers.is_finite())
    if numbers.null_count() > text.null_count():
        return text.str.replace(r"\.0+$", "").cast(pl.Int64, strict=False)
    return numbers


def plain_numbers(text: pl.Series, shape: Shape) -> pl.Series:
    """Numbers as `decimal=` and `thousands=` spell them, in the usual spelling; null where they break those rules."""
    if shape.decimal == "." and not shape.thousands:
        return text
    digits = rf"[0-9]*|[0-9]{{1,3}}([{shape.thousands}][0-9]{{3}})+" if shape.thousands else "[0-9]*"
    text = text.str.strip_chars()
    text = _only(text, text.str.contains(rf"^[+-]?({digits})([{shape.decimal}][0-9]*)?([eE][+-]?[0-9]+)?$"))
    if shape.thousands:
        text = text.str.replace_all(shape.thousands, "", literal=True)
    return text.str.replace(shape.decimal, ".", literal=True)


def _lists(column: pl.Series, kind: str, shape: Shape) -> pl.Series | None:
    lists = column.arr.to_list() if column.dtype == pl.Array else column
    items = lists.explode(empty_as_null=False, keep_nulls=False)
    same = items.dtype in (DTYPES[kind[5:-1]], pl.Null) or (items.dtype.is_integer() and kind != "list[bool]")
    if not (same or (items.dtype.is_float() and kind == "list[float]")):
        return None
    if kind == "list[datetime]" and items.dtype.is_integer():
        return None
    if cast(items, kind[5:-1], shape, 1)[0].null_count() > items.null_count():
        return None
    return _only(lists.cast(DTYPES[kind]), lists.list.len() <= LIST_ITEMS)


def _one_by_one(values: list[Any], kind: str, shape: Shape, most: int) -> tuple[pl.Series, Faults]:
    faults: Faults = {}
    typed = list(values)
    for row in _unusual(values, kind):
        try:
            typed[row] = convert(_respelled(values[row], kind, shape), kind, shape.tz)
        except InputError as error:
            typed[row], faults[row] = None, str(error)
            if len(faults) == most:
                typed[row:] = [None] * (len(typed) - row)
                break
    return column_of(typed, kind), faults


def _unusual(values: list[Any], kind: str) -> Sequence[int]:
    """The rows to convert. One odd value among ordinary numbers must not slow all the others."""
    if kind == "int":
        return [row for row, value in enumerate(values) if type(value) is not int or value.bit_length() > 63]
    if kind == "float":
        return [row for row, value in enumerate(values) if type(value) is not float or value != value]
    return range(len(values))


def _respelled(value: Any, kind: str, shape: Shape) -> Any:
    """Text with separators in a number column is read as the options say, or refused with the option to set."""
    if kind not in ("int", "float") or not isinstance(value, str) or not _SEPARATED.fullmatch(value.strip()):
        return value
    if shape.decimal != "." or shape.thousands:
        plain = plain_numbers(pl.Series([value]), shape)[0]
        if plain is None:
            raise InputError(
                f"{shown(value)} is not a number with decimal={shape.decimal!r} and thousands={shape.thousands!r}"
            )
        value = plain
    elif value.count(".") > 1 or any(mark in value.strip() for mark in ",' "):
        raise InputError(
            f"{shown(value)} is not a plain number: set decimal=',' for a decimal comma, "
            "or thousands= for the mark between groups of digits"
        )
    return value
