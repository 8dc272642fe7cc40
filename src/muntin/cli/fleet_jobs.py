"""What `simulate`, `replay`, `export` and `erase` do when they are given a broker, and `muntin retire`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from muntin.cli.options import Broker, File, load_plan
from muntin.errors import InputError, StateError
from muntin.progress import note
from muntin.sizes import parse_size

if TYPE_CHECKING:
    import polars as pl

    from muntin.inputs import Rejects
    from muntin.planner import Plan
    from muntin.replay.history import Period
    from muntin.replay.shelf import Shelf
    from muntin.replay.table import Table
    from muntin.topics.cluster import Cluster

Local = Annotated[bool, Option("--local", help="Use --broker only to read kafka:TOPIC, and work in this process.")]
Share = Annotated[str | None, Option("--share", metavar="I/N", help="Read only this share of the history.")]
Job = Annotated[str | None, Option("--job", metavar="NAME", help="A new name, the same for all the shares.")]
Partitions = Annotated[int | None, Option("--partitions", min=1, help="Of the fleet's new generation.")]


def connect(broker: str) -> "Cluster":
    from muntin.topics.cluster import Cluster
    from muntin.topics.settings import Broker

    cluster = Cluster(Broker.from_env(broker))
    cluster.reach()
    return cluster


def reads_topics(paths: Mapping[str, list[str]]) -> bool:
    return any(path.startswith("kafka:") for given in paths.values() for path in given)


def events_of(
    plan: "Plan", paths: Mapping[str, list[str]], broker: str | None, dead_letters: bool = False
) -> Mapping[str, Any]:
    """The values of `--events`, with each `kafka:TOPIC` ready to be read."""
    if not reads_topics(paths):
        return paths
    if broker is None:
        raise InputError("kafka:TOPIC needs --broker HOST:PORT")
    from muntin.topics.history.reading import feeds

    return feeds(connect(broker), plan, paths, dead_letters)


def is_only_read(broker: str, plan: "Plan", paths: Mapping[str, list[str]]) -> bool:
    """Whether the broker was given just to say where a topic is. With no fleet there, nothing else can be meant."""
    from muntin.topics.history.simulation import attended

    if only_read := reads_topics(paths) and not attended(connect(broker), plan.name):
        note(f"No worker of {plan.name!r} is running, so this process does the work")
    return only_read


def simulate(
    broker: str,
    share: str | None,
    job: str | None,
    table: "Table",
    events: Mapping[str, Any],
    period: "Period",
    rejects: "Rejects | None",
    shelf: "Shelf",
) -> "Iterator[pl.DataFrame] | None":
    """The finished rows, or None in a process that only helps to read."""
    from muntin.replay.simulation import run
    from muntin.topics.history.simulation import Share, SharedHistory, Spread

    mine = Share.parse(share, job)
    spread = Spread(connect(broker), table.plan, table.readings, mine, shelf)
    history = SharedHistory(spread, table.plan, events, period, rejects)
    if mine.number == 1:
        return run(history, table, 0, spread)
    spread.assist(history)
    print(f"Read {history.counts.events:,} rows as share {mine.number}; share 1 writes the file")
    return None


def replay(
    broker: str,
    plan: "Plan",
    events: Mapping[str, Any],
    since: str | None,
    until: str | None,
    rejects: Path | None,
    memory: str,
    partitions: int | None,
    replace: bool,
) -> None:
    from muntin.replay.history import Period, open_rejects
    from muntin.topics.history.cold_start import ColdStart

    with open_rejects(rejects) as rejected:
        cold_start = ColdStart(connect(broker), plan, events, Period.parse(plan, since, until), rejected)
        done = cold_start.run(parse_size(memory), partitions, replace)
    name = done.generation.name()
    if done.events is None:
        print(f"{name} has this history already: nothing was added")
    else:
        print(f"Sent {done.events:,} events to {name}")
    if not done.installed:
        note("Workers of this declaration build their state from it when they start, within 7 days")
    if done.older:
        note(f"{', '.join(each.name() for each in done.older)} still holds its state: `muntin retire` deletes it")


def export(broker: str, plan: "Plan", out: Path, features: list[str] | None, at: str | None) -> int:
    from muntin.embedded.entities import export_frames
    from muntin.replay.files import write_table
    from muntin.replay.shelf import Shelf
    from muntin.state.engine import now_us
    from muntin.topics.history.entities import FleetState

    with Shelf(64 << 20) as shelf:
        state = FleetState(connect(broker), plan, shelf)
        return write_table(export_frames(plan, state, now_us() if at is None else plan.instant(at), features), out)


def erase(broker: str, plan: "Plan", entity: dict[str, str]) -> None:
    from muntin.topics.history import entities

    named = " ".join(f"{name}={value}" for name, value in entity.items())
    if unattended := entities.erase(connect(broker), plan, entity):
        print(f"Recorded the erasure of {named}")
        note(f"It is still in {', '.join(unattended)}, until a worker starts there or `muntin retire` deletes that")
    else:
        print(f"Erased {named} from the fleet")


def retire(file: File, broker: Broker) -> None:
    """Delete the generations before the one that serves FILE, and stop any workers that are still in them."""
    from muntin.topics.generations import Registry
    from muntin.topics.history.channel import Channel, has_workers
    from muntin.topics.history.entities import serving

    plan, cluster = load_plan(file), connect(broker)
    kept, registry = serving(cluster, plan), Registry(cluster, plan.name)
    pools = {"", *kept.pools.values()}
    if idle := sorted(kept.name(pool) for pool in pools if not has_workers(cluster, kept, pool)):
        raise StateError(f"{idle[0]} has no worker yet: start its workers before retiring what came before")
    Channel(cluster, kept).confirm(pools, "Waiting for its history")
    older = [each for each in registry.all()[: kept.number - 1] if not each.retired]
    for generation in older:
        registry.retire(generation)
        print(f"Retired {generation.name()}")
    if not older:
        print(f"There is no generation before {kept.name()}")
