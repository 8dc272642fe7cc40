"""Work on an engine's entities as a whole: read them all, or erase one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import polars as pl

from muntin.columns import DTYPES, TIME, key_column
from muntin.errors import InputError, nearest
from muntin.features.measures import Measure
from muntin.inputs import convert
from muntin.planner import Plan
from muntin.planner.reads import feature_names, readings
from muntin.progress import Task
from muntin.replay.sweeps import feature_columns
from muntin.state.engine import Engine
from muntin.state.keys import Keys
from muntin.state.results import Column
from muntin.state.spec import StateSpec

_ROWS_PER_READ = 100_000


class Readable(Protocol):
    """An engine, or a fleet of them."""

    def entities(self, state: str) -> Iterator[pl.DataFrame]: ...

    def read(self, state: str, measures: Sequence[Measure], keys: Keys, times: np.ndarray) -> Sequence[Column]: ...


def export_frames(
    plan: Plan, engine: Readable, at: int, features: Sequence[str] | None = None
) -> Iterator[pl.DataFrame]:
    """A row for each entity: its key, and the values that need nothing but that key. All frames have one schema.

    Where there are several kinds of entity, the columns of the other kinds are null.
    """
    kinds = _by_key(plan, feature_names(features))
    columns = {name: kind for names in kinds.values() for name, kind in plan.request(names).columns.items()}
    schema = {name: DTYPES[str(kind)] for name, kind in columns.items()}
    schema |= {name: plan.dtype(name) for names in kinds.values() for name in names}
    if clash := columns.keys() & {name for names in kinds.values() for name in names}:
        raise InputError(f"{min(clash)!r} is both a key and a feature: list the features to export without it")
    empty = pl.DataFrame(schema=schema)
    yield empty
    with Task("Exporting", "entities") as task:
        for key, names in kinds.items():
            for rows in _entities(plan, engine, key, names).iter_slices(_ROWS_PER_READ):
                values = _read(plan, engine, names, rows.with_columns(pl.lit(at, pl.Int64).alias(TIME)))
                yield pl.concat([empty, values.select(*sorted(key), *names)], how="diagonal")
                task.advance(rows.height)


def _by_key(plan: Plan, wanted: tuple[str, ...] | None) -> dict[frozenset[str], tuple[str, ...]]:
    kinds: dict[frozenset[str], tuple[str, ...]] = {}
    for name in plan.request(wanted).names:
        request = plan.request((name,))
        key = frozenset(request.columns)
        probes = any(feature.probe for feature in request.features)
        if not probes and any(key == set(feature.keys) for feature in request.features):
            kinds[key] = (*kinds.get(key, ()), name)
        elif wanted is not None:
            raise InputError(f"{name!r} needs more of a request than one entity's key, so it cannot be exported")
    if not kinds:
        raise InputError("there is nothing to export: every feature needs more of a request than one entity's key")
    return kinds


def _entities(plan: Plan, engine: Readable, key: frozenset[str], names: tuple[str, ...]) -> pl.DataFrame:
    if not key:
        return pl.DataFrame(height=1)
    frames = [
        frame.rename(dict(zip(frame.columns, reading.keys, strict=True))).select(sorted(key))
        for reading in readings(plan.request(names).features)
        if key == set(reading.keys)
        for frame in engine.entities(reading.state)
    ]
    return pl.concat(frames).unique(maintain_order=True) if frames else pl.DataFrame()


def _read(plan: Plan, engine: Readable, names: tuple[str, ...], rows: pl.DataFrame) -> pl.DataFrame:
    request = plan.request(names)
    for reading in readings(request.features):
        parts = rows.select(TIME, **{key_column(part): name for part, name in enumerate(reading.keys)})
        keys = Keys.of_batch(plan.states[reading.state], parts)
        columns = engine.read(reading.state, reading.measures, keys, rows[TIME].to_numpy())
        rows = rows.with_columns(feature_columns(reading, columns))
    return request.derive(rows)


def states_of(specs: Collection[StateSpec], entity: Mapping[str, Any]) -> list[StateSpec]:
    """The states whose key includes the entity's. Raises InputError unless it names an entity of some."""
    if not isinstance(entity, Mapping) or not all(isinstance(name, str) for name in entity):
        raise InputError(f"an entity is a dict of its key's columns, such as {{'user': 'u1'}}, not {entity!r:.60}")
    named = [spec for spec in specs if entity.keys() <= set(spec.keys)]
    if not (entity and named):
        keys = {", ".join(spec.keys) for spec in specs if spec.keys}
        given = ", ".join(entity)
        raise InputError(f"no feature is kept by {given!r}; {nearest(given, keys)}")
    if None in entity.values():
        raise InputError("a null key names no entity")
    for spec in named:
        for name, value in entity.items():
            convert(value, spec.key_types[spec.keys.index(name)])
    return named


def erase(specs: Collection[StateSpec], engine: Engine, entity: Mapping[str, Any], until: int) -> None:
    """Remove an entity, and every entity whose key includes it: with a user go their (user, merchant) pairs."""
    found: dict[tuple[tuple[str, ...], tuple[str, ...]], set[tuple[Any, ...]]] = {}
    for spec in states_of(specs, entity):
        types = tuple(spec.key_types)
        parts = {at: convert(entity[name], types[at]) for at, name in enumerate(spec.keys) if name in entity}
        own = tuple(spec.keys[at] for at in parts), tuple(types[at] for at in parts)
        found.setdefault(own, set()).add(tuple(parts.values()))
        for frame in engine.entities(spec.id) if len(parts) < len(spec.keys) else ():
            wider = frame.filter(pl.nth(at) == pl.lit(value) for at, value in parts.items())
            found.setdefault((spec.keys, types), set()).update(wider.rows())
    for (names, types), rows in found.items():
        if rows:
            engine.erase(names, Keys.from_rows(list(rows), types), until)
