"""Runs the routes on a port."""

import asyncio
import errno
import gc
import logging
import signal
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from aiohttp import web

from muntin.errors import MuntinError
from muntin.scheduling import ask_for_short_slices
from muntin.serving.backend import Backend
from muntin.serving.http import application
from muntin.serving.settings import Settings, base_url
from muntin.turns import ReadsFirst

T = TypeVar("T")

_DRAIN_SECONDS = 20.0

log = logging.getLogger(__name__)

# aiohttp logs a request that it cannot parse with the offending line, which may hold a token.
_protocol_log = logging.getLogger(f"{__name__}.protocol")
_protocol_log.disabled = True


@asynccontextmanager
async def listening(backend: Backend, settings: Settings) -> AsyncIterator[str]:
    """Serve on the running loop and give the URL. On leaving, requests under way are finished."""
    app = application(backend, settings)
    runner = web.AppRunner(app, access_log=None, logger=_protocol_log, shutdown_timeout=_DRAIN_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.host, settings.port, backlog=1024).start()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise MuntinError(f"port {settings.port} is in use: choose another with --port") from None
            raise MuntinError(f"cannot listen on {settings.host}, port {settings.port}: {error.strerror}") from None
        _favour_reads()
        yield base_url(settings.host, runner.addresses[0][1])
    finally:
        await runner.cleanup()


def run(backend: Backend, settings: Settings) -> None:
    """Serve until SIGTERM or Ctrl-C."""

    async def until_stopped() -> None:
        stopped = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        async with listening(backend, settings) as url:
            log.info("serving %s on %s", backend.plan.name, url)
            await stopped.wait()

    run_ahead(until_stopped())


def run_ahead(main: Coroutine[Any, Any, T]) -> T:
    """As `asyncio.run`, on a loop to which ingest and merges give way."""
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(ReadsFirst())) as runner:
        return runner.run(main)


def _favour_reads() -> None:
    """Shorten the interpreter's two long pauses: 5 ms behind a busy thread, and collecting the libraries' objects."""
    sys.setswitchinterval(0.0003)
    gc.freeze()
    ask_for_short_slices()
