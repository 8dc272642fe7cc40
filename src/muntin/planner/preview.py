"""A dry run: a source's rows after each step."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import polars as pl

from muntin.columns import AVAILABLE, DELETED, ID, TIME, key_column
from muntin.features.expressions.types import DATETIME
from muntin.features.steps import Step
from muntin.planner.flow import Lookup
from muntin.planner.plan import Plan
from muntin.planner.rules import spell_step
from muntin.planner.tree import Emit, Forest


class Stage(NamedTuple):
    """The rows after a step, which comes `depth` steps after the source."""

    depth: int
    step: str
    rows: pl.DataFrame


def stages(plan: Plan, source: str, frame: pl.DataFrame, lookup: Lookup | None) -> Iterator[Stage]:
    seen: dict[int, pl.DataFrame] = {}
    plan.flow(source, frame, lookup, watch=lambda step, rows: seen.update({id(step): rows}))
    shape = plan.sources[source].shape
    names = {TIME: shape.time, AVAILABLE: shape.available, ID: shape.id, DELETED: "deleted"}

    def follow(forest: Forest, depth: int) -> Iterator[Stage]:
        for tree in forest:
            rows = _readable(seen[id(tree.step)], names | _key_names(plan, tree.step))
            yield Stage(depth, spell_step(tree.step), rows)
            yield from follow(tree.children, depth + 1)

    yield Stage(0, f"read {source}", _readable(frame, names))
    yield from follow(plan.steps[source], 1)


def _key_names(plan: Plan, step: Step) -> dict[str, str]:
    keys = plan.states[step.state].keys if isinstance(step, Emit) else ()
    return {key_column(part): name for part, name in enumerate(keys)}


def _readable(rows: pl.DataFrame, names: Mapping[str, str | None]) -> pl.DataFrame:
    """Times as times, and columns under the names that the user knows, where those are free."""
    shown = rows.cast({name: DATETIME for name in (TIME, AVAILABLE) if name in rows.columns})
    for label in rows.columns:
        if (name := names.get(label) or label.removeprefix("__=")) not in shown.columns:
            shown = shown.rename({label: name})
    return shown
