"""Messages to columns: their JSON value, Kafka's key and timestamp, a registry, tombstones and Debezium."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import msgspec
import numpy as np
import polars as pl

from muntin.columns import DELETED, DTYPES
from muntin.errors import InputError
from muntin.inputs.casts import Values
from muntin.inputs.json_records import TOMBSTONE, Records, binary, dig, json_objects, json_piece
from muntin.inputs.pieces import Fault, Piece
from muntin.inputs.registry import decoder
from muntin.inputs.shape import RECORD_KEY, RECORD_TIME, Shape
from muntin.inputs.tables import dict_columns
from muntin.inputs.values import LATEST, convert, shown

Messages = Sequence[bytes | None]
Decoder = Callable[[bytes], Any] | None
"""For messages in the Schema Registry wire format; None for JSON."""


def record_piece(
    shape: Shape, records: Records, names: Sequence[str], keys: Records | None, times: Sequence[int] | pl.Series | None
) -> Piece:
    values = binary(records)
    keys = values.clear(len(values)) if keys is None else binary(keys)
    stamps = np.full(len(values), -1) if times is None else np.asarray(times, np.int64)
    outside = {name: shape.fields[name] for name in names if shape.fields.get(name, "").startswith("@")}
    inside = [name for name in names if name not in outside]
    decode = None if shape.codec == "json" else decoder(shape)
    if shape.key:
        piece = _changes(shape, decode, values.to_list(), inside, keys.to_list(), stamps)
    elif decode is None:
        piece = json_piece(shape, values, inside)
    else:
        rows, faults = _objects(decode, values.to_list())
        piece = _rows_piece(shape, rows, inside, faults)
    for name, path in outside.items():
        if path == RECORD_TIME:
            piece.columns[name] = _record_times(stamps[piece.places], shape.types[name])
        else:
            own = keys if len(piece.places) == len(keys) else keys.gather(piece.places)
            piece.columns[name] = _record_keys(shape, decode, own, path.split(".")[1:])
    return piece


def _objects(decode: Decoder, values: Messages) -> tuple[dict[int, Any], list[Fault]]:
    """Each good message's record, by its index."""
    if decode is None:
        objects, places, faults = json_objects(values)
        return dict(zip(places.tolist(), objects, strict=True)), faults
    rows, faults = {}, []
    for index, value in enumerate(values):
        try:
            if value is None:
                raise InputError(TOMBSTONE)
            row = decode(value)
            if not isinstance(row, dict):
                raise InputError(f"the message holds {shown(row)}, not a record")
            rows[index] = row
        except InputError as error:
            faults.append(Fault(index, None, str(error)))
    return rows, faults


def _record_times(millis: np.ndarray, kind: str) -> pl.Series:
    known = pl.Series(millis).set(pl.Series((millis < 0) | (millis > LATEST // 1_000)), None)
    return (known * 1_000).cast(DTYPES["datetime"]) if kind == "datetime" else known


def _record_keys(shape: Shape, decode: Decoder, keys: pl.Series, path: Sequence[str]) -> Values:
    """A column from the keys. One that cannot be decoded is left as its error, which the cast reports."""
    if not path and decode is None:
        with suppress(pl.exceptions.PolarsError):
            return keys.cast(pl.String)
    return [_key_field(shape, decode, key, path) for key in keys]


def _key_field(shape: Shape, decode: Decoder, key: bytes | None, path: Sequence[str]) -> Any:
    """The field at `path` of a key that is a record. With no path, a key that is one plain value."""
    if key is None:
        return None
    try:
        if decode and key.startswith(b"\0"):
            if shape.codec == "protobuf":
                raise InputError("Protobuf is not read: use a key of text or JSON")
            return dig(decode(key), path)
        return dig(_payload(msgspec.json.decode(key, type=dict)), path) if path else convert(key, "str")
    except InputError as error:
        return InputError(f"in the record's key, {error}")
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return InputError(f"the record's key {shown(key)} is not a JSON object")


def _payload(record: Any) -> Any:
    """Kafka Connect's JSON may wrap a record with its schema."""
    return record["payload"] if isinstance(record, dict) and record.keys() == {"schema", "payload"} else record


def _changes(
    shape: Shape, decode: Decoder, values: Messages, names: Sequence[str], keys: Messages, stamps: np.ndarray
) -> Piece:
    """A dimension's messages: new versions of rows, and deletes."""
    objects, faults = _objects(decode, values) if decode or shape.envelope else (dict(enumerate(values)), [])
    faults = [fault for fault in faults if values[fault.place] is not None]
    rows: dict[int, Any] = {}
    deleted_at = np.full(len(values), -1)
    deleted = np.zeros(len(values), dtype=bool)
    # Debezium follows a delete with a tombstone, whose Kafka time can be later than the row's next version.
    tombstones = not shape.envelope or shape.fields.get(shape.time) == RECORD_TIME
    for index, value in enumerate(values):
        try:
            if value is None and tombstones:
                rows[index] = _key_row(shape, _tombstone_key(shape, decode, keys[index]))
                deleted[index], deleted_at[index] = True, stamps[index]
            elif index in objects and shape.envelope:
                rows[index], deleted_at[index] = _unwrap(shape, _payload(objects[index]))
                deleted[index] = deleted_at[index] >= 0
            elif index in objects:
                rows[index] = objects[index]
        except InputError as error:
            faults.append(Fault(index, None, str(error)))
    piece = _rows_piece(shape, rows, names, faults)
    piece.columns[DELETED] = pl.Series(deleted[piece.places])
    piece.deleted_at = _record_times(deleted_at[piece.places], "int") * 1_000
    return piece


def _rows_piece(shape: Shape, rows: dict[int, Any], names: Sequence[str], faults: list[Fault]) -> Piece:
    """Records by their messages' indexes. Those from JSON are held to JSON's types, as any other message is."""
    places = np.array(list(rows), dtype=np.int64)
    if shape.codec != "json":
        return Piece(dict_columns(shape, list(rows.values()), names), places, faults)
    piece = json_piece(
        shape, [row if isinstance(row, bytes) else msgspec.json.encode(row) for row in rows.values()], names
    )
    faults += [fault._replace(place=int(places[fault.place])) for fault in piece.faults]
    return Piece(piece.columns, places[piece.places], faults)


def _tombstone_key(shape: Shape, decode: Decoder, key: bytes | None) -> dict[str, Any]:
    """The key columns of a tombstone: the record's key itself, or its fields of the same names."""
    if key is None:
        raise InputError("the tombstone has no key")
    whole = _key_field(shape, decode, key, ())
    is_record = len(shape.key) > 1 or key.startswith(b"{") or isinstance(whole, dict)
    return {name: _key_field(shape, decode, key, shape.path(name)) if is_record else whole for name in shape.key}


def _key_row(shape: Shape, key: dict[str, Any]) -> dict[str, Any]:
    """The record of a delete, which has only the key."""
    row: dict[str, Any] = {}
    for name, value in key.items():
        if not shape.fields.get(name, "").startswith(RECORD_KEY):
            if value is None:
                raise InputError(f"the delete does not give its key {name!r}")
            *parents, field = shape.path(name)
            reduce(lambda level, step: level.setdefault(step, {}), parents, row)[field] = convert(
                value, shape.schema[name]
            )
    return row


def _unwrap(shape: Shape, envelope: Any) -> tuple[dict[str, Any], int]:
    """A Debezium change's row, with the envelope's `source` and `ts_ms` beside it; and a delete's time, or -1."""
    operation = dig(envelope, ["op"])
    if operation not in ("c", "u", "r", "d"):
        raise InputError(f"the Debezium 'op' is {shown(operation)}, not a create, read, update or delete")
    side = "before" if operation == "d" else "after"
    row = envelope.get(side)
    if not isinstance(row, dict):
        raise InputError(f"the Debezium change has no {side!r} row")
    if operation != "d":
        return {"source": envelope.get("source"), "ts_ms": envelope.get("ts_ms"), **row}, -1
    deleted_at = dig(envelope, ["source", "ts_ms"]) or envelope.get("ts_ms")
    if type(deleted_at) is not int or not 0 <= deleted_at <= LATEST // 1_000:
        raise InputError("the Debezium delete has no time in 'source.ts_ms' or 'ts_ms'")
    return _key_row(shape, {name: dig(row, shape.path(name)) for name in shape.key}), deleted_at
