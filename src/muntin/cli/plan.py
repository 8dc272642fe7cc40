"""`muntin plan` and `muntin dry-run`: look at a pipeline without changing anything."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from muntin.cli.fleet_jobs import connect, events_of
from muntin.cli.options import Events, File, Json, OptionalBroker, OptionalState, Rejects, event_paths
from muntin.errors import StateError

if TYPE_CHECKING:
    import polars as pl

    from muntin.inputs import Rejects as RejectsFile
    from muntin.planner import Plan
    from muntin.planner.forecast import Measured
    from muntin.replay.history import History

    Rejected = RejectsFile | None

Sample = Annotated[
    list[str] | None, Option("--events", metavar="NAME=PATH", help="A sample to measure: a file or kafka:TOPIC.")
]
Limit = Annotated[int, Option("--limit", min=1, help="The events to take: a file's first, or a topic's newest.")]
Without = Annotated[list[str] | None, Option("--without", metavar="RULE", help="Show it with a rule switched off.")]


def plan(
    file: File,
    events: Sample = None,
    state: OptionalState = None,
    broker: OptionalBroker = None,
    json: Json = False,
    mermaid: Annotated[bool, Option("--mermaid", help="Print the plan as a Mermaid graph.")] = False,
    without: Without = None,
    limit: Limit = 10_000_000,
    rejects: Rejects = None,
) -> None:
    """Show the steps, shared states, rules and memory of a pipeline, and which features need a replay."""
    import msgspec

    from muntin.planner import build, forecast, graph, load, report
    from muntin.replay.history import open_rejects

    built = build(load(file), off=without or ())
    if mermaid:
        print(graph.mermaid(built))
        return
    measured = sizing = None
    if events:
        from muntin.topics.follower import LINGER

        with open_rejects(rejects) as rejected:
            measured = _measure(_history(built, events, broker, limit, rejected), limit)
        sizing = forecast.size_fleet(built, measured, LINGER)
    lacking = _lacking_in_store(built, state) if state else _lacking_in_fleet(built, broker) if broker else None
    found = report.report(built, measured, sizing, lacking)
    print(msgspec.json.format(msgspec.json.encode(found)).decode() if json else report.as_text(found))


def dry_run(
    file: File,
    events: Events,
    broker: OptionalBroker = None,
    limit: Limit = 1000,
    rows: Annotated[int, Option("--rows", min=0, help="The rows to show after each step.")] = 5,
) -> None:
    """Run a sample through the steps and show the rows after each. Writes nothing."""
    import polars as pl

    from muntin.planner import build, load
    from muntin.planner.graph import counted
    from muntin.planner.preview import stages

    built = build(load(file), labels=True, off=["merge_steps"])
    history = _history(built, events, broker, limit, None)
    table = pl.Config(tbl_rows=rows, tbl_cols=-1, tbl_hide_dataframe_shape=True, fmt_str_lengths=60, tbl_width_chars=-1)
    for source, events_read in _samples(history, limit):
        if events_read is None:
            print(f"read {source}: no events\n")
            continue
        with table:
            for stage in stages(built, source, events_read, history.lookup):
                print(f"{'-> ' * stage.depth}{stage.step}: {counted(len(stage.rows), 'row')}")
                print(f"{stage.rows.head(rows)}\n" if rows and len(stage.rows) else "")


def _samples(history: "History", limit: int) -> Iterator[tuple[str, "pl.DataFrame | None"]]:
    """Each source's first events, and then the rows that users' logic makes of them."""
    import polars as pl

    from muntin.logic.runner import Runner, stop
    from muntin.replay.emitting import Spool
    from muntin.replay.shelf import Shelf

    with Shelf() as shelf:
        spool = Spool(history.plan, shelf, history.lookup)
        for source in history.sources:
            if not (frames := list(_first(history, source, limit))):
                yield source, None
                continue
            if source in history.plan.dimensions:
                history.flow(source, pl.concat(frames))
            spool.add(source, pl.concat(frames))
            yield source, pl.concat(frames)
        if spool.newest:
            yield from spool.drive(Runner(history.plan, history.lookup, stop, {}), max(spool.newest.values()) + 1)


def _history(built: "Plan", events: list[str], broker: str | None, limit: int, rejects: "Rejected") -> "History":
    from muntin.replay.history import History

    given = events_of(built, event_paths(events), broker)
    for source, feed in given.items():
        if source not in built.dimensions and (ranges := getattr(feed, "ranges", None)):
            share = -(-limit // len(ranges))
            feed.ranges = {partition: (max(first, end - share), end) for partition, (first, end) in ranges.items()}
    history = History(built, given, rejects=rejects)
    history.require(dimension for source in history.sources for dimension in built.joins(source))
    return history


def _first(history: "History", source: str, limit: int) -> Iterator["pl.DataFrame"]:
    """A dimension is read whole, as any of its rows may be joined."""
    for frame in history.frames(source):
        if source in history.plan.dimensions:
            yield frame
            continue
        yield frame.head(limit)
        if (limit := limit - len(frame)) <= 0:
            return


def _measure(history: "History", limit: int) -> dict[str, "Measured"]:
    import polars as pl

    from muntin.planner.forecast import measure

    batches: dict[str, list[pl.DataFrame]] = {}
    for source, frame in _samples(history, limit):
        if frame is not None:
            for state, batch in history.plan.flow(source, frame, history.lookup).batches.items():
                batches.setdefault(state, []).append(batch)
    return {state: measure(history.plan.states[state], pl.concat(parts)) for state, parts in batches.items()}


def _lacking_in_store(built: "Plan", path: Path) -> list[str]:
    from muntin.embedded.directory import exists, is_unfinished, storage_in
    from muntin.embedded.store import missing_features
    from muntin.state.engine import Engine

    if not exists(path):
        raise StateError(f"there is no store in {path} to compare with")
    if is_unfinished(path):
        return list(built.features)
    with closing(storage_in(path)) as storage:
        return missing_features(built, Engine(storage, built.states.values()))


def _lacking_in_fleet(built: "Plan", broker: str) -> list[str] | None:
    """Against the generation that lacks least, which is the one that a worker would join."""
    from muntin.topics.generations import Registry

    live = [each for each in Registry(connect(broker), built.name).all() if not each.retired]
    return min((each.lacks(built) for each in live), key=len, default=None)
