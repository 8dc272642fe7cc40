"""CAST. A value that does not convert becomes null: one odd record must not stall a stream."""

from collections.abc import Callable

import polars as pl

from muntin.features.expressions.types import BOOL, DATETIME, FLOAT, INT, NULL, STR

_TRUTHS = dict.fromkeys(("true", "t", "yes", "1"), True) | dict.fromkeys(("false", "f", "no", "0"), False)
_ISO_8601 = ("%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M", "%Y-%m-%d")


def _to_time(text: pl.Expr) -> pl.Expr:
    clean = text.str.strip_chars().str.replace(" ", "T", literal=True)
    return pl.coalesce(clean.str.to_datetime(each, time_unit="us", time_zone="UTC", strict=False) for each in _ISO_8601)


_SPECIAL: dict[tuple[pl.DataType, pl.DataType], Callable[[pl.Expr], pl.Expr]] = {
    (STR, INT): lambda text: text.str.strip_chars().cast(INT, strict=False),
    (STR, FLOAT): lambda text: text.str.strip_chars().cast(FLOAT, strict=False),
    (STR, BOOL): lambda text: (
        text.str.strip_chars().str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=BOOL)
    ),
    (STR, DATETIME): _to_time,
    (DATETIME, STR): lambda time: time.dt.to_string("%Y-%m-%dT%H:%M:%S%.6fZ"),
}


def converter(source: pl.DataType, target: pl.DataType) -> Callable[[pl.Expr], pl.Expr] | None:
    """What casts one type to another, if anything does."""
    if special := _SPECIAL.get((source, target)):
        return special
    plain = all(dtype.is_numeric() or dtype in (BOOL, STR) for dtype in (source, target))
    if plain or source in (NULL, target):
        return lambda value: value.cast(target, strict=False)
    return None
