"""Sizes of memory, as users write them, and groups that keep within one."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from muntin.errors import InputError

DEFAULT_MEMORY = "2GB"
LIBRARIES = 512 << 20
"""What a process takes before any data of ours: Python, the compiled kernels, and the libraries with their buffers."""

T = TypeVar("T")

_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_size(size: str | int) -> int:
    """Bytes, from a number of them or from text such as "512MB". Units are powers of 1,024."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kmgt])i?)?b?", str(size).strip().lower())
    count = int(float(match[1]) * 1024 ** _POWERS[match[2] or ""]) if match else 0
    if count < 1024:
        raise InputError(f"{size!r} is not a size of 1KB or more: write it like 512MB or 4GB")
    return count


def in_groups(things: Iterable[T], size_of: Callable[[T], int], most: int) -> Iterator[list[T]]:
    """In order. Only a group of one can be larger than `most`."""
    group: list[T] = []
    size = 0
    for thing in things:
        own = size_of(thing)
        if group and size + own > most:
            yield group
            group, size = [], 0
        group.append(thing)
        size += own
    if group:
        yield group
