"""Aggregation in two phases, for a state whose keys are each spread over several partitions.

Each shard keeps its own rows and panes. For a read it gives a partial: one pane for each stretch between the edges of
the windows asked for. The partials together are then read as any other history is.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from msgspec import Struct

from muntin.errors import StateError
from muntin.features.measures import Measure
from muntin.state.edges import Edges
from muntin.state.engine.shelves import Stored
from muntin.state.engine.snapshots import answer_from, shelf_of
from muntin.state.folding import fold
from muntin.state.items import FAR
from muntin.state.keys import Keys
from muntin.state.layout import Series
from muntin.state.reading import NO_PROBES, Queries, series_for
from muntin.state.results import Column, Columns
from muntin.state.runs import walk
from muntin.state.runs.blobs import seal, unseal
from muntin.state.spec import StateSpec
from muntin.state.tables import Table, collate
from muntin.state.words import hashing
from muntin.state.words.jit import Ints, zeros
from muntin.state.words.ragged import Ragged, beside, bounds_of, of_columns

_LABEL = b"partial"


def scatter(homes: Ints, times: Ints, shards: int, partitions: int) -> Ints:
    """Each row's partition, given its key's. It follows from the time, so every copy of an event meets the others."""
    return (homes + hashing.hashes(of_columns(times)) % shards) % partitions


def holders(home: int, shards: int, partitions: int) -> list[int]:
    """The partitions that have rows of a key, each once."""
    return [(home + shard) % partitions for shard in range(min(shards, partitions))]


class _Part(Struct, array_like=True):
    """A series, the places of the measures that it answers, and a table as `_columns`."""

    series: Series
    answers: tuple[int, ...]
    columns: list[bytes]


class _Share(NamedTuple):
    shelf: int
    answers: tuple[int, ...]
    edges: Edges


def partial(spec: StateSpec, stored: Stored, measures: Sequence[Measure], at: int) -> bytes:
    """Phase one: all that this shard knows of the queries' keys, for these measures at this time and no other."""
    parts, keys = [], stored.queries.keys
    for index, answers, windows in _shares(spec, tuple(shelf.series for shelf in stored.shelves), tuple(measures)):
        shelf, edges = stored.shelves[index], np.unique(np.maximum(windows.at(np.array([at])), -FAR))
        grid = np.zeros((len(keys), len(edges) - 1, 4), np.int64)
        grid[..., 0], grid[..., 1], grid[..., 2] = np.arange(len(keys))[:, None], edges[:-1], edges[1:]
        stretches, tables = grid.reshape(-1, 4), []
        for first, _, out in stored.walk(shelf, stretches, walk.SUMMARIES):
            walked, bounds, categories = out.found()
            found = keys.take(stretches[first + walked, 0])
            table = collate(
                Keys(beside(found.rows, categories), found.hashes), bounds, out.items(), under_entities=True
            )
            tables.append(_columns(fold(table, shelf.family, np.stack([edges, zeros(len(edges))], axis=1))))
        parts.append(_Part(shelf.series, answers, [b"".join(column) for column in zip(*tables, strict=True)]))
    return seal(_LABEL, msgspec.msgpack.encode(parts))


def read(
    spec: StateSpec,
    partials: Sequence[bytes],
    measures: Sequence[Measure],
    keys: Keys,
    times: Ints,
    probes: Mapping[str, pl.Series] = NO_PROBES,
) -> Columns:
    """Phase two: as `Engine.read`, from every shard's partial for the same measures, keys and time."""
    shards = [msgspec.msgpack.decode(unseal(_LABEL, each, "a shard's answer"), type=list[_Part]) for each in partials]
    if len({tuple((part.series.lanes, part.answers) for part in shard) for shard in shards}) > 1:
        raise StateError(
            f"the shards of {spec.id} were begun by different declarations, so their panes cannot be merged: "
            "rebuild them with `muntin replay --broker --replace`"
        )
    queries, columns = Queries.of(keys, times), dict[int, Column]()
    for parts in zip(*shards, strict=True):
        shelf, places = shelf_of(spec, parts[0].series, _table(parts)), parts[0].answers
        found = answer_from(spec, [shelf], [measures[place] for place in places], queries, probes)
        columns.update(zip(places, found, strict=True))
    return Columns.of([columns[place] for place in range(len(measures))], len(times))


@lru_cache(maxsize=256)
def _shares(spec: StateSpec, kept: tuple[Series, ...], measures: tuple[Measure, ...]) -> list[_Share]:
    places: dict[int, list[int]] = {}
    for place, measure in enumerate(measures):
        places.setdefault(series_for(kept, spec, measure), []).append(place)
    return [
        _Share(index, tuple(answers), Edges(list({measures[place].span for place in answers})))
        for index, answers in places.items()
    ]


def _columns(table: Table) -> list[bytes]:
    """With sizes in place of offsets, so that tables are joined by joining their columns."""
    keys, items = table.keys.rows, table.items
    words = [each.words[each.offsets[0] : each.offsets[-1]] for each in (keys, items)]
    return [each.tobytes() for each in (*words, keys.sizes, items.sizes, table.keys.hashes, np.diff(table.bounds))]


def _table(parts: Sequence[_Part]) -> Table:
    keys, items, key_sizes, item_sizes, hashes, counts = (
        np.frombuffer(bytearray().join(column), np.int64)
        for column in zip(*(part.columns for part in parts), strict=True)
    )
    whole = Keys(Ragged(keys, bounds_of(key_sizes)), hashes)
    return collate(whole, bounds_of(counts), Ragged(items, bounds_of(item_sizes)), under_entities=True)
