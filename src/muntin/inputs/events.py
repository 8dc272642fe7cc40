"""Events and dimension rows from files and frames."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from muntin.inputs.files import CHUNK_BYTES, list_files, read_pieces
from muntin.inputs.pieces import type_piece
from muntin.inputs.rejects import Rejects
from muntin.inputs.shape import Shape


def read_events(
    shape: Shape,
    data: Any,
    *,
    columns: Iterable[str] | None = None,
    rejects: Rejects | None = None,
    now: int | None = None,
    whole: bool = True,
    chunk_bytes: int = CHUNK_BYTES,
) -> Iterator[pl.DataFrame]:
    """A table's good rows in typed chunks, none of them empty.

    The first bad record is an InputError, unless `rejects` takes it. An error can come after some chunks, so change
    no state before the end. A list of dicts that is not `whole` is a few events of many, and may all lack a field.
    """
    kept = shape.kept(columns)
    if rejects:
        rejects.begin(file.path for file in list_files(data))
    for piece in read_pieces(shape, data, shape.read(kept), whole=whole, chunk_bytes=chunk_bytes):
        frame, _, faults = type_piece(shape, piece, kept, time.time_ns() // 1_000 if now is None else now)
        if rejects:
            rejects.write(shape.name, piece, faults)
        elif faults:
            raise piece.error(faults[0])
        if len(frame):
            yield frame
