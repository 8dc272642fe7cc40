import json
import random
from datetime import UTC, datetime

import polars as pl
import pytest

from muntin.columns import TIME
from muntin.inputs import decode_lines
from tests.inputs.reading import NOW, decode, shape

EVENTS = shape({"user": str, "n": int, "amount": float}, unit="us")

BAD = {
    b'{"user": "\xff", "ts": 1}': "not valid UTF-8",
    b'{"unread": "\xff", "ts": 1}': "not valid UTF-8",
    b'{"user": "\\ud800", "ts": 1}': "not one JSON object",
    b'{"amount": "12.5", "ts": 1}': "column 'amount': expected a number, not the text '12.5'",
    b'{"user": {"id": 1}, "ts": 1}': "column 'user': expected text, not an object",
    b'{"user": 7, "ts": 1}': "column 'user': expected text, not 7",
    b'{"n": true, "ts": 1}': "column 'n': expected a whole number, not True",
    b'{"n": 1.5, "ts": 1}': "column 'n': 1.5 is not a whole number",
    b'{"n": 9223372036854775808, "ts": 1}': "64-bit",
    b'{"n": 9007199254740993.0, "ts": 1}': "too large to tell",
    b'{"amount": 1e400, "ts": 1}': "column 'amount'",
    b'{"ts": 1}{"ts": 2}': "not one JSON object: trailing characters",
    b'{"ts": 1}\n{"ts": 2}': "not one JSON object: trailing characters",
    b'{"ts": ': "not one JSON object",
    b'[{"ts": 1}]': "not one JSON object",
    b"null": "not one JSON object",
    b"": "the record is empty",
    None: "tombstone",
    b"{}": "column 'ts': the time is missing",
    b'{"ts": "soon"}': "column 'ts': 'soon' is not an ISO 8601 time",
    b'{"ts": 99999999999999999999999}': "outside the years",
    b'{"ts": 4000000000000000}': "max_skew",
}
GOOD = [json.dumps({"user": f"u{n}", "n": n, "amount": n / 4, "ts": n}).encode() for n in range(20_000)]


@pytest.mark.parametrize("message", BAD)
def test_one_bad_message_among_20000_costs_only_itself(message):
    frame, rows, bad = decode(EVENTS, [*GOOD[:12_345], message, *GOOD[12_346:]])
    assert [index for index, _ in bad] == [12_345]
    assert BAD[message] in bad[0][1]
    assert (
        frame["n"].to_list() == frame["__time"].to_list() == rows.tolist() == [*range(12_345), *range(12_346, 20_000)]
    )
    assert decode(EVENTS, [message]).bad == [(0, bad[0][1])]


def test_a_value_in_another_form_far_into_a_batch_changes_no_other():
    odd = {5000: b'{"n": 5000.0, "ts": 5000}', 8192: b'{"n": 8192, "ts": "1970-01-01T00:00:00.008192Z"}'}
    iso = {n: b'{"n": %d, "ts": "1970-01-01T00:00:00.%06dZ"}' % (n, n) for n in range(4096, 8192)}
    for changed in (odd, iso):
        decoded = decode(EVENTS, [changed.get(n, message) for n, message in enumerate(GOOD)])
        assert not decoded.bad
        assert decoded.frame["n"].to_list() == decoded.frame[TIME].to_list() == list(range(len(GOOD)))


def test_halves_of_two_messages_do_not_make_a_whole():
    assert [index for index, _ in decode(EVENTS, [b'{"ts":', b"1}", b'{"ts":1}{"ts":2}']).bad] == [0, 1, 2]


def test_damaged_messages_are_each_a_row_or_a_fault_whatever_the_batch():
    generator = random.Random(3)
    messages = [bytearray(message) for message in GOOD[:400]]
    for message in messages:
        message[generator.randrange(len(message))] = generator.choice(b'0.e-"{}[\\\n\xc3 ')
    frame, rows, bad = decode(EVENTS, list(map(bytes, messages)))
    alone = [decode(EVENTS, [bytes(message)]) for message in messages]
    assert frame.rows() == [row for each in alone for row in each.frame.rows()]
    assert bad == [(index, cause) for index, each in enumerate(alone) for _, cause in each.bad]
    assert sorted([*rows, *(index for index, _ in bad)]) == list(range(400))
    assert min(len(rows), len(bad)) > 50


def test_json_as_producers_write_it_is_good():
    messages = [
        json.dumps({"user": "é\n", "n": 2**53 + 1, "amount": 1, "ts": 1}, indent=2).encode(),
        {"n": 3.0, "amount": float("nan"), "ts": "1970-01-01T00:00:00.000002Z", "new": {"field": [1]}},
        {"user": "NaN", "n": None, "ts": "3"},
    ]
    assert decode(EVENTS, messages).frame.rows() == [
        ("é\n", 2**53 + 1, 1.0, 1),
        (None, 3, None, 2),
        ("NaN", None, None, 3),
    ]


def test_lists_and_datetimes_are_checked_item_by_item():
    lists = shape({"n": list[int], "tags": list[str], "due": datetime}, unit="s")
    frame, _, bad = decode(
        lists, [{"n": [1, 2.0], "tags": [], "due": 60, "ts": 0}, {"n": [1.5], "ts": 0}, {"tags": [1], "ts": 0}]
    )
    assert frame.rows() == [([1, 2], [], datetime(1970, 1, 1, 0, 1, tzinfo=UTC), 0)]
    assert [cause.split(":")[0] for _, cause in bad] == ["column 'n'", "column 'tags'"]


@pytest.mark.parametrize("values", [[[1, 2], None, [], [None, 3], None], [None], [[]], [None, None], [[1]]])
def test_lists_keep_their_items_and_their_nulls(values):
    frame = decode(shape({"n": list[int]}, unit="s"), [{"n": each, "ts": 0} for each in values]).frame
    assert (frame["n"].to_list(), frame["n"].dtype) == (values, pl.List(pl.Int64))


def test_only_the_columns_asked_for_and_the_id_are_decoded():
    with_id = shape({"id": int, "user": str, "amount": float}, unit="us", id="id")
    frame = decode(with_id, [{"id": 1, "user": "a", "amount": "?", "ts": 1}], columns=["user"]).frame
    assert frame.to_dicts() == [{"id": 1, "user": "a", "__time": 1}]


def test_nested_fields_are_read_by_path():
    fields = {"city": "geo.at.city", "country": "geo.country", "ts": "meta.ts"}
    nested = shape({"city": str, "country": str, "a.b": int}, unit="us", fields=fields)
    meta = {"meta": {"ts": 1}}
    messages = [
        {"geo": {"at": {"city": "Oslo"}, "country": "NO"}, "a.b": 1},
        {"geo": {"at": None}},
        {},
        {"geo": "Oslo"},
    ]
    frame, _, bad = decode(nested, [message | meta for message in messages])
    assert frame.rows() == [("Oslo", "NO", 1, 1), (None, None, None, 1), (None, None, None, 1)]
    assert bad == [(3, "the field 'geo' is not an object")]


def test_the_key_and_the_time_can_come_from_the_kafka_record():
    keyed = shape({"user": int, "n": int}, fields={"user": "@key", "ts": "@timestamp"})
    messages = [b"?", {"n": 1}, {"n": 2}, {"n": 3}, {"n": 4}]
    frame, rows, bad = decode(keyed, messages, keys=[b"0", b"42", None, b"\xff", b"7"], timestamps=[1, 2, 3, 4, -1])
    assert (frame.rows(), rows.tolist()) == ([(42, 1, 2_000), (None, 2, 3_000)], [1, 2])
    assert [cause.split(":")[0] for _, cause in bad] == ["not one JSON object", "column 'user'", "column 'ts'"]


def test_a_field_can_come_from_a_json_key():
    keyed = shape({"user": str}, unit="us", fields={"user": "@key.id"})
    frame, _, bad = decode(keyed, [{"ts": 1}] * 2, keys=[b'{"id": "007"}', b"007"], timestamps=[0, 0])
    assert frame.rows() == [("007", 1)]
    assert bad == [(1, "column 'user': the record's key b'007' is not a JSON object")]


def test_a_tombstone_deletes_a_dimensions_key_at_the_records_time():
    shops = shape({"id": int, "city": str}, unit="us", key="id")
    messages = [{"id": 1, "city": "Oslo", "ts": 5}, None, None, None, None, {"id": 1, "city": 5, "ts": 6}]
    frame, _, bad = decode(shops, messages, keys=[b"1", b"1", b'{"id": 2}', None, b"x", b"1"], timestamps=[9] * 6)
    assert frame.rows() == [(1, "Oslo", 5, False), (1, None, 9_000, True), (2, None, 9_000, True)]
    assert [index for index, _ in bad] == [3, 4, 5]


@pytest.mark.parametrize("wrap", [lambda change: change, lambda change: {"schema": {}, "payload": change}])
@pytest.mark.parametrize(("time", "fields"), [("updated", {}), ("ts", {"ts": "source.ts_ms"})])
def test_debezium_changes_become_versions_and_deletes(time, fields, wrap):
    shops = shape({"id": int, "city": str}, time=time, unit="ms", key="id", envelope="debezium", fields=fields)
    old, new = {"id": 1, "city": "Oslo", "updated": 1}, {"id": 1, "city": None, "updated": 2}

    def change(op, before, after, at):
        return wrap({"op": op, "before": before, "after": after, "source": {"ts_ms": at}, "ts_ms": at + 50})

    messages = [
        change("r", None, old, 1),
        change("u", old, new, 2),
        change("d", new, None, 3),
        None,
        change("t", None, None, 4),
        old,
    ]
    frame, rows, bad = decode(shops, messages, keys=[b'{"id": 1}'] * 6, timestamps=[99] * 6)
    assert frame.rows() == [(1, "Oslo", 1_000, False), (1, None, 2_000, False), (1, None, 3_000, True)]
    assert (rows.tolist(), [index for index, _ in bad]) == ([0, 1, 2], [4, 5])


def test_lines_of_a_request_are_counted_with_the_blank_ones():
    frame, rows, bad = decode_lines(EVENTS, b'\xef\xbb\xbf{"ts": 1}\r\n\r\n{"ts": 2} {"ts": 3}\n{"ts": 4}', now=NOW)
    assert (frame["__time"].to_list(), rows.tolist(), [index for index, _ in bad]) == ([1, 4], [0, 3], [2])
