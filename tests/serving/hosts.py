"""The HTTP layer on real sockets, in this process."""

import asyncio
import contextlib
import http.client
import http.server
import json
import threading
from typing import NamedTuple
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from muntin.errors import UnavailableError
from muntin.inputs import read_events
from muntin.planner import build
from muntin.serving.backend import Partition, Shard
from muntin.serving.server import listening
from muntin.serving.settings import Settings
from muntin.state.engine import Engine
from muntin.state.storage import MemoryStorage
from muntin.topics.batches import split


@contextlib.contextmanager
def hosted(backend, **settings):
    """Serve on a loop and a thread of its own, and give the URL."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        server = listening(backend, Settings(**{"port": 0} | settings))
        url = asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result()
        try:
            yield url
        finally:
            asyncio.run_coroutine_threadsafe(server.__aexit__(None, None, None), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextlib.contextmanager
def forwarded(url):
    """Another port that leads to the same server, as a tunnel does."""

    class Forward(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
            response = call(url + self.path, body, **self.headers)
            self.send_response_only(response.status)
            self.end_headers()
            self.wfile.write(response.body)

        do_GET = do_POST

    with http.server.HTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def call(url, body=None, **headers):
    """GET, or POST if there is a body. A dict is sent as JSON, and an iterator in chunks."""
    address = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(address.netloc, timeout=120)) as connection:
        connection.request(
            "GET" if body is None else "POST",
            address.path,
            json.dumps(body) if isinstance(body, dict) else body,
            {name.replace("_", "-"): value for name, value in headers.items()},
        )
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())


def metric(url, name, **labels):
    """The sum of a metric's samples that have these labels."""
    families = text_string_to_metric_families(call(f"{url}/metrics").body.decode())
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if sample.labels.items() >= labels.items())


class Cluster:
    """Real engines, each with only its partition's keys, whose owners a test assigns in place of Kafka."""

    def __init__(self, pipeline, source, events, partitions):
        self.plan = build(pipeline)
        self.engines = [Engine(MemoryStorage(), list(self.plan.states.values())) for _ in range(partitions)]
        self.owners = [None] * partitions
        self.lags = [0.0] * partitions
        for frame in read_events(self.plan.sources[source].shape, events, whole=False):
            for state, batch in self.plan.flow(source, frame).batches.items():
                shards = self.plan.shards.get(state, 1)
                for number, rows in split(self.plan.states[state], batch, partitions, shards).items():
                    self.engines[number].apply({state: rows})


class Member:
    """One server of a `Cluster`."""

    def __init__(self, cluster):
        self.cluster, self.plan, self.url = cluster, cluster.plan, None

    def partitions(self, state):
        return len(self.cluster.engines)

    def locate(self, state, partition):
        owner = self.cluster.owners[partition]
        if owner is None:
            raise UnavailableError(f"partition {partition} is restoring")
        return Shard(self.cluster.engines[partition], self.cluster.lags[partition]) if owner == self.url else owner

    def held(self):
        return [
            Partition(number, "ready", self.cluster.lags[number], self.cluster.engines[number])
            for number, owner in enumerate(self.cluster.owners)
            if owner and owner == self.url
        ]

    def ready(self):
        return None not in self.cluster.owners
