"""Write a table so that the file is whole or absent, and never in the place of an input."""

import glob
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from muntin.errors import InputError


def _text_keys(table: pl.LazyFrame) -> pl.LazyFrame:
    """JSON has only text for the keys of a map."""
    entry = pl.element().struct.with_fields(pl.field("key").cast(pl.String))
    return table.with_columns(
        pl.nth(place).map.entries().list.eval(entry).list.to_map()
        for place, kind in enumerate(table.collect_schema().dtypes())
        if isinstance(kind, pl.Map)
    )


def _flat(table: pl.LazyFrame) -> pl.LazyFrame:
    """A cell of CSV holds a list, struct or map as JSON."""
    return _text_keys(table).with_columns(
        pl.when(pl.nth(place).is_not_null())
        .then(pl.struct(v=pl.nth(place)).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}"))
        .alias(name)
        for place, (name, kind) in enumerate(table.collect_schema().items())
        if kind.is_nested()
    )


_SINKS: dict[str, Callable[[pl.LazyFrame, Path], object]] = {
    ".parquet": lambda table, path: table.sink_parquet(path, sync_on_close="data"),
    ".csv": lambda table, path: _flat(table).sink_csv(path, sync_on_close="data"),
    ".tsv": lambda table, path: _flat(table).sink_csv(path, separator="\t", sync_on_close="data"),
    ".jsonl": lambda table, path: _text_keys(table).sink_ndjson(path, sync_on_close="data"),
    ".ndjson": lambda table, path: _text_keys(table).sink_ndjson(path, sync_on_close="data"),
}


def check_table_path(out: Path, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse, before any work is done, a path that cannot be written, or that this or the next run would read."""
    if out.suffix.lower() not in _SINKS:
        raise InputError(f"cannot tell which format to write {out} in: end its name with {', '.join(_SINKS)}")
    target = out.expanduser().resolve()
    if target.is_dir():
        raise InputError(f"{out} is a folder: name a file to write")
    for given in inputs:
        path = Path(given).expanduser()
        matches = [path, *map(Path, glob.glob(str(path), recursive=True))]  # noqa: PTH207
        if any(target.is_relative_to(each.resolve()) for each in matches) or target.match(str(path.resolve())):
            raise InputError(f"{out} is, or would become, part of the input {given}: write somewhere else")


def write_table(frames: Iterable[pl.DataFrame], out: Path) -> int:
    """Stream one or more frames into the format that the name ends in. Returns the number of rows."""
    check_table_path(out)
    frames = iter(frames)
    first = next(frames)
    rows = 0

    def source(*_: object) -> Iterator[pl.DataFrame]:
        nonlocal rows
        for frame in chain([first], frames):
            rows += frame.height
            yield frame

    target = out.expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".muntin-") as folder:
        draft = Path(folder, target.name)
        try:
            _SINKS[out.suffix.lower()](register_io_source(source, schema=first.schema), draft)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"cannot write {out}: {error}") from None
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    return rows
