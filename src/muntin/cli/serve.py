"""`muntin serve`, and the HTTP options that `muntin worker` shares with it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from muntin.cli.fleet_jobs import connect
from muntin.cli.options import File, FromNow, Memory, OptionalBroker, State, load_plan
from muntin.errors import InputError
from muntin.serving.settings import DEFAULT_PORT, Settings
from muntin.sizes import DEFAULT_MEMORY

if TYPE_CHECKING:
    from muntin.serving.served import Sink
    from muntin.topics.cluster import Cluster

Host = Annotated[str, Option("--host", help="The address to listen on. Beyond loopback, MUNTIN_TOKEN must be set.")]
Port = Annotated[int, Option("--port", min=0, max=65535, help="The port to listen on.")]
ServedLog = Annotated[
    str | None,
    Option("--served-log", metavar="PATH", help="Log served values to a file or kafka:TOPIC, for `muntin verify`."),
]
ServedSample = Annotated[float, Option("--served-sample", min=0, max=1, help="The share of rows to log.")]
JsonLogs = Annotated[bool, Option("--json-logs", help="Log one JSON object a line.")]
Verbose = Annotated[bool, Option("--verbose", help="Log more, the libraries' notes included.")]


def serve(
    file: File,
    state: State,
    host: Host = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    memory: Memory = DEFAULT_MEMORY,
    from_now: FromNow = False,
    served_log: ServedLog = None,
    served_sample: ServedSample = 0.01,
    broker: OptionalBroker = None,
    json_logs: JsonLogs = False,
    verbose: Verbose = False,
) -> None:
    """Serve an embedded store over HTTP, with no broker."""
    settings = http_settings(host, port, served_log, served_sample, broker)
    from muntin import embedded
    from muntin.serving import logs, server
    from muntin.serving.standalone import Standalone

    logs.configure(as_json=json_logs, verbose=verbose)
    with embedded.open(load_plan(file), state, from_now=from_now, memory=memory) as store:
        server.run(Standalone(store), settings)


def http_settings(host: str, port: int, served_log: str | None, served_sample: float, broker: str | None) -> Settings:
    """The token is no option, because a command line is visible to every user of the machine."""
    sink = None if served_log is None else _sink(served_log, broker)
    return Settings(host, port, os.environ.get("MUNTIN_TOKEN") or None, sink, served_sample)


def log_topic(log: str, broker: str | None) -> "tuple[Cluster, str] | None":
    """The cluster and the topic, if `log` is `kafka:TOPIC`."""
    if not log.startswith("kafka:"):
        return None
    if broker is None:
        raise InputError(f"{log} needs --broker")
    return connect(broker), log.removeprefix("kafka:")


def _sink(log: str, broker: str | None) -> "Sink":
    from muntin.serving.served import file_sink

    if not (found := log_topic(log, broker)):
        return file_sink(Path(log))
    from muntin.topics.cluster import Sender

    cluster, topic = found
    if not cluster.partitions(topic):
        cluster.ensure(topic, 1, {})
    sender = Sender(cluster.broker)

    def send(records: list[bytes]) -> None:
        for record in records:
            sender.send(topic, record)
        sender.flush()

    return send
