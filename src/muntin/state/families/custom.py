"""Users' own aggregates, run in Python. A pane holds an accumulator as MessagePack."""

from collections.abc import Callable, Iterable
from typing import Any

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


class Folded:
    """Accumulators are decoded afresh for each call, so a `merge` may change its arguments."""

    row_size = 0
    least_pane = PANE_HEADER + 1

    def __init__(self, lane: Lane, custom: Custom) -> None:
        self._lane, self._custom = lane, custom

    def lift(self, batch: Batch, rows: Ints) -> Ragged:
        columns = [batch.frame[name][rows].to_list() for name, _ in self._lane.inputs]
        values = zip(*columns, strict=True) if self._lane.struct else columns[0]
        lift = self._custom.lift
        lifted = [self._call("lift", lambda value: msgpack.encode(lift(value)), value) for value in values]
        return item.panes(batch.times[rows], encode(pl.Series(lifted, dtype=pl.Binary)))

    def merge(self, items: Ragged, bounds: Ints) -> Ragged:
        return encode(pl.Series(self._accumulate(items, bounds[:-1], bounds[1:]), dtype=pl.Binary))

    def slide(self, items: Ragged, lo: Ints, hi: Ints) -> pl.Series:
        """The finished values."""
        finish, returns = self._custom.finish, self._custom.returns
        merged = self._accumulate(items, lo, hi)
        values = [self._call("finish", finish, msgpack.decode(each)) if each else None for each in merged]
        try:
            return pl.Series(values, dtype=DTYPES[returns])
        except (TypeError, OverflowError, pl.exceptions.PolarsError) as error:
            raise MuntinError(f"finish of {self._lane.custom} does not return {returns}: {error}") from error

    def _accumulate(self, items: Ragged, lo: Ints, hi: Ints) -> list[bytes]:
        panes = decode(items.words, items.starts + PANE_HEADER, "bytes").to_list()
        starts, ends = lo.tolist(), hi.tolist()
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
