"""Avro and Protobuf in the Schema Registry wire format, through confluent-kafka's deserializers."""

import io
import os
from collections.abc import Callable
from datetime import UTC
from functools import lru_cache
from typing import Any

from muntin.errors import InputError, MuntinError, UnavailableError
from muntin.inputs.limits import EVENT_BYTES, EVENT_TOO_LARGE
from muntin.inputs.shape import Shape

_SCHEMA_NOT_FOUND = 40403


def decoder(shape: Shape) -> Callable[[bytes], Any]:
    """A function from one message to its record, for one batch. It raises InputError for a bad message."""
    try:
        read = _avro(shape) if shape.codec == "avro" else _protobuf(shape.message)
    except ImportError:
        raise MuntinError(f"{shape.name}: reading {shape.codec} needs `pip install 'muntin[{shape.codec}]'`") from None

    def decode(message: bytes) -> Any:
        if len(message) > EVENT_BYTES:
            raise InputError(EVENT_TOO_LARGE)
        if len(message) <= 5 or message[0] != 0:
            raise InputError("the message is not in the Schema Registry wire format")
        try:
            return read(message)
        except (MuntinError, MemoryError):
            raise
        except Exception as error:  # damaged bytes raise nearly anything in these libraries
            raise InputError(f"the message is not valid {shape.codec}: {error or type(error).__name__}") from None

    return decode


def _avro(shape: Shape) -> Callable[[bytes], Any]:
    url = shape.registry or os.environ.get("MUNTIN_SCHEMA_REGISTRY")
    if not url:
        raise MuntinError(f"{shape.name}: codec='avro' needs registry= or MUNTIN_SCHEMA_REGISTRY")
    from confluent_kafka.schema_registry import prefix_schema_id_deserializer
    from confluent_kafka.schema_registry.avro import AvroDeserializer

    payload = io.BytesIO()
    unknown: dict[bytes, str] = {}

    def unframe(*arguments: Any) -> io.BytesIO:
        nonlocal payload
        payload = prefix_schema_id_deserializer(*arguments)
        return payload

    deserialize = AvroDeserializer(_client(url), conf={"schema.id.deserializer": unframe})

    def read(message: bytes) -> Any:
        if cause := unknown.get(message[:5]):  # one question to the registry for each id in a batch
            raise InputError(cause)
        try:
            record = deserialize(message)
        except InputError as error:
            unknown[message[:5]] = str(error)
            raise
        if payload.read(1):
            raise InputError("the message has bytes after its Avro record")
        return record

    return read


@lru_cache
def _client(url: str) -> Any:
    """A client that keeps its schemas, and whose every failure but "no such schema" means "ask again later"."""
    from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError

    def guarded(ask: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                return ask(*arguments, **keywords)
            except Exception as error:
                if not isinstance(error, SchemaRegistryError):
                    raise UnavailableError(f"the Schema Registry does not answer: {type(error).__name__}") from None
                if error.error_code == _SCHEMA_NOT_FOUND:
                    raise InputError(f"the Schema Registry has no schema {arguments[0]}") from None
                raise UnavailableError(f"the Schema Registry answers HTTP {error.http_status_code}") from None

        return call

    try:
        client: Any = SchemaRegistryClient({"url": url, "timeout": 5, "max.retries": 0})
    except ValueError:
        raise MuntinError("the Schema Registry's address must be a URL, such as http://registry:8081") from None
    client.get_schema, client.get_version = guarded(client.get_schema), guarded(client.get_version)
    return client


def _protobuf(message_class: Any) -> Callable[[bytes], Any]:
    from confluent_kafka.schema_registry import prefix_schema_id_deserializer
    from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer

    expected = _position(message_class.DESCRIPTOR)

    def unframe(message: bytes, context: Any, schema_id: Any) -> io.BytesIO:
        payload = prefix_schema_id_deserializer(message, context, schema_id)
        # Nearly any Protobuf message parses as any other, into wrong values.
        if list(schema_id.message_indexes) != expected:
            raise InputError(f"the message is not a {message_class.DESCRIPTOR.name}, but another type of its schema")
        return payload

    deserialize = ProtobufDeserializer(message_class, {"schema.id.deserializer": unframe})
    return lambda message: _fields(deserialize(message))


def _position(descriptor: Any) -> list[int]:
    """Where a message type stands in its .proto file, as the wire format names it."""
    if parent := descriptor.containing_type:
        return [*_position(parent), [each.name for each in parent.nested_types].index(descriptor.name)]
    return [list(descriptor.file.message_types_by_name).index(descriptor.name)]


def _fields(message: Any) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            item = field.message_type.fields_by_name["value"]
            record[field.name] = {key: _value(item, value[key]) for key in value}
        elif field.is_repeated:
            record[field.name] = [_value(field, each) for each in value]
        elif not field.has_presence or message.HasField(field.name):
            record[field.name] = _value(field, value)
    return record


def _value(field: Any, value: Any) -> Any:
    if field.enum_type:
        known = field.enum_type.values_by_number.get(value)
        return known.name if known else value
    if not field.message_type:
        return value
    if field.message_type.full_name == "google.protobuf.Timestamp":
        return value.ToDatetime(tzinfo=UTC)
    return value.value if field.message_type.file.name == "google/protobuf/wrappers.proto" else _fields(value)
