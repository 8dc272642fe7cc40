"""The client for ordinary code, on the standard library's HTTP."""

import os
import selectors
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from datetime import datetime
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Self
from urllib.parse import urlsplit

from muntin.serving.client.calls import CONNECT_SECONDS, Calls, Events, NoReply, Reply, Request, Row, Rows, Steps, T

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Client:
    """Reads features from `muntin serve` or from a fleet, given the URL of any of its workers, or of several.

    It keeps its connections, may be shared by threads, and keeps trying for `timeout` seconds while partitions move.
    `token` is MUNTIN_TOKEN unless given.
    """

    def __init__(self, url: str | Sequence[str], *, token: str | None = None, timeout: float = 30.0) -> None:
        self._calls = Calls(url, token, timeout)
        self._idle: defaultdict[tuple[int, str], deque[HTTPConnection]] = defaultdict(deque)
        """By process and server: a forked child must not read its parent's replies."""

    def get(self, rows: Iterable[Row], features: Iterable[str] | None = None, at: datetime | str | None = None) -> Rows:
        """The features of each row at time `at`, by default now."""
        return self._run(self._calls.get(rows, features, at))

    def ingest(self, source: str, events: Events) -> int:
        """Send dicts, a table or JSON Lines, all or nothing. Returns their number once they are durable."""
        return self._run(self._calls.ingest(source, events))

    def close(self) -> None:
        for connections in list(self._idle.values()):
            while connections:
                connections.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, steps: Steps[T]) -> T:
        replies = None
        try:
            while True:
                step = steps.send(replies)
                if isinstance(step, list):
                    # Every request is on its way before the first reply is awaited, so the servers work at once.
                    start, sent = time.monotonic(), [self._send(request) for request in step]
                    replies = [self._receive(request, each, start) for request, each in zip(step, sent, strict=True)]
                else:
                    time.sleep(step)
        except StopIteration as stop:
            return stop.value

    def _send(self, request: Request) -> HTTPConnection | NoReply:
        try:
            connection = self._connection(request)
        except OSError as error:
            return NoReply(str(error), sent=False)
        try:
            connection.sock.settimeout(request.timeout)
            path = urlsplit(request.server).path + request.path
            connection.sock.sendall(self._spelled(connection, request.method, path, request.body))
        except OSError as error:
            connection.close()
            return NoReply(str(error), sent=True)
        return connection

    def _spelled(self, connection: HTTPConnection, method: str, path: str, body: bytes | None) -> bytes:
        """Left to itself, the connection sends the head and the body apart, and the server wakes for each."""
        parts: list[bytes] = []
        vars(connection)["send"] = parts.append
        connection.request(method, path, body, self._calls.headers)
        del connection.send
        return b"".join(parts)

    def _receive(self, request: Request, connection: HTTPConnection | NoReply, start: float) -> Reply | NoReply:
        if isinstance(connection, NoReply):
            return connection
        try:
            connection.sock.settimeout(max(start + request.timeout - time.monotonic(), 0.001))
            response = connection.getresponse()
            reply = Reply(response.status, response.read())
        except (OSError, HTTPException) as error:
            connection.close()
            return NoReply(str(error), sent=True)
        if not response.will_close:
            self._idle[os.getpid(), request.server].append(connection)
        return reply

    def _connection(self, request: Request) -> HTTPConnection:
        idle = self._idle[os.getpid(), request.server]
        try:
            while _hung_up(connection := idle.pop()):
                connection.close()
        except IndexError:
            address = urlsplit(request.server)
            kind = HTTPSConnection if address.scheme == "https" else HTTPConnection
            connection = kind(address.netloc, timeout=min(request.timeout, CONNECT_SECONDS))
            connection.connect()
        return connection


def _hung_up(connection: HTTPConnection) -> bool:
    """An idle connection has something to read only when the server has closed it."""
    with _Selector() as selector:
        selector.register(connection.sock, selectors.EVENT_READ)
        return bool(selector.select(0))
