"""Sharing a large job among the cores. Kernels release the GIL, so threads are enough."""

import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars as pl

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")


def in_parallel(function: Callable[[_Part], _Result], parts: Iterable[_Part], most: int = sys.maxsize) -> list[_Result]:
    """The results in order. It uses as many threads as Polars does up to `most`, and none for a single part."""
    if len(parts := list(parts)) < 2:
        return list(map(function, parts))
    with ThreadPoolExecutor(min(most, pl.thread_pool_size()), "muntin-part") as pool:
        return list(pool.map(function, parts))
