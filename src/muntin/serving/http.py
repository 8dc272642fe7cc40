"""The routes, the same on `muntin serve` and on every worker."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files
from typing import Any

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from muntin.errors import InputError, MuntinError, UnavailableError, nearest
from muntin.planner.reads import Reader, feature_names
from muntin.serving import describe, gather, guard, metrics, wire
from muntin.serving.backend import Backend
from muntin.serving.local import aside, by_size, warm_up
from muntin.serving.secrets import redact
from muntin.serving.served import ServedLog
from muntin.serving.settings import Settings
from muntin.state.engine import now_us

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_FILES = {
    "/": ("console/index.html", "text/html"),
    "/console.css": ("console/console.css", "text/css"),
    "/console.js": ("console/console.js", "text/javascript"),
    "/graph.js": ("console/graph.js", "text/javascript"),
    "/icon.svg": ("console/icon.svg", "image/svg+xml"),
    "/openapi.json": ("openapi.json", wire.JSON),
}
_PUBLIC = {"/healthz", "/readyz", *_FILES}
"""Paths that reveal nothing of a pipeline or its data."""
_FILE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_EXAMPLE = '{"rows": [{"user": "u1"}]}'

_read_json = msgspec.json.Decoder(wire.Read).decode
_read_msgpack = wire.unpacker(wire.Read)

log = logging.getLogger(__name__)


def application(backend: Backend, settings: Settings) -> web.Application:
    api = _Api(backend, settings)
    app = web.Application(middlewares=[api.around])
    app.router.add_post("/v1/features", api.features, name="features")
    app.router.add_post("/v1/events/{source}", api.events, name="events")
    app.router.add_post(gather.PATH, api.lookups, name="lookups")
    app.router.add_get(gather.HELD_PATH, api.held, name="held")
    app.router.add_get("/v1/topology", api.topology, name="topology")
    app.router.add_get("/v1/catalog", api.catalog, name="catalog")
    app.router.add_get("/v1/status", api.status, name="status")
    app.router.add_get("/metrics", api.metrics, name="metrics")
    app.router.add_get("/healthz", api.health, name="healthz")
    app.router.add_get("/readyz", api.readiness, name="readyz")
    for path, (name, content_type) in _FILES.items():
        app.router.add_get(path, _file(name, content_type))
    app.on_startup.append(api.start)
    app.on_cleanup.append(api.close)
    return app


class _Api:
    def __init__(self, backend: Backend, settings: Settings) -> None:
        self._backend, self._token, plan = backend, settings.token, backend.plan
        self._reader = Reader(plan, backend.partitions)
        self._gatherer = gather.Gatherer(backend, settings.token)
        self._values = metrics.Values(plan.outputs)
        self._registry = metrics.registry(backend, self._values)
        self._log = settings.served_log and ServedLog(plan.name, settings.served_log, settings.served_sample)

    async def start(self, app: web.Application) -> None:
        self._warm = aside(warm_up, self._backend.plan)

    def _warmed_up(self) -> Awaitable[None]:
        return asyncio.shield(self._warm)

    async def close(self, app: web.Application) -> None:
        await self._gatherer.close()
        if self._log:
            await asyncio.to_thread(self._log.close)

    @web.middleware
    async def around(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Admit the caller, turn any failure into JSON, and time it all."""
        start, route = time.perf_counter(), request.match_info.route.name or "other"
        try:
            if request.path not in _PUBLIC:
                guard.admit(request, self._token)
            response = await handler(request)
        except Exception as error:
            response = _failure(request, error)
        metrics.REQUESTS.labels(route, response.status).observe(time.perf_counter() - start)
        return response

    async def features(self, request: web.Request) -> web.Response:
        body = await _body(request, wire.MAX_READ_BYTES)
        try:
            asked = (_read_msgpack if request.headers.get("Content-Type") == wire.MSGPACK else _read_json)(body)
        except (ValueError, RecursionError) as error:
            raise InputError(f'the body must be like {_EXAMPLE}, with "features" and "at" if wanted: {error}') from None
        if (size := len(asked.rows)) > wire.MAX_ROWS:
            raise wire.TooLargeError(f"a request may have {wire.MAX_ROWS:,} rows, and this one has {size:,}")
        await self._warmed_up()
        now = now_us()
        at = now if asked.at is None else self._backend.plan.instant(asked.at)
        read = await by_size(size, self._reader.prepare, asked.rows, asked.features, at)
        found = await self._gatherer.gather(read.lookups)

        def finish() -> web.Response:
            rows = read.finish(found.answers)
            self._values.count(rows)
            for feature, count in read.overflows(found.answers).items():
                metrics.OVERFLOWS.labels(feature).inc(count)
            if self._log:
                columns = self._backend.plan.request(feature_names(asked.features)).columns
                self._log.add(asked.rows, columns, rows, at, now, found.lag_seconds)
            return _reply(request, {"rows": rows, "lag_seconds": round(found.lag_seconds, 3)})

        return await by_size(size, finish)

    async def events(self, request: web.Request) -> web.Response:
        source, sources = request.match_info["source"], self._backend.plan.sources
        if source not in sources:
            raise wire.NotFoundError(f"there is no source {source!r}: {nearest(source, sources)}")
        body = await _body(request, wire.MAX_EVENTS_BYTES)
        try:
            return _reply(request, {"events": await self._backend.ingest(source, body)})
        except InputError as error:
            if b"}{" in body and b"\n" not in body:
                raise InputError(f"{error} (curl's -d @FILE drops line ends: use --data-binary @FILE)") from None
            raise

    async def lookups(self, request: web.Request) -> web.Response:
        body = await _body(request, wire.MAX_EVENTS_BYTES)
        await self._warmed_up()
        return web.Response(body=await self._gatherer.serve(body), content_type=wire.MSGPACK)

    async def topology(self, request: web.Request) -> web.Response:
        port = request.get_extra_info("sockname", ("", 0))[1]
        return _reply(request, wire.Topology(port, describe.routes(self._backend)))

    async def catalog(self, request: web.Request) -> web.Response:
        return _reply(request, await aside(describe.catalog, self._backend.plan))

    async def status(self, request: web.Request) -> web.Response:
        ready, partitions = self._backend.ready(), await self._gatherer.partitions()
        return _reply(request, {"ready": ready, "partitions": partitions, "dead_letters": describe.dead_letters()})

    async def held(self, request: web.Request) -> web.Response:
        return _reply(request, describe.held(self._backend))

    async def metrics(self, request: web.Request) -> web.Response:
        text = await aside(generate_latest, self._registry)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def health(self, request: web.Request) -> web.Response:
        return _reply(request, {"status": "alive"})

    async def readiness(self, request: web.Request) -> web.Response:
        await self._warmed_up()
        if not self._backend.ready():
            raise UnavailableError("this worker is waiting for its partitions, or restoring them")
        return _reply(request, {"status": "ready"})


def _file(name: str, content_type: str) -> Handler:
    body = files("muntin.serving").joinpath(name).read_bytes()
    response = partial(web.Response, body=body, content_type=content_type, charset="utf-8", headers=_FILE_HEADERS)

    async def handler(request: web.Request) -> web.Response:
        return response()

    return handler


async def _body(request: web.Request, limit: int) -> bytes:
    """Refuse a declared length before reading any of it, and a chunked or compressed body once it passes the limit."""
    chunks: list[bytes] = []
    size = 0
    while max(size, request.content_length or 0) <= limit:
        if request.content.at_eof():
            return b"".join(chunks)
        chunks.append(await request.content.readany())
        size += len(chunks[-1])
    raise wire.TooLargeError(f"the body is larger than this route's limit of {limit >> 20} MiB: send it in parts")


def _reply(request: web.Request, value: Any) -> web.Response:
    if request.headers.get("Accept") == wire.MSGPACK:
        return web.Response(body=wire.pack(value), content_type=wire.MSGPACK)
    return web.Response(body=wire.to_json(value) + b"\n", content_type=wire.JSON)


def _failure(request: web.Request, error: Exception) -> web.Response:
    if isinstance(error, web.HTTPMethodNotAllowed):
        allowed = min(error.allowed_methods)
        return _error(405, "method", f"{request.path} takes {allowed}, not {request.method}", {"Allow": allowed})
    if isinstance(error, web.HTTPNotFound):
        error = wire.NotFoundError(f"there is nothing at {request.path}; /openapi.json lists the routes")
    elif isinstance(error, web.RequestPayloadError | ConnectionResetError):
        error = InputError("the body was cut short, or is not encoded as its headers say")
    elif not isinstance(error, MuntinError):
        log.error("%s %r failed", request.method, request.path, exc_info=error)
        error = MuntinError("the server failed on this request; its log has the details")
    kind, status = next((kind, status) for kind, (each, status) in wire.ERRORS.items() if isinstance(error, each))
    return _error(status, kind, str(error), _ERROR_HEADERS.get(status))


def _error(status: int, kind: str, message: str, headers: dict[str, str] | None) -> web.Response:
    printable = redact(message).encode(errors="replace").decode()
    body = wire.to_json(wire.Failure(printable, kind)) + b"\n"
    return web.Response(status=status, body=body, content_type=wire.JSON, headers=headers)
