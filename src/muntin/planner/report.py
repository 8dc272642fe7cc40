"""What `muntin plan` shows: first as plain values, which are its JSON, and then as text."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from muntin.features.expressions.types import type_name
from muntin.features.windows import spell_span
from muntin.inputs.durations import format_duration
from muntin.planner import graph, sharing
from muntin.planner.forecast import ROWS_PER_SHARD, YEAR, Measured, Sizing
from muntin.planner.graph import counted
from muntin.planner.plan import Plan
from muntin.planner.rules import spell_step
from muntin.planner.tree import Forest
from muntin.state.forecast import ceiling_bytes, entity_bytes
from muntin.state.layout import arrange

VERSION = 1
_RATES = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}

Report = dict[str, Any]


def report(
    plan: Plan,
    measured: Mapping[str, Measured] | None = None,
    sizing: Sizing | None = None,
    needs_replay: list[str] | None = None,
) -> Report:
    """`needs_replay` is None unless the plan was compared with stored state."""
    pools: dict[str, list[str]] = {}
    for state in sharing.aggregated(plan):
        pools.setdefault(plan.pools.get(state, ""), []).append(state)
    return {
        "version": VERSION,
        "pipeline": plan.name,
        "sources": [_source(plan, name) for name in plan.sources],
        "agents": [{"pool": pool, "states": states} for pool, states in pools.items()],
        "states": [_state(plan, state, (measured or {}).get(state)) for state in plan.states],
        "derived": [_feature(plan, name) for name in plan.formulas],
        "labels": list(plan.labels),
        "rules": [firing._asdict() for firing in sharing.firings(plan)],
        "sizing": msgspec.to_builtins(sizing),
        "needs_replay": needs_replay,
    }


def _source(plan: Plan, name: str) -> Report:
    return {
        "name": name,
        "kind": "dimension" if name in plan.dimensions else "source",
        "topic": None if plan.sources[name].made_from else plan.sources[name].topic,
        "made_from": [parent.name for parent in plan.sources[name].made_from],
        "columns": list(plan.columns(name)),
        "steps": _steps(plan.steps[name]),
    }


def _steps(forest: Forest) -> list[Report]:
    return [{"step": spell_step(tree.step), "then": _steps(tree.children)} for tree in forest]


def _state(plan: Plan, state: str, measured: Measured | None) -> Report:
    spec = plan.states[state]
    return {
        "id": state,
        "sources": list(plan.fed_by[state]),
        "key": list(spec.keys),
        "shards": plan.shards.get(state, 1),
        "grace": format_duration(spec.grace),
        "features": [_feature(plan, name) for name, feature in plan.features.items() if feature.state == state],
        "panes": [
            {
                "accumulators": [sharing.spell_lane(lane) for lane in series.lanes],
                "windows": [spell_span(span) for span in series.spans],
                "per": series.per and series.per.name,
            }
            for series in arrange(spec)
        ],
        "entity_bytes": {unit: round(entity_bytes(spec, 1 / each, YEAR)) for unit, each in _RATES.items()},
        "ceiling_bytes": ceiling_bytes(spec),
        "sample": msgspec.to_builtins(measured),
    }


def _feature(plan: Plan, name: str) -> Report:
    return {
        "name": name,
        "type": type_name(plan.dtype(name)),
        "definition": graph.definition(plan, name),
        "description": plan.descriptions[name],
    }


def as_text(found: Report) -> str:
    features = len(found["derived"]) + sum(len(state["features"]) for state in found["states"])
    sections = {
        "Sources": [line for source in found["sources"] for line in _source_lines(source)],
        "Agents": [f"{each['pool'] or 'default'} pool: {', '.join(each['states'])}" for each in found["agents"]],
        "States": [line for state in found["states"] for line in _state_lines(state)],
        "Derived when read": list(_feature_lines(found["derived"])),
        "Labels, only in simulate": found["labels"],
        "Rules that fired": [f"{each['rule']:<19}{each['detail']}" for each in found["rules"]],
        "Forecast": list(_sizing_lines(found["sizing"])),
        "Stored state": list(_replay_lines(found["needs_replay"])),
    }
    head = f"Pipeline {found['pipeline']}: {counted(features, 'feature')} in {counted(len(found['states']), 'state')}"
    parts = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
    return "\n\n".join([head, *parts])


def _source_lines(source: Report) -> Iterator[str]:
    def tree(steps: list[Report], depth: int) -> Iterator[str]:
        for each in steps:
            yield f"{'  ' * depth}-> {each['step']}"
            yield from tree(each["then"], depth + 1)

    columns = ", ".join(source["columns"]) or "only its time"
    origin = f"topic {source['topic']}" if source["topic"] else f"made from {', '.join(source['made_from'])}"
    yield f"{source['kind']} {source['name']} ({origin}), reading {columns}"
    yield from tree(source["steps"], 1)


def _state_lines(state: Report) -> Iterator[str]:
    yield f"{state['id']}, by {', '.join(state['key']) or 'no key'}"
    yield from (f"  {line}" for line in _feature_lines(state["features"]))
    for panes in state["panes"]:
        per = f" per {panes['per']}" if panes["per"] else ""
        yield f"  keeps {'; '.join(panes['accumulators'])}{per}, for {counted(len(panes['windows']), 'window')}"
    sizes = ", ".join(f"{_size(size)} ({unit})" for unit, size in state["entity_bytes"].items())
    ceiling = state["ceiling_bytes"]
    yield f"  memory for an entity with one event every: {sizes}"
    yield f"  ceiling: {'none, it grows with events or values' if ceiling is None else _size(ceiling) + ' an entity'}"
    if sample := state["sample"]:
        yield (
            f"  sample: {counted(sample['rows'], 'row')} at {sample['rows_per_second']:,.4g} a second, "
            f"{counted(sample['keys'], 'key')}, the busiest with {sample['busiest_share']:.1%}; "
            f"{_size(sample['sample_bytes'])} now, {_size(sample['steady_bytes'])} with full windows"
        )
        if sample["rows_per_second"] * sample["busiest_share"] > ROWS_PER_SHARD * state["shards"]:
            yield "  hot key: one entity alone has more rows than an owner is planned for"


def _feature_lines(features: list[Report]) -> Iterator[str]:
    width = max((len(each["name"]) for each in features), default=0)
    for each in features:
        yield f"{each['name']:<{width}}  {each['definition']}" + (each["description"] and f"  -- {each['description']}")


def _sizing_lines(sizing: Report | None) -> Iterator[str]:
    if sizing is None:
        yield "Give a sample with --events NAME=PATH to forecast the whole state and choose partitions."
        return
    yield f"memory {_size(sizing['memory_bytes'])} to hold all state, disk {_size(sizing['disk_bytes'])}"
    yield f"--partitions {sizing['partitions']}, each taking batches of about {counted(sizing['batch_rows'], 'row')}"
    for state, shards in sizing["shards"].items():
        yield f"{state} needs {shards} shards for its busiest key: .shard({shards}), or WITH (shards = {shards})"


def _replay_lines(needs_replay: list[str] | None) -> Iterator[str]:
    if needs_replay:
        yield f"These need `muntin replay`, or --from-now: {', '.join(needs_replay)}"
    elif needs_replay is not None:
        yield "It has the history of every feature: no replay is needed."


def _size(size: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:,.1f} TB"
