"""Frames as bytes: how many they take, and Arrow IPC."""

import io

import polars as pl

_VIEW_BYTES = 16


def size_of(frame: pl.DataFrame) -> int:
    """A frame's bytes. Polars' own estimate leaves out the view that it keeps of each string."""
    return int(frame.estimated_size()) + _VIEW_BYTES * frame.height * frame.dtypes.count(pl.String())


def frame_bytes(frame: pl.DataFrame, *, compressed: bool = True) -> bytes:
    """Text goes as offsets and bytes. As views, a few rows of lists would bring all the text of the frame they left."""
    buffer = io.BytesIO()
    frame.write_ipc_stream(
        buffer, compression="lz4" if compressed else "uncompressed", compat_level=pl.CompatLevel.oldest()
    )
    return buffer.getvalue()


def bytes_frame(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(data)
