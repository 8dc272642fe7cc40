"""Columns of times, from typed timestamps, numbers and text, as UTC microseconds. What cannot be read is null."""

import re
from dataclasses import replace
from typing import Any

import polars as pl

from muntin.inputs.shape import Shape
from muntin.inputs.values import EARLIEST, ISO_BASIC_TIME, ISO_TIME, LATEST, NUMBER, shown

_MICROS = {"s": 1_000_000, "ms": 1_000, "us": 1}
_FIXED_WIDTH = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(?:\.(\d{3}|\d{6}|\d{9}))?(Z|\+00:00|\+00|)")
"""Spellings that Polars reads several times faster than ISO 8601 at large."""
_YEAR_1000 = -30_610_224_000_000_000


def read_times(values: pl.Series, shape: Shape) -> pl.Series:
    if values.dtype.is_numeric() and (shape.unit or not shape.format):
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
    causes = [_why_not(value, shape) for value in (values.dt.to_string() if values.dtype.is_temporal() else values)]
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
    if re.match(ISO_TIME, text):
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
    if values.dtype.is_decimal():
        return _number_text(values.cast(pl.String), unit)
    micros = values.cast(pl.Float64) * _MICROS.get(unit, 0.001)
    return micros.round().cast(pl.Int64, strict=False)


def _number_text(text: pl.Series, unit: str) -> pl.Series:
    whole = text.cast(pl.Int64, strict=False)
    if whole.null_count() == text.null_count():
        return _numbers(whole, unit)
    whole = text.str.replace(r"\.0*$", "").cast(pl.Int64, strict=False)
    # A spreadsheet's 1.7E+12 has lost its digits, so exponents are not times.
    plain = text.set(text.str.contains("[eE]").fill_null(False), None)
    return _numbers(whole, unit).fill_null(_numbers(plain.cast(pl.Float64, strict=False), unit))


def _typed(values: pl.Series, shape: Shape) -> pl.Series:
    if getattr(values.dtype, "time_zone", None) or shape.tz == "UTC":
        return values.dt.epoch("us")
    wall = _between(values.dt.epoch("us"), EARLIEST, LATEST).cast(pl.Datetime("us"))
    ambiguous: Any = shape.ambiguous or "null"
    return wall.dt.replace_time_zone(shape.tz, ambiguous=ambiguous, non_existent="null").dt.epoch("us")


def _text(text: pl.Series, shape: Shape) -> pl.Series:
    """Try the spelling of the first value on all of them, and every other spelling only on what is left."""
    first = text.first(ignore_nulls=True)
    if not isinstance(first, str):
        return _nulls(text)
    if shape.format:
        micros = _formatted(text, shape.format, shape)
    elif shape.unit and "-" not in first[1:]:
        micros = _numbers(text.cast(pl.Int64, strict=False), shape.unit)
    elif fixed := _FIXED_WIDTH.fullmatch(first):
        fraction = f".%{len(fixed[2])}f" if fixed[2] else ""
        spelling = f"%Y-%m-%d{fixed[1]}%H:%M:%S{fraction}{fixed[3]}"
        micros = _formatted(text, spelling, replace(shape, tz="UTC") if fixed[3] and shape.tz != "UTC" else shape)
    else:
        micros = _formatted(text, "%+", shape)
    if micros.null_count() == text.null_count():
        return micros
    left = (micros.is_null() & text.is_not_null()).arg_true()
    rest = text.gather(left).str.strip_chars()
    found = _formatted(rest, shape.format or "%+", shape)
    if found.has_nulls():
        found = found.fill_null(_iso(rest, ISO_TIME, shape))
    if shape.unit and found.has_nulls():
        found = found.fill_null(_number_text(rest.str.replace(shape.decimal, ".", literal=True), shape.unit))
    if found.has_nulls():
        found = found.fill_null(_iso(rest, ISO_BASIC_TIME, shape))
    return micros.scatter(left, found)


def _formatted(text: pl.Series, spelling: str, shape: Shape) -> pl.Series:
    spelling = spelling.replace(".%f", "%.f")  # Python's fraction, as Polars spells it
    if "%s" in spelling:
        shape = replace(shape, tz="UTC")
    parsed = text.str.to_datetime(spelling, time_unit="us", strict=False, cache=False)
    # %Y also takes two digits, which would put "03-04-25" in the year 3.
    return _between(_typed(parsed, shape), _YEAR_1000, LATEST)


def _iso(text: pl.Series, pattern: str, shape: Shape) -> pl.Series:
    part = [pl.col(str(group)) for group in range(1, 9)]
    year, month, day, hour, minute, second, fraction = (each.fill_null("00") for each in part[:7])
    month, day, hour = (each.str.zfill(2) for each in (month, day, hour))
    offset = part[7].str.replace(":", "").str.replace("^[ZzU].*", "+00").str.pad_end(5, "0")
    minutes = offset.str.slice(1, 2).cast(pl.Int64) * 60 + offset.str.slice(3).cast(pl.Int64)
    parts = text.str.extract_groups(pattern).struct.unnest()
    wall, east = parts.select(
        wall=pl.format("{}-{}-{}T{}:{}:{}", year, month, day, hour, minute, second)
        .str.to_datetime("%Y-%m-%dT%H:%M:%S", time_unit="us", strict=False, cache=False)
        .add(pl.duration(microseconds=fraction.str.slice(0, 6).str.pad_end(6, "0").cast(pl.Int64))),
        east=pl.when(offset.str.starts_with("-")).then(-minutes).otherwise(minutes) * 60_000_000,
    ).iter_columns()
    zoned = wall.dt.epoch("us") - _between(east, -86_399_000_000, 86_399_000_000)
    return zoned.zip_with(east.is_not_null(), _typed(wall, shape)) if east.has_nulls() else zoned
