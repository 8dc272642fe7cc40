"""Columns of times, from typed timestamps, numbers and text, as UTC microseconds. What cannot be read is null."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from muntin.errors import InputError
from muntin.inputs.formats import parse_formatted
from muntin.inputs.shape import Shape
from muntin.inputs.values import EARLIEST, ISO_TIME, LATEST, NUMBER, parse_instant, shown

_MICROS = {"s": 1_000_000, "ms": 1_000, "us": 1}
_FIXED_WIDTH = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(?:\.(\d{3}|\d{6}|\d{9}))?(Z|\+00:00|\+00|)")
"""Spellings that Polars reads several times faster than ISO 8601 at large."""
_SPACED = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M%#z", "%Y-%m-%d")
_FEW = 256
_YEAR_1000 = -30_610_224_000_000_000


def read_times(values: pl.Series, shape: Shape) -> pl.Series:
    if values.dtype.is_decimal():
        micros = _text(values.cast(pl.String), shape)
    elif values.dtype.is_numeric() and (shape.unit or not shape.format):
        micros = _numbers(values, shape.unit)
    elif values.dtype in (pl.Datetime, pl.Date):
        micros = _typed(values, shape)
    elif values.dtype in (pl.String, pl.Categorical, pl.Enum) or values.dtype.is_integer():
        micros = _text(values.cast(pl.String), shape)
    else:
        micros = _nulls(values)
    return _between(micros, EARLIEST, LATEST)


def why_not_times(values: pl.Series, shape: Shape) -> list[str]:
    """The cause, and the option that settles it, for each value that `read_times` left null."""
    spelled = values.dt.to_string() if values.dtype.is_temporal() else values
    causes = [_why_not(value, shape) for value in spelled.to_list()]
    if shape.tz != "UTC":
        twice = read_times(values, replace(shape, ambiguous="earliest")).is_not_null()
        for row in read_times(values, replace(shape, tz="UTC")).is_not_null().arg_true():
            causes[row] = f"{shown(str(values[row]))} " + (
                f"happens twice in {shape.tz}, as the clocks go back: "
                "write its offset, or choose with ambiguous='earliest' or 'latest'"
                if twice[row]
                else f"does not exist in {shape.tz}, as the clocks skip it: "
                "write its offset, or set tz= to the zone it was written in"
            )
    return causes


def _why_not(value: Any, shape: Shape) -> str:
    text = str(value).strip()
    if NUMBER.fullmatch(text) and shape.unit:
        if isinstance(value, str) and "e" in text.lower():
            return f"{shown(value)} has lost digits, as when a spreadsheet shortens a long number"
        return f"{text[:60]} is outside the years 1 to 9999 with unit={shape.unit!r}"
    if NUMBER.fullmatch(text) and not shape.format:
        return f"{text[:60]} is a number: say what it counts with unit= ('s', 'ms', 'us' or 'ns')"
    if shape.format:
        return f"{shown(text)} is not a time in format={shape.format!r}, nor in ISO 8601"
    if ISO_TIME.fullmatch(text):
        return f"{shown(text)} is not a real date and time"
    return f"{shown(text)} is not an ISO 8601 time: give its spelling with format=, such as '%d/%m/%Y %H:%M'"


def _nulls(like: pl.Series) -> pl.Series:
    return pl.Series(dtype=pl.Int64).extend_constant(None, len(like))


def _between(values: pl.Series, low: float, high: float) -> pl.Series:
    least, most = values.min(), values.max()
    if least is None or (low <= least and most <= high):  # type: ignore[operator]
        return values
    return values.set(~values.is_between(low, high).fill_null(True), None)


def _numbers(values: pl.Series, unit: str | None) -> pl.Series:
    if unit is None:
        return _nulls(values)
    if values.dtype.is_integer():
        whole = values.cast(pl.Int64, strict=False)
        if unit == "ns":
            return whole // 1_000
        return _between(whole, EARLIEST // _MICROS[unit], LATEST // _MICROS[unit]) * _MICROS[unit]
    micros = values.cast(pl.Float64) * _MICROS.get(unit, 0.001)
    return micros.round().cast(pl.Int64, strict=False)


def _number_text(text: pl.Series, shape: Shape) -> pl.Series:
    text = text.str.strip_chars()
    if shape.decimal != ".":
        text = text.str.replace(shape.decimal, ".", literal=True)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == len(numbers):
        return _nulls(text)
    whole = text.str.replace(r"\.0*$", "").cast(pl.Int64, strict=False)
    # A spreadsheet's 1.7E+12 has lost its digits, so exponents are not times.
    numbers = numbers.set(text.str.contains("[eE]").fill_null(False), None)
    return _numbers(whole, shape.unit).fill_null(_numbers(numbers, shape.unit))


def _typed(values: pl.Series, shape: Shape) -> pl.Series:
    if getattr(values.dtype, "time_zone", None) or shape.tz == "UTC":
        return values.dt.epoch("us")
    wall = _between(values.dt.epoch("us"), EARLIEST, LATEST).cast(pl.Datetime("us"))
    ambiguous: Any = shape.ambiguous or "null"
    return wall.dt.replace_time_zone(shape.tz, ambiguous=ambiguous, non_existent="null").dt.epoch("us")


def _text(text: pl.Series, shape: Shape) -> pl.Series:
    """Try the spelling of the first values on all of them, and other spellings only on what is left."""
    sample = [value for value in text[:8].to_list() if value]
    if shape.format:
        micros = _formatted(text, shape.format, shape)
        micros = _retry(micros, text, lambda rest: _formatted(rest.str.strip_chars(), shape.format or "", shape))
    elif shape.unit and any(map(NUMBER.fullmatch, sample)):
        micros = _numbers(text.cast(pl.Int64, strict=False), shape.unit)
    elif len(text) > _FEW and (fixed := next(filter(None, map(_FIXED_WIDTH.fullmatch, sample)), None)):
        fraction = f".%{len(fixed[2])}f" if fixed[2] else ""
        spelling = f"%Y-%m-%d{fixed[1]}%H:%M:%S{fraction}{fixed[3]}"
        micros = _formatted(text, spelling, shape)
    else:
        micros = _iso(text, shape)
        return _retry(micros, text, partial(_number_text, shape=shape)) if shape.unit else micros
    if shape.unit:
        micros = _retry(micros, text, partial(_number_text, shape=shape))
    return _retry(micros, text, lambda rest: _iso(rest, shape))


def _retry(micros: pl.Series, text: pl.Series, read: Callable[[pl.Series], pl.Series]) -> pl.Series:
    if micros.null_count() == text.null_count():
        return micros
    left = (micros.is_null() & text.is_not_null()).arg_true()
    return micros.scatter(left, read(text.gather(left)))


def _formatted(text: pl.Series, spelling: str, shape: Shape) -> pl.Series:
    # %Y also takes two digits, which would put "03-04-25" in the year 3.
    return _between(_typed(parse_formatted(text, spelling), shape), _YEAR_1000, LATEST)


def _iso(text: pl.Series, shape: Shape) -> pl.Series:
    """The usual spellings in bulk. Rare ones, and a few values of any spelling, are quicker one by one."""
    if len(text) <= _FEW:
        return pl.Series([_instant(value, shape) for value in text.to_list()], dtype=pl.Int64)
    micros = _formatted(text, "%+", shape)
    if micros.null_count() > text.null_count():
        spaced = text.str.replace("T", " ", literal=True)
        for spelling in _SPACED:
            micros = _retry(micros, spaced, partial(_formatted, spelling=spelling, shape=shape))
    return _retry(micros, text, lambda rest: _rare(rest, shape))


def _rare(text: pl.Series, shape: Shape) -> pl.Series:
    rows = text.str.contains(r"^\s*[0-9]{4}(-|[0-9]{4}T)").arg_true()
    found = [_instant(value, shape) for value in text.gather(rows).to_list()]
    return _nulls(text).scatter(rows, pl.Series(found, dtype=pl.Int64))


def _instant(text: str | None, shape: Shape) -> int | None:
    try:
        return parse_instant(text, shape.tz, shape.ambiguous)
    except InputError:
        return None
