"""Query tables: every column as users would expect it in the output, and the needed ones typed."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import polars as pl

from muntin.columns import TIME
from muntin.inputs.casts import Values, cast, is_missing, plain_numbers
from muntin.inputs.csv_files import unnamed
from muntin.inputs.files import CHUNK_BYTES, list_files, listed, read_pieces
from muntin.inputs.pieces import Piece, find_column, type_piece
from muntin.inputs.shape import Shape

_HELD_BYTES = 256 * 2**20
"""A column's type is known only after its last row. Until then, this much stays in memory and the rest on disk."""

_SPELLINGS = {
    "int": r"^\s*(0|-?[1-9][0-9]*)\s*$",
    "float": r"^\s*(-?(0|[1-9][0-9]{0,14})?(\.[0-9]*)?([eE][+-]?[0-9]{1,2})?|-?inf)\s*$",
    "bool": r"^\s*(?i:true|false)\s*$",
}
"""Text that loses nothing as another type. Leading zeros and long runs of digits are identifiers."""


def read_queries(
    data: Any, *, time: str, types: Mapping[str, str | None], chunk_bytes: int = CHUNK_BYTES, **spelling: Any
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Each chunk as it is to be written out, and its `types` columns and TIME. There is always at least one.

    A column whose type is None keeps the type that it has in the table. `spelling` is as `Shape.spelling`.
    """
    data = listed(data)
    known = {name: kind for name, kind in types.items() if kind}
    shape = Shape.declare("queries", schema=dict.fromkeys(types, "str") | known, time=time, **spelling)
    columns = _Columns(shape, [name for name, kind in known.items() if kind == "str"])
    held: list[list[pl.DataFrame] | list[Path]] = []
    with ExitStack() as stack:
        size, folder, from_files = 0, None, bool(list_files(data))
        for piece in _pieces(shape, data, chunk_bytes):
            typed = type_piece(shape, piece, list(known), None, strict=True).frame
            frames = [columns.add(piece), typed]
            size += sum(int(frame.estimated_size()) for frame in frames)
            if size <= _HELD_BYTES or not from_files:
                held.append(frames)
                continue
            folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="muntin-")))
            paths = [folder / f"{len(held)}-{part}.arrow" for part in range(2)]
            for frame, path in zip(frames, paths, strict=True):
                frame.write_ipc(path, compression="lz4")
            held.append(paths)
        held.reverse()
        while held:
            raw, typed = (pl.read_ipc(each) if isinstance(each, Path) else each for each in held.pop())
            original = columns.finish(raw)
            free = {name: _column(original, name) for name in types if name not in known}
            yield original, pl.DataFrame({name: free[name] if name in free else typed[name] for name in (*types, TIME)})


def _pieces(shape: Shape, data: Any, chunk_bytes: int) -> Iterator[Piece]:
    empty = True
    for piece in read_pieces(shape, data, None, chunk_bytes=chunk_bytes):
        empty = False
        yield piece
    if empty:
        yield from read_pieces(shape, pl.DataFrame(schema=dict.fromkeys(shape.types, pl.Null)), None)


def _column(frame: pl.DataFrame, name: str) -> pl.Series:
    column = frame.to_series(find_column(name, frame.columns, "the queries") or 0)
    return column.fill_nan(None) if column.dtype.is_float() else column


class _Columns:
    """Finds one type for each column over all the chunks of a table."""

    def __init__(self, shape: Shape, as_typed: list[str]) -> None:
        self._shape = shape
        self._as_typed = as_typed
        self._dtypes: dict[str, pl.DataType] = {}
        self._could_be: dict[str, list[str]] = {}
        """For a column of untyped text, the types that all its values so far spell."""
        self._filled: set[str] = set()

    def add(self, piece: Piece) -> pl.DataFrame:
        columns = {name: _as_given(each) for name, each in piece.columns.items() if name not in piece.aliases}
        for name, column in columns.items():
            self._dtypes[name] = _common(self._dtypes.get(name, pl.Null()), column.dtype)
            if name in piece.untyped and name not in self._as_typed:
                kinds = self._narrowed(self._could_be.get(name, list(_SPELLINGS)), column.head(100))
                self._could_be[name] = self._narrowed(kinds, column)
            elif column.dtype == pl.String:
                self._could_be[name] = []
            if column.null_count() < len(column) or name not in piece.untyped:
                self._filled.add(name)
        return pl.DataFrame(columns)

    def finish(self, frame: pl.DataFrame) -> pl.DataFrame:
        columns = {}
        for position, (name, dtype) in enumerate(self._dtypes.items()):
            if name == unnamed(position) and name not in self._filled:
                continue
            column = frame[name] if name in frame.columns else pl.repeat(None, len(frame), eager=True)
            if dtype == pl.String and column.dtype.is_nested():
                column = _as_text(column.to_list())
            kinds = self._could_be.get(name, [])
            decided = 0 < len(kinds) < len(_SPELLINGS)
            columns[name] = cast(column.cast(dtype), kinds[0], self._shape, 1)[0] if decided else column.cast(dtype)
        return pl.DataFrame(columns)

    def _narrowed(self, kinds: list[str], text: pl.Series) -> list[str]:
        while kinds:
            spelled = text if kinds[0] == "bool" else plain_numbers(text, self._shape)
            fits = spelled.str.contains(_SPELLINGS[kinds[0]]).fill_null(False) | text.is_null()
            others = text.filter(~fits)
            if is_missing(others).all():
                if len(others) == len(text) - text.null_count() and len(kinds) == len(_SPELLINGS):
                    return kinds
                if not cast(text, kinds[0], self._shape, 1)[1]:
                    return [kind for kind in kinds if (kind == "bool") == (kinds[0] == "bool")]
            kinds = kinds[1:]
        return kinds


def _common(one: pl.DataType, other: pl.DataType) -> pl.DataType:
    if one == other or other == pl.Null:
        return one
    with suppress(pl.exceptions.PolarsError):
        empties = [pl.DataFrame(schema={"column": dtype}) for dtype in (one, other)]
        return pl.concat(empties, how="vertical_relaxed").dtypes[0]
    return pl.String()


def _as_given(values: Values) -> pl.Series:
    """Python values as a column of their own type, or as text if they have several."""
    if isinstance(values, pl.Series):
        return values if values.dtype != pl.Object else _as_given(values.to_list())
    kinds = set(map(type, values)) - {type(None)}
    with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        if kinds == {int, float}:
            return pl.Series(values, dtype=pl.Float64)
        if kinds <= {dict, list} and len(kinds) == 1:
            return pl.DataFrame([{"column": value} for value in values], infer_schema_length=None).to_series()
        if len(kinds) <= 1 and (column := pl.Series(values)).dtype != pl.Object:
            return column
    return _as_text(values)


def _as_text(values: list[Any]) -> pl.Series:
    spelled = (json.dumps(value, default=str) if isinstance(value, dict | list | bool) else value for value in values)
    return pl.Series([None if value is None else str(value) for value in spelled], dtype=pl.String)
