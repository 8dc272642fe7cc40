import json

import polars as pl
import pytest

from muntin import InputError
from muntin.replay.files import check_table_path, write_table

NESTED = pl.DataFrame(
    {
        "list": [["a,b"], None],
        "struct": [{"x": 1}, None],
        "map": pl.Series([{7: 1.5}, None], dtype=pl.Map(pl.Int64, pl.Float64)),
    }
)
AS_JSON = {"list": ["a,b"], "struct": {"x": 1}, "map": {"7": 1.5}}


def test_lists_structs_and_maps_reach_every_format(tmp_path):
    for name in ("out.parquet", "out.csv", "out.jsonl"):
        assert write_table(NESTED.iter_slices(1), tmp_path / name) == 2
    assert pl.read_parquet(tmp_path / "out.parquet").to_dicts() == NESTED.to_dicts()
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0]) == AS_JSON
    full, empty = pl.read_csv(tmp_path / "out.csv").to_dicts()
    assert {name: json.loads(cell) for name, cell in full.items()} == AS_JSON
    assert set(empty.values()) == {None}


def test_a_failure_half_way_leaves_the_earlier_file_and_nothing_else(tmp_path):
    def frames():
        yield NESTED
        raise InputError("half way")

    out = tmp_path / "out.csv"
    out.write_text("earlier")
    with pytest.raises(InputError, match="half way"):
        write_table(frames(), out)
    assert (out.read_text(), list(tmp_path.iterdir())) == ("earlier", [out])


@pytest.mark.parametrize(
    ("out", "given"),
    [
        ("data/a.csv", "data/../data/a.csv"),
        ("link.csv", "data/a.csv"),
        ("data/a.csv", "*.csv"),
        ("data/new.csv", "data/*.csv"),
        ("data/new.csv", "data"),
    ],
)
def test_an_output_is_never_an_input(tmp_path, monkeypatch, out, given):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.csv").touch()
    (tmp_path / "link.csv").symlink_to("data/a.csv")
    with pytest.raises(InputError, match="part of the input"):
        check_table_path(tmp_path / out, [given])
    check_table_path(tmp_path / "other.parquet", [given])
