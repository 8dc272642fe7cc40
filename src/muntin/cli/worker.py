"""`muntin worker`."""

from typing import Annotated

from typer import Option

from muntin.cli.options import Broker, File, FromNow, Memory, State, event_paths, load_plan
from muntin.cli.serve import Host, JsonLogs, Port, ServedLog, ServedSample, Verbose, http_settings
from muntin.serving.settings import DEFAULT_PORT
from muntin.sizes import DEFAULT_MEMORY, parse_size

Advertise = Annotated[str | None, Option("--advertise", metavar="URL", help="How other workers reach this one.")]
Partitions = Annotated[
    int | None, Option("--partitions", min=1, max=1024, help="The partitions of a new fleet's state. [default: 8]")
]
Pool = Annotated[str, Option("--pool", metavar="NAME", help="Hold the groups that are isolated in this pool.")]
DimensionFiles = Annotated[
    list[str] | None, Option("--events", metavar="NAME=PATH", help="Read a dimension from a file, not its topic.")
]
SkipLost = Annotated[bool, Option("--skip-lost", help="Go on if Kafka deleted events before they were read.")]
SessionTimeout = Annotated[
    float, Option("--session-timeout", min=1, metavar="SECONDS", help="The silence after which others take over.")
]


def worker(
    file: File,
    broker: Broker,
    state: State,
    host: Host = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    advertise: Advertise = None,
    memory: Memory = DEFAULT_MEMORY,
    partitions: Partitions = None,
    pool: Pool = "",
    events: DimensionFiles = None,
    from_now: FromNow = False,
    skip_lost: SkipLost = False,
    session_timeout: SessionTimeout = 6.0,
    served_log: ServedLog = None,
    served_sample: ServedSample = 0.01,
    json_logs: JsonLogs = False,
    verbose: Verbose = False,
) -> None:
    """Run one worker of the fleet: keep features fresh from Kafka, and serve them."""
    from muntin.agents.lifetime import conclude
    from muntin.agents.options import Options
    from muntin.agents.worker import run
    from muntin.serving import logs
    from muntin.topics import settings

    logs.configure(as_json=json_logs, verbose=verbose)
    options = Options(
        broker=settings.Broker.from_env(broker),
        state=state,
        memory=parse_size(memory),
        pool=pool,
        partitions=partitions,
        dimension_files=event_paths(events or []),
        from_now=from_now,
        skip_lost=skip_lost,
        session_timeout=session_timeout,
        advertise=advertise,
    )
    http = http_settings(host, port, served_log, served_sample, broker)
    conclude(run(load_plan(file), options, http))
