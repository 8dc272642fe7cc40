"""What the engine and the fleet make of a plan, told as rules: shared panes and accumulators, and who runs what."""

from collections import Counter
from collections.abc import Iterator

from muntin.columns import key_column
from muntin.features.expressions.types import INT, STR
from muntin.inputs.durations import format_duration
from muntin.planner.graph import counted
from muntin.planner.plan import Plan
from muntin.planner.rules import Firing
from muntin.planner.tree import Emit, steps_of
from muntin.state.aggregates import define
from muntin.state.edges import zones
from muntin.state.families.base import Lane
from muntin.state.layout import Series, arrange, online
from muntin.state.spec import StateSpec


def firings(plan: Plan) -> list[Firing]:
    """Every rule that fired: those that rewrote the plan, then those that lay it out and deploy it."""
    laid_out = [each for state in aggregated(plan) for each in _layout(plan.states[state])]
    return [*plan.firings, *sorted(laid_out, key=lambda firing: firing.rule), *_deployment(plan)]


def aggregated(plan: Plan) -> list[str]:
    """The states that are not dimensions and keep something online."""
    return [state for state, spec in plan.states.items() if state not in plan.dimensions.values() and online(spec)]


def spell_lane(lane: Lane) -> str:
    where = f" where {lane.where}" if lane.where else ""
    return f"{lane.op}({', '.join(each.name for each in lane.inputs)}){where}"


def pane_steps(series: Series) -> list[int]:
    """The lengths of the panes that a series' history is folded into as it ages. 1 stands for rows."""
    every = {zone for span in series.spans for zone in zones(span) if zone.reach}
    grids = {min(zone.grid for zone in every if zone.reach >= limit) for limit in {zone.reach for zone in every}}
    return sorted(grids)


def _layout(spec: StateSpec) -> Iterator[Firing]:
    for series in arrange(spec):
        if len(series.spans) > 1:
            shared = f"{len(series.spans)} windows share the panes of {counted(len(series.lanes), 'accumulator')}"
            yield Firing("merge_windows", f"{spec.id}: {shared}")
        if len(steps := pane_steps(series)) > 1:
            names = ["rows" if step == 1 else f"{format_duration(step)} panes" for step in steps]
            yield Firing("cascade_panes", f"{spec.id}: with age, {' become '.join(names[:2])}{_then(names[2:])}")
    aggregates = {measure.aggregate for measure in online(spec)}
    uses = Counter((each.per, lane) for each in aggregates for lane in define(each, spec.types).lanes)
    for text in sorted(f"{number} aggregates share {spell_lane(it[1])}" for it, number in uses.items() if number > 1):
        yield Firing("share_accumulators", f"{spec.id}: {text}")


def _then(names: list[str]) -> str:
    return "".join(f", then {name}" for name in names)


def _deployment(plan: Plan) -> Iterator[Firing]:
    for source, table in plan.sources.items():
        fed = [state for state in plan.feeds(source) if state in aggregated(plan)]
        for pool, number in Counter(plan.pools.get(state, "") for state in fed).items():
            if number > 1:
                where = f" in the pool {pool}" if pool else ""
                yield Firing("read_once", f"{source} is read and decoded once for {number} states{where}")
        whole = set(fed) - plan.shards.keys()
        for step in steps_of(plan.steps[source]):
            if isinstance(step, Emit) and step.state in whole and _keyed_by(step, table.partitioned_by):
                detail = f"{step.state}: rows that {table.topic} already has in their key's partition stay there"
                yield Firing("skip_shuffle", detail)
    for state, pool in plan.pools.items():
        yield Firing("isolate", f"{state} is kept by the workers started with --pool {pool}")


def _keyed_by(emit: Emit, column: str | None) -> bool:
    if emit.keys != 1:
        return False
    key = emit.reads[emit.names.index(key_column(0))]
    return key.op == "column" and key.value == column and key.dtype in (STR, INT)
