"""`muntin verify`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from muntin.cli.fleet_jobs import connect, events_of
from muntin.cli.options import Events, File, Json, Memory, OptionalBroker, event_paths
from muntin.cli.serve import log_topic
from muntin.errors import InputError
from muntin.progress import note
from muntin.sizes import DEFAULT_MEMORY

if TYPE_CHECKING:
    from muntin.planner import Plan
    from muntin.planner.plan import Feature
    from muntin.serving.verify import Disagreement, Verdict

_SHOWN = 10

Log = Annotated[
    list[str], Option("--served-log", metavar="PATH", help="What was served: a file or kafka:TOPIC. Repeats.")
]
Delay = Annotated[str, Option("--delay", help="How long an event may take to reach a server, beyond its stated lag.")]


def verify(
    file: File,
    events: Events,
    served_log: Log,
    delay: Delay = "10s",
    broker: OptionalBroker = None,
    memory: Memory = DEFAULT_MEMORY,
    json: Json = False,
) -> None:
    """Compare what was served with `simulate`. Exits 1 on a difference that lag does not explain."""
    from muntin.inputs.durations import parse_duration
    from muntin.planner import build, load
    from muntin.serving import served, verify, wire

    paths = event_paths(events)
    if any("-" in given for given in paths.values()):
        raise InputError("verify reads the history twice, so it cannot come from standard input")
    records = served.parse(record for log in served_log for record in _records(log, broker))
    pipeline = load(file)
    history = events_of(plan := build(pipeline), paths, broker)
    verdict = verify.verify(pipeline, history, records, leeway := parse_duration(delay), memory)
    if broker and verdict.disagreements:
        _excuse_erased(verdict, plan, broker, leeway)
    print(wire.to_json(verdict).decode() if json else "\n".join(_report(verdict)))
    if verdict.disagreements:
        raise Exit(1)


def _excuse_erased(verdict: "Verdict", plan: "Plan", broker: str, leeway: int) -> None:
    """The history still has the events that the fleet has erased. `leeway` is for clocks that differ."""
    from muntin.state.edges import reach
    from muntin.state.items import FAR
    from muntin.topics.history import erasures

    recorded = erasures.recorded(connect(broker), plan.name)

    def erased(each: "Disagreement", feature: "Feature") -> bool:
        """Whether the value was served after an erasure of its entity, from a window that reaches back to it."""
        spec, key = plan.states[feature.state], [each.row[column] for column in feature.keys]
        # A timer that an erased event set might have emitted a row at any later time.
        since = -FAR if plan.is_emitted(spec.id) else each.at - reach(feature.measure.span)
        return any(since <= it.until <= each.served_at + leeway and it.names(spec, key) for it in recorded)

    kept = [
        each
        for each in verdict.disagreements
        if not any(erased(each, feature) for feature in plan.request((each.feature,)).features)
    ]
    verdict.erased, verdict.disagreements = len(verdict.disagreements) - len(kept), kept


def _records(log: str, broker: str | None) -> Iterator[tuple[str, bytes]]:
    if found := log_topic(log, broker):
        cluster, topic = found
        for messages in cluster.read(topic):
            yield from ((f"{topic}[{each.partition()}]@{each.offset()}", each.value() or b"") for each in messages)
    else:
        with Path(log).open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if number > 1 and not line.endswith((b"\n", b"}}")):
                    note(f"the last line of {log} is cut short, and is left out")
                elif line.strip():
                    yield f"{log}, line {number},", line


def _report(verdict: "Verdict") -> Iterator[str]:
    from muntin.inputs.values import format_instant

    wrong = verdict.disagreements
    yield f"{verdict.rows:,} rows: {verdict.equal:,} values agree, {verdict.lagging:,} lag, {len(wrong):,} disagree"
    if verdict.undeclared:
        yield f"{verdict.undeclared:,} values are of features that the file does not declare, and were not compared"
    if verdict.erased:
        yield f"{verdict.erased:,} values are of erased entities, and were left out"
    if wrong:
        yield "by feature: " + ", ".join(f"{name} {n:,}" for name, n in Counter(e.feature for e in wrong).most_common())
    for each in wrong[:_SHOWN]:
        query = f"{each.feature} of {each.row} at {format_instant(each.at)}"
        yield f"  {query}: served {each.served!r}, simulated {each.simulated!r}"
    if len(wrong) > _SHOWN:
        yield f"  and {len(wrong) - _SHOWN:,} more, which --json lists"
