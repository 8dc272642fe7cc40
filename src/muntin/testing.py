"""Test your features on the real engine, with a clock that you move, and with no broker and no files."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Self

from muntin.embedded import Store
from muntin.errors import InputError
from muntin.inputs import convert, parse_duration
from muntin.inputs.pieces import fold
from muntin.inputs.shape import Shape
from muntin.inputs.values import format_instant
from muntin.planner import Pipeline, build
from muntin.state.storage import MemoryStorage

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


class Harness:
    """An embedded store in memory. Time stands still at `start` until you `advance` it."""

    def __init__(self, pipeline: Pipeline, start: datetime | str = "2025-01-01T00:00:00Z") -> None:
        plan = build(pipeline)
        self._now = plan.instant(start)
        self._store = Store(plan, MemoryStorage(), clock=lambda: self._now)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def now(self) -> datetime:
        return convert(format_instant(self._now), "datetime")

    def send(self, source: str, *events: Mapping[str, Any]) -> None:
        """Ingest events as one batch. One without a time happens now, so it counts once the clock has moved on."""
        self._store.plan.columns(source)  # refuses an unknown source
        shape = self._store.plan.sources[source].shape
        self._store.ingest(source, [self._timed(event, shape) for event in events])
        self._store.merge()

    def _timed(self, event: Mapping[str, Any], shape: Shape) -> Mapping[str, Any]:
        """The event with a time, in the type that the schema gives the time column."""
        if not isinstance(event, Mapping):
            raise InputError(f"send() takes each event as a dict of its own, not {event!r:.60}; use *events for a list")
        if fold(shape.time) in map(fold, map(str, event)):
            return event
        now: Any = format_instant(self._now)
        if shape.unit and shape.types[shape.time] in ("int", "float"):
            now = self._now * 1000 // _NANOSECONDS[shape.unit]
        return {shape.time: now, **event}

    def advance(self, duration: str) -> None:
        """Move the clock forward by a duration such as "90m", and fire, fold and expire whatever is due."""
        self._now += parse_duration(duration)
        self._store.merge()

    def get(self, row: Mapping[str, Any], features: Sequence[str] | None = None) -> dict[str, Any]:
        """One row's features, as of now."""
        return self._store.get([row], features)[0]

    def dead_letters(self) -> list[dict[str, Any]]:
        """The events and timers that your logic could not take, each with its cause."""
        return self._store.dead_letters()

    def close(self) -> None:
        self._store.close()
