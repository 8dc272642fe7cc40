import random
from datetime import UTC, datetime

import mmh3
import numpy as np
import polars as pl
import pytest
from aiokafka.partitioner import murmur2

from muntin.columns import DTYPES
from muntin.state.keys import Keys, in_order
from muntin.state.words import hashing
from muntin.state.words.encoding import decode, encode

TEXTS = [
    "",
    "\0",
    "a",
    "a\0",
    "ab",
    "abcdefg",
    "abcdefg\0",
    "abcdefgh",
    "abcdefghijklmn",
    "z" * 1000,
    "é",
    "日本語",
    "🙂",
]
INTS = [-(2**63), -(10**18), -10, -1, 0, 9, 10, 2**53 + 1, 10**18, 2**63 - 1]
IN_ORDER = {
    "str": TEXTS,
    "int": INTS,
    "float": [float("-inf"), -1e300, -1.5, -5e-324, 0.0, 5e-324, 2.5, float("inf")],
    "bool": [False, True],
    "datetime": [datetime(1901, 1, 1, tzinfo=UTC), datetime(2025, 5, 1, 0, 0, 0, 1, tzinfo=UTC)],
}


def rows_of(ragged):
    return [ragged.row(row).tolist() for row in range(len(ragged))]


@pytest.mark.parametrize("type_name", IN_ORDER)
def test_encoded_values_sort_as_the_values_do_and_come_back(type_name):
    series = pl.Series([None, *IN_ORDER[type_name]], dtype=DTYPES[type_name])
    encoded = encode(series, nullable=True)
    assert all(a < b for a, b in zip(rows_of(encoded), rows_of(encoded)[1:], strict=False))
    assert decode(encoded.words, encoded.starts.copy(), type_name, nullable=True).equals(series, check_dtypes=True)


@pytest.mark.parametrize("type_name", ["str", "int", "bool", "datetime"])
def test_lists_come_back(type_name):
    series = pl.Series([[], IN_ORDER[type_name], None, [None]], dtype=DTYPES[f"list[{type_name}]"])
    encoded = encode(series, nullable=True)
    assert (
        decode(encoded.words, encoded.starts.copy(), f"list[{type_name}]", nullable=True).to_list() == series.to_list()
    )


@pytest.mark.parametrize("type_name", IN_ORDER)
def test_a_key_from_python_is_the_key_from_a_frame(type_name):
    values = IN_ORDER[type_name]
    plain = Keys.from_rows([(value,) for value in values], [type_name])
    assert rows_of(plain.rows) == rows_of(Keys.from_frame(pl.DataFrame([pl.Series(values)]), [type_name]).rows)


def test_hashes_are_mmh3s():
    keys = Keys.from_rows([("x" * size,) for size in range(60)], ["str"])
    assert keys.hashes.tolist() == [mmh3.hash64(keys.rows.row(row).tobytes(), hashing.SEED)[0] for row in range(60)]


@pytest.mark.parametrize(("type_name", "values"), [("str", TEXTS), ("int", INTS)])
def test_partitions_are_kafkas(type_name, values):
    expected = [(murmur2(str(value).encode()) & 0x7FFFFFFF) % 1009 for value in values]
    assert Keys.from_rows([(value,) for value in values], [type_name]).partitions(1009).tolist() == expected


def test_keys_with_one_hash_are_still_told_apart():
    keys = Keys.from_rows([("a",), ("b",), ("a",), ("c",)], ["str"])
    keys.hashes[:] = 7
    ids, distinct = keys.distinct()
    assert distinct.to_frame(["k"], ["str"])["k"][ids].to_list() == ["a", "b", "a", "c"]
    assert len(distinct) == 3
    assert keys.among(keys.take(np.array([1, 0]))).tolist() == [1, 0, 1, -1]


@pytest.mark.parametrize("size", [0, 1, 50, 5000])
def test_rows_are_ordered_by_entity_then_time_then_arrival(size):
    rng = random.Random(size)
    entities, times = [rng.randrange(-1, 4) for _ in range(size)], [rng.randrange(99) for _ in range(size)]
    order, bounds = in_order(np.array(entities, np.int64), 4, np.array(times, np.int64))
    assert order.tolist() == sorted((i for i in range(size) if entities[i] >= 0), key=lambda i: (entities[i], times[i]))
    assert np.diff(bounds).tolist() == [entities.count(entity) for entity in range(4)]
