"""JSON objects to columns. msgspec decodes each record by itself, so a bad one can never shift its neighbours."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from itertools import accumulate, chain
from types import GenericAlias
from typing import Any

import msgspec
import numpy as np
import polars as pl

from muntin.inputs.casts import Values, column_of
from muntin.inputs.limits import EVENT_BYTES, EVENT_TOO_LARGE
from muntin.inputs.pieces import Fault, Piece, Places
from muntin.inputs.shape import Shape
from muntin.inputs.values import shown
from muntin.turns import give_way

Field = tuple[str, tuple[str, ...], str]
"""A column's name, path and type."""
Records = pl.Series | Sequence[bytes | None]

# A float may be a whole number (3.0), which the cast checks.
_ACCEPTS: dict[str, Any] = {"str": str, "int": int | float, "float": float, "bool": bool, "datetime": int | float | str}
_ACCEPTS |= {f"list[{kind}]": GenericAlias(list, accepted | None) for kind, accepted in _ACCEPTS.items()}
_WANTED = {"str": "text", "int": "a whole number", "float": "a number", "bool": "true or false", "datetime": "a time"}

TOMBSTONE = "the record has no value (a tombstone)"

_DECODED_TOGETHER = 512
"""No other thread can take the GIL meanwhile."""
_KEPT_TOGETHER = 2048
"""Their values stay in the processor's cache until they are columns."""
_OBJECTS = msgspec.json.Decoder(dict[str, Any])
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])


def binary(records: Records) -> pl.Series:
    return records if isinstance(records, pl.Series) else pl.Series(records, dtype=pl.Binary)


def json_piece(shape: Shape, records: Records, names: Sequence[str], first: int = 0) -> Piece:
    """The named columns of the records, whose places count from `first`."""
    types = shape.types | dict.fromkeys(filter(None, (shape.time, shape.available)), "datetime")
    fields = tuple((name, shape.path(name), types[name]) for name in names)
    decode, getters = _decoder(fields)
    parts: dict[str, list[Values]] = {name: [] for name in names}
    faults: list[Fault] = []
    readable, refused = _readable(binary(records), first)
    for start in range(0, len(records) or 1, _KEPT_TOGETHER):
        columns: dict[str, list[Any]] = {name: [] for name in names}
        for rows in _decode(decode, readable.slice(start, _KEPT_TOGETHER), refused, fields, first + start, faults):
            for name, column in columns.items():
                column += getters[name](rows)
        for name, _, kind in fields:
            give_way()
            parts[name].append(_series(columns.pop(name), kind))
    return Piece({name: _joined(each) for name, each in parts.items()}, _places(len(records), faults, first), faults)


def json_objects(records: Records, first: int = 0) -> tuple[list[dict[str, Any]], Places, list[Fault]]:
    """The records whole, for callers that do not know their fields beforehand."""
    readable, refused = _readable(binary(records), first)
    faults: list[Fault] = []
    rows = list(chain.from_iterable(_decode(_OBJECTS.decode, readable, refused, (), first, faults)))
    return rows, _places(len(records), faults, first), faults


def array_items(text: bytes) -> list[bytes]:
    """The text of each item of one JSON array."""
    try:
        items = _ARRAY.decode(text)
    except msgspec.DecodeError:
        if (items := _without_nan(_ARRAY.decode, text)) is None:
            raise
    return list(map(bytes, items))


def dig(record: Any, path: Sequence[str], default: Any = None) -> Any:
    """The value at a path into nested dicts."""
    for step in path:
        if not isinstance(record, dict) or step not in record:
            return default
        record = record[step]
    return record


@lru_cache(maxsize=256)
def _decoder(fields: tuple[Field, ...]) -> tuple[Callable[[Any], Any], dict[str, Callable[[list[Any]], list[Any]]]]:
    steps = dict.fromkeys(step for _, path, _ in fields for step in path)
    slots = {step: f"f{number}" for number, step in enumerate(steps)}

    def struct(leaves: list[tuple[tuple[str, ...], str]]) -> Any:
        members = {path[0]: _ACCEPTS[kind] for path, kind in leaves if len(path) == 1}
        for step in dict.fromkeys(path[0] for path, _ in leaves if len(path) > 1):
            members[step] = struct([(path[1:], kind) for path, kind in leaves if path[0] == step])
        declared = [(slots[step], accepted | None, None) for step, accepted in members.items()]
        return msgspec.defstruct("Record", declared, rename={slots[step]: step for step in members}, gc=False)

    def getter(path: tuple[str, ...]) -> Callable[[list[Any]], list[Any]]:
        """Compiled, which is quicker than `attrgetter`. The names in it are ours, never the user's."""
        reached = accumulate((slots[step] for step in path), "{}.{}".format, initial="row")
        return eval(f"lambda rows: [{' and '.join(list(reached)[1:])} for row in rows]")

    decoder = msgspec.json.Decoder(struct([(path, kind) for _, path, kind in fields]))
    return decoder.decode, {name: getter(path) for name, path, _ in fields}


def _decode(
    decode: Callable[[Any], Any],
    records: pl.Series,
    refused: dict[int, str],
    fields: tuple[Field, ...],
    first: int,
    faults: list[Fault],
) -> Iterator[list[Any]]:
    """The good records, a few at a time. The others are added to `faults`."""
    for start in range(0, len(records), _DECODED_TOGETHER):
        give_way()
        texts, rows, bad = records.slice(start, _DECODED_TOGETHER).to_list(), list[Any](), 0
        decoded = map(decode, texts)
        while len(rows) + bad < len(texts):
            try:
                rows.extend(decoded)  # keeps what it took before an error
            except (msgspec.DecodeError, TypeError, RecursionError, UnicodeError) as error:
                give_way()
                text, place = texts[len(rows) + bad], first + start + len(rows) + bad
                if (row := _without_nan(decode, text)) is not None:
                    rows.append(row)
                    continue
                column, cause = (None, refused[place]) if place in refused else _explain(error, text, fields)
                faults.append(Fault(place, column, cause))
                bad += 1
        yield rows


def _places(count: int, faults: list[Fault], first: int) -> Places:
    places = np.arange(first, first + count, dtype=np.int64)
    return np.delete(places, [fault.place - first for fault in faults]) if faults else places


def _readable(records: pl.Series, first: int) -> tuple[pl.Series, dict[int, str]]:
    """Null for each one that is too large or not UTF-8, which the decoder would miss in a skipped field; and why."""
    causes = {}
    try:
        records.cast(pl.String)
    except pl.exceptions.ComputeError:
        foreign = [index for index, record in enumerate(records.to_list()) if record and not record.isascii()]
        causes = {index: "the record is not valid UTF-8" for index in foreign if not _is_utf8(records[index])}
    causes |= dict.fromkeys(np.flatnonzero(records.bin.size().to_numpy() > EVENT_BYTES).tolist(), EVENT_TOO_LARGE)
    readable = records.clone().scatter(sorted(causes), None) if causes else records
    return readable, {first + index: cause for index, cause in causes.items()}


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeError:
        return False
    return True


def _without_nan(decode: Callable[[Any], Any], record: bytes | None) -> Any:
    """Python's own encoder writes NaN for a missing number. It is not JSON, but it means null."""
    if record and b"NaN" in record:
        with suppress(ValueError, KeyError, RecursionError, msgspec.DecodeError):
            return decode(json.dumps(json.loads(record, parse_constant={"NaN": None}.__getitem__)))
    return None


def _explain(error: Exception, record: bytes | None, fields: tuple[Field, ...]) -> tuple[str | None, str]:
    if not record or record.isspace():
        return None, "the record is empty" if record is not None else TOMBSTONE
    if isinstance(error, RecursionError):
        return None, "the record is nested too deeply"
    cause, _, where = str(error).partition(" - at `$.")
    if not isinstance(error, msgspec.ValidationError):
        return None, f"not one JSON object: {cause.removeprefix('JSON is malformed: ')}"
    if not where:
        return None, f"not one JSON object: {cause[0].lower()}{cause[1:]}"
    where = re.sub(r"(\[[0-9]+\])?`$", "", where)
    for name, path, kind in fields:
        if ".".join(path) == where:
            with suppress(msgspec.DecodeError, RecursionError):
                value = dig(_OBJECTS.decode(record), path)
                if not (isinstance(value, list) and kind.startswith("list")):
                    found = f"the text {shown(value)}" if isinstance(value, str) else shown(value)
                    return name, f"expected {_WANTED.get(kind, 'a list')}, not {found}"
            return name, f"{cause[0].lower()}{cause[1:]}"
    return None, f"the field {where!r} is not an object"


def _series(values: list[Any], kind: str) -> Values:
    """A column straight from values whose types the decoder has checked. Anything odd is left for the cast."""
    if kind == "datetime":
        kind = "str" if values and isinstance(values[0], str) else "int"
    if kind == "list[datetime]":
        return values
    try:
        return column_of(values, kind)
    except (TypeError, OverflowError):
        return values


def _joined(parts: list[Values]) -> Values:
    columns = [part for part in parts if isinstance(part, pl.Series)]
    if len(columns) < len(parts) or any(column.dtype != columns[0].dtype for column in columns):
        return list(chain.from_iterable(part.to_list() if isinstance(part, pl.Series) else part for part in parts))
    return reduce(pl.Series.append, columns).rechunk()
