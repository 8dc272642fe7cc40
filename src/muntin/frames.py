"""Frames as bytes: how many they take, and Arrow IPC."""

import io
from typing import IO

import polars as pl

_VIEW_BYTES = 16


def size_of(frame: pl.DataFrame) -> int:
    """A frame's bytes. Polars' own estimate leaves out the view that it keeps of each string."""
    return int(frame.estimated_size()) + _VIEW_BYTES * frame.height * frame.dtypes.count(pl.String())


def write_frame(frame: pl.DataFrame, file: IO[bytes], *, compressed: bool) -> None:
    """Text goes as offsets and bytes. As views, a few rows of lists would bring all the text of the frame they left."""
    frame.write_ipc_stream(
        file, compression="lz4" if compressed else "uncompressed", compat_level=pl.CompatLevel.oldest()
    )


def frame_bytes(frame: pl.DataFrame, *, compressed: bool = True) -> bytes:
    write_frame(frame, buffer := io.BytesIO(), compressed=compressed)
    return buffer.getvalue()


def bytes_frame(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(data)
