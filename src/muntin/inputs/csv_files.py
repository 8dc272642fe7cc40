"""CSV and TSV. Polars splits a block whose rows are all regular; the standard library splits any other."""

import csv
import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain

import numpy as np
import polars as pl

from muntin.errors import InputError
from muntin.inputs.limits import EVENT_BYTES, EVENT_TOO_LARGE
from muntin.inputs.pieces import Fault, Piece, absent, find_column, fold
from muntin.inputs.shape import Shape
from muntin.inputs.text import ENCODING_HINT, Lines, count, has_long_line

TITLE_LINES = 100
"""How far down a file the header may be."""

_DELIMITERS = "\t;|,"
_BLOCK_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    spaced: bool
    """Whether a space follows each delimiter."""

    @property
    def least(self) -> int:
        """The fewest cells in a row: unnamed columns at the end may be left off."""
        return max(position + 1 for position, name in enumerate(self.names) if name.strip())


def csv_pieces(
    shape: Shape, lines: Lines, names: Sequence[str] | None, folders: dict[str, str | None], chunk_bytes: int
) -> Iterator[Piece]:
    """The named columns as text, or all of them. `folders` are the values that the file's path gives."""
    csv.field_size_limit(max(csv.field_size_limit(), EVENT_BYTES))
    header = _header(shape, lines, folders)
    positions = _positions(shape, header, names, folders, lines.origin)
    while True:
        first = lines.taken + 1
        block = lines.block(min(chunk_bytes, _BLOCK_BYTES))
        frame, piece = _regular(block, header, first, lines) or _irregular(block, header, first, lines)
        if frame.to_series().has_nulls():
            filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
            frame, piece.places = frame.filter(filled), piece.places[filled.to_numpy()]
        piece.origin = lines.origin
        piece.columns = {name: frame.to_series(position) for name, position in positions.items()}
        for name, value in folders.items():
            piece.columns.setdefault(name, pl.repeat(value, len(frame), dtype=pl.String, eager=True))
        piece.untyped = piece.columns.keys()
        yield piece
        if not (more := lines.block(0)):
            return
        lines.put_back(more)


def _header(shape: Shape, lines: Lines, folders: Collection[str]) -> Header:
    """The first line that has the declared columns. What is above it is a title."""
    wanted = [{fold(name), fold(".".join(shape.path(name)))} for name in shape.types if name not in folders]
    block = lines.block(2**16)
    if not block.strip():
        raise InputError(f"{lines.origin} is empty: it has no header")
    top = block.split(b"\n", TITLE_LINES)[:-1]
    if len(top[0]) > EVENT_BYTES:
        raise InputError(f"{lines.origin}, line 1: {EVENT_TOO_LARGE}")
    headers, scores = [], []
    for line in top:
        headers.append(_split(line.decode(errors="replace"), shape.delimiter))
        cells = set(map(fold, headers[-1].names))
        scores.append(sum(not cells.isdisjoint(names) for names in wanted))
        if scores[-1] == len(wanted):
            break
    best = scores.index(max(scores))
    if not scores[best]:
        if b"\0" in block:
            raise InputError(f"{lines.origin}, line 1: this is not Parquet, nor UTF-8 text; {ENCODING_HINT}")
        raise InputError(
            f"{lines.origin}, line 1: found no header with the columns {', '.join(shape.types)}; "
            "if there is one, name its separator with delimiter="
        )
    if scores[best] < len(wanted) and "\ufffd" in "".join(headers[best].names):
        raise InputError(f"{lines.origin}, line {best + 1}: the header is not UTF-8 text; {ENCODING_HINT}")
    lines.put_back(block[sum(len(line) + 1 for line in top[: best + 1]) :])
    return headers[best]


def _split(line: str, delimiter: str | None) -> Header:
    if delimiter is None:
        sniffer = csv.Sniffer()
        sniffer.preferred = list(_DELIMITERS)
        delimiter = ","
        with suppress(csv.Error):  # a line of one cell has no delimiter
            delimiter = sniffer.sniff(line[:1000].replace('"', "").replace("'", ""), _DELIMITERS).delimiter
    spaced = line.count(delimiter) == line.count(delimiter + " ") > 0
    try:
        return Header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=spaced), []), delimiter, spaced)
    except csv.Error:
        return Header([], delimiter, spaced)


def _positions(
    shape: Shape, header: Header, names: Sequence[str] | None, folders: dict[str, str | None], origin: str
) -> dict[str, int]:
    declared = {}
    for name in shape.types:
        position = find_column(".".join(shape.path(name)), header.names, origin)
        if position is None:
            position = find_column(name, header.names, origin)
        if position is not None:
            declared[name] = position
        elif name not in folders:
            raise absent(shape, name, header.names, origin)
    if names is not None:
        return {name: declared[name] for name in names if name in declared}
    renamed = {position: name for name, position in declared.items()}
    every: dict[str, int] = {}
    for position, written in enumerate(header.names):
        name = renamed.get(position, written.strip() or unnamed(position))
        while position not in renamed and (name in every or name in declared):
            name = f"{name}_{position + 1}"
        every[name] = position
    return every


def unnamed(position: int) -> str:
    """The name for a column that has none."""
    return f"unnamed_{position + 1}"


def _regular(block: bytes, header: Header, first: int, lines: Lines) -> tuple[pl.DataFrame, Piece] | None:
    """The block's cells, if each of its lines is one row of the header's width, or blank."""
    width, height, delimiter = len(header.names), lines.taken + 1 - first, header.delimiter.encode()
    quoted = b'"' in block
    if has_long_line(block) or (quoted and count(block, b'"') % 2) or (header.spaced and delimiter + b" " in block):
        return None
    try:
        # Every column is read: asked for only some, Polars does not notice a row with too many cells.
        schema = {str(position): pl.String for position in range(width)}
        frame = pl.read_csv(block, has_header=False, separator=header.delimiter, schema=schema)
    except (pl.exceptions.PolarsError, OSError):  # it takes a block that starts with "x^" for zlib
        return None
    if len(frame) != height:
        return None
    if frame.to_series(width - 1).has_nulls():  # as a row with too few cells would
        inside = frame.select(pl.all().str.count_matches(header.delimiter, literal=True).sum()).row(0) if quoted else ()
        if count(block, delimiter) - sum(inside) != (width - 1) * (height - _blank_lines(block)):
            return None
    written = cache(partial(block.split, b"\n"))
    piece = Piece({}, np.arange(first, first + height, dtype=np.int64), record=lambda line: written()[line - first])
    return frame.select(pl.all().replace("", None)) if quoted and b'""' in block else frame, piece


def _blank_lines(block: bytes) -> int:
    return block.split(b"\n").count(b"") - 1 if b"\n\n" in block or block.startswith(b"\n") else 0


def _irregular(block: bytes, header: Header, first: int, lines: Lines) -> tuple[pl.DataFrame, Piece]:
    """The block's cells, row by row. A quoted cell that is still open at its end is finished from `lines`."""
    width, least, height = len(header.names), header.least, lines.taken + 1 - first
    taken: list[str] = []
    faults: list[Fault] = []

    def feed() -> Iterator[str]:
        for line in chain(io.BytesIO(block), iter(partial(lines.block, 0), b"")):
            taken.append(line.decode(errors="surrogateescape"))
            if len(line) > EVENT_BYTES + 1:
                faults.append(Fault(first + len(taken) - 1, None, EVENT_TOO_LARGE))
            yield taken[-1] if len(line) <= EVENT_BYTES + 1 else "\n"

    reader = csv.reader(feed(), delimiter=header.delimiter, skipinitialspace=header.spaced, strict=True)
    rows, places, ends = [], [], {}
    while (start := len(taken)) < height:
        place = first + start
        try:
            row = next(reader)
            "".join(row).encode()
        except csv.Error as error:
            cause = f"a quote is not closed where it should be ({error})"
            faults.append(Fault(place, None, EVENT_TOO_LARGE if "limit" in str(error) else cause))
        except UnicodeError:
            faults.append(Fault(place, None, f"the line is not valid UTF-8; {ENCODING_HINT}"))
        else:
            if least <= len(row) <= width:
                rows.append(row if len(row) == width else row + [""] * (width - len(row)))
                places.append(place)
            elif "".join(row).strip():
                faults.append(Fault(place, None, _ragged(len(row), header)))
        if len(taken) > start + 1:
            ends[place] = len(taken)
    cells = zip(*rows, strict=True) if rows else [()] * width
    frame = pl.DataFrame([pl.Series(str(position), each, pl.String) for position, each in enumerate(cells)])

    def record(line: int) -> bytes:
        return "".join(taken[line - first : ends.get(line, line - first + 1)])[:-1].encode(errors="surrogateescape")

    return frame.select(pl.all().replace("", None)), Piece({}, np.array(places, dtype=np.int64), faults, record=record)


def _ragged(cells: int, header: Header) -> str:
    cause = f"the row has {cells} cell{'s' * (cells != 1)}, and the header has {len(header.names)}"
    return f"{cause}; a value with {header.delimiter!r} in it needs quotes" if cells > len(header.names) else cause
