"""Muntin's servers as child processes, and a light load generator for any JSON route."""

import asyncio
import contextlib
import itertools
import re
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.support.processes import alive, muntin, running
from benchmarks.support.rows import Figure
from benchmarks.support.timing import stopwatch
from scripts.local import free_port, wait_until

CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Server:
    """An HTTP server on loopback."""

    process: subprocess.Popen
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def call(self, route: str, body: bytes | None = None) -> bytes:
        request = urllib.request.Request(self.url + route, body, {"Content-Type": "application/json"})
        with urllib.request.urlopen(request, timeout=120) as response:
            return response.read()

    def await_ready(self, route: str = "/readyz") -> None:
        wait_until(
            lambda: alive(self.process) and self.call(route) is not None, self.url, timeout=300, ignoring=(OSError,)
        )


@contextlib.contextmanager
def serving(command: str, file: Path, state: Path, *options: object) -> Iterator[Server]:
    """Run `muntin serve` or `muntin worker` for the length of a block, which begins once it is ready."""
    port = free_port()
    with running(
        muntin(command, file, "--state", state, "--port", port, *options), state.with_suffix(".log")
    ) as process:
        server = Server(process, port)
        server.await_ready()
        yield server


def hammer(server: Server, route: str, bodies: Sequence[bytes], seconds: float, clients: int) -> tuple[Figure, Figure]:
    """Post `bodies` in turn, each client sending its next as soon as it has an answer. Return the rate and the p99.

    The client is bare sockets, because an HTTP library would cost about as much as a quick server does.
    """
    head = f"POST {route} HTTP/1.1\r\nHost: 127.0.0.1:{server.port}\r\nContent-Type: application/json\r\n".encode()
    requests = itertools.cycle([b"%sContent-Length: %d\r\n\r\n%s" % (head, len(body), body) for body in bodies])
    latencies = []

    async def client(until: float) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        while (sent := time.perf_counter()) < until:
            writer.write(next(requests))
            headers = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(CONTENT_LENGTH.search(headers)[1]))
            latencies.append(time.perf_counter() - sent)
            assert headers.startswith(b"HTTP/1.1 200"), answer
        writer.close()

    async def all_clients() -> None:
        await asyncio.gather(*(client(time.perf_counter() + seconds) for _ in range(clients)))

    with stopwatch(server.process.pid) as took:
        asyncio.run(all_clients())
    return took.rate(len(latencies), "requests/s"), Figure(float(np.quantile(latencies, 0.99)) * 1000, "ms")
