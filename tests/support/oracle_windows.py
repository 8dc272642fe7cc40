"""The oracle's times and windows."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
UNITS = {"us": 1, "ms": 10**3, "s": 10**6, "m": 60 * 10**6, "h": 3600 * 10**6, "d": 86400 * 10**6, "w": 604800 * 10**6}


def micros(value, unit="us"):
    """A datetime, ISO text with an offset, or a number of `unit`, as microseconds since the epoch."""
    if isinstance(value, str):
        value = datetime.fromisoformat(value)
    return (value - EPOCH) // timedelta(microseconds=1) if isinstance(value, datetime) else value * UNITS[unit]


def instant(time):
    return EPOCH + timedelta(microseconds=time)


@cache
def duration(text):
    number, unit = re.fullmatch(r"(\d+)([a-z]+)", text).groups()
    return int(number) * UNITS[unit]


def floor(time, step):
    return time - time % duration(step)


# A window's `covers(now, times)` is the half-open range of times that count, given those of the entity's events.


@dataclass(frozen=True)
class Sliding:
    length: str
    step: str | None = None
    offset: str = "0s"
    name: str | None = None

    def covers(self, now, times):
        end = now - duration(self.offset)
        return floor(end - duration(self.length), self.step or "1us"), end


@dataclass(frozen=True)
class Hopping:
    length: str
    step: str
    name: str | None = None

    def covers(self, now, times):
        return floor(now, self.step) - duration(self.length), floor(now, self.step)


@dataclass(frozen=True)
class Tumbling:
    length: str
    tz: str = "UTC"
    name: str | None = None

    def covers(self, now, times):
        zone = ZoneInfo(self.tz)
        today = instant(now).astimezone(zone).date()
        if self.length == "1mo":
            day = today.replace(day=1)
        elif self.length[-1] in "dw":
            origin = date(1969, 12, 29) if self.length[-1] == "w" else EPOCH.date()
            day = today - timedelta((today - origin).days % (duration(self.length) // UNITS["d"]))
        else:
            return floor(now, self.length), now
        return micros(datetime(day.year, day.month, day.day, tzinfo=zone)), now


@dataclass(frozen=True)
class Session:
    gap: str
    limit: str = "1d"
    name: str = "session"

    def covers(self, now, times):
        start = now
        for time in reversed(times):
            if now - duration(self.limit) <= time < now and start - time < duration(self.gap):
                start = time
        return start, now


@dataclass(frozen=True)
class Lifetime:
    name: str = "all"

    def covers(self, now, times):
        return -math.inf, now


@dataclass(frozen=True)
class Ahead:
    length: str
    name: str | None = None

    def covers(self, now, times):
        return now, now + duration(self.length)
