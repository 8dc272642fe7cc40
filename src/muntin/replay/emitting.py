"""Simulated time for users' logic: history in any order is sorted through a shelf, and drives a runner."""

from collections.abc import Iterable, Iterator

import polars as pl

from muntin.columns import TIME
from muntin.logic.emitted import inputs_of
from muntin.logic.runner import Runner, intake
from muntin.planner import Plan
from muntin.planner.flow import Lookup
from muntin.progress import Task
from muntin.replay.shelf import Item, Shelf

_SLICE, _STRIDE = 1 << 14, 1 << 17


class Spool:
    """Each chunk is sorted and cut into slices. Taken in the order of their first times, they need little memory."""

    def __init__(self, plan: Plan, shelf: Shelf, lookup: Lookup) -> None:
        self._plan, self._shelf, self._lookup = plan, shelf, lookup
        self.inputs = inputs_of(plan)
        self.newest: dict[str, int] = {}
        self._slices: list[tuple[int, str, Item]] = []

    def needs(self, given: Iterable[str]) -> list[str]:
        """Logic takes its sources together: the history of one calls for that of all."""
        return self.inputs if set(given) & set(self.inputs) else []

    def add(self, source: str, frame: pl.DataFrame) -> None:
        if source not in self.inputs or frame.is_empty():
            return
        newest = int(frame[TIME].to_numpy().max())
        self.newest[source] = max(newest, self.newest.get(source, newest))
        for name, rows in intake(self._plan, source, frame, self._lookup):
            self._slices += [
                (part[TIME][0], name, self._shelf.put(part)) for part in rows.sort(TIME).iter_slices(_SLICE)
            ]

    def drive(self, runner: Runner, until: int) -> Iterator[tuple[str, pl.DataFrame]]:
        """The rows that each source emits before `until`. Later events are left waiting in the runner."""
        slices, taken = sorted(self._slices, key=lambda each: each[0]), 0
        with Task("Running logic", "events", sum(item.rows for *_, item in slices)) as task:
            for first, name, item in slices:
                if taken >= _STRIDE:
                    yield from runner.advance(min(first, until)).items()
                    taken = 0
                runner.take(name, self._shelf.get(item))
                taken += item.rows
                task.advance(item.rows)
            yield from runner.advance(until).items()
