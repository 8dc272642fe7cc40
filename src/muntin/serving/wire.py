"""What travels over HTTP: bodies, errors and limits. The client shares it, so it imports nothing heavy.

People and other languages get JSON. The Python client and the workers speak MessagePack, which keeps times, and the
keys of maps, as they are.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from muntin.errors import InputError, MuntinError, StateError, TooEarlyError, UnavailableError

T = TypeVar("T")

JSON = "application/json"
MSGPACK = "application/msgpack"

MAX_ROWS = 10_000
MAX_READ_BYTES = 4 << 20
MAX_EVENTS_BYTES = 64 << 20

_BIG_INTEGER = 1


class TooLargeError(InputError):
    """A request past a stated limit."""


class UnauthorizedError(MuntinError):
    """A request without the server's token."""


class ForbiddenError(MuntinError):
    """A request that a page of another origin may have sent."""


class NotFoundError(InputError):
    """A route or a source that does not exist."""


ERRORS: dict[str, tuple[type[MuntinError], int]] = {
    "too_large": (TooLargeError, 413),
    "too_early": (TooEarlyError, 400),
    "not_found": (NotFoundError, 404),
    "input": (InputError, 400),
    "unauthorized": (UnauthorizedError, 401),
    "forbidden": (ForbiddenError, 403),
    "state": (StateError, 503),
    "unavailable": (UnavailableError, 503),
    "internal": (MuntinError, 500),
}
"""Each kind of failure with its exception and status, the most specific first."""


class Failure(Struct):
    error: str
    kind: str


class Read(Struct, forbid_unknown_fields=True):
    rows: list[dict[str, Any]]
    features: list[str] | None = None
    at: Any = None


class Route(Struct):
    """Where a state's entities live, and the query columns that name one."""

    columns: list[str]
    features: set[str]
    owners: list[str | None]
    """A base URL for each partition; None stands for the server that was asked."""


class Topology(Struct):
    port: int
    """The port that the server listens on. A client that used another one came through a proxy or a tunnel."""
    routes: list[Route]


def raised(status: int, body: bytes) -> MuntinError:
    """The exception that an error response stands for."""
    try:
        failure = msgspec.json.decode(body, type=Failure)
    except msgspec.DecodeError:
        error = UnavailableError if status in (502, 503, 504) else MuntinError
        return error(f"the server answered HTTP {status}, and not as Muntin does: check the URL")
    return ERRORS.get(failure.kind, ERRORS["internal"])[0](failure.error)


def _unwrap(value: Any) -> Any:
    """Plain values for the scalars of pandas and NumPy."""
    for method in ("isoformat", "item"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a value of type {type(value).__name__} cannot be sent")


def _rewrite(value: Any, key: Callable[[Any], Any], leaf: Callable[[Any], Any]) -> Any:
    if isinstance(value, Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {key(name): _rewrite(each, key, leaf) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_rewrite(each, key, leaf) for each in value]
    return leaf(value)


def _same(value: Any) -> Any:
    return value


def _wrap_big(value: Any) -> Any:
    big = isinstance(value, int) and value.bit_length() > 63
    return msgspec.msgpack.Ext(_BIG_INTEGER, str(value).encode()) if big else value


def _unwrap_big(code: int, digits: memoryview) -> int:
    return int(bytes(digits))


_encode_json = msgspec.json.Encoder(enc_hook=_unwrap, decimal_format="number").encode
_encode_msgpack = msgspec.msgpack.Encoder(enc_hook=_unwrap).encode


def unpacker(kind: type[T]) -> Callable[[bytes], T]:
    """A function that reads what `pack` wrote."""
    return msgspec.msgpack.Decoder(kind, ext_hook=_unwrap_big).decode


unpack = unpacker(dict[str, Any])


def pack(value: Any) -> bytes:
    """MessagePack, extended for exact sums that need more than 64 bits."""
    try:
        return _encode_msgpack(value)
    except OverflowError:
        return _encode_msgpack(_rewrite(value, _same, _wrap_big))


def to_json(value: Any) -> bytes:
    """JSON, in which the categories of a `per=` on a boolean column become "true" and "false"."""
    try:
        return _encode_json(value)
    except TypeError:
        return _encode_json(_rewrite(value, lambda key: str(key).lower() if isinstance(key, bool) else key, _same))


def headers(token: str | None) -> dict[str, str]:
    """What the client and the workers send with each request."""
    return {"Accept": MSGPACK, "Content-Type": MSGPACK} | ({"Authorization": f"Bearer {token}"} if token else {})
