"""Typed values as words that sort as the values do, and that say where they end.

A number, a time or a truth value is one word. Text is seven bytes to a word, with the eighth saying how many are
used, or that more follow. A list is its JSON text.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from muntin.columns import DTYPES
from muntin.inputs.slices import slices
from muntin.state.words.jit import Ints, Mask, brief_kernel, empty, let_go, peek, step, swap_bytes, take_back
from muntin.state.words.ragged import Ragged, beside, of_columns

_SIGN = -(1 << 63)
MORE = 8
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Bytes = NDArray[np.uint8]


def present(series: pl.Series) -> Mask:
    """Where a column holds a value: neither null nor NaN."""
    if series.dtype == pl.Float64:
        return ~np.isnan(series.to_numpy())
    return series.is_not_null().to_numpy() if series.null_count() else np.ones(len(series), np.bool_)


def numbers(series: pl.Series) -> NDArray[Any]:
    """A column's values as float64 or int64. What stands for a null is undefined."""
    if series.dtype == pl.Float64:
        return series.to_numpy()
    series = series.cast(pl.Int64) if series.dtype == pl.Datetime else series
    return (
        (series.fill_null(strategy="zero") if series.null_count() else series).to_numpy().astype(np.int64, copy=False)
    )


def encode(series: pl.Series, *, nullable: bool = False) -> Ragged:
    """With `nullable`, a word before each value says whether it is there, and nulls sort first."""
    if series.dtype == pl.List:
        encoded = encode(series.to_physical().to_frame("v").to_struct().struct.json_encode())
    elif series.dtype in (pl.String, pl.Binary):
        array = (series.fill_null("") if series.null_count() else series).rechunk().to_arrow()
        _, ends, data = array.buffers()
        encoded = _of_text(data or b"", np.frombuffer(ends, np.int64, len(array) + 1, 8 * array.offset).copy())
    else:
        encoded = _of_numbers(numbers(series))
    return beside(of_columns(present(series).astype(np.int64)), encoded) if nullable else encoded


def encode_values(values: Sequence[Any], type_name: str) -> Ragged:
    """The same words as `encode`, from plain Python values, none of them null or a list."""
    if type_name == "str":
        texts = [value.encode() for value in values]
        return _of_text(b"".join(texts), np.array([0, *accumulate(map(len, texts))], np.int64))
    if type_name == "datetime":
        values = [(v - _EPOCH) // timedelta(microseconds=1) if isinstance(v, datetime) else v for v in values]
    return _of_numbers(np.array(values, np.float64 if type_name == "float" else np.int64))


def decode(words: Ints, cursor: Ints, type_name: str, *, nullable: bool = False) -> pl.Series:
    """The value that starts at each place in `cursor`, which moves past it. "bytes" is a type too."""
    if nullable:
        there = words[cursor] != 0
        cursor += 1
        return with_nulls(decode(words, cursor, type_name), there)
    if type_name in ("str", "bytes"):
        return _text(words, cursor, type_name)
    dtype = DTYPES[type_name]
    if isinstance(dtype, pl.List):
        stored = pl.Struct({"v": pl.Series(dtype=dtype).to_physical().dtype})
        return _text(words, cursor, "str").str.json_decode(stored).struct.field("v").cast(dtype)
    values = words[cursor]
    cursor += 1
    return (
        pl.Series(_flip_negatives(values).view(np.float64)) if type_name == "float" else pl.Series(values).cast(dtype)
    )


def with_nulls(series: pl.Series, there: Mask) -> pl.Series:
    return series if there.all() else series.zip_with(pl.Series(there), series.clear(1))


def _of_numbers(values: NDArray[Any]) -> Ragged:
    if values.dtype == np.float64:
        values = _flip_negatives((np.where(np.isnan(values), 0.0, values) + 0.0).view(np.int64))  # -0.0 is 0.0
    return of_columns(values)


def _flip_negatives(bits: Ints) -> Ints:
    return bits ^ ((bits >> 63) & ~_SIGN)


def _of_text(data: Any, ends: Ints) -> Ragged:
    words, offsets = empty((ends[-1] - ends[0]) // 7 + len(ends)), empty(len(ends))
    _pack(np.frombuffer(memoryview(data).toreadonly(), np.uint8), ends, words, offsets)
    return Ragged(words[: offsets[-1]], offsets)


def _text(words: Ints, cursor: Ints, type_name: str) -> pl.Series:
    ends = empty(len(cursor) + 1)
    _unpack(words, cursor.copy(), np.empty(0, np.uint8), ends)
    data = np.empty(ends[-1], np.uint8)
    _unpack(words, cursor, data, ends)
    return slices(data, ends).cast(pl.String if type_name == "str" else pl.Binary)


@step
def text_size(word: int) -> int:
    """The bytes that a word of text holds, or `MORE` for seven and another word."""
    return word & 0xFF


@step
def text_byte(word: int, index: int) -> int:
    return ((word ^ _SIGN) >> (56 - 8 * index)) & 0xFF


@brief_kernel
def _pack(data: Bytes, ends: Ints, words: Ints, offsets: Ints) -> None:
    gil = let_go(len(words))
    address, size = np.int64(data.ctypes.data), 0
    for row in range(len(ends) - 1):
        offsets[row] = size
        at, used = ends[row], MORE
        while used == MORE:
            used = min(ends[row + 1] - at, MORE)
            taken = min(used, 7)
            if at + 8 <= len(data):
                word = swap_bytes(peek(address + at)) & (-256 << (56 - 8 * taken))
            else:
                word = 0
                for i in range(taken):
                    word |= np.int64(data[at + i]) << (56 - 8 * i)
            words[size] = (word | used) ^ _SIGN
            size += 1
            at += 7
    offsets[len(ends) - 1] = size
    take_back(gil)


@brief_kernel
def _unpack(words: Ints, cursor: Ints, data: Bytes, ends: Ints) -> None:
    """With no room in `data`, this only measures."""
    gil = let_go(len(cursor))
    size = ends[0] = 0
    for row in range(len(cursor)):
        used = MORE
        while used == MORE:
            word = words[cursor[row]]
            cursor[row] += 1
            used = text_size(word)
            if len(data):
                for i in range(min(used, 7)):
                    data[size + i] = text_byte(word, i)
            size += min(used, 7)
        ends[row + 1] = size
    take_back(gil)
