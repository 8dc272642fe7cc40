"""Files of JSON Lines, or of one JSON array."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from muntin.inputs.json_records import array_items, binary, json_objects, json_piece
from muntin.inputs.pieces import Fault, Piece
from muntin.inputs.shape import Shape
from muntin.inputs.slices import lines_of
from muntin.inputs.tables import Unseen, dict_columns
from muntin.inputs.text import ENCODING_HINT, Lines

_BLOCK_BYTES = 2 * 2**20
"""Decoded records are Python objects: they are several times their text, and quickest while they fit a cache."""
_BLOCK_ITEMS = 20_000

ARRAY_START = re.compile(rb"\s*\[\s*[{\]]")


def json_pieces(
    shape: Shape, lines: Lines, names: Sequence[str] | None, unseen: Unseen, chunk_bytes: int, array: bool
) -> Iterator[Piece]:
    """The named columns, or every field."""
    first = 1
    for records in _items(lines) if array else _lines(lines, min(chunk_bytes, _BLOCK_BYTES)):
        piece = _piece(shape, records, names, first)
        for start in range(0, len(records), 100):
            if not unseen.names:
                break
            unseen.look(json_objects(records[start : start + 100])[0])
        piece.origin, piece.counts = lines.origin, "item" if array else "line"
        piece.faults = [_with_hint(fault, piece.record(fault.place)) for fault in piece.faults]
        yield piece
        first += len(records)


def lines_piece(shape: Shape, block: bytes, names: Sequence[str] | None, first: int) -> Piece:
    """One record a line."""
    return _piece(shape, lines_of(block), names, first)


def _lines(lines: Lines, size: int) -> Iterator[pl.Series]:
    while block := lines.block(size):
        yield lines_of(block)


def _items(lines: Lines) -> Iterator[pl.Series]:
    items = array_items(lines.rest())
    for start in range(0, len(items), _BLOCK_ITEMS):
        yield binary(items[start : start + _BLOCK_ITEMS])


def _piece(shape: Shape, records: pl.Series, names: Sequence[str] | None, first: int) -> Piece:
    """Blank records hold nothing, so they are no fault."""
    if names is None:
        rows, places, faults = json_objects(records, first)
        piece = Piece(dict_columns(shape, rows, None), places, faults)
    else:
        piece = json_piece(shape, records, names, first)
    piece.faults = [fault for fault in piece.faults if records[fault.place - first].strip()]
    piece.record = lambda line: records[line - first]
    return piece


def _with_hint(fault: Fault, record: bytes) -> Fault:
    if fault.cause.endswith("UTF-8") or b"\0" in record:
        return fault._replace(cause=f"the line is not valid UTF-8; {ENCODING_HINT}")
    if fault.place == 1 and record.strip() == b"{":
        return fault._replace(cause="this is one JSON object: write one on each line, or one array of them")
    return fault
