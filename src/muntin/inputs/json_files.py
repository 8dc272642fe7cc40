"""JSON Lines files."""

from collections.abc import Iterator, Sequence
from itertools import islice

from muntin.inputs.json_records import json_objects, json_piece
from muntin.inputs.pieces import Fault, Piece
from muntin.inputs.shape import Shape
from muntin.inputs.tables import Unseen, dict_columns
from muntin.inputs.text import ENCODING_HINT, Lines

_BLOCK_BYTES = 2 * 2**20
"""Decoded records are Python objects: they are several times their text, and quickest while they fit a cache."""


def json_pieces(
    shape: Shape, lines: Lines, names: Sequence[str] | None, unseen: Unseen, chunk_bytes: int
) -> Iterator[Piece]:
    """The named columns, or every field."""
    first = 1
    while block := lines.block(min(chunk_bytes, _BLOCK_BYTES)):
        piece = lines_piece(shape, block, names, first)
        if unseen.names:
            records = iter(block.split(b"\n"))
            while unseen.names and (some := list(islice(records, 100))):
                unseen.look(json_objects(some)[0])
        piece.origin = lines.origin
        piece.faults = [_with_hint(fault, piece.record(fault.place)) for fault in piece.faults]
        yield piece
        first = lines.taken + 1


def lines_piece(shape: Shape, block: bytes, names: Sequence[str] | None, first: int) -> Piece:
    """One record a line. Blank lines hold nothing, so they are no fault."""
    records = block.removesuffix(b"\n").split(b"\n")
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
    if fault.place == 1 and (record.strip() == b"{" or record.lstrip().startswith(b"[")):
        return fault._replace(cause="this is one JSON document, not JSON Lines: write one object on each line")
    return fault
