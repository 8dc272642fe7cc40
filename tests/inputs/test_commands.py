"""Every form of file, from the command line and from `simulate`, to the features that come out."""

import json
import subprocess
import sys

import polars as pl
import pytest

import muntin as mt
from muntin.cli import main
from muntin.planner import load
from tests.inputs.forms import AMBIGUOUS, CSV, FORMS, IN_MEMORY, text

DECLARATION = """
import muntin as mt

payments = mt.Source(
    "payments", schema={{"user": str, "shop": str, "items": int, "amount": float}}, time="ts", **{options}
)
user = payments.by("user").aggregate(items=mt.sum("items").over("30d"), spend=mt.sum("amount").over("30d"))
pipeline = mt.Pipeline("forms", [user])
"""
QUERIES = (
    "user,ts\n007,2025-03-13T09:05:00Z\n007,2025-03-13T09:05:00.000001Z\nNA,2025-03-04T11:30:15.251Z\n7,2025-03-14"
)
EXPECTED = [("007", 3, 12.5), ("007", 1203, 12.5), ("NA", 0, 1234.75), ("7", 0, 0.0)]


def arguments(folder, events, queries=None, **options):
    (folder / "features.py").write_text(DECLARATION.format(options=options))
    (folder / "asked").mkdir(exist_ok=True)
    queries = queries or text(QUERIES, "asked/queries.txt")(folder)
    files = ["--events", f"payments={events}", "--queries", queries, "--out", folder / "out.parquet"]
    return ["simulate", *map(str, [folder / "features.py", *files])]


def status(words):
    with pytest.raises(SystemExit) as end:
        main(words)
    return end.value.code or 0


def features(table):
    frame = table if isinstance(table, pl.DataFrame) else pl.read_parquet(table / "out.parquet")
    return frame.select(pl.col("user").cast(pl.String), "items_30d", "spend_30d").rows()


@pytest.mark.parametrize("form", FORMS)
def test_events_and_queries_in_any_form_give_the_clean_features(form, tmp_path):
    events = FORMS[form](tmp_path)
    assert status(arguments(tmp_path, events)) == 0
    assert features(tmp_path) == EXPECTED
    at_their_own_times = mt.simulate(load(tmp_path / "features.py"), {"payments": events}, events)
    assert sorted(features(at_their_own_times)) == [("007", 0, 0.0), ("007", 3, 12.5), ("NA", 0, 0.0)]


@pytest.mark.parametrize("form", IN_MEMORY)
def test_any_table_in_memory_gives_the_clean_features_from_the_store(form, tmp_path):
    arguments(tmp_path, "")
    with mt.open(load(tmp_path / "features.py"), tmp_path / "state") as store:
        store.ingest("payments", IN_MEMORY[form])
        assert store.get([{"user": "007"}], at="2025-03-14") == [{"items_30d": 1203, "spend_30d": 12.5}]


@pytest.mark.parametrize("form", AMBIGUOUS)
def test_an_ambiguous_file_stops_the_command_until_its_option_is_set(form, tmp_path, capsys):
    save, words, options = AMBIGUOUS[form]
    events = save(tmp_path)
    assert status(arguments(tmp_path, events)) == 1
    message = capsys.readouterr().err
    assert [word for word in [str(events), *words] if word not in message] == []
    assert not (tmp_path / "out.parquet").exists()
    queries = tmp_path / "queries.parquet"
    pl.read_csv(QUERIES.encode(), infer_schema=False).write_parquet(queries)
    assert status(arguments(tmp_path, events, queries, **options)) == 0
    assert features(tmp_path) == EXPECTED


def test_a_bad_row_on_standard_input_goes_to_the_rejects(tmp_path):
    command = [sys.executable, "-m", "muntin", *arguments(tmp_path, "-"), "--rejects", tmp_path / "bad.jsonl"]
    done = subprocess.run(command, input=f"{CSV}007,x,many,1,2025-03-05\n".encode(), capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert features(tmp_path) == EXPECTED
    rejected = json.loads((tmp_path / "bad.jsonl").read_text())
    assert (rejected["file"], rejected["line"], rejected["column"]) == ("standard input", 5, "items")
