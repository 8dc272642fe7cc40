"""CSV and TSV. Polars splits a block whose rows are all regular; the standard library splits any other."""

import csv
import io
from collections.abc import Iterator, Sequence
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
from muntin.inputs.text import ENCODING_HINT, Lines

TITLE_LINES = 100
"""How far down a file the header may be."""

_DELIMITERS = "\t;|,"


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
    header = _header(shape, lines)
    positions = _positions(shape, header, names, folders, lines.origin)
    while True:
        first = lines.taken + 1
        block = lines.block(chunk_bytes)
        frame = _regular(block, header, lines.taken + 1 - first)
        if frame is not None:
            places, faults = np.arange(first, first + len(frame), dtype=np.int64), []
            written = cache(partial(block.split, b"\n"))
            piece = Piece({}, places, faults, record=lambda line, every=written, at=first: every()[line - at])  # type: ignore[misc]
        else:
            frame, piece = _irregular(block, header, first, lines)
        frame = frame.with_columns(pl.all().replace("", None)) if b'""' in block else frame
        if len(frame) and frame.to_series().has_nulls():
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


def _header(shape: Shape, lines: Lines) -> Header:
    """The first line that has the declared columns. What is above it is a title."""
    wanted = [{fold(name), fold(".".join(shape.path(name)))} for name in shape.types]
    block = lines.block(2**16)
    top = block.split(b"\n", TITLE_LINES)[:-1]
    headers = [_split(line.decode(errors="replace"), shape.delimiter) for line in top]
    scores = [sum(not names.isdisjoint(map(fold, header.names)) for names in wanted) for header in headers]
    if not block.strip():
        raise InputError(f"{lines.origin} is empty: it has no header")
    best = scores.index(max(scores))
    if not scores[best]:
        if b"\0" in block:
            raise InputError(f"{lines.origin}, line 1: this is not UTF-8 text; {ENCODING_HINT}")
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


def _regular(block: bytes, header: Header, count: int) -> pl.DataFrame | None:
    """The block's cells, if each of its lines is one row of the header's width, or blank."""
    width, delimiter = len(header.names), header.delimiter.encode()
    schema = {str(position): pl.String for position in range(width)}
    if not block:
        return pl.DataFrame(schema=schema)
    quoted = b'"' in block
    if (quoted and block.count(b'"') % 2) or (header.spaced and delimiter + b" " in block):
        return None
    try:
        # Every column is read: asked for only some, Polars does not notice a row with too many cells.
        frame = pl.read_csv(block, has_header=False, separator=header.delimiter, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    if len(frame) != count:
        return None
    if frame.to_series(width - 1).has_nulls():  # as a row with too few cells would
        inside = frame.select(pl.all().str.count_matches(header.delimiter, literal=True).sum()) if quoted else None
        between = block.count(delimiter) - (0 if inside is None else sum(inside.row(0)))
        if between != (width - 1) * (count - _blank_lines(block)):
            return None
    return frame


def _blank_lines(block: bytes) -> int:
    return block.split(b"\n").count(b"") - 1 if b"\n\n" in block or block.startswith(b"\n") else 0


def _irregular(block: bytes, header: Header, first: int, lines: Lines) -> tuple[pl.DataFrame, Piece]:
    """The block's cells, row by row. A quoted cell that is still open at its end is finished from `lines`."""
    width, least, count = len(header.names), header.least, block.count(b"\n")
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in chain(io.BytesIO(block), iter(partial(lines.block, 0), b"")):
            taken.append(line.decode(errors="surrogateescape"))
            yield taken[-1]

    reader = csv.reader(feed(), delimiter=header.delimiter, skipinitialspace=header.spaced, strict=True)
    rows, places, faults, ends = [], [], [], {}
    while (start := len(taken)) < count:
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
