"""What a command that owns its process asks of the memory allocators."""

import ctypes
import os

_MALLOC = {-1: 32 << 20, -3: 16 << 20, -8: 2}
"""M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX."""


def keep_freed_pages() -> None:
    """Each batch makes and frees much the same arrays, and a fresh page is dear. So glibc is not to give pages back
    between batches, nor to hold a heap for each thread."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for parameter, value in _MALLOC.items():
            mallopt(parameter, value)


def keep_freed_frames() -> None:
    """The same for Polars, which reads this as it loads. Its half second is less than a spilled piece takes."""
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:5000")
