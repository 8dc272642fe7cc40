"""Events and dimension rows from files and frames."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from muntin.inputs.files import CHUNK_BYTES, list_files, listed, read_pieces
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
    kept, data = shape.kept(columns), listed(data)
    if rejects:
        rejects.begin(file.path for file in list_files(data))
    held: list[pl.DataFrame] = []
    size = 0
    for piece in read_pieces(shape, data, shape.read(kept), whole=whole, chunk_bytes=chunk_bytes):
        clock = time.time_ns() // 1_000 if now is None else now
        frame, _, faults = type_piece(shape, piece, kept, clock, strict=rejects is None)
        if rejects:
            rejects.write(shape.name, piece, faults)
        if len(frame):
            held.append(frame)
            size += int(frame.estimated_size())
        if size > chunk_bytes // 4:  # small files and blocks are handed on together
            yield pl.concat(held)
            held, size = [], 0
    if held:
        yield pl.concat(held)
