"""How one table is read: its columns, its time, and the way its files and messages are spelled."""

import codecs
import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import permutations
from typing import Any, get_args, get_origin

from muntin.columns import DTYPES
from muntin.errors import DeclarationError, nearest
from muntin.inputs.durations import parse_duration
from muntin.inputs.formats import check_format
from muntin.inputs.values import zone

RECORD_KEY = "@key"
RECORD_TIME = "@timestamp"

_TYPE_NAMES = {str: "str", int: "int", float: "float", bool: "bool", datetime: "datetime"}
_SPELLING = ("unit", "format", "tz", "ambiguous", "encoding", "delimiter", "decimal", "thousands")
_CHOICES = {
    "unit": ("s", "ms", "us", "ns"),
    "ambiguous": ("earliest", "latest"),
    "decimal": (".", ","),
    "thousands": (",", ".", " ", "'"),
    "codec": ("json", "avro", "protobuf"),
    "envelope": ("debezium",),
}


@dataclass(frozen=True)
class Shape:
    """`docs/inputs.md` describes each option. `key` is set for a dimension, whose rows can be deleted."""

    name: str
    schema: Mapping[str, str] = field(hash=False)
    time: str
    unit: str | None = None
    format: str | None = None
    tz: str = "UTC"
    ambiguous: str | None = None
    id: str | None = None
    available: str | None = None
    max_skew: int = 300_000_000
    key: tuple[str, ...] = ()
    deleted: str | None = None
    fields: Mapping[str, str] = field(default_factory=dict, hash=False)
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str = "."
    thousands: str | None = None
    codec: str = "json"
    message: Any = None
    registry: str | None = field(default=None, repr=False)
    envelope: str | None = None

    @classmethod
    def declare(cls, name: str, *, schema: Mapping[str, Any], time: str, **options: Any) -> "Shape":
        """A shape from users' keywords, or a DeclarationError that names the table."""
        try:
            shape = cls(name, _schema(schema), time, **_options(options))
            _check_columns(shape)
            _check_fields(shape)
            _check_spelling(shape)
            _check_messages(shape)
        except DeclarationError as error:
            raise DeclarationError(f"{name}: {error}") from None
        return shape

    @property
    def spelling(self) -> dict[str, Any]:
        """The options that say how times, numbers and text are written, as `read_queries` takes them."""
        return {option: getattr(self, option) for option in _SPELLING}

    @property
    def types(self) -> dict[str, str]:
        """Every column that a table must have: the schema, and the columns that options name."""
        named = {self.time: "datetime", self.available: "datetime", self.deleted: "bool"}
        return {**self.schema, **{name: kind for name, kind in named.items() if name and name not in self.schema}}

    def kept(self, columns: Iterable[str] | None) -> tuple[str, ...]:
        """The declared columns that a reader hands on, in declared order."""
        wanted = set(self.schema if columns is None else (*columns, self.id, *self.key))
        return tuple(name for name in self.schema if name in wanted)

    def read(self, kept: Iterable[str]) -> tuple[str, ...]:
        """The columns that must be decoded to hand on `kept`."""
        return tuple(dict.fromkeys(name for name in (*kept, self.time, self.available, self.deleted) if name))

    def path(self, column: str) -> tuple[str, ...]:
        """Where a column is in a record. What a topic takes from Kafka's record, a file has under its own name."""
        path = self.fields.get(column)
        return (column,) if path is None or path.startswith("@") else tuple(path.split("."))


def _schema(schema: Mapping[str, Any]) -> dict[str, str]:
    if not isinstance(schema, Mapping):
        raise DeclarationError("schema= maps each column to its type, such as {'user': str, 'amount': float}")
    for column in schema:
        if not isinstance(column, str) or not column.strip() or column.startswith("__"):
            raise DeclarationError(f"{column!r} cannot name a column: use text that does not start with '__'")
    return {column: type_name(column, kind) for column, kind in schema.items()}


def type_name(column: str, kind: Any) -> str:
    name = kind if isinstance(kind, str) else None
    for scalar, scalar_name in _TYPE_NAMES.items():
        if kind is scalar:
            name = scalar_name
        elif get_origin(kind) is list and get_args(kind) == (scalar,):
            name = f"list[{scalar_name}]"
    if name is None or name not in DTYPES:
        raise DeclarationError(
            f"column {column!r} has the type {kind!r}: use str, int, float, bool, datetime, or a list such as list[str]"
        )
    return name


def _options(options: dict[str, Any]) -> dict[str, Any]:
    known = [each.name for each in dataclasses.fields(Shape)][3:]
    for option in options.keys() - known:
        raise DeclarationError(f"there is no option {option!r}: {nearest(option, known)}")
    given = {option: value for option, value in options.items() if value is not None}
    for option, value in given.items():
        if option not in ("key", "fields", "message") and not (isinstance(value, str) and value):
            raise DeclarationError(f"{option}= takes text, not {value!r}")
        if option in _CHOICES and value not in _CHOICES[option]:
            raise DeclarationError(f"{option}={value!r} is not one of {', '.join(map(repr, _CHOICES[option]))}")
    if "max_skew" in given:
        given["max_skew"] = parse_duration(given["max_skew"])
    if "key" in given:
        given["key"] = (given["key"],) if isinstance(given["key"], str) else tuple(given["key"])
    return given


def _check_columns(shape: Shape) -> None:
    if not isinstance(shape.time, str) or not shape.time:
        raise DeclarationError("time= names the column that holds each row's time")
    for option, column in [("id", shape.id), *(("key", part) for part in shape.key)]:
        if column is not None and column not in shape.schema:
            raise DeclarationError(f"{option}={column!r} is not in the schema: {nearest(str(column), shape.schema)}")
        if column is not None and shape.schema[column].startswith("list"):
            raise DeclarationError(f"{option}={column!r} cannot be a list")
    for option, column in (("time", shape.time), ("available", shape.available)):
        if column and shape.types[column] not in ("datetime", "int", "float", "str"):
            raise DeclarationError(f"{option}={column!r} is a {shape.types[column]}, which cannot hold a time")
    if shape.deleted and shape.types[shape.deleted] != "bool":
        raise DeclarationError(f"deleted={shape.deleted!r} must be a bool column")
    if (shape.deleted or shape.envelope) and not shape.key:
        raise DeclarationError("deleted= and envelope= are for a Dimension, whose rows can change")


def _check_fields(shape: Shape) -> None:
    if not isinstance(shape.fields, Mapping):
        raise DeclarationError("fields= maps a column to its place in a record, such as {'country': 'geo.country'}")
    for column, path in shape.fields.items():
        if column not in shape.types:
            raise DeclarationError(f"fields= names {column!r}, which is not a column: {nearest(column, shape.types)}")
        steps = path.split(".") if isinstance(path, str) else [""]
        if not all(steps) or (path.startswith("@") and path != RECORD_TIME and steps[0] != RECORD_KEY):
            raise DeclarationError(
                f"fields= gives {column!r} the path {path!r}: write 'a.b', '@key', '@key.a' or '@timestamp'"
            )
    for one, other in permutations(shape.types if shape.fields else (), 2):
        if shape.path(other)[: len(shape.path(one))] == shape.path(one):
            raise DeclarationError(f"the columns {one!r} and {other!r} read the same field")


def _check_spelling(shape: Shape) -> None:
    zone(shape.tz)
    try:
        codecs.lookup(shape.encoding)
        "".encode(shape.encoding)
    except LookupError:
        raise DeclarationError(f"encoding={shape.encoding!r} is unknown: try 'cp1252' or 'utf-16'") from None
    if shape.delimiter and (len(shape.delimiter.encode()) != 1 or shape.delimiter in '"\r\n'):
        raise DeclarationError(f"delimiter={shape.delimiter!r} must be one ASCII character")
    if shape.decimal == shape.thousands:
        raise DeclarationError(f"decimal= and thousands= are both {shape.decimal!r}")
    if shape.format:
        check_format(shape.format)


def _check_messages(shape: Shape) -> None:
    if (shape.codec == "protobuf") != hasattr(shape.message, "DESCRIPTOR"):
        raise DeclarationError("codec='protobuf' and message=, the class that protoc generated, go together")
    if shape.registry and shape.codec != "avro":
        raise DeclarationError("registry= is for codec='avro'; Protobuf is read with its message= class alone")
    for column in shape.types if shape.message and not shape.envelope else ():
        if not shape.fields.get(column, "").startswith("@"):
            _check_protobuf_path(shape.message.DESCRIPTOR, shape.path(column))


def _check_protobuf_path(descriptor: Any, path: tuple[str, ...]) -> None:
    known = descriptor.fields_by_name
    if path[0] not in known:
        raise DeclarationError(f"the message {descriptor.name} has no field {path[0]!r}: {nearest(path[0], known)}")
    inner = known[path[0]].message_type
    if path[1:] and inner and not inner.GetOptions().map_entry:
        _check_protobuf_path(inner, path[1:])
