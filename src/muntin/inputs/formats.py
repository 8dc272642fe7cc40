"""Users' strftime formats, which are written for Python, as Polars reads them."""

from datetime import UTC, datetime

import polars as pl

from muntin.errors import DeclarationError


def parse_formatted(text: pl.Series, spelling: str) -> pl.Series:
    """Datetimes, with a zone if the spelling has one; null where the text does not match."""
    spelling = _fractions(spelling)
    if ("%H" in spelling or "%I" in spelling) and "%M" not in spelling:
        text, spelling = text + " 00", spelling + " %M"
    parsed = text.str.to_datetime(spelling, time_unit="us", strict=False, cache=False)
    in_utc = "%s" in spelling or spelling.endswith(("Z", "UTC", "GMT", "+00", "+00:00"))
    return parsed.cast(pl.Datetime("us", "UTC")) if in_utc else parsed


def check_format(spelling: str) -> None:
    if "%Z" in spelling:
        raise DeclarationError("format= cannot use %Z, as names such as CST mean several zones: use %z, or tz=")
    day = pl.Series([datetime(2001, 2, 3, tzinfo=UTC)])
    try:
        whole = parse_formatted(day.dt.strftime(_fractions(spelling)), spelling).dt.date().equals(day.dt.date())
    except pl.exceptions.PolarsError:
        whole = False
    if not whole:
        raise DeclarationError(f"format={spelling!r} does not spell a whole time: write it like '%d/%m/%Y %H:%M:%S'")


def _fractions(spelling: str) -> str:
    """Polars takes a bare %f for nanoseconds."""
    return spelling.replace(".%f", "%.f").replace("%f", "%6f")
