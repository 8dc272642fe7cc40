"""What both clients do, with no I/O of its own: routing, retries and the deadline.

Each call is a generator. It yields requests to send at once and is sent their replies, or it yields seconds to wait.
"""

import os
import time
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlsplit

import msgspec

from muntin.errors import InputError, MuntinError, UnavailableError
from muntin.serving import wire
from muntin.serving.client.placement import partition_of
from muntin.serving.settings import check_token

CONNECT_SECONDS = 2.0
_TOPOLOGY_SECONDS = 30.0
"""Asking again makes one read take twice as long. Until then, any worker passes on what is no longer its own."""
_AVOID_SECONDS = 30.0

Row = Mapping[str, Any]
Events = bytes | Iterable[Row]
T = TypeVar("T")


class Rows(list[dict[str, Any]]):
    """The values for each query row. `lag_seconds` says how far behind their input they may be."""

    lag_seconds = 0.0


class Request(NamedTuple):
    server: str
    method: str
    path: str
    body: bytes | None
    timeout: float


class Reply(NamedTuple):
    status: int
    body: bytes


class NoReply(NamedTuple):
    cause: str
    sent: bool
    """False when no connection was made, so the server cannot have acted on the request."""


Steps = Generator[list[Request] | float, Any, T]


class Calls:
    def __init__(self, url: str | Sequence[str], token: str | None, timeout: float) -> None:
        self._seeds = [_checked(each) for each in ([url] if isinstance(url, str) else url)]
        if not self._seeds:
            raise InputError("a client needs the URL of at least one server")
        token = token or os.environ.get("MUNTIN_TOKEN")
        check_token(token)
        self.headers = wire.headers(token)
        self._timeout = timeout
        self._routes: list[wire.Route] = []
        self._routes_until = 0.0
        self._reached = False
        self._entry = self._seeds[0]
        """The server that gave the routes."""
        self._avoid_until: dict[str, float] = {}

    def get(self, rows: Iterable[Row], features: Iterable[str] | None, at: datetime | str | None) -> Steps[Rows]:
        names = [features] if isinstance(features, str) else None if features is None else list(features)
        rows = list(_as_dicts(rows))
        deadline, patience, pause = time.monotonic() + self._timeout, max(self._timeout / 6, 1.0), 0.02
        while True:
            try:
                if time.monotonic() >= self._routes_until:
                    yield from self._learn(_within(deadline, patience))
                return (yield from self._read(rows, names, at, _within(deadline, patience)))
            except UnavailableError as error:
                self._routes_until = 0.0
                if not self._reached:  # A wrong URL is likelier than a rebalance.
                    raise
                if time.monotonic() + pause >= deadline:
                    raise UnavailableError(f"no answer within {self._timeout:g} s: {error}") from None
            yield pause
            patience, pause = patience * 2, min(pause * 2, 0.5)

    def ingest(self, source: str, events: Events) -> Steps[int]:
        """Events are sent again only if they never left, since a second copy would count twice."""
        body = (
            events if isinstance(events, bytes) else b"\n".join(_encoded(wire.to_json, it) for it in _as_dicts(events))
        )
        for server in self._servers():
            (reply,) = yield [Request(server, "POST", f"/v1/events/{quote(source, safe='')}", body, self._timeout)]
            if not isinstance(reply, NoReply):
                break
            if reply.sent:
                raise UnavailableError(f"{server} did not answer ({reply.cause}), and may or may not have the events")
        return int(wire.unpack(self._body(server, reply))["events"])

    def _servers(self) -> list[str]:
        """The given servers, then the ones learnt, with those that failed lately at the end."""
        learnt = (owner for route in self._routes for owner in route.owners if owner)
        now = time.monotonic()
        return sorted(dict.fromkeys([*self._seeds, *learnt]), key=lambda each: max(self._avoid_until.get(each, 0), now))

    def _avoided(self, server: str) -> bool:
        return server in self._avoid_until and self._avoid_until[server] > time.monotonic()

    def _body(self, server: str, reply: Reply | NoReply) -> bytes:
        if isinstance(reply, NoReply):
            self._avoid_until[server] = time.monotonic() + _AVOID_SECONDS
            raise UnavailableError(f"cannot reach {server}: {reply.cause}")
        if reply.status != 200:
            raise wire.raised(*reply)
        self._avoid_until.pop(server, None)
        return reply.body

    def _learn(self, timeout: float) -> Steps[None]:
        for server in self._servers():
            (reply,) = yield [Request(server, "GET", "/v1/topology", None, timeout)]
            if isinstance(reply, Reply) or reply.sent:  # If it kept silent, the next attempt starts with another.
                self._reached = True
                break
        try:
            topology = msgspec.msgpack.decode(self._body(server, reply), type=wire.Topology)
        except msgspec.DecodeError:
            raise MuntinError(f"{server} does not answer as Muntin does: check the URL") from None
        # Through a proxy or a tunnel, the workers' own addresses could be other machines', or bypass its TLS.
        address = urlsplit(server)
        direct = address.scheme == "http" and (address.port or 80) == topology.port and not address.path
        for route in topology.routes:
            route.owners = [owner or server for owner in route.owners]
        self._entry, self._routes = server, topology.routes if direct else []
        self._routes_until = time.monotonic() + _TOPOLOGY_SECONDS

    def _read(self, rows: list[Row], names: list[str] | None, at: datetime | str | None, timeout: float) -> Steps[Rows]:
        shares = self._share(rows, names)
        requests = []
        for server, indices in shares.items():
            body = {"rows": [rows[index] for index in indices], "features": names, "at": at}
            requests.append(Request(server, "POST", "/v1/features", _encoded(wire.pack, body), timeout))
        replies = yield requests
        if len(replies) > 1 and any(isinstance(reply, Reply) and reply.status == 400 for reply in replies):
            # The message counts rows within one share. Ask again in one piece, so that it names the caller's row.
            whole = requests[0]._replace(body=wire.pack({"rows": rows, "features": names, "at": at}))
            shares, replies = {whole.server: range(len(rows))}, (yield [whole])
        result = Rows([{}] * len(rows))
        for (server, indices), reply in zip(shares.items(), replies, strict=True):
            answer = wire.unpack(self._body(server, reply))
            result.lag_seconds = max(result.lag_seconds, answer["lag_seconds"])
            for index, values in zip(indices, answer["rows"], strict=True):
                result[index] = values
        return result

    def _share(self, rows: list[Row], names: list[str] | None) -> Mapping[str, Sequence[int]]:
        """Each row goes to the owner of its first entity, which asks other workers for any further ones."""
        route = next((each for each in self._routes if names is None or not each.features.isdisjoint(names)), None)
        if route is None or not rows:
            return {self._entry: range(len(rows))}
        shares: dict[str, list[int]] = {}
        for index, row in enumerate(rows):
            owner = _owner(route, row)
            shares.setdefault(self._entry if not owner or self._avoided(owner) else owner, []).append(index)
        return shares


def _as_dicts(rows: Any) -> Iterable[Row]:
    """The rows of a Polars, Arrow or pandas table, none of which the client imports."""
    if isinstance(rows, str | os.PathLike | Mapping):
        raise InputError(f"a client takes a list of dicts or a table, not {rows!r:.60}: write [{{...}}, ...]")
    for method in ("to_dicts", "to_pylist"):
        if hasattr(rows, method):
            return getattr(rows, method)()
    return rows.astype(object).where(rows.notna(), None).to_dict("records") if hasattr(rows, "notna") else rows


def _owner(route: wire.Route, row: Row) -> str | None:
    if not isinstance(row, Mapping):
        return None
    return route.owners[partition_of([row.get(column) for column in route.columns], len(route.owners))]


def _within(deadline: float, patience: float) -> float:
    """The time for one attempt: short at first, so that a frozen worker does not use up the deadline."""
    return max(min(patience, deadline - time.monotonic()), 0.001)


def _encoded(encode: Callable[[Any], bytes], value: Any) -> bytes:
    try:
        return encode(value)
    except (TypeError, ValueError) as error:
        raise InputError(str(error)) from None


def _checked(url: str) -> str:
    try:
        address = urlsplit(url)
        valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in address.netloc:
        raise InputError("a server's URL looks like http://127.0.0.1:6066, and its token goes in MUNTIN_TOKEN")
    return url.rstrip("/")
