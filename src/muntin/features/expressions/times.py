"""Functions of times. A time is an instant; its calendar is UTC's unless a zone is given."""

import operator
from collections.abc import Callable

import polars as pl

from muntin.errors import DeclarationError, nearest
from muntin.features.expressions.numbers import divide, exact
from muntin.features.expressions.signatures import Form
from muntin.features.expressions.types import DATETIME, FLOAT, INT, INTERVAL
from muntin.inputs import values

MICROSECONDS = {
    "microsecond": 1,
    "millisecond": 1_000,
    "second": 1_000_000,
    "minute": 60_000_000,
    "hour": 3_600_000_000,
    "day": 86_400_000_000,
    "week": 604_800_000_000,
}
_PERIODS = {
    "second": "1s",
    "minute": "1m",
    "hour": "1h",
    "day": "1d",
    "week": "1w",
    "month": "1mo",
    "quarter": "1q",
    "year": "1y",
}
_FIRST, _LAST = -62_135_510_400_000_000, 253_402_214_400_000_000
"""The years 1 to 9999, with a day to spare for any zone's offset."""

PARTS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "year": lambda time: time.dt.year(),
    "quarter": lambda time: time.dt.quarter(),
    "month": lambda time: time.dt.month(),
    "week": lambda time: time.dt.week(),
    "day": lambda time: time.dt.day(),
    "dayofyear": lambda time: time.dt.ordinal_day(),
    "dayofweek": lambda time: time.dt.weekday() % 7,
    "isodow": lambda time: time.dt.weekday(),
    "hour": lambda time: time.dt.hour(),
    "minute": lambda time: time.dt.minute(),
    "second": lambda time: time.dt.second(),
}


def unit_of(name: str, units: dict) -> str:
    unit = name.lower().removesuffix("s")
    if unit not in units:
        raise DeclarationError(f"{name!r} is not a unit here; {nearest(unit, units)}")
    return unit


def _instant(microseconds: pl.Expr) -> pl.Expr:
    """Null outside the years 1 to 9999: clipping and then dropping the bounds reads the value only once."""
    inside = microseconds.clip(_FIRST, _LAST).replace([_FIRST, _LAST], None)
    return inside.cast(DATETIME)


def _local(time: pl.Expr, zone: str) -> pl.Expr:
    return time.dt.convert_time_zone(values.zone(zone).key)


def _part(take: Callable[[pl.Expr], pl.Expr]) -> list[Form]:
    return [Form("datetime str!? -> int", lambda time, zone="UTC": take(_local(time, zone)).cast(INT))]


def _truncate(unit: str, time: pl.Expr, zone: str = "UTC") -> pl.Expr:
    return _local(time, zone).dt.truncate(_PERIODS[unit_of(unit, _PERIODS)]).dt.convert_time_zone("UTC")


def _difference(unit: str, start: pl.Expr, end: pl.Expr) -> pl.Expr:
    """Whole units elapsed, toward zero."""
    elapsed = end.cast(INT) - start.cast(INT)
    return elapsed.abs() // MICROSECONDS[unit_of(unit, MICROSECONDS)] * elapsed.sign()


def _shift(apply: Callable[..., pl.Expr]) -> Callable[..., pl.Expr]:
    return lambda left, right: _instant(exact(apply)(left.cast(INT), right.cast(INT)))


def _seconds(value: pl.Expr) -> pl.Expr:
    return divide(value.cast(INT).cast(FLOAT), 1e6)


def _parse(text: pl.Expr, spelling: str) -> pl.Expr:
    return text.str.to_datetime(spelling, time_unit="us", time_zone="UTC", strict=False)


FORMS: dict[str, list[Form]] = {
    "+": [
        Form("datetime interval -> datetime", _shift(operator.add)),
        Form("interval datetime -> datetime", _shift(operator.add)),
    ],
    "-": [
        Form("datetime interval -> datetime", _shift(operator.sub)),
        Form("datetime datetime -> interval", lambda end, start: (end.cast(INT) - start.cast(INT)).cast(INTERVAL)),
    ],
    "time": [Form("int -> datetime", lambda microseconds: microseconds.cast(DATETIME))],
    "epoch": [Form("datetime -> float", _seconds), Form("interval -> float", _seconds)],
    "epoch_ms": [Form("datetime -> int", lambda time: time.cast(INT) // 1000)],
    "epoch_us": [Form("datetime -> int", lambda time: time.cast(INT))],
    "to_timestamp": [Form("float -> datetime", lambda s: _instant((s * 1e6).round().cast(INT, strict=False)))],
    "date_trunc": [Form("str! datetime str!? -> datetime", _truncate)],
    "date_diff": [Form("str! datetime datetime -> int", _difference)],
    "strftime": [Form("datetime str! str!? -> str", lambda t, how, zone="UTC": _local(t, zone).dt.to_string(how))],
    "strptime": [Form("str str! -> datetime", _parse)],
} | {name: _part(take) for name, take in PARTS.items()}
