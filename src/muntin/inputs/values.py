"""One value at a time, in plain Python. Whole columns take shortcuts, and come here for whatever is left."""

import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo, available_timezones

import msgspec
import numpy as np

from muntin.errors import DeclarationError, InputError, nearest
from muntin.inputs.limits import LIST_ITEMS, TEXT_BYTES

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"})
"""How files spell a missing value, in lower case. In a text column they are ordinary text."""

BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)

ISO_TIME = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)(?:[T\s](\d\d?):(\d\d?)(?::(\d\d?)(?:[.,](\d+))?)? ?(Z|UTC|[+-]\d\d(?::?[0-5]\d)?)?)?",
    re.ASCII,
)
_ISO_BASIC_TIME = re.compile(
    r"(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(?:(\d\d)(?:[.,](\d+))?)?(Z|[+-]\d\d(?:[0-5]\d)?)?", re.ASCII
)

_SLACK = re.compile(r"^\+|(?<=[-:T\s])\s+")

NUMBER = re.compile(r"[+-]?([0-9]{1,400}(\.[0-9]{0,400})?|\.[0-9]{1,400})([eE][+-]?[0-9]{1,4})?")

_NOTHING = ("NoneType", "NAType", "NaTType")  # the last two are pandas'
_EXACT_FLOATS = 2**53


def convert(value: Any, kind: str, tz: str = "UTC") -> Any:
    """The value as the named column type, if it spells exactly one; otherwise an InputError that says why."""
    if isinstance(value, InputError):  # a decoder's note of a value that it could not read
        raise value
    if isinstance(value, np.generic):
        value = str(value) if isinstance(value, np.datetime64) else value.item()
    if type(value).__name__ in _NOTHING or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, str) and kind != "str":
        value = value.strip().replace("\N{MINUS SIGN}", "-") if kind in ("int", "float") else value.strip()
        if value.lower() in MISSING:
            return None
    if kind == "datetime":
        return EPOCH + parse_instant(value, tz) * MICROSECOND
    return _SCALARS[kind](value) if kind in _SCALARS else _list(value, kind[5:-1], tz)


def parse_instant(value: Any, tz: str = "UTC", ambiguous: str | None = None) -> int:
    """The UTC microseconds of a datetime or of ISO 8601 text. A time without a zone is in `tz`."""
    moment = value
    if isinstance(value, str):
        moment = _iso(value.strip())
    elif isinstance(value, date) and not isinstance(value, datetime):
        moment = datetime(value.year, value.month, value.day)
    if not isinstance(moment, datetime) or moment != moment:  # pandas' NaT is a datetime
        raise InputError(f"{shown(value)} is not an ISO 8601 time, such as '2025-03-04T12:30:00Z'")
    if moment.tzinfo is None:
        local = zone(tz)
        first, second = (moment.replace(tzinfo=local, fold=fold) for fold in (0, 1))
        repeated = first - EPOCH < second - EPOCH
        if first.utcoffset() != second.utcoffset() and not (repeated and ambiguous):
            raise InputError(f"the clocks in {tz} {'repeat' if repeated else 'skip'} {shown(value)}: write its offset")
        moment = second if ambiguous == "latest" else first
    micros = (moment - EPOCH) // MICROSECOND
    if not EARLIEST <= micros <= LATEST:
        raise InputError(f"{shown(value)} is outside the years 1 to 9999")
    return micros


EARLIEST = (datetime.min.replace(tzinfo=UTC) - EPOCH) // MICROSECOND
LATEST = (datetime.max.replace(tzinfo=UTC) - EPOCH) // MICROSECOND


def format_instant(micros: int) -> str:
    """UTC microseconds as ISO 8601 text."""
    return (EPOCH + micros * MICROSECOND).isoformat().replace("+00:00", "Z")


def zone(name: str) -> ZoneInfo:
    """The named time zone, or a DeclarationError with the nearest name."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError):
        hint = nearest(str(name), available_timezones())
        hint = hint if hint.startswith("did") else "use a name such as 'Europe/Paris'"
        raise DeclarationError(f"there is no time zone {name!r}: {hint}") from None


def shown(value: Any) -> str:
    """A user's value, short and escaped, for a message."""
    if isinstance(value, int) and value.bit_length() > 256:
        return "a huge number"
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    text = repr(value[:60] if isinstance(value, str | bytes) else value).replace("\n", " ")
    return text if len(text) <= 60 else f"{text[:57]}..."


def _iso(text: str) -> datetime | None:
    # As forgiving as Polars, which reads large batches, so that a record's fate does not depend on its batch.
    text = _SLACK.sub("", text.upper().replace("\N{MINUS SIGN}", "-"))
    match = ISO_TIME.fullmatch(text) or _ISO_BASIC_TIME.fullmatch(text)
    if not match:
        return None
    year, month, day, hour, minute, second = (part.zfill(2) for part in match.groups("0")[:6])
    offset = "Z" if match[8] == "UTC" else match[8] or ""
    leap = second == "60"
    try:
        clock = f"{hour}:{minute}:{59 if leap else second}.{match[7] or 0}"
        moment = datetime.fromisoformat(f"{year}-{month}-{day}T{clock}{offset}")
        return moment + timedelta(seconds=1) if leap else moment
    except (ValueError, OverflowError):
        return None


def _text(value: Any) -> str:
    if isinstance(value, Real | Decimal) and not isinstance(value, bool):
        try:
            return str(value if isinstance(value, int) and value.bit_length() <= 256 else _integer(value))
        except InputError:
            raise InputError(f"{shown(value)} is not text") from None
    if not isinstance(value, str | bytes | UUID):
        raise InputError(f"{shown(value)} is not text")
    try:
        text = value.decode() if isinstance(value, bytes) else value if isinstance(value, str) else str(value)
        size = len(text.encode())
    except UnicodeError:
        raise InputError(f"{shown(value)} is not valid UTF-8") from None
    if size > TEXT_BYTES:
        raise InputError(f"{size:,} bytes of text are over the limit of {TEXT_BYTES // 2**10} KiB for one value")
    return text


def _integer(value: Any) -> int:
    number = _number(value, "a whole number")
    if isinstance(number, float) and abs(number) >= _EXACT_FLOATS:
        raise InputError(f"{shown(value)} is a float too large to tell which whole number it was")
    if not -(2**63) <= number < 2**63:
        raise InputError(f"{shown(value)} does not fit in a 64-bit integer")
    if number != int(number):
        raise InputError(f"{shown(value)} is not a whole number")
    if isinstance(value, str) and "e" in value.lower() and abs(number) >= 10**11:
        raise InputError(f"{shown(value)} has lost digits, as when a spreadsheet shortens a long number")
    return int(number)


def _float(value: Any) -> float:
    if isinstance(value, str) and value.lower().lstrip("+-") in ("inf", "infinity") and value[1] not in "+-":
        return float(value)
    number = _number(value, "a number")
    if not isinstance(number, float) and abs(number) > 1.7976931348623157e308:
        raise InputError(f"{shown(value)} is too large for a float")
    return float(number)


def _number(value: Any, wanted: str) -> Any:
    if isinstance(value, str) and NUMBER.fullmatch(value):
        return Decimal(value)
    if isinstance(value, bool) or not isinstance(value, Real | Decimal) or value != value:
        raise InputError(f"{shown(value)} is not {wanted}")
    return value


def _boolean(value: Any) -> bool:
    if isinstance(value, str) and value.lower() in BOOLEANS:
        return BOOLEANS[value.lower()]
    if isinstance(value, Integral | float) and value in (0, 1):
        return bool(value)
    raise InputError(f"{shown(value)} is not true or false")


def _list(value: Any, kind: str, tz: str) -> list[Any]:
    items = value
    if isinstance(value, str):
        try:
            items = msgspec.json.decode(value)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise InputError(f"{shown(value)} is not a JSON list, such as [1, 2]") from None
    if not isinstance(items, list | tuple | np.ndarray):
        raise InputError(f"{shown(value)} is not a list")
    if len(items) > LIST_ITEMS:
        raise InputError(f"a list of {len(items):,} items is over the limit of {LIST_ITEMS:,}")
    return [convert(item, kind, tz) for item in items]


_SCALARS: dict[str, Callable[[Any], Any]] = {"str": _text, "int": _integer, "float": _float, "bool": _boolean}
