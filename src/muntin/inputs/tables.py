"""Tables that come with types: frames, Parquet files and lists of dicts."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from muntin.errors import InputError
from muntin.inputs.casts import Values
from muntin.inputs.json_records import dig
from muntin.inputs.pieces import Fault, Piece, absent, find_column, fold
from muntin.inputs.shape import Shape
from muntin.inputs.values import shown

# Without this, Polars panics on a zone such as +05:30, which pandas writes to Parquet. `_piece` turns those into UTC.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

log = logging.getLogger(__name__)

_CELL_BYTES = 16
_SCANNED_ROWS = 2**17
"""The size of a scan's values is not known until they are read, so it is read in few rows at a time."""
_ABSENT = object()
_MOST_FIELDS = 1000
_warned: set[tuple[str, str]] = set()


class Unseen:
    """The declared columns that no record of a table has had yet. A record may lack a field; a whole table may not."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.names = list(shape.types)
        self._fields: dict[Any, Any] = {}
        self._rows = 0

    def look(self, rows: Iterable[Mapping[str, Any]]) -> None:
        for row in rows:
            self._rows += 1
            if len(self._fields) < _MOST_FIELDS:
                self._fields.update(row)
            self.names = [
                name for name in self.names if name not in row and dig(row, self.shape.path(name), _ABSENT) is _ABSENT
            ]
            if not self.names:
                return

    def check(self, origin: str, whole: bool = True) -> None:
        """A few events of many may all lack a field, unless another field shows that it is misspelt.

        For one event that takes the same name in another case. Any other doubt is a warning, given once.
        """
        if not (self._rows and self.names):
            return
        declared = {step for name in self.shape.types for step in (name, self.shape.path(name)[0])}
        others = [str(field) for field in self._fields if field not in declared]
        likeness = 1.0 if self._rows == 1 else 0.8
        for name in self.names:
            if whole or get_close_matches(fold(name), map(fold, others), cutoff=likeness):
                raise absent(self.shape, name, map(str, self._fields), origin)
        for name in self.names if others else ():
            if (self.shape.name, name) not in _warned:
                _warned.add((self.shape.name, name))
                log.warning(f"a declared column was read as null, because {absent(self.shape, name, others, origin)}")


def dict_columns(shape: Shape, rows: Sequence[Mapping[str, Any]], names: Sequence[str] | None) -> dict[str, Values]:
    """The named columns of the rows; or every field, in order of appearance."""
    if names is None:
        names = list(dict.fromkeys(chain(chain.from_iterable(rows), shape.types)))
    columns: dict[str, Values] = {}
    for name in names:
        path = shape.path(name)
        if path == (name,):
            columns[str(name)] = [row.get(name) for row in rows]
        else:
            columns[name] = [dig(row, path, row.get(name)) for row in rows]
    return columns


def dict_pieces(
    shape: Shape, rows: Iterable[Any], names: Sequence[str] | None, whole: bool, chunk_bytes: int
) -> Iterator[Piece]:
    records = list(rows)
    origin = f"the {shape.name} list"
    unseen = Unseen(shape)
    unseen.look(row for row in records if isinstance(row, Mapping))
    unseen.check(origin, whole)
    size = _rows_in(chunk_bytes, names or shape.types)
    for start in range(0, len(records), size):
        good = records[start : start + size]
        places, faults = np.arange(start + 1, start + len(good) + 1, dtype=np.int64), []
        if set(map(type, good)) != {dict}:
            odd = [index for index, row in enumerate(good) if not isinstance(row, Mapping)]
            faults = [Fault(start + index + 1, None, f"{shown(good[index])} is not a dict") for index in odd]
            good, places = [row for row in good if isinstance(row, Mapping)], np.delete(places, odd)
        yield Piece(dict_columns(shape, good, names), places, faults, origin, "row", lambda row: records[row - 1])


def as_frame(shape: Shape, data: Any, every: bool) -> pl.DataFrame | pl.LazyFrame | None:
    """A Polars, pandas or Arrow table as a Polars one; None for anything else."""
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        return _from_pandas(shape, data, every)
    if hasattr(data, "__arrow_c_stream__"):
        return pl.DataFrame(data)
    return None


def _from_pandas(shape: Shape, data: Any, every: bool) -> pl.DataFrame:
    """Column by column, so that one of mixed types neither stops the others nor hides which row is odd."""
    if named := [name for name in data.index.names if name is not None and name not in data.columns]:
        data = data.reset_index(named)
    header = [str(name) for name in data.columns]
    if len(set(header)) < len(header):
        twice = next(name for name in header if header.count(name) > 1)
        raise InputError(f"the {shape.name} frame has two columns named {twice!r}; rename one")
    steps = {step for name in shape.types for step in (name, shape.path(name)[0], ".".join(shape.path(name)))}
    needed = {find_column(step, header, f"the {shape.name} frame") for step in steps}
    columns = []
    for position, name in enumerate(header):
        column = data.iloc[:, position]
        if not every and position not in needed:
            columns.append(pl.repeat(None, len(data), eager=True).alias(name))
            continue
        try:
            columns.append(
                pl.Series(name, column.astype("string") if column.dtype.name.startswith("period") else column)
            )
        except (TypeError, ValueError, OverflowError, ImportError, pl.exceptions.PolarsError):
            columns.append(pl.Series(name, column.astype(object).where(column.notna(), None).tolist(), pl.Object))
    return pl.DataFrame(columns)


def frame_pieces(
    shape: Shape, table: pl.DataFrame | pl.LazyFrame, names: Sequence[str] | None, origin: str, chunk_bytes: int
) -> Iterator[Piece]:
    """The named columns; or all of them, where a declared one in another case also appears under its declared name."""
    schema = table.collect_schema()
    paths = {name: _locate(shape, name, schema, origin) for name in shape.types}
    paths = {name: (name,) for name in schema} | paths if names is None else {name: paths[name] for name in names}
    roots = list(dict.fromkeys(path[0] for path in paths.values()))
    size = _rows_in(chunk_bytes, roots)
    chunks: Iterable[pl.DataFrame]
    if isinstance(table, pl.LazyFrame):
        chunks = table.select(pl.selectors.by_index([schema.names().index(root) for root in roots])).collect_batches(
            chunk_size=min(size, _SCANNED_ROWS)
        )
    else:
        chunks = table.iter_slices(size)
    first = 1
    for chunk in chain(chunks, [pl.DataFrame(schema=schema)]):
        if len(chunk) or first == 1:
            yield replace(_piece(chunk, paths, first, origin), aliases=paths.keys() - schema.keys())
        first += len(chunk)


def _piece(chunk: pl.DataFrame, paths: dict[str, tuple[str, ...]], first: int, origin: str) -> Piece:
    columns: dict[str, pl.Series] = {}
    for name, path in paths.items():
        column = chunk.get_column(path[0])
        for step in path[1:]:
            column = column.struct.field(step)
        fixed_offset = (getattr(column.dtype, "time_zone", None) or "").startswith(("+", "-"))
        columns[name] = column.dt.convert_time_zone("UTC") if fixed_offset else column
    places = np.arange(first, first + len(chunk), dtype=np.int64)

    def record(row: int) -> dict[str, Any]:
        cells = {name: column.slice(row - first, 1) for name, column in columns.items()}
        return {
            name: (each.dt.to_string() if each.dtype.is_temporal() else each).to_list()[0]
            for name, each in cells.items()
        }

    return Piece(dict(columns), places, [], origin, "row", record)


def _locate(shape: Shape, name: str, schema: pl.Schema, origin: str) -> tuple[str, ...]:
    """A column's path into structs, or else the flat column named for the path or for the column."""
    for path in (shape.path(name), (".".join(shape.path(name)),), (name,)):
        level: Mapping[str, Any] = schema
        steps: list[str] = []
        for step in path:
            if (position := find_column(step, list(level), origin)) is None:
                break
            steps.append(list(level)[position])
            dtype = level[steps[-1]]
            level = dtype.to_schema() if isinstance(dtype, pl.Struct) else {}
        else:
            return tuple(steps)
    raise absent(shape, name, schema, origin)


def _rows_in(chunk_bytes: int, columns: Iterable[str]) -> int:
    return max(1, chunk_bytes // (_CELL_BYTES * len(list(columns))))
