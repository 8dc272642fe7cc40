"""The wrapping of every internal message: a magic number, a format version, a checksum, then MessagePack."""

import struct
import zlib
from typing import TypeVar

import msgspec

from muntin.errors import MuntinError

T = TypeVar("T")

VERSION = 1
_MAGIC = b"MTN"
_HEAD = struct.Struct("<3sBI")


class DamagedError(MuntinError):
    """A message whose bytes are not those that were written."""


def seal(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return _HEAD.pack(_MAGIC, VERSION, zlib.crc32(body, VERSION)) + body


def unseal(data: bytes | None, kind: type[T]) -> T:
    """The message in `data`. The checksum comes first, so that no parser ever sees damaged bytes."""
    if data is None or len(data) < _HEAD.size:
        raise DamagedError("the message is cut short")
    magic, version, checksum = _HEAD.unpack_from(data)
    body = memoryview(data)[_HEAD.size :]
    if magic != _MAGIC or checksum != zlib.crc32(body, version):
        raise DamagedError("the message is damaged, or is not Muntin's")
    if version != VERSION:
        raise MuntinError(f"a message has format {version}, and this version of Muntin reads only format {VERSION}")
    try:
        return msgspec.msgpack.decode(body, type=kind)
    except msgspec.DecodeError as error:
        raise DamagedError(f"the message is not of the kind that its topic holds: {error}") from error
