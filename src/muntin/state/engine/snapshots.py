"""One entity's whole state as versioned bytes, and reading features from them in another process."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import msgspec
import numpy as np
import polars as pl
from msgspec import Struct

from muntin.features.measures import Measure
from muntin.state import results
from muntin.state.edges import possible_edges
from muntin.state.engine.shelves import Shelf, Stored
from muntin.state.families.base import Family
from muntin.state.folding import fold
from muntin.state.items import FAR
from muntin.state.keys import Keys, in_order, inverse
from muntin.state.layout import Series, arrange, family_of
from muntin.state.reading import NO_PROBES, Queries, Reading, check_frontier
from muntin.state.results import Columns
from muntin.state.runs import walk
from muntin.state.runs.blobs import seal, unseal
from muntin.state.runs.cache import PageCache, no_fetch
from muntin.state.runs.run import build_run
from muntin.state.spec import StateSpec
from muntin.state.tables import Table, collate
from muntin.state.words.jit import Ints, zeros
from muntin.state.words.ragged import Ragged, beside, blank, bounds_of, of_columns, spread

_LABEL = b"snapshot"
_reading = lru_cache(maxsize=256)(Reading)


class _Kept(Struct, array_like=True):
    """A series' categories (one, empty, without `per`), each one's number of items, and the items: all as words."""

    series: Series
    categories: bytes = b""
    category_sizes: bytes = b""
    counts: bytes = b""
    items: bytes = b""
    item_sizes: bytes = b""


class _Snapshot(Struct, array_like=True):
    frontier: int
    kept: list[_Kept]


def export(stored: Stored, frontier: int) -> list[bytes]:
    """A snapshot for each of the queries' keys."""
    queries = stored.queries
    snapshots = [
        _Snapshot(frontier, [_Kept(shelf.series) for shelf in stored.shelves]) for _ in range(len(queries.keys))
    ]
    for index, shelf in enumerate(stored.shelves):
        windows = np.tile((0, -FAR, FAR, 0), (len(snapshots), 1))
        windows[:, 0] = np.arange(len(snapshots))
        for first, _, out in stored.walk(shelf, windows, walk.BASE):
            walked, bounds, categories = out.found()
            keys = Keys(beside(of_columns(walked), categories), first + walked)
            table = collate(keys, bounds, out.items(), under_entities=True)
            table = fold(table, shelf.family, possible_edges(shelf.series.spans, frontier))
            entities, starts = np.unique(table.keys.hashes, return_index=True)
            for entity, start, end in zip(entities, starts, np.append(starts, len(table.keys))[1:], strict=True):
                snapshots[entity].kept[index] = _kept(shelf.series, table, start, end)
    blobs = [seal(_LABEL, msgspec.msgpack.encode(snapshot)) for snapshot in snapshots]
    return [blobs[entity] for entity in queries.entities[inverse(queries.order)].tolist()]


def _kept(series: Series, table: Table, start: int, end: int) -> _Kept:
    rows, bounds = table.keys.rows, table.bounds[start : end + 1]
    starts, ends, offsets = rows.offsets[start:end] + 1, rows.offsets[start + 1 : end + 1], table.items.offsets
    items, item_sizes = (
        table.items.words[offsets[bounds[0]] : offsets[bounds[-1]]],
        np.diff(offsets[bounds[0] : bounds[-1] + 1]),
    )
    parts = rows.words[spread(starts, ends)[0]], ends - starts, np.diff(bounds), items, item_sizes
    return _Kept(series, *(part.tobytes() for part in parts))


@lru_cache(maxsize=256)
def _open(spec: StateSpec, blob: bytes | None) -> tuple[int, list[Shelf]]:
    """Its frontier, and shelves that hold it as the entity with no key."""
    snapshot = _Snapshot(-FAR, [_Kept(series) for series in arrange(spec)])
    if blob:
        snapshot = msgspec.msgpack.decode(unseal(_LABEL, blob, "an exported entity"), type=_Snapshot)
    shelves = []
    for kept in snapshot.kept:
        categories, sizes, counts, items, item_sizes = (
            np.frombuffer(part, np.int64).copy() for part in msgspec.structs.astuple(kept)[1:]
        )
        keys = Keys(Ragged(categories, bounds_of(sizes)), zeros(len(sizes)))
        table = Table(keys, bounds_of(counts), Ragged(items, bounds_of(item_sizes)))
        shelves.append(shelf_of(spec, kept.series, table))
    return snapshot.frontier, shelves


def shelf_of(spec: StateSpec, series: Series, table: Table) -> Shelf:
    """A shelf in memory, for a table that came from another process."""
    family = _family(spec, series)
    run = build_run([table], family, None)
    return Shelf(b"", spec.id, series, family, (), (), (run,) if run else ())


@lru_cache(maxsize=256)
def _family(spec: StateSpec, series: Series) -> Family:
    return family_of(series, spec.customs)


def answer_from(
    spec: StateSpec,
    shelves: Sequence[Shelf],
    measures: Sequence[Measure],
    queries: Queries,
    probes: Mapping[str, pl.Series],
) -> Columns:
    """Read shelves that are wholly in memory."""
    reading = _reading(spec, tuple(shelf.series for shelf in shelves), tuple(measures))
    return reading.answer(Stored(shelves, queries, PageCache(), no_fetch), queries, probes)


def read(
    spec: StateSpec,
    blobs: Sequence[bytes | None],
    measures: Sequence[Measure],
    times: Ints,
    probes: Mapping[str, pl.Series] = NO_PROBES,
) -> Columns:
    """As `Engine.read`, with a snapshot in place of each key. None is an entity with no events."""
    distinct = {blob: number for number, blob in enumerate(dict.fromkeys(blobs or [None]))}
    order, bounds = in_order(np.array([distinct[blob] for blob in blobs], np.int64), len(distinct), times)
    answers = []
    for blob, number in distinct.items():
        rows = order[bounds[number] : bounds[number + 1]]
        frontier, shelves = _open(spec, blob)
        queries = Queries.of(Keys(blank(len(rows)), zeros(len(rows))), times[rows])
        check_frontier(frontier, measures, queries.times)
        probed = {name: values[rows] for name, values in probes.items()}
        answers.append(answer_from(spec, shelves, measures, queries, probed))
    return Columns.of([results.concat(parts).take(inverse(order)) for parts in zip(*answers, strict=True)], len(times))
