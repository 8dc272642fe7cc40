"""One feature's values for many queries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from muntin.state.words.encoding import with_nulls
from muntin.state.words.jit import Ints, Mask


@dataclass(slots=True)
class Column:
    """Plain numbers stay in NumPy, where a small read costs a fraction of what it does in Polars."""

    values: NDArray[Any] | pl.Series
    valid: Mask | None = None
    overflowed: Mask | None = None
    """For a Bloom filter: where it held more values than its capacity."""

    @property
    def overflows(self) -> int:
        return 0 if self.overflowed is None else int(self.overflowed.sum())

    def take(self, rows: Ints | slice) -> "Column":
        valid, overflowed = self.valid, self.overflowed
        return Column(
            self.values[rows], None if valid is None else valid[rows], None if overflowed is None else overflowed[rows]
        )

    def to_list(self) -> list[Any]:
        values = self.values.tolist() if isinstance(self.values, np.ndarray) else self.values.to_list()
        if self.valid is None or all(valid := self.valid.tolist()):
            return values
        return [value if there else None for value, there in zip(values, valid, strict=True)]

    def to_series(self) -> pl.Series:
        series = pl.Series("", self.values)
        return series if self.valid is None else with_nulls(series, self.valid)


@dataclass(slots=True)
class Columns(Sequence[Column]):
    """A column for each measure, as a block of `height` values in one of `wholes`, which hold several spans each.

    `places` gives each query's row in a block, unless they are in order.
    """

    wholes: Sequence[Column]
    blocks: Sequence[tuple[int, int]]
    height: int
    places: Ints | None = None

    @classmethod
    def of(cls, columns: Sequence[Column], count: int) -> "Columns":
        return cls(columns, [(whole, 0) for whole in range(len(columns))], count)

    def __len__(self) -> int:
        return len(self.blocks)

    def __iter__(self) -> Iterator[Column]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, measure: int) -> Column:  # type: ignore[override]
        whole, block = self.blocks[measure]
        start = block * self.height
        return self.wholes[whole].take(
            slice(start, start + self.height) if self.places is None else start + self.places
        )

    def to_lists(self) -> list[list[Any]]:
        if self.places is not None:
            return [column.to_list() for column in self]
        wholes, count = [whole.to_list() for whole in self.wholes], self.height
        return [wholes[whole][block * count : block * count + count] for whole, block in self.blocks]

    def overflows(self) -> list[int]:
        if any(whole.overflowed is not None for whole in self.wholes):
            return [column.overflows for column in self]
        return [0] * len(self.blocks)


def floats(values: NDArray[np.float64], valid: Mask | bool = True) -> Column:
    """NaN, which only infinities can cause, is null."""
    return Column(values, (values == values) & valid)


def concat(parts: Sequence[Column]) -> Column:
    if len(parts) == 1:
        return parts[0]
    overflowed = _joined([part.overflowed for part in parts])
    if all(isinstance(part.values, np.ndarray) for part in parts):
        return Column(
            np.concatenate([part.values for part in parts]), _joined([part.valid for part in parts]), overflowed
        )
    series = pl.concat([part.to_series().to_frame("v") for part in parts], how="vertical_relaxed").to_series()
    return Column(series.rechunk(), None, overflowed)


def _joined(masks: Sequence[Mask | None]) -> Mask | None:
    """The parts of one feature either all have a mask, or none has."""
    return None if masks[0] is None else np.concatenate([mask for mask in masks if mask is not None])


def lists(values: pl.Series, bounds: Ints) -> pl.Series:
    """The values between each two bounds as one list."""
    import pyarrow as pa

    flat = values.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    buffers = [None, pa.py_buffer(bounds)]  # from_arrays would import pandas
    return pl.Series(pa.Array.from_buffers(pa.large_list(flat.type), len(bounds) - 1, buffers, children=[flat]))


def maps(keys: pl.Series, values: pl.Series, bounds: Ints) -> pl.Series:
    """The entries between each two bounds as one map."""
    if values.dtype == pl.Int128:  # which Arrow has only as a decimal
        return maps(keys, values.cast(pl.Decimal(38, 0)), bounds).cast(pl.Map(keys.dtype, pl.Int128))
    return lists(structs(key=keys, value=values), bounds).list.to_map()


def structs(**fields: pl.Series) -> pl.Series:
    return pl.DataFrame(fields).to_struct()
