"""Windows as users declare them. Each becomes a `Span` and gives its features their suffix."""

import logging
import re
from datetime import datetime, timedelta

from msgspec.structs import replace

from muntin.errors import DeclarationError
from muntin.features.measures import Span
from muntin.inputs.durations import UNITS, format_duration, parse_duration
from muntin.inputs.values import zone

_SKETCH_STEPS = tuple(UNITS[unit] for unit in "dhms")

log = logging.getLogger(__name__)


def duration(text: str, what: str) -> int:
    """A length of time that is not zero, in microseconds."""
    length = parse_duration(text)
    if not length:
        raise DeclarationError(f"{what} must be longer than zero, not {text!r}")
    return length


def spell_span(span: Span) -> str:
    """A span in words, for a plan."""
    length = f"{span.months}mo" if span.months else format_duration(span.length)
    details = {
        "sliding": f"{length}, " + ("exact" if span.step == 1 else f"step {format_duration(span.step)}"),
        "hopping": f"{length}, step {format_duration(span.step)}",
        "tumbling": f"{length}, {span.tz}",
        "session": f"gap {format_duration(span.gap)}, limit {length}",
        "ahead": length,
    }.get(span.kind, "")
    offset = f", offset {format_duration(span.offset)}" if span.offset else ""
    return f"{span.kind} {details}{offset}".strip()


class Window:
    """The times that a feature covers."""

    def __init__(self, span: Span, suffix: str, name: str | None) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise DeclarationError(f"a window's name must be text, not {name!r}")
        self.span = span
        self.suffix = name or suffix

    def span_for(self, sketch: bool) -> Span:
        """A sketch cannot take an event back out, so over a sliding window it always has a step."""
        span = self.span
        if not (sketch and span.kind == "sliding" and span.step == 1):
            return span
        step = next((step for step in _SKETCH_STEPS if 24 * step <= span.length), _SKETCH_STEPS[-1])
        return replace(span, step=step)


class Sliding(Window):
    """The last `length`: exact, or with its start rounded down to `step`. With `offset`, as it stood that long ago."""

    def __init__(
        self, length: str, step: str | None = None, *, offset: str | None = None, name: str | None = None
    ) -> None:
        span = Span(
            "sliding",
            duration(length, "a window"),
            step=1 if step is None else duration(step, "a step"),
            offset=0 if offset is None or not parse_duration(offset) else duration(offset, "an offset"),
        )
        super().__init__(span, length, name)


class Hopping(Window):
    """The `length` that ended at the last multiple of `step`."""

    def __init__(self, length: str, step: str, *, name: str | None = None) -> None:
        super().__init__(Span("hopping", duration(length, "a window"), duration(step, "a step")), length, name)


class Tumbling(Window):
    """The current period so far. Days, weeks and months (`"1mo"`) follow the calendar of `tz`."""

    def __init__(self, length: str, tz: str = "UTC", *, name: str | None = None) -> None:
        if months := re.fullmatch(r"([1-9][0-9]{0,2})mo", str(length)):
            span = Span("tumbling", months=int(months[1]), tz=zone(tz).key)
        else:
            span = Span("tumbling", duration(length, "a window"), tz=zone(tz).key)
            offsets = {zone(tz).utcoffset(datetime(2025, month, 1)) for month in (1, 7)}
            period = timedelta(microseconds=span.length)
            if period % timedelta(days=1) and any(offset and offset % period for offset in offsets):
                log.warning(
                    f"periods of {length} count from the epoch in UTC: only whole days follow the clocks of {tz}"
                )
        super().__init__(span, length, name)


class Session(Window):
    """The latest run of events with no pause of `gap` or more, as far back as `limit`."""

    def __init__(self, gap: str, *, limit: str = "1d", name: str | None = None) -> None:
        span = Span("session", duration(limit, "a session's limit"), gap=duration(gap, "a gap"))
        if span.gap > span.length:
            raise DeclarationError(f"a session's gap of {gap} is longer than its limit of {limit}; raise limit=")
        super().__init__(span, "session", name)


class Lifetime(Window):
    """Everything so far."""

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(Span("lifetime"), "all", name)


class Ahead(Window):
    """The `length` from the query's time on: a label, which only `simulate` computes."""

    def __init__(self, length: str, *, name: str | None = None) -> None:
        super().__init__(Span("ahead", duration(length, "a window")), length, name)
