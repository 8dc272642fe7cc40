import csv
import io
import json
import random
import subprocess
import sys

import polars as pl
import pytest

from muntin.errors import InputError
from muntin.inputs import Rejects, read_events
from tests.inputs.forms import AMBIGUOUS, CSV, FORMS, FRAME, HEADER, IN_MEMORY, JSON_LINES, LINES, ROWS, SCHEMA, text
from tests.inputs.reading import NOW, rows, shape

PAYMENTS = shape(SCHEMA)
CLEAN = [(*row[:-1], round(row[-1].timestamp() * 1e6)) for row in ROWS]


def in_time_order(found):
    return sorted(found, key=lambda row: row[-1])


@pytest.mark.parametrize("chunk_bytes", [1, 2**20])
@pytest.mark.parametrize("form", FORMS)
def test_a_file_in_any_form_gives_the_clean_rows(form, chunk_bytes, tmp_path):
    assert in_time_order(rows(PAYMENTS, FORMS[form](tmp_path), chunk_bytes=chunk_bytes)) == CLEAN


@pytest.mark.parametrize("form", IN_MEMORY)
def test_a_table_in_memory_gives_the_clean_rows(form):
    assert rows(PAYMENTS, IN_MEMORY[form]) == CLEAN


@pytest.mark.parametrize("form", ["csv", "gzip", "zstd", "parquet"])
def test_a_pipe_on_standard_input_gives_the_clean_rows(form, tmp_path, monkeypatch):
    copy = "import shutil, sys; shutil.copyfileobj(open(sys.argv[1], 'rb'), sys.stdout.buffer)"
    with subprocess.Popen([sys.executable, "-c", copy, FORMS[form](tmp_path)], stdout=subprocess.PIPE) as writer:
        monkeypatch.setattr(sys, "stdin", writer.stdout)
        assert rows(PAYMENTS, "-") == CLEAN


@pytest.mark.parametrize("form", AMBIGUOUS)
def test_an_ambiguous_file_is_refused_with_the_option_that_settles_it(form, tmp_path):
    save, words, options = AMBIGUOUS[form]
    path = save(tmp_path)
    with pytest.raises(InputError) as refusal:
        rows(PAYMENTS, path)
    assert [word for word in [str(path), *words] if word not in str(refusal.value)] == []
    assert rows(shape(SCHEMA, **options), path) == CLEAN


def test_a_point_is_refused_in_a_file_with_a_decimal_comma(tmp_path):
    with pytest.raises(InputError, match=r"line 2, column 'amount': '12\.5' is not a number with decimal=','"):
        rows(shape(SCHEMA, decimal=","), text(CSV)(tmp_path))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("u,shop,1,1,234.5,2025-03-04", "line 6: the row has 6 cells, and the header has 5"),
        ("u,1,2.5,2025-03-04", "line 6: the row has 4 cells"),
        ('u,"shop,1,2.5,2025-03-04', "line 6: a quote is not closed"),
        ("u,shop,1.5,2.5,2025-03-04", "line 6, column 'items': '1.5' is not a whole number"),
        ("u,shop,1,lots,2025-03-04", "line 6, column 'amount': 'lots' is not a number"),
        ("u,shop,1,2.5,", "line 6, column 'ts': the time is missing"),
        ("u,shop,1,2.5,2025-02-30", "line 6, column 'ts': '2025-02-30' is not a real date"),
        ("u,shop,1,2.5,2999-01-01", "line 6, column 'ts': 2999-01-01T00:00:00Z is more than max_skew='5m' ahead"),
    ],
)
@pytest.mark.parametrize("above", ["\n" + LINES[0] + "\n", 'a,"two\nlines",1,1,2025-03-04\n'])
def test_a_bad_row_is_named_by_its_line_in_the_file(above, line, cause, tmp_path):
    path = text(f"Title\n{HEADER}\n{above}{LINES[1]}\n{line}\n{LINES[2]}\n")(tmp_path)
    with pytest.raises(InputError) as refusal:
        rows(PAYMENTS, path, columns=["items", "amount"])
    assert str(refusal.value).startswith(f"{path}, {cause}")


def test_the_first_bad_record_is_the_one_reported(tmp_path):
    path = text(f"{HEADER}\n{LINES[0]}\nu,s,1,1,never\nu,s,x,1,2025-01-01\nu,s\n")(tmp_path)
    with pytest.raises(InputError, match="line 3, column 'ts'"):
        rows(PAYMENTS, path)


@pytest.mark.parametrize("form", ["csv", "json lines", "parquet"])
def test_a_declared_column_that_a_whole_file_lacks_is_an_error_even_if_unused(form, tmp_path):
    with pytest.raises(InputError, match=r"has no column 'shops': did you mean 'shop'\?"):
        rows(shape({"user": str, "shops": str}), FORMS[form](tmp_path), columns=["user"])


@pytest.mark.parametrize("form", ["polars", "pandas", "dicts"])
def test_a_declared_column_that_a_whole_table_lacks_is_an_error(form):
    with pytest.raises(InputError, match="has no column 'shops'"):
        rows(shape({"shops": str}), IN_MEMORY[form])


def test_a_field_that_some_events_lack_is_null(tmp_path):
    events = [{"ts": 1}] * 300 + [{"ts": 2, "tip": None}]
    path = text("\n".join(map(json.dumps, events)), "t.jsonl")(tmp_path)
    tips = shape({"tip": float}, unit="us")
    assert rows(tips, path, chunk_bytes=2000) == rows(tips, events) == [(None, 1)] * 300 + [(None, 2)]
    assert rows(tips, events[:1], whole=False) == [(None, 1)]


def test_two_columns_of_one_name_are_refused(tmp_path):
    with pytest.raises(InputError, match="2 columns are named 'user'"):
        rows(shape({"user": str}), text("User,USER,ts\na,b,2025-01-01")(tmp_path))


def test_nested_fields_are_read_by_path_from_any_table(tmp_path):
    nested = shape({"country": str}, unit="us", fields={"country": "geo.country", "ts": "@timestamp"})
    frame = pl.DataFrame({"geo": [{"country": "NA"}, None], "ts": [1, 2]})
    frame.write_parquet(tmp_path / "t.parquet")
    frame.write_ndjson(tmp_path / "t.jsonl")
    flat = text("geo.country,ts\nNA,1\n,2")(tmp_path)
    for data in (frame, frame.to_pandas(), frame.to_dicts(), tmp_path / "t.parquet", tmp_path / "t.jsonl", flat):
        assert rows(nested, data) == [("NA", 1), (None, 2)]


def test_a_dimension_file_marks_its_deletes_and_a_source_when_events_were_known(tmp_path):
    path = text("id,ts,gone,known\na,1,,5\na,2,TRUE,")(tmp_path)
    assert rows(shape({"id": str}, unit="us", key="id", deleted="gone"), path) == [("a", 1, False), ("a", 2, True)]
    assert rows(shape({"id": str}, unit="us", available="known"), path) == [("a", 1, 5), ("a", 2, 2)]


def test_rejects_take_every_bad_record_as_written_and_the_job_goes_on(tmp_path):
    (tmp_path / "t.csv").write_bytes(CSV.encode() + b'u,\xff,1,1,2025-01-01\nu,"a\nb",x,1,2025-01-01\nu\n')
    (tmp_path / "t.jsonl").write_text('{"ts": "2025-01-01"}{}\n' + JSON_LINES, encoding="utf-8")
    with Rejects(tmp_path / "bad.jsonl") as rejects:
        assert rows(PAYMENTS, [tmp_path / "t.csv", tmp_path / "t.jsonl"], rejects=rejects) == CLEAN * 2
        assert rows(PAYMENTS, [*FRAME.to_dicts(), {"items": "x", "ts": "2025-01-01"}, 5], rejects=rejects) == CLEAN
        assert rows(PAYMENTS, FRAME.with_columns(items=pl.Series([3.0, None, 0.5])), rejects=rejects) == CLEAN[:2]
    written = [json.loads(line) for line in rejects.path.read_text(encoding="utf-8").splitlines()]
    assert rejects.count == len(written)
    assert [(each.get("line") or each["row"], each["column"], each.get("record")) for each in written[:-1]] == [
        (5, None, None),
        (6, "items", 'u,"a\nb",x,1,2025-01-01'),
        (8, None, "u"),
        (1, None, '{"ts": "2025-01-01"}{}'),
        (4, "items", {"items": "x", "ts": "2025-01-01"}),
        (5, None, 5),
    ]
    assert written[0]["record_base64"] == "dSz/LDEsMSwyMDI1LTAxLTAx"
    assert (written[-1]["row"], written[-1]["record"]["items"], written[-1]["format"]) == (3, 0.5, 1)


def test_rejects_never_replace_another_file(tmp_path):
    path = text(CSV)(tmp_path)
    with pytest.raises(InputError, match="does not hold rejects"):
        Rejects(path)
    assert rows(PAYMENTS, path) == CLEAN


@pytest.mark.parametrize("form", ["gzip", "zstd", "parquet"])
def test_a_file_that_was_cut_short_is_an_error_even_with_rejects(form, tmp_path):
    path = FORMS[form](tmp_path)
    path.write_bytes(path.read_bytes()[:-9])
    with Rejects(tmp_path / "bad.jsonl") as rejects, pytest.raises(InputError, match=f"{path.name} cannot be read"):
        rows(PAYMENTS, path, rejects=rejects)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "", "is empty"),
        ("t.json", '{\n"ts": 1}', "line 1: this is one JSON object"),
        ("t.json", '[\n{"ts": "2025-03-04"},\n7]', "item 2: not one JSON object"),
        ("t.json", '[\n{"ts": "2025-03-04"},', "cannot be read: .*truncated"),
        ("other.csv", None, "no such file"),
        ("*.csv", None, "no file matches"),
    ],
)
def test_what_is_not_a_table_is_refused_plainly(name, content, cause, tmp_path):
    if content is not None:
        text(content, name)(tmp_path)
    with pytest.raises(InputError, match=cause):
        rows(PAYMENTS, tmp_path / name)


def test_a_file_named_twice_is_read_once(tmp_path):
    assert rows(PAYMENTS, [text(CSV)(tmp_path), tmp_path / "*.csv"]) == CLEAN


@pytest.mark.parametrize("suffix", ["csv", "ndjson", "parquet"])
def test_a_large_file_comes_in_bounded_chunks_in_order(suffix, tmp_path):
    frame = pl.DataFrame({"ts": range(20_000)})
    getattr(frame, f"write_{suffix}")(tmp_path / f"t.{suffix}")
    chunks = list(read_events(shape({}, unit="us"), tmp_path / f"t.{suffix}", now=NOW, chunk_bytes=2**15))
    assert max(map(len, chunks)) < 8_000
    assert pl.concat(chunks).to_series().to_list() == list(range(20_000))


def test_awkward_text_comes_back_as_written_wherever_a_block_ends(tmp_path):
    generator = random.Random(7)
    for _ in range(40):
        pieces = generator.sample(["a", ",", '"', "\n", " ", "é", "x^", ";", "NA", "#"], 3)
        cells = [["".join(generator.choices(pieces, k=generator.randrange(4))) for _ in "ab"] for _ in range(12)]
        written = io.StringIO()
        csv.writer(written).writerows([("a", "ts", "b"), *((a, time, b) for time, (a, b) in enumerate(cells))])
        path = text(written.getvalue())(tmp_path)
        found = rows(shape({"a": str, "b": str}, unit="us"), path, chunk_bytes=generator.choice([1, 30, 9999]))
        assert found == [(a or None, b or None, time) for time, (a, b) in enumerate(cells)]
