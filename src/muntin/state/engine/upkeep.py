"""Writing runs: checkpoints, merges that keep them few and drop what has expired, and erasures."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from muntin.errors import StateError
from muntin.state.engine.shelves import Shelf
from muntin.state.engine.stock import Stock
from muntin.state.engine.vault import Vault
from muntin.state.keys import Keys
from muntin.state.layout import Series
from muntin.state.runs.blobs import Outbox
from muntin.state.runs.run import Run
from muntin.state.words.jit import Mask

_READS_END_WITHIN = 60


def save(vault: Vault, stock: Stock, position: dict[Any, Any] | None) -> None:
    """Make durable the unsaved runs that the vault had when it held `stock`."""
    outbox, shelves = vault.outbox(), [shelf for shelf in stock.shelves if shelf.unsaved]
    runs = [shelf.save(shelf.unsaved, stock.frontier(shelf.state), vault.blobs, outbox) for shelf in shelves]

    def restock(live: Stock) -> Stock:
        for shelf, run in zip(shelves, runs, strict=True):
            live = live.swapped(shelf.id, shelf.unsaved, run)
        return live

    vault.commit(outbox, restock, saved_progress=stock.progress, position=position)


def merge_unsaved(vault: Vault, stock: Stock, due: list[tuple[Shelf, list[Run]]]) -> None:
    for shelf, many in due:
        merged = shelf.merge(many, stock.frontier(shelf.state), vault.blobs, None)
        with vault.lock:
            vault.change(stock=vault.now.stock.swapped(shelf.id, many, unsaved=[merged]))


def compact(vault: Vault, *, fully: bool) -> bool:
    """Only saved runs are merged, at the saved frontier, so that the result is right whenever a crash comes."""
    with vault.merging:
        now = vault.now
        stock = Stock(now.stock.shelves, now.saved_progress)
        choices = []
        for shelf in stock.shelves:
            due = shelf.saved if fully and len(shelf.saved) > 1 else shelf.due(stock.frontier(shelf.state))
            if due and not shelf.series.unused:
                choices.append((shelf, due))
        if not choices:
            return False
        shelf, due = min(choices, key=lambda choice: sum(run.info.words for run in choice[1]))
        outbox = vault.outbox()
        merged = shelf.merge(due, stock.frontier(shelf.state), vault.blobs, outbox)
        vault.commit(outbox, lambda live: live.swapped(shelf.id, due, merged))
    return True


def erase(vault: Vault, names: tuple[str, ...], keys: Keys, until: int) -> None:
    """Done again with the same time, it leaves alone the events that came since."""
    keys = keys.take(np.flatnonzero(~vault.now.erased.cover(names, keys, np.full(len(keys), until)))).distinct()[1]
    if len(keys):
        _rewrite(vault, names, keys, until)
    deadline = time.monotonic() + _READS_END_WITHIN
    while not vault.tidy():
        if time.monotonic() > deadline:
            raise StateError("the entities are erased, but a long read still holds their old pages: erase them again")
        time.sleep(0.01)
    vault.blobs.storage.purge()


def _rewrite(vault: Vault, names: tuple[str, ...], keys: Keys, until: int) -> None:
    def without(stock: Stock, saved: Stock, outbox: Outbox) -> Stock:
        def rewritten(shelf: Shelf) -> Shelf:
            merge = partial(shelf.merge, blobs=vault.blobs, keep=partial(_others, keys, shelf.series))
            stored = merge(shelf.saved, saved.frontier(shelf.state), outbox=outbox)
            unsaved = merge(shelf.unsaved, stock.frontier(shelf.state), outbox=None)
            return replace(shelf, saved=(stored,) if stored else (), unsaved=(unsaved,) if unsaved else ())

        return stock.holding([rewritten(shelf) for shelf in stock.shelves if _keyed_by(shelf.series, names, keys)])

    with vault.merging:
        now, outbox = vault.now, vault.outbox()
        stock = without(now.stock, Stock((), now.saved_progress), outbox)
        staged = now.staged and replace(now.staged, stock=without(now.staged.stock, now.staged.stock, outbox))
        vault.commit(outbox, lambda _: stock, staged=staged, erased=now.erased.added(names, keys, until))


def _keyed_by(series: Series, names: tuple[str, ...], keys: Keys) -> bool:
    return series.keys == tuple(zip(names, keys.types, strict=True))


def _others(erased: Keys, series: Series, stored: Keys) -> Mask:
    if series.per or series.ids:
        stored = Keys.from_frame(stored.to_frame([key.name for key in series.keys], erased.types), erased.types)
    return stored.among(erased) < 0
