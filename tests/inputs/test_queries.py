import json

import polars as pl
import pytest

from muntin.errors import InputError
from muntin.inputs import queries, read_queries
from tests.inputs.forms import FORMS, IN_MEMORY, ROWS, text


def read(data, types, **options):
    originals, typed = zip(*read_queries(data, time="ts", types=types, **options), strict=True)
    return pl.concat(originals), pl.concat(typed)


@pytest.mark.parametrize("form", [*FORMS, *IN_MEMORY])
def test_queries_in_any_form_give_the_same_keys_and_times(form, tmp_path):
    original, typed = read(FORMS[form](tmp_path) if form in FORMS else IN_MEMORY[form], {"user": "str", "amount": None})
    assert len(original) == 3
    assert typed.sort("__time").rows() == [
        (user, amount, round(time.timestamp() * 1e6)) for user, *_, amount, time in ROWS
    ]


@pytest.mark.parametrize("held_bytes", [0, 2**20])
@pytest.mark.parametrize("chunk_bytes", [1, 2**20])
def test_a_csv_keeps_every_column_in_order_with_one_type_for_all_its_rows(
    chunk_bytes, held_bytes, tmp_path, monkeypatch
):
    monkeypatch.setattr(queries, "_HELD_BYTES", held_bytes)
    header = " User ,ts,label,score,flag,zip,phone,card,country,note,note,,\n"
    body = "42,1,NA,1,true,12345,+4420,1,NA,,1,x,\n" * 3 + "7,2,1,0.5,False,01234,+331,12345678901234567890,NA,,b,,"
    original, typed = read(text(header + body)(tmp_path), {"user": "str"}, unit="us", chunk_bytes=chunk_bytes)
    assert original[-2:].to_dict(as_series=False) == {
        "user": ["42", "7"],
        "ts": [1, 2],
        "label": [None, 1],
        "score": [1.0, 0.5],
        "flag": [True, False],
        "zip": ["12345", "01234"],
        "phone": ["+4420", "+331"],
        "card": ["1", "12345678901234567890"],
        "country": ["NA", "NA"],
        "note": [None, None],
        "note_11": ["1", "b"],
        "unnamed_12": ["x", None],
    }
    assert original.columns[:3] == ["user", "ts", "label"]
    assert original.dtypes[1:5] == [pl.Int64, pl.Int64, pl.Float64, pl.Boolean]
    assert typed.rows() == [("42", 1)] * 3 + [("7", 2)]


def test_a_frame_comes_out_untouched():
    frame = pl.DataFrame(
        {"TS": [2, 1], "user": ["42", "007"], "label": [float("nan"), 1], "x": [[{"a": 1}], None]}, strict=False
    )
    original, typed = read(frame, {"user": "int"}, unit="us")
    assert original.equals(frame)
    assert typed.rows() == [(42, 2), (7, 1)]


def test_records_keep_fields_that_come_late_or_change_type(tmp_path):
    records = [{"ts": 1, "k": 42, "a": 1, "b": 1}] * 5 + [{"ts": 2, "k": "007", "a": 0.5, "b": "x", "c": {"d": [1]}}]
    path = text("\n".join(map(json.dumps, records)), "q.jsonl")(tmp_path)
    for data, chunk_bytes in ((records, 2**20), (records, 100), (path, 1)):
        original, typed = read(data, {"k": "str"}, unit="us", chunk_bytes=chunk_bytes)
        assert original[-2:].rows() == [(1, "42", 1.0, "1", None), (2, "007", 0.5, "x", {"d": [1]})]
        assert typed[-2:].rows() == [("42", 1), ("007", 2)]


def test_no_queries_give_an_empty_table_with_their_columns(tmp_path):
    assert read(text("k,ts,label\n")(tmp_path), {"k": "int"})[0].columns == ["k", "ts", "label"]
    assert read([], {"k": "int"})[1].schema == {"k": pl.Int64, "__time": pl.Int64}


def test_a_query_may_be_in_the_future_but_not_lack_a_time_or_a_column():
    assert read([{"ts": "2999-01-01"}], {})[1].height == 1
    with pytest.raises(InputError, match="row 2, column 'ts': the time is missing"):
        read([{"ts": "2025-01-01"}, {}], {})
    with pytest.raises(InputError, match="has no column 'user': did you mean 'usr'"):
        read([{"ts": "2025-01-01", "usr": 1}], {"user": "str"})
