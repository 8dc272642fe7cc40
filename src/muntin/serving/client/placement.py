"""A key's partition in plain Python, because the engine's kernels for it would bring NumPy and Numba into a client.

A test holds the two equal. A mistake here could only cost a hop, since any worker answers for any key.
"""

from collections.abc import Sequence
from struct import pack

import mmh3

_SEED = 0x6D756E74


def partition_of(key: Sequence[object], types: Sequence[str], partitions: int) -> int | None:
    """None unless each part is text or an integer, as declared. A worker converts any other key, or refuses it."""
    words = bytearray()
    for part, kind in zip(key, types, strict=True):
        if kind == "str" and isinstance(part, str):
            text = part.encode(errors="replace")
            for at in range(0, len(text) or 1, 7):
                word = int.from_bytes(text[at : at + 7].ljust(8, b"\0")) | min(len(text) - at, 8)
                words += pack("<Q", word ^ 1 << 63)
        elif kind == "int" and isinstance(part, int) and part.bit_length() < 64:
            words += pack("<q", part)
        else:
            return None
    return mmh3.hash64(bytes(words), _SEED)[0] % partitions
