"""Events and dimension rows from Kafka messages and request bodies."""

import codecs
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from muntin.inputs.json_files import lines_piece
from muntin.inputs.json_records import Records
from muntin.inputs.kafka_records import record_piece
from muntin.inputs.pieces import Piece, Places, type_piece
from muntin.inputs.shape import Shape


class Decoded(NamedTuple):
    frame: pl.DataFrame
    rows: Places
    """The index of each row's message or line, ascending."""
    bad: list[tuple[int, str]]
    """The index and cause of each bad one, ascending."""


def decode_messages(
    shape: Shape,
    values: Records,
    *,
    columns: Iterable[str] | None = None,
    now: int,
    keys: Records | None = None,
    timestamps: Sequence[int] | pl.Series | None = None,
) -> Decoded:
    """Messages as typed rows. A bad one costs only itself.

    `timestamps` are Kafka's milliseconds. Raises UnavailableError while a Schema Registry cannot be asked: nothing is
    then known about any message, so try the same ones again.
    """
    kept = shape.kept(columns)
    return _decoded(shape, record_piece(shape, values, shape.read(kept), keys, timestamps), kept, now)


def decode_lines(shape: Shape, body: bytes, *, columns: Iterable[str] | None = None, now: int) -> Decoded:
    """JSON Lines as typed rows. An index is a line's number less one; blank lines are skipped."""
    kept = shape.kept(columns)
    return _decoded(
        shape, lines_piece(shape, bytes(body).removeprefix(codecs.BOM_UTF8), shape.read(kept), 0), kept, now
    )


def _decoded(shape: Shape, piece: Piece, kept: Sequence[str], now: int) -> Decoded:
    frame, rows, faults = type_piece(shape, piece, kept, now)
    return Decoded(frame, rows, [(fault.place, str(fault)) for fault in faults])
