"""A stock: every state's shelves and progress at one moment. It never changes; each step gives a new one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from msgspec import structs

from muntin.state import layout
from muntin.state.engine.manifest import Progress, ShelfInfo
from muntin.state.engine.shelves import Shelf
from muntin.state.items import FAR
from muntin.state.layout import Series, family_of
from muntin.state.runs.blobs import Blobs
from muntin.state.runs.run import Run, new_id
from muntin.state.spec import StateSpec

Specs = Mapping[str, StateSpec]
_UNSTARTED = Progress(-FAR, -FAR)


@dataclass(frozen=True)
class Stock:
    shelves: tuple[Shelf, ...] = ()
    progress: dict[str, Progress] = field(default_factory=dict)

    @classmethod
    def open(cls, infos: Iterable[ShelfInfo], progress: dict[str, Progress], specs: Specs, blobs: Blobs) -> "Stock":
        def shelf(info: ShelfInfo) -> Shelf:
            return _shelf(info.id, info.state, info.series, specs, tuple(Run.open(run, blobs) for run in info.runs))

        return cls(tuple(map(shelf, infos)), progress)

    def infos(self) -> tuple[ShelfInfo, ...]:
        return tuple(ShelfInfo(s.id, s.state, s.series, tuple(run.info for run in s.saved)) for s in self.shelves)

    @cached_property
    def _by_state(self) -> dict[str, list[Shelf]]:
        by_state: dict[str, list[Shelf]] = {}
        for shelf in self.shelves:
            by_state.setdefault(shelf.state, []).append(shelf)
        return by_state

    def of(self, state: str) -> Sequence[Shelf]:
        return self._by_state.get(state, ())

    def frontier(self, state: str) -> int:
        return self.progress.get(state, _UNSTARTED).frontier

    def series(self) -> dict[str, list[Series]]:
        return {state: [shelf.series for shelf in shelves] for state, shelves in self._by_state.items()}

    def advanced(self, spec: StateSpec, newest: int, now: int) -> "Stock":
        return self.reached({spec.id: Progress(newest, min(now, newest) - spec.grace)})

    def reached(self, progress: Mapping[str, Progress]) -> "Stock":
        merged = dict(self.progress)
        for state, new in progress.items():
            old = merged.get(state, _UNSTARTED)
            merged[state] = Progress(max(old.newest, new.newest), max(old.frontier, new.frontier))
        return Stock(self.shelves, merged)

    def holding(self, shelves: Iterable[Shelf]) -> "Stock":
        """With these shelves in place of the ones that have their ids, or else added."""
        return Stock(tuple({shelf.id: shelf for shelf in (*self.shelves, *shelves)}.values()), self.progress)

    def swapped(
        self, shelf_id: bytes, old: Collection[Run], saved: Run | None = None, unsaved: Iterable[Run | None] = ()
    ) -> "Stock":
        """With some runs in place of others on one shelf."""
        (shelf,) = (shelf for shelf in self.shelves if shelf.id == shelf_id)
        both = (*shelf.saved, saved), (*shelf.unsaved, *unsaved)
        kept = [tuple(run for run in held if run and run not in old) for held in both]
        return self.holding([replace(shelf, saved=kept[0], unsaved=kept[1])])

    def without_unused(self, specs: Specs) -> "Stock":
        return Stock(tuple(it for it in self.shelves if it.state in specs and not it.series.unused), self.progress)

    def new_shelves(self, specs: Specs) -> list[Shelf]:
        """Empty shelves for the declared measures that this stock cannot answer, and for remembering ids."""
        kept = self.series()
        missing = layout.lacking(kept, specs.values())
        new = [(state, each) for state, measures in missing.items() for each in layout.arrange(specs[state], measures)]
        ids = [(state, layout.id_series(spec)) for state, spec in specs.items()]
        new += [(state, series) for state, series in ids if series and series not in kept.get(state, ())]
        return [_shelf(new_id(), state, series, specs) for state, series in new]

    def fed_only(self, lane_ids: Collection[int], specs: Specs) -> "Stock":
        """With every other lane retired."""
        changed = []
        for shelf in self.shelves:
            if starved := {lane for lane, name in shelf.lane_ids if name not in lane_ids}:
                series = structs.replace(shelf.series, retired=shelf.series.retired | starved)
                changed.append(_shelf(shelf.id, shelf.state, series, specs, shelf.saved, shelf.unsaved))
        return self.holding(changed) if changed else self


def _shelf(name: bytes, state: str, series: Series, specs: Specs, *held: tuple[Run, ...]) -> Shelf:
    family = family_of(series, specs[state].customs if state in specs else {})
    named = tuple((lane, layout.lane_id(state, series, lane)) for lane in series.live)
    return Shelf(name, state, series, family, named, *held)
