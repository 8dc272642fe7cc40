"""From whatever users pass as a table to its pieces: paths, globs, folders, standard input, frames and lists."""

import glob
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import polars as pl
from xopen import xopen

from muntin.errors import InputError, MuntinError
from muntin.inputs.csv_files import csv_pieces
from muntin.inputs.json_files import ARRAY_START, json_pieces
from muntin.inputs.pieces import Piece
from muntin.inputs.shape import Shape
from muntin.inputs.tables import Unseen, as_frame, dict_pieces, frame_pieces
from muntin.inputs.text import Lines

CHUNK_BYTES = 64 * 2**20

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_NOT_DATA = (".", "_SUCCESS", "_temporary", "_metadata", "_common_metadata", "_started_", "_committed_")
"""What Spark and Hive leave beside a table's files."""


class File(NamedTuple):
    path: str
    folders: dict[str, str | None]
    """The columns that partition folders such as `day=2025-03-04/` give, as text."""


def read_pieces(
    shape: Shape, data: Any, names: Sequence[str] | None, *, whole: bool = True, chunk_bytes: int = CHUNK_BYTES
) -> Iterator[Piece]:
    """The named columns of a table, or all of them."""
    if files := list_files(data):
        unseen = Unseen(shape)
        for file in files:
            yield from _file_pieces(shape, file, names, unseen, chunk_bytes)
        unseen.check(files[0].path if len(files) == 1 else f"{files[0].path} (with {len(files) - 1} more)")
    elif (frame := as_frame(shape, data, names is None)) is not None:
        yield from frame_pieces(shape, frame, names, f"the {shape.name} frame", chunk_bytes)
    elif isinstance(data, Iterable) and not isinstance(data, Mapping | bytes):
        yield from dict_pieces(shape, data, names, whole, chunk_bytes)
    else:
        raise InputError(
            f"{shape.name} cannot be read from a {type(data).__name__}: "
            "give a path, a glob, a Polars, pandas or Arrow table, or a list of dicts"
        )


def listed(data: Any) -> Any:
    """Paths may come from `Path.glob`, and must be gone through more than once."""
    return list(data) if isinstance(data, Generator | map | set) else data


def list_files(data: Any) -> list[File]:
    """The files that a path, folder, glob or list of them names, each once. Empty if `data` is none of those."""
    given = data if isinstance(data, list | tuple) else [data]
    if given and all(isinstance(each, File) for each in given):
        return list(given)
    if not all(isinstance(each, str | os.PathLike) for each in given):
        return []
    files = {Path(file.path).resolve(): file for each in given for file in _expand(os.fspath(each))}
    return list(files.values())


def _expand(pattern: str) -> list[File]:
    root = Path(pattern).expanduser()
    if pattern == "-" or (root.exists() and not root.is_dir()):
        return [File(str(root), {})]
    if root.is_dir() and pattern:
        matches = [root]
    else:
        matches = [Path(match) for match in glob.glob(str(root), recursive=True) if pattern]  # noqa: PTH207
        while not root.is_dir():
            root = root.parent
    paths = {path for match in matches for path in (match.rglob("*") if match.is_dir() else [match]) if path.is_file()}
    files = []
    for path in sorted(paths):
        parts = path.relative_to(root).parts
        if "_delta_log" in parts:
            raise InputError(f"{pattern!r} is a Delta table, whose files repeat rows: pass polars.scan_delta() of it")
        if not any(part.startswith(_NOT_DATA) for part in parts):
            pairs = (map(unquote, part.split("=", 1)) for part in parts[:-1] if "=" in part)
            files.append(File(str(path), {k: None if v == "__HIVE_DEFAULT_PARTITION__" else v for k, v in pairs}))
    if not files:
        raise InputError(
            f"{pattern!r}: no file matches" if matches or glob.has_magic(pattern) else f"{pattern!r}: no such file"
        )
    return files


def _file_pieces(
    shape: Shape, file: File, names: Sequence[str] | None, unseen: Unseen, chunk_bytes: int
) -> Iterator[Piece]:
    origin = "standard input" if file.path == "-" else file.path
    with _reading(origin), _open(file.path) as stream:
        suffixes = {suffix.lower() for suffix in Path(file.path).suffixes[-2:]}
        if stream.peek(4).startswith(b"PAR1") or Path(file.path).suffix == ".parquet":
            with _seekable(file.path, stream) as path:
                table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
                lacking = [name for name in file.folders if name not in table.collect_schema()]
                table = table.with_columns(pl.lit(file.folders[name], pl.String).alias(name) for name in lacking)
                for piece in frame_pieces(shape, table, names, origin, chunk_bytes):
                    yield replace(piece, untyped=lacking)
            return
        lines = Lines(stream, origin, shape)
        start = lines.block(2**10)
        lines.put_back(start)
        array = bool(ARRAY_START.match(start))
        if array or suffixes & _JSON_SUFFIXES or start.lstrip().startswith(b"{"):
            unseen.names = [name for name in unseen.names if name not in file.folders]
            for piece in json_pieces(shape, lines, names, unseen, chunk_bytes, array):
                lacking = [name for name in file.folders if all(each is None for each in piece.columns.get(name, ()))]
                piece.columns |= {
                    name: pl.Series([file.folders[name]] * len(piece.places), dtype=pl.String) for name in lacking
                }
                yield replace(piece, untyped=lacking)
        else:
            yield from csv_pieces(shape, lines, names, file.folders, chunk_bytes)


@contextmanager
def _open(path: str) -> Iterator[io.BufferedReader]:
    """The file's bytes, decompressed."""
    with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as raw:
        stream: Any = xopen(raw, "rb", threads=0)
        with stream:
            yield stream if hasattr(stream, "peek") else io.BufferedReader(stream)


@contextmanager
def _seekable(path: str, stream: IO[bytes]) -> Iterator[str]:
    """Parquet is read from its end, so a pipe or a compressed file is first copied to disk."""
    if path != "-" and Path(path).is_file() and isinstance(getattr(stream, "raw", None), io.FileIO):
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="muntin-") as copy:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        yield copy.name


@contextmanager
def _reading(origin: str) -> Iterator[None]:
    """Each decompressor and decoder has errors of its own for a damaged file, and Polars may panic on one."""
    try:
        yield
    except (MuntinError, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{origin} cannot be read: {cause}") from error
