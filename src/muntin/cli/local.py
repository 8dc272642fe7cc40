"""The commands that read history or open an embedded store."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from muntin.cli import fleet_jobs
from muntin.cli.options import (
    At,
    Events,
    File,
    Json,
    Memory,
    OptionalBroker,
    OptionalState,
    Rejects,
    Since,
    Until,
    entity_key,
    event_paths,
    exactly_one,
    load_plan,
    on_command_line,
)
from muntin.errors import InputError, StateError, nearest
from muntin.progress import note
from muntin.sizes import DEFAULT_MEMORY, parse_size

if TYPE_CHECKING:
    from muntin.embedded import Store
    from muntin.planner import Plan

Out = Annotated[Path, Option("--out", metavar="PATH", help="The .parquet, .csv, .tsv or .jsonl file to write.")]
Features = Annotated[str | None, Option("--features", metavar="A,B", help="Only these features.")]
Entity = Annotated[list[str] | None, Argument(metavar="KEY=VALUE...", help="The entity's key.")]


def simulate(
    file: File,
    events: Events,
    queries: Annotated[str, Option("--queries", metavar="PATH", help="The rows to add features to.")],
    out: Out,
    time: Annotated[str, Option("--time", metavar="COLUMN", help="The queries' time column.")] = "ts",
    unit: Annotated[str | None, Option("--unit", help="Its unit, if a number: s, ms, us or ns.")] = None,
    format: Annotated[str | None, Option("--format", help="Its strftime format, if not ISO 8601.")] = None,
    tz: Annotated[str | None, Option("--tz", help="Its zone, if it names none.")] = None,
    features: Features = None,
    since: Since = None,
    until: Until = None,
    sample: Annotated[float | None, Option("--sample", metavar="SHARE", help="Only this share of entities.")] = None,
    rejects: Rejects = None,
    memory: Memory = DEFAULT_MEMORY,
    broker: OptionalBroker = None,
    local: fleet_jobs.Local = False,
    share: fleet_jobs.Share = None,
    job: fleet_jobs.Job = None,
) -> None:
    """Write training data: each query row, with its features as they were at its time."""
    from muntin.allocation import keep_freed_frames, keep_freed_pages

    keep_freed_pages()
    keep_freed_frames()
    from muntin.planner import build, load
    from muntin.replay.files import check_table_path, write_table
    from muntin.replay.history import History, Period, open_rejects
    from muntin.replay.shelf import Shelf
    from muntin.replay.simulation import run
    from muntin.replay.table import Queries, Table

    paths, budget = event_paths(events), parse_size(memory)
    others = [path for path in (file, queries, rejects) if path]
    check_table_path(out, [*others, *(path for given in paths.values() for path in given)])
    plan = build(load(file), labels=True)
    with open_rejects(rejects) as rejected, Shelf(budget // 8) as shelf:
        given, period = fleet_jobs.events_of(plan, paths, broker), Period.parse(plan, since, until)
        table = Table(plan, Queries(queries, time, unit, format, tz), shelf, _names(features), sample)
        if broker and not local and (share or not fleet_jobs.is_only_read(broker, plan, paths)):
            if (frames := fleet_jobs.simulate(broker, share, job, table, given, period, rejected, shelf)) is None:
                return
        elif share or job:
            raise InputError("--share and --job divide a simulation on the fleet: give --broker, and not --local")
        else:
            frames = run(History(plan, given, period, rejected), table, budget)
        rows = write_table(frames, out)
    print(f"Wrote {rows:,} rows with {len(table.request.names):,} features to {out}")


def replay(
    context: Context,
    file: File,
    events: Events,
    state: OptionalState = None,
    broker: OptionalBroker = None,
    since: Since = None,
    until: Until = None,
    replace: Annotated[bool, Option("--replace", help="Rebuild from this history alone; drop what is held.")] = False,
    rejects: Rejects = None,
    memory: Memory = DEFAULT_MEMORY,
    partitions: fleet_jobs.Partitions = None,
) -> None:
    """Fill a store, or a fleet, from history. Running it again adds nothing twice."""
    from muntin import embedded

    paths, plan = event_paths(events), load_plan(file)
    if not (on_command_line(context, "state") and fleet_jobs.reads_topics(paths)):
        state, broker = exactly_one(context, state=state, broker=broker)
    given = fleet_jobs.events_of(plan, paths, broker, dead_letters=True)
    if state is None:
        fleet_jobs.replay(str(broker), plan, given, since, until, rejects, memory, partitions, replace)
        return
    done = embedded.replay(
        plan, state, given, since=since, until=until, replace=replace, rejects=rejects, memory=memory
    )
    print(f"Added {done.added:,} events to {state}")
    if done.filled:
        print(f"Filled {', '.join(done.filled)}")
    if done.known:
        note(f"{done.known:,} events were there already, and were not added again")


def get(
    context: Context,
    file: File,
    entity: Entity = None,
    state: OptionalState = None,
    url: Annotated[str | None, Option("--url", help="A server, or any worker of a fleet.")] = None,
    at: At = None,
    features: Features = None,
    json: Json = False,
) -> None:
    """Look up one entity: every feature that the given keys are enough for."""
    import msgspec

    from muntin.serving.client import Client

    state, url = exactly_one(context, state=state, url=url)
    plan, row = load_plan(file), entity_key(entity)
    names = _names(features) or _answerable(plan, row)
    with _existing_store(plan, state, as_of_now=not at) if state else Client(str(url)) as store:
        [values] = store.get([_typed(plan, names, row)], names, at)
    if json:
        print(msgspec.json.encode(values).decode())
        return
    for name, value in values.items():
        print(f"{name:<{max(map(len, values))}}  {msgspec.json.encode(value).decode()}")


def export(
    context: Context,
    file: File,
    out: Out,
    state: OptionalState = None,
    broker: OptionalBroker = None,
    at: At = None,
    features: Features = None,
) -> None:
    """Write every entity's current features to a file."""
    from muntin.replay.files import check_table_path

    state, broker = exactly_one(context, state=state, broker=broker)
    check_table_path(out, [file])
    if state is None:
        rows = fleet_jobs.export(str(broker), load_plan(file), out, _names(features), at)
    else:
        with _existing_store(load_plan(file), state, as_of_now=not at) as store:
            rows = store.export(out, _names(features), at)
    print(f"Wrote {rows:,} entities to {out}")


def erase(
    context: Context, file: File, entity: Entity, state: OptionalState = None, broker: OptionalBroker = None
) -> None:
    """Remove an entity from the state for good. A later replay does not bring it back."""
    state, broker = exactly_one(context, state=state, broker=broker)
    key = entity_key(entity)
    if state is None:
        fleet_jobs.erase(str(broker), load_plan(file), key)
        return
    with _existing_store(load_plan(file), state) as store:
        store.erase(key)
    print(f"Erased {' '.join(entity or ())} from {state}")


def _names(features: str | None) -> list[str] | None:
    return None if features is None else [name.strip() for name in features.split(",")]


def _existing_store(plan: "Plan", path: Path, as_of_now: bool = False) -> "Store":
    """A mistyped path must not become an empty store that answers with zeros, nor old history pass for quiet."""
    from muntin import embedded
    from muntin.inputs.values import format_instant
    from muntin.state.edges import DAY
    from muntin.state.engine import now_us

    if not embedded.exists(path):
        raise StateError(f"there is no store in {path}: `muntin replay` or `muntin serve` makes one")
    store = embedded.open(plan, path)
    newest = max(store.engine.stats().newest.values(), default=None)
    if as_of_now and newest is not None and newest < now_us() - DAY:
        note(f"as of now; the newest event is from {format_instant(newest)}; --at reads as of another time")
    return store


def _answerable(plan: "Plan", row: dict[str, str]) -> list[str] | None:
    columns = plan.request(None).columns
    if unknown := [name for name in row if name not in columns]:
        raise InputError(f"no feature reads a column {unknown[0]!r}; {nearest(unknown[0], columns)}")
    return [name for name in plan.outputs if plan.request((name,)).columns.keys() <= row.keys()] or None


def _typed(plan: "Plan", names: list[str] | None, row: dict[str, str]) -> dict[str, Any]:
    """A column with no declared type is a number if it reads as one."""
    columns = plan.request(None if names is None else tuple(names)).columns
    typed: dict[str, Any] = dict(row)
    for name in row.keys() & {name for name, kind in columns.items() if kind is None}:
        with suppress(ValueError):
            typed[name] = float(row[name])
    return typed
