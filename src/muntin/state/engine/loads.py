"""Loading history: its runs are staged part by part, unseen, and installed with one manifest write."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import polars as pl

from muntin.errors import StateError
from muntin.state.engine.ingest import Arrivals, Seen
from muntin.state.engine.stock import Specs, Stock
from muntin.state.engine.vault import Staged, Vault
from muntin.state.layout import lane_ids


class Load:
    """Takes up the staged load if it is the same job's, and otherwise starts afresh in its place.

    With `only_missing` it fills only the features whose history is not stored.
    """

    def __init__(
        self, vault: Vault, specs: Specs, clock: Callable[[], int], seen: Seen, job: str, only_missing: bool
    ) -> None:
        self._vault, self._specs, self._clock, self._seen, self._job = vault, specs, clock, seen, job
        live, staged = vault.now.stock, vault.now.staged
        fed = live.fed_only(set(lane_ids(specs.values())), specs)
        stored = [replace(shelf, saved=(), unsaved=()) for shelf in fed.shelves if not shelf.series.unused]
        shelves = (*(() if only_missing else stored), *live.new_shelves(specs))
        fresh = Staged(job, only_missing, Stock(shelves))
        same = staged and (staged.job, staged.only_missing, staged.stock.series())
        if same != (job, only_missing, fresh.stock.series()):
            vault.commit(staged=fresh)

    @property
    def _staged(self) -> Staged:
        staged = self._vault.now.staged
        if staged is None or staged.job != self._job:
            raise StateError(f"the load {self._job} was installed, or replaced by another")
        return staged

    @property
    def parts(self) -> frozenset[str]:
        return self._staged.parts

    def add(self, state: str, batch: pl.DataFrame, part: str) -> None:
        """Durable when it returns. A part is added once, and holds all the copies of any event that it has."""
        staged, outbox = self._staged, self._vault.outbox(to_cache=False)
        if part in staged.parts:
            return
        spec, stock = self._specs[state], staged.stock
        if batch.height and stock.of(state):
            arrivals = Arrivals(spec, batch, stock.of(state), stock.frontier(state), self._vault.now.erased, self._seen)
            stock = stock.advanced(spec, arrivals.newest, self._clock())
            for shelf, new in arrivals.runs(frontier := stock.frontier(state)):
                stock = stock.swapped(shelf.id, (), shelf.save(new, frontier, self._vault.blobs, outbox))
        self._vault.commit(outbox, staged=replace(staged, stock=stock, parts=staged.parts | {part}))

    def _installed(self, live: Stock) -> Stock:
        staged = self._staged
        if not staged.only_missing:
            live = live.fed_only(set(lane_ids(self._specs.values())), self._specs)
        stock = live.reached(staged.stock.progress)
        for shelf in staged.stock.shelves:
            twins = [other for other in live.of(shelf.state) if other.id == shelf.id or other.series == shelf.series]
            stock = stock.holding([replace(twins[0], saved=twins[0].saved + shelf.saved) if twins else shelf])
        return stock

    def install(self, position: dict[Any, Any] | None, *, replace: bool = False) -> None:
        """Add it to what is stored, which must have no unsaved events, or put it in the place of all that is."""
        vault = self._vault
        with vault.merging:
            if not replace and any(shelf.unsaved for shelf in vault.now.stock.shelves):
                raise StateError("a load can be installed only at a checkpoint")
            stock = self._staged.stock if replace else self._installed(vault.now.stock)
            vault.commit(
                None, lambda _: stock, saved_progress=stock.progress, position=position, started=True, staged=None
            )
        vault.tidy()
