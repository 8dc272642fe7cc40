"""Stretches of one buffer as a column, with no Python object for each."""

import numpy as np
import polars as pl
from numpy.typing import NDArray


def slices(
    data: bytes | NDArray[np.uint8], bounds: NDArray[np.int64], there: NDArray[np.bool_] | None = None
) -> pl.Series:
    """The bytes between each two bounds, or null where they are not `there`."""
    import pyarrow as pa

    valid = None if there is None or there.all() else pa.py_buffer(np.packbits(there, bitorder="little"))
    buffers = [valid, pa.py_buffer(bounds), pa.py_buffer(data)]
    return pl.Series(pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers))


def lines_of(block: bytes) -> pl.Series:
    """Without their line feeds. The last one need not have one."""
    block = block if block.endswith(b"\n") else block + b"\n"
    feeds = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    return slices(block, np.append(0, feeds + 1)).bin.head(-1)
