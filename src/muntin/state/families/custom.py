"""Users' own aggregates, run in Python. A pane holds an accumulator as MessagePack."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from msgspec import msgpack

from muntin.columns import DTYPES
from muntin.errors import MuntinError
from muntin.features.measures import Custom
from muntin.state import items as item
from muntin.state.families.base import Batch, Lane, stretch_end
from muntin.state.items import PANE_HEADER
from muntin.state.words.encoding import decode, encode
from muntin.state.words.jit import Ints
from muntin.state.words.ragged import Ragged

_NOT_MESSAGEPACK = b"\xc1"


def _panes(items: Ragged) -> list[bytes]:
    return decode(items.words, items.starts + PANE_HEADER, "bytes").to_list()


class Folded:
    """Accumulators are decoded afresh for each call, so a `merge` may change its arguments."""

    row_size = 0
    least_pane = PANE_HEADER + 1

    def __init__(self, lane: Lane, custom: Custom) -> None:
        self._lane, self._custom = lane, custom

    def lift(self, batch: Batch, rows: Ints) -> Ragged:
        lifted = list(map(self._lifted, self._values(batch, rows)))
        return item.panes(batch.times[rows], encode(pl.Series(lifted, dtype=pl.Binary)))

    def refusals(self, batch: Batch) -> Iterator[tuple[int, str]]:
        """The rows that `lift` fails on, each with the cause."""
        rows = np.flatnonzero(batch.meets(self._lane.condition))
        for row, value in zip(rows.tolist(), self._values(batch, rows), strict=True):
            try:
                self._lifted(value)
            except MuntinError as error:
                yield row, str(error)

    def merge(self, items: Ragged, bounds: Ints) -> Ragged:
        """Where the user's `merge` fails, the result is larger than its parts, and so is never kept. Only reads of
        that entity then fail, and not every checkpoint and merge of its state."""
        panes, merged = _panes(items), []
        for start, end in pairwise(bounds.tolist()):
            try:
                merged.append(self._merged(panes[start:end]))
            except MuntinError:
                merged.append(_NOT_MESSAGEPACK * 8 * int(items.offsets[end] - items.offsets[start]))
        return encode(pl.Series(merged, dtype=pl.Binary))

    def slide(self, items: Ragged, lo: Ints, hi: Ints) -> pl.Series:
        """The finished values."""
        finish, returns = self._custom.finish, self._custom.returns
        merged = self._accumulate(items, lo, hi)
        values = [self._call("finish", finish, msgpack.decode(each)) if each else None for each in merged]
        try:
            return pl.Series(values, dtype=DTYPES[returns])
        except (TypeError, OverflowError, pl.exceptions.PolarsError) as error:
            cause = str(error).partition("\n")[0]
            raise MuntinError(f"finish of {self._lane.custom} does not return {returns}: {cause}") from error

    def _values(self, batch: Batch, rows: Ints) -> Iterable[Any]:
        columns = [batch.frame[name][rows].to_list() for name, _ in self._lane.inputs]
        return zip(*columns, strict=True) if self._lane.struct else columns[0]

    def _lifted(self, value: Any) -> bytes:
        return self._call("lift", lambda value: msgpack.encode(self._custom.lift(value)), value)

    def _accumulate(self, items: Ragged, lo: Ints, hi: Ints) -> list[bytes]:
        panes, starts, ends = _panes(items), lo.tolist(), hi.tolist()
        out, first = [b""] * len(starts), 0
        while first < len(starts):
            end = stretch_end.py_func(starts, ends, first)  # type: ignore[attr-defined]
            part, until = b"", ends[first]
            for window in reversed(range(first, end)):
                out[window] = part = self._merged([*panes[starts[window] : until], part])
                until = starts[window]
            part = b""
            for window in range(first + 1, end):
                part = self._merged([part, *panes[ends[window - 1] : ends[window]]])
                out[window] = self._merged([out[window], part])
            first = end
        return out

    def _merged(self, accumulators: Iterable[bytes]) -> bytes:
        first, *rest = list(filter(None, accumulators)) or [b""]
        if not rest:
            return first
        if any(each.startswith(_NOT_MESSAGEPACK) for each in (first, *rest)):
            raise MuntinError(f"merge of {self._lane.custom} has failed on a part of this")
        merged = msgpack.decode(first)
        for each in rest:
            merged = self._call("merge", self._custom.merge, merged, msgpack.decode(each))
        return self._call("merge", msgpack.encode, merged)

    def _call(self, role: str, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:
            given = " and ".join(repr(arg)[:200] for arg in args)
            raise MuntinError(f"{role} of {self._lane.custom} failed on {given}: {error!r}") from error


class Unknown:
    """Stands in for an aggregate that is stored but no longer declared. Its panes can be moved, and nothing else."""

    row_size = 0
    least_pane = PANE_HEADER

    def merge(self, items: Ragged, bounds: Ints) -> Ragged:
        """No smaller than its parts, so never kept."""
        return items.grouped(bounds)

    def lift(self, *_: Any) -> Any:
        raise MuntinError("a custom aggregate that is no longer declared can be neither fed nor read")

    slide = lift
