"""What every decoder hands over, and the rules that turn it into typed rows and faults."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from muntin.columns import AVAILABLE, DELETED, TIME
from muntin.errors import InputError, nearest
from muntin.inputs.casts import Faults, Values, cast, cast_times
from muntin.inputs.durations import format_duration
from muntin.inputs.shape import Shape
from muntin.inputs.values import format_instant

Places = NDArray[np.int64]


class Fault(NamedTuple):
    """Why the record at one place is bad."""

    place: int
    column: str | None
    cause: str

    def __str__(self) -> str:
        return self.cause if self.column is None else f"column {self.column!r}: {self.cause}"


@dataclass
class Piece:
    """Some records of a table, decoded but not yet typed."""

    columns: dict[str, Values]
    places: Places
    """Each row's line in its file, row in its frame, or index among its messages."""
    faults: list[Fault] = field(default_factory=list)
    """The records that could not be decoded, which have no row."""
    origin: str = ""
    counts: str = "line"
    record: Callable[[int], Any] = str
    """The record at a place, as it was written."""
    untyped: Collection[str] = ()
    """The columns that are text only because their file has no types."""
    aliases: Collection[str] = ()
    """The declared names of columns that are also present as the table spells them."""
    deleted_at: pl.Series | None = None
    """The times of deletes, which have no time column of their own."""

    def error(self, fault: Fault) -> InputError:
        joint = ": " if fault.column is None else ", "
        return InputError(f"{self.origin}, {self.counts} {fault.place}{joint}{fault}")


class Typed(NamedTuple):
    frame: pl.DataFrame
    places: Places
    faults: list[Fault]


def type_piece(shape: Shape, piece: Piece, kept: Sequence[str], now: int | None, strict: bool = False) -> Typed:
    """The good rows with `kept` and the added columns, and every fault in order.

    With no `now` there is no limit on skew. If `strict`, the first fault is raised and the others are not explained.
    """
    most = 1 if strict else len(piece.places)
    found: dict[int, tuple[str, str]] = {}

    def note(column: str, faults: Faults) -> None:
        for row, cause in faults.items():
            found.setdefault(row, (column, cause))

    def column(name: str, kind: str | None) -> pl.Series:
        values = piece.columns[name]
        typed, faults = cast(values, kind, shape, most) if kind else cast_times(values, shape, most)
        note(name, faults)
        return typed

    columns = {name: column(name, shape.schema[name]) for name in kept}
    times = column(shape.time, None)
    times = columns[TIME] = times if piece.deleted_at is None else times.fill_null(piece.deleted_at)
    note(shape.time, _missing(times, most) | _ahead(times, now, shape, most))
    if shape.available:
        columns[AVAILABLE] = column(shape.available, None).fill_null(times)
    if shape.key:
        deleted = column(shape.deleted, "bool") if shape.deleted else times.is_null()
        columns[DELETED] = deleted.fill_null(False)
        if DELETED in piece.columns:
            columns[DELETED] |= column(DELETED, "bool")

    frame = pl.DataFrame(columns)
    faults = piece.faults + [Fault(int(piece.places[row]), *fault) for row, fault in found.items()]
    faults.sort(key=attrgetter("place"))
    if strict and faults:
        raise piece.error(faults[0])
    if not found:
        return Typed(frame, piece.places, faults)
    good = np.ones(len(frame), dtype=bool)
    good[list(found)] = False
    return Typed(frame.filter(good), piece.places[good], faults)


def _missing(times: pl.Series, most: int) -> Faults:
    return dict.fromkeys(times.is_null().arg_true()[:most], "the time is missing") if times.has_nulls() else {}


def _ahead(times: pl.Series, now: int | None, shape: Shape, most: int) -> Faults:
    newest = times.max()
    if now is None or not isinstance(newest, int) or newest <= now + shape.max_skew:
        return {}
    rows = (times > now + shape.max_skew).arg_true()[:most]
    cause = f"is more than max_skew={format_duration(shape.max_skew)!r} ahead of the clock"
    cause += f"; it was read with unit={shape.unit!r}" if shape.unit else f"; check tz={shape.tz!r}"
    return {row: f"{format_instant(time)} {cause}" for row, time in zip(rows, times.gather(rows), strict=True)}


def fold(name: str) -> str:
    """A column's name without the differences that people do not mean."""
    return name.strip().casefold()


def find_column(name: str, header: Sequence[str], origin: str) -> int | None:
    """The position of a column: spelled exactly, or else in another case or with spaces round it."""
    for same in (str, str.strip, fold):
        positions = [position for position, each in enumerate(header) if same(each) == same(name)]
        if len(positions) > 1:
            raise InputError(f"{origin}: {len(positions)} columns are named {name!r}; rename all but one")
        if positions:
            return positions[0]
    return None


def absent(shape: Shape, name: str, present: Iterable[str], origin: str) -> InputError:
    """The error for a declared column that a whole table lacks."""
    others = [each[:60] for each in present if each.strip() and each not in shape.types][:50]
    hint = f": {nearest(name, others).replace('the choices are', 'its other columns are')}" if others else ""
    return InputError(f"{origin} has no column {'.'.join(shape.path(name))!r}{hint}")
