"""The client for asyncio, on aiohttp."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Self

import aiohttp

from muntin.serving.client.calls import CONNECT_SECONDS, Calls, Events, NoReply, Reply, Request, Row, Rows, Steps, T


class Connections:
    """Kept connections to any number of servers. Workers use them between themselves too."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        self._headers = headers
        self._session: aiohttp.ClientSession | None = None

    async def send(self, request: Request) -> Reply | NoReply:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                headers=self._headers,
                connector=aiohttp.TCPConnector(limit=0, limit_per_host=64),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        timeout = aiohttp.ClientTimeout(total=request.timeout, sock_connect=CONNECT_SECONDS)
        try:
            async with self._session.request(
                request.method, request.server + request.path, data=request.body, timeout=timeout, allow_redirects=False
            ) as response:
                return Reply(response.status, await response.read())
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            return NoReply(str(error), sent=False)
        except (aiohttp.ClientError, TimeoutError) as error:
            return NoReply(str(error) or "timed out", sent=True)

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()
            self._session = None


class AsyncClient:
    """`Client`, with calls to await. Use it on one event loop."""

    def __init__(self, url: str | Sequence[str], *, token: str | None = None, timeout: float = 30.0) -> None:
        self._calls = Calls(url, token, timeout)
        self._connections = Connections(self._calls.headers)

    async def get(
        self, rows: Iterable[Row], features: Iterable[str] | None = None, at: datetime | str | None = None
    ) -> Rows:
        """The features of each row at time `at`, by default now."""
        return await self._run(self._calls.get(rows, features, at))

    async def ingest(self, source: str, events: Events) -> int:
        """Send dicts, a table or JSON Lines, all or nothing. Returns their number once they are durable."""
        return await self._run(self._calls.ingest(source, events))

    async def close(self) -> None:
        await self._connections.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _run(self, steps: Steps[T]) -> T:
        replies = None
        try:
            while True:
                step = steps.send(replies)
                if isinstance(step, list):
                    replies = await asyncio.gather(*map(self._connections.send, step))
                else:
                    await asyncio.sleep(step)
        except StopIteration as stop:
            return stop.value
