"""`muntin worker`: puts the parts together, and takes them apart again."""

import asyncio
import fcntl
import gc
import logging
import resource
import shutil
import signal
import socket
import time
from contextlib import suppress
from typing import IO, TYPE_CHECKING
from urllib.parse import urlsplit

from muntin.agents.app import Agents
from muntin.agents.backend import FleetBackend
from muntin.agents.dimensions import Dimensions
from muntin.agents.host import Host
from muntin.agents.lifetime import Ending, Lifetime
from muntin.agents.options import LEAST_MEMORY, Options
from muntin.allocation import keep_freed_pages
from muntin.errors import MuntinError, StateError, UnavailableError, nearest
from muntin.serving.server import listening, run_ahead
from muntin.serving.settings import Settings, base_url
from muntin.topics.cluster import Cluster
from muntin.topics.generations import Registry, pool_sources

if TYPE_CHECKING:
    from muntin.planner import Plan

log = logging.getLogger(__name__)

_LAST_CHECKPOINT, _GOODBYE = 10.0, 3.0
"""Seconds that a stopping worker gives Kafka for each. Neither is needed to be right."""


def run(plan: "Plan", options: Options, settings: Settings) -> Ending:
    """Work until a signal, an error or a newer generation. The caller must then `conclude`."""
    pools = {"", *plan.pools.values()}
    if options.pool not in pools:
        raise MuntinError(f"no group is isolated in a pool {options.pool!r}: {nearest(options.pool, pools - {''})}")
    if options.memory < LEAST_MEMORY:
        log.warning("--memory is less than a worker can keep to: it may take up to %d MB", LEAST_MEMORY >> 20)
    with _lock(options):
        cluster = Cluster(options.broker)
        cluster.reach()
        registry = Registry(cluster, plan.name)
        host = Host(plan, options, cluster, registry.choose(plan, options.from_now, options.partitions), Lifetime())
        _tidy(host, registry)
        for source in pool_sources(plan, options.pool):
            if not cluster.partitions(topic := host.generation.topic_of(plan.sources[source])):
                log.warning("the topic %r does not exist yet, so %s has no events", topic, source)
        _tune_memory()
        _allow_many_files()
        host.lifetime.spawn("generations", lambda: _follow_generations(host, registry))
        return run_ahead(_serve(host, settings))


async def _serve(host: Host, settings: Settings) -> Ending:
    lifetime, dimensions = host.lifetime, Dimensions(host)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, lifetime.end, "stop")
    backend = FleetBackend(host, dimensions)
    async with listening(backend, settings) as url:
        if settings.host in ("0.0.0.0", "::"):
            url = base_url(socket.gethostname(), urlsplit(url).port or settings.port)
        url = (host.options.advertise or url).rstrip("/")
        agents = Agents(host, url)

        def join() -> None:
            dimensions.load()
            host.start(dimensions.engine, dimensions.erase)
            agents.run()

        backend.start(url)
        lifetime.spawn("faust", join)
        ending = await asyncio.wrap_future(lifetime.ending)
        if ending == "stop":
            await asyncio.to_thread(host.leave, _LAST_CHECKPOINT)
        await asyncio.to_thread(agents.leave, _GOODBYE)
    return ending


def _lock(options: Options) -> IO[bytes]:
    options.state.mkdir(parents=True, exist_ok=True)
    file = (options.state / "worker.lock").open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise StateError(f"{options.state} is in use by another worker: give each its own --state") from None
    return file


def _tidy(host: Host, registry: Registry) -> None:
    """Copies of other generations would keep erased entities on this disk. Their changelogs still have them."""
    for generation in registry.all():
        if generation.number != host.generation.number:
            shutil.rmtree(host.options.state / generation.name(host.pool), ignore_errors=True)
    host.directory.mkdir(exist_ok=True)


def _tune_memory() -> None:
    """Each batch makes and frees much the same objects. Do not walk through them."""
    gc.set_threshold(1_000_000)
    keep_freed_pages()


def _allow_many_files() -> None:
    """RocksDB has many, and the usual soft limit is 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _follow_generations(host: Host, registry: Registry) -> None:
    mine = host.generation
    while True:
        with suppress(UnavailableError):
            generations = registry.all()
            live = [each for each in generations[mine.number :] if not (each.retired or each.draft)]
            if newer := next((each for each in live if each.declares(host.plan)), None):
                log.info("moving to %s", newer.name(host.pool))
                return host.lifetime.end("restart")
            if generations[mine.number - 1].retired:
                log.info("%s has been retired", mine.name(host.pool))
                return host.lifetime.end("stop")
        time.sleep(1)
