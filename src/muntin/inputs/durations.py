"""Durations such as "90d", to and from microseconds."""

import re

from muntin.errors import DeclarationError
from muntin.inputs.limits import DURATION_DAYS

UNITS = {"w": 604_800_000_000, "d": 86_400_000_000, "h": 3_600_000_000, "m": 60_000_000, "s": 1_000_000, "ms": 1_000}

_DURATION = re.compile(r"([0-9]{1,30})(ms|s|m|h|d|w)")


def parse_duration(text: object) -> int:
    """The microseconds in a whole number and a unit. Zero is a duration; callers that cannot use it say so."""
    match = _DURATION.fullmatch(text) if isinstance(text, str) else None
    if not match:
        raise DeclarationError(
            f"{text!r:.60} is not a duration: write a whole number and ms, s, m, h, d or w, such as '90m'"
        )
    micros = int(match[1]) * UNITS[match[2]]
    if micros > DURATION_DAYS * UNITS["d"]:
        raise DeclarationError(f"{text!r} is over the limit of 100 years for a duration")
    return micros


def format_duration(micros: int) -> str:
    """A duration in the largest unit, up to days, that holds it whole."""
    unit = next((unit for unit in ("d", "h", "m", "s") if micros % UNITS[unit] == 0), "ms")
    return f"{micros // UNITS[unit]}{unit}"
