"""Frames as bytes: Arrow IPC."""

import io

import polars as pl


def frame_bytes(frame: pl.DataFrame, *, compressed: bool = True) -> bytes:
    """Text goes as offsets and bytes. As views, a few rows of lists would bring all the text of the frame they left."""
    buffer = io.BytesIO()
    frame.write_ipc_stream(
        buffer, compression="lz4" if compressed else "uncompressed", compat_level=pl.CompatLevel.oldest()
    )
    return buffer.getvalue()


def bytes_frame(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(data)
