import random
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

from muntin.errors import DeclarationError, InputError
from muntin.inputs import convert, parse_duration, parse_instant
from muntin.inputs.durations import format_duration
from tests.inputs.reading import NOW, micros, rows, shape

NOON = micros(2025, 3, 4, 12)
TYPES = {"str": str, "int": int, "float": float, "bool": bool, "list[int]": list[int], "datetime": datetime}


def columns_of(values):
    """The ways that one column can arrive: alone, among many, and among values of another type."""
    yield values[:1], 1
    yield values[:1] * 300, 300
    yield values[:1] + values[1:] * 299, 1


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("int", "42", 42),
        ("int", " -42 ", -42),
        ("int", "\N{MINUS SIGN}42", -42),
        ("int", 3.0, 3),
        ("int", "9007199254740993.0", 2**53 + 1),
        ("int", 2**63 - 1, 2**63 - 1),
        ("int", Decimal("7.00"), 7),
        ("int", np.int32(7), 7),
        ("int", "NULL", None),
        ("int", float("nan"), None),
        ("float", 3, 3.0),
        ("float", "1e-3", 0.001),
        ("float", "-inf", float("-inf")),
        ("float", "NaN", None),
        ("float", float("nan"), None),
        ("str", " NA ", " NA "),
        ("str", 42, "42"),
        ("str", 42.0, "42"),
        ("bool", "TRUE", True),
        ("bool", 0, False),
        ("list[int]", "[1, 2.0, null]", [1, 2, None]),
        ("list[int]", [], []),
        ("list[int]", [1.0], [1]),
        ("datetime", "2025-03-04T13:00+01:00", datetime(2025, 3, 4, 12, tzinfo=UTC)),
    ],
)
def test_a_value_that_spells_one_of_the_declared_type_is_taken(kind, value, expected):
    assert convert(value, kind) == expected
    declared = shape({"v": TYPES[kind]}, unit="us")
    assert rows(declared, [{"v": value, "ts": 1}]) == [(expected, 1)]
    assert rows(declared, pl.DataFrame({"v": [value], "ts": [1]})) == [(expected, 1)]


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        ("int", 3.5, "not a whole number"),
        ("int", "3.5", "not a whole number"),
        ("int", True, "not a whole number"),
        ("int", "1_000", "not a whole number"),
        ("int", float(2**53), "too large to tell"),
        ("int", float("inf"), "too large to tell"),
        ("int", 2**63, "64-bit"),
        ("int", "9223372036854775808", "64-bit"),
        ("int", "1.23457E+15", "lost digits"),
        ("float", "1e400", "too large"),
        ("float", "12 EUR", "not a number"),
        ("float", False, "not a number"),
        ("str", 1.5, "not text"),
        ("str", True, "not text"),
        ("str", {"a": 1}, "not text"),
        ("str", b"\xff", "not valid UTF-8"),
        ("bool", 2, "not true or false"),
        ("list[int]", [1.5], "not a whole number"),
        ("list[int]", 1, "not a list"),
    ],
)
def test_a_value_is_never_rounded_cut_or_guessed(kind, value, cause):
    with pytest.raises(InputError, match=cause):
        convert(value, kind)
    declared = shape({"v": TYPES[kind]}, unit="us")
    for data in ([{"v": None, "ts": 1}, {"v": value, "ts": 1}], pl.DataFrame({"v": [None, value], "ts": 1})):
        with pytest.raises(InputError, match=f"row 2, column 'v': .*{cause}"):
            rows(declared, data)


def test_pandas_missing_values_in_dicts_are_null():
    assert rows(shape({"n": int, "s": str}, unit="us"), [{"n": pd.NA, "s": pd.NaT, "ts": 1}]) == [(None, None, 1)]


def test_the_odd_value_in_a_pandas_column_of_mixed_types_is_found():
    frame = pd.DataFrame({"v": [1, "2", "x"], "ts": [1, 2, 3], "other": [1, "a", []]})
    with pytest.raises(InputError, match="row 3, column 'v': 'x' is not a whole number"):
        rows(shape({"v": int}, unit="us"), frame)


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        ("2025-03-04T12:00:00Z", {"tz": "Asia/Tokyo"}, NOON),
        ("2025-03-04 12:00:00", {}, NOON),
        ("2025-03-04 21:00:00.000", {"tz": "Asia/Tokyo"}, NOON),
        ("2025-03-04 21:00:00.5", {"tz": "Asia/Tokyo"}, NOON + 500_000),
        ("2025-03-04T12:00:00.123456789+00:00", {"tz": "Asia/Tokyo"}, NOON + 123_456),
        ("2025-03-04 14:00:00+02", {}, NOON),
        ("2025-03-04T06:30-0530", {}, NOON),
        ("2025-03-04 12:00:00 UTC", {"tz": "Asia/Tokyo"}, NOON),
        (" 2025-03-04T12:00:00,25z ", {}, NOON + 250_000),
        ("+2025-03-04  12:00:00utc", {}, NOON),
        ("2025-03-04T10:00:00\N{MINUS SIGN}02:00", {}, NOON),
        ("2025-03-04", {}, micros(2025, 3, 4)),
        ("2025-3-4 9:05", {}, micros(2025, 3, 4, 9, 5)),
        ("2016-12-31T23:59:60Z", {}, micros(2017, 1, 1)),
        ("0001-01-01T00:00:00Z", {}, -62_135_596_800_000_000),
        ("1969-12-31T23:59:59.999999999Z", {}, -1),
        ("2024-11-03 01:30:00", {"tz": "America/Chicago", "ambiguous": "earliest"}, micros(2024, 11, 3, 6, 30)),
        ("2024-11-03 01:30:00", {"tz": "America/Chicago", "ambiguous": "latest"}, micros(2024, 11, 3, 7, 30)),
        ("04/03/2025 21:00", {"format": "%d/%m/%Y %H:%M", "tz": "Asia/Tokyo"}, NOON),
        ("04/Mar/2025:13:00:00 +0100", {"format": "%d/%b/%Y:%H:%M:%S %z", "tz": "Asia/Tokyo"}, NOON),
        ("04.03.2025 12:00:00,250000", {"format": "%d.%m.%Y %H:%M:%S,%f"}, NOON + 250_000),
        ("2025-03-04T12:00:00Z", {"format": "%Y-%m-%dT%H:%M:%SZ", "tz": "Asia/Tokyo"}, NOON),
        (25030412, {"format": "%y%m%d%H"}, NOON),
        (b"2025-03-04 12:00", {}, NOON),
        (20250304, {"format": "%Y%m%d"}, micros(2025, 3, 4)),
        (NOON // 10**6, {"unit": "s", "tz": "Asia/Tokyo"}, NOON),
        (NOON / 10**6 + 0.001, {"unit": "s"}, NOON + 1_000),
        (Decimal(NOON // 1000), {"unit": "ms"}, NOON),
        (f"{NOON}999", {"unit": "ns"}, NOON),
        (-1, {"unit": "ns"}, -1),
        (0, {"unit": "ms"}, 0),
        (datetime(2025, 3, 4, 21), {"tz": "Asia/Tokyo"}, NOON),
        (datetime(2025, 3, 4, 21, tzinfo=ZoneInfo("Asia/Tokyo")), {"tz": "America/Chicago", "unit": "s"}, NOON),
        (date(2025, 3, 5), {"tz": "Asia/Tokyo"}, micros(2025, 3, 4, 15)),
    ],
)
def test_a_time_is_read_the_same_whatever_comes_with_it(value, options, expected):
    declared = shape({}, **options)
    for values, count in columns_of([value, "2020-01-01T00:00:00.5+01:00"]):
        assert rows(declared, [{"ts": each} for each in values])[:count] == [(expected,)] * count
    assert rows(declared, pl.DataFrame({"ts": [value]})) == [(expected,)]


@pytest.mark.parametrize(
    ("value", "options", "cause"),
    [
        ("03/04/2025", {}, "format="),
        ("03-04-25 10:00:00Z", {}, "format="),
        ("03/04/25", {"format": "%d/%m/%Y"}, "not a time in format="),
        ("2025-03-04T24:30:00Z", {}, "not a real date and time"),
        ("2025-03-04T12:00:00 EST", {}, "not an ISO 8601 time"),
        (1741089600, {}, "unit="),
        ("20250304", {}, "unit="),
        (1741089600.5, {}, "unit="),
        (True, {"unit": "s"}, "not an ISO 8601 time"),
        (2**62, {"unit": "s"}, "outside the years"),
        (-(2**62), {"unit": "ms"}, "outside the years"),
        (1e300, {"unit": "s"}, "outside the years"),
        ("1.74109E+12", {"unit": "ms"}, "lost digits"),
        (NOW + 300_000_001, {"unit": "us"}, "more than max_skew='5m' ahead of the clock; it was read with unit='us'"),
        ("2024-11-03 01:30:00", {"tz": "America/Chicago"}, "happens twice in America/Chicago.*ambiguous="),
        (datetime(2024, 11, 3, 1, 30), {"tz": "America/Chicago"}, "happens twice"),
        ("2024-03-10 02:30:00", {"tz": "America/Chicago", "ambiguous": "latest"}, "does not exist.*tz="),
    ],
)
def test_a_doubtful_time_is_refused_with_its_cause(value, options, cause):
    tables = [[{"ts": each} for each in values] for values, _ in columns_of([value, "2020-01-01T00:00:00Z"])]
    for data in (*tables, pl.DataFrame({"ts": [value]})):
        with pytest.raises(InputError, match=f"row 1, column 'ts': .*{cause}"):
            rows(shape({}, **options), data)


def test_max_skew_moves_the_limit():
    assert rows(shape({}, unit="us", max_skew="1h"), [{"ts": NOW + 3_600_000_000}]) == [(NOW + 3_600_000_000,)]


def test_nanoseconds_round_down_before_the_epoch_too():
    assert rows(shape({}), pl.DataFrame({"ts": pl.Series([-1, 1999], dtype=pl.Datetime("ns"))})) == [(-1,), (1,)]


def test_an_instant_is_a_datetime_or_iso_text_and_never_a_number():
    assert parse_instant("2025-03-04T13:00:00+01:00") == parse_instant(datetime(2025, 3, 4, 12)) == NOON
    for value in ("1701011200000", 1741089600, "yesterday", pd.NaT):
        with pytest.raises(InputError, match="not an ISO 8601 time"):
            parse_instant(value)


def test_a_damaged_duration_is_refused_or_means_just_what_it_says():
    seconds = {"ms": Decimal("0.001"), "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
    generator = random.Random(1)
    alphabet = [*"0019", *seconds, *" \n.-+_eMH\0", "\N{ARABIC-INDIC DIGIT THREE}", "\N{SUPERSCRIPT TWO}", "9" * 5000]
    taken = 0
    for _ in range(20_000):
        written = "".join(generator.choices(alphabet, k=generator.randrange(5)))
        digits = written.rstrip("mshdw")
        valid = digits and len(digits) < 9 and set(digits) <= set("019") and written[len(digits) :] in seconds
        if valid:
            expected = int(digits) * seconds[written[len(digits) :]] * 10**6
            assert parse_duration(written) == parse_duration(format_duration(int(expected))) == expected
            taken += 1
        else:
            with pytest.raises(DeclarationError, match="not a duration"):
                parse_duration(written)
    assert taken > 100


@pytest.mark.parametrize(
    ("schema", "options", "message"),
    [
        ({"a": dict}, {}, "column 'a' has the type"),
        ({"a": list}, {}, "such as list[str]"),
        ({"__time": int}, {}, "cannot name a column"),
        ({}, {"units": "ms"}, "did you mean 'unit'?"),
        ({}, {"unit": "sec"}, "unit='sec' is not one of"),
        ({}, {"tz": "Asia/Shangai"}, "did you mean 'Asia/Shanghai'?"),
        ({}, {"format": "dd/MM/yyyy"}, "does not spell a whole time"),
        ({}, {"format": "%Y-%m-%d %H:%M %Z"}, "cannot use %Z"),
        ({}, {"encoding": "ansi-ish"}, "is unknown"),
        ({}, {"max_skew": "5 minutes"}, "not a duration"),
        ({"id": str}, {"id": "ID"}, "did you mean 'id'?"),
        ({"a": str}, {"fields": {"a": "@offset"}}, "'@timestamp'"),
        ({"a": str, "b": str}, {"fields": {"b": "a.b"}}, "read the same field"),
        ({}, {"envelope": "debezium"}, "for a Dimension"),
        ({}, {"codec": "protobuf"}, "message="),
    ],
)
def test_a_mistaken_option_is_refused_when_it_is_declared(schema, options, message):
    with pytest.raises(DeclarationError, match=f"^events: .*{re.escape(message)}"):
        shape(schema, **options)
