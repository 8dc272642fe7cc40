"""Runs a source's steps on a batch. Every expression is built once, and a step that only picks columns calls no
Polars query at all."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from muntin.columns import TIME
from muntin.features.expressions.compile import adding, only_finite, to_polars
from muntin.features.expressions.nodes import SUPPLIED, Node
from muntin.features.expressions.normal import connect
from muntin.features.expressions.types import FLOAT
from muntin.features.steps import Call, Compute, Explode, Filter, Join, Step
from muntin.planner.tree import Emit, Forest, read_by, steps_of
from muntin.state.keys import Keys
from muntin.state.spec import StateSpec

Lookup = Callable[..., Sequence[Any]]
"""`Engine.read`: (state id, measures, keys, times) to a column for each measure."""
Watch = Callable[[Step, pl.DataFrame], None]
"""Is shown the rows after each step."""
Ready = frozenset[Node]


class Flowed(NamedTuple):
    batches: dict[str, pl.DataFrame]
    null_keys: int
    """Rows that a state skipped for a null in their key, summed over the states."""
    filtered: int
    """Rows that a filter dropped, summed over the filters."""


@dataclass
class Run:
    """One batch on its way."""

    lookup: Lookup | None = None
    carry: Sequence[str] = ()
    watch: Watch | None = None
    parts: dict[str, list[pl.DataFrame]] = field(default_factory=dict)
    null_keys: int = 0
    filtered: int = 0


Action = Callable[[pl.DataFrame, Run], pl.DataFrame]


class Flow:
    """The compiled steps of one source. It holds no state, so any thread may use it."""

    def __init__(self, forest: Forest, dimensions: Mapping[str, StateSpec]) -> None:
        self._floats = [node.label for node in read_by(forest) if node.op == "column" and node.dtype == FLOAT]
        self._root = _Fork(forest, frozenset(), dimensions)

    def __call__(self, frame: pl.DataFrame, run: Run) -> Flowed:
        self._root(only_finite(frame, self._floats), run)
        batches = {state: parts[0] if len(parts) == 1 else pl.concat(parts) for state, parts in run.parts.items()}
        return Flowed(batches, run.null_keys, run.filtered)


class _Fork:
    """All that follows one step. The states that are fed here get their columns from one query."""

    def __init__(self, forest: Forest, ready: Ready, dimensions: Mapping[str, StateSpec]) -> None:
        emits = [tree.step for tree in forest if isinstance(tree.step, Emit)]
        self._emits = [(emit, [node.label for node in emit.reads]) for emit in emits]
        self._compute = _computing([node for emit in emits for node in emit.reads], ready)
        self._branches: list[tuple[Step, Action, _Fork]] = []
        for step, children in ((tree.step, tree.children) for tree in forest if not isinstance(tree.step, Emit)):
            if isinstance(step, Explode):
                kept = frozenset(it for later in steps_of(children) for it in _known_already(later.reads, ready))
                act = _explode(step, ready, kept)
            else:
                kept, act = ready, action(step, ready, dimensions)
            self._branches.append((step, act, _Fork(children, kept | set(step.gives), dimensions)))

    def __call__(self, frame: pl.DataFrame, run: Run) -> None:
        wide = self._compute(frame)
        for emit, labels in self._emits:
            columns = [wide.get_column(label).alias(name) for label, name in zip(labels, emit.names, strict=True)]
            batch = pl.DataFrame(columns + [wide.get_column(name) for name in run.carry if name not in emit.names])
            if any(part.has_nulls() for part in columns[: emit.keys]):
                batch = batch.drop_nulls(emit.names[: emit.keys])
                run.null_keys += len(wide) - len(batch)
            run.parts.setdefault(emit.state, []).append(batch)
            if run.watch:
                run.watch(emit, batch)
        for step, act, rest in self._branches:
            after = act(frame, run)
            if run.watch:
                run.watch(step, after)
            rest(after, run)


def action(step: Step, ready: Ready, dimensions: Mapping[str, StateSpec]) -> Action:
    """What does a step other than an explode, on a frame that already holds the nodes in `ready`."""
    match step:
        case Filter():
            return _filter(step, ready)
        case Join():
            return _join(step, ready, dimensions[step.dimension.name])
        case Call():
            return _call(step, ready)
    assert isinstance(step, Compute)
    compute = _computing(step.reads, ready)
    return lambda frame, run: compute(frame)


def _computing(nodes: Sequence[Node], ready: Ready) -> Callable[[pl.DataFrame], pl.DataFrame]:
    """What adds the nodes that a frame lacks, each under its label."""
    lacking = [it for it in dict.fromkeys(nodes) if it not in ready and it.op != "column" and it.op not in SUPPLIED]
    return adding({node.label: node for node in lacking}, ready)


def _filter(step: Filter, ready: Ready) -> Action:
    condition = to_polars(connect("and", step.reads), ready)

    def run_filter(frame: pl.DataFrame, run: Run) -> pl.DataFrame:
        kept = frame.filter(condition)
        run.filtered += len(frame) - len(kept)
        return kept

    return run_filter


def _known_already(nodes: Sequence[Node], ready: Ready) -> Iterator[Node]:
    """The largest parts of these expressions, constants aside, that need no step still to come."""
    for node in nodes:
        leaves = [part for part in node.walk() if part.op == "column" or part.op in SUPPLIED]
        if node in ready or (leaves and all(part.op == "column" or part in ready for part in leaves)):
            yield node
        elif node.op not in SUPPLIED:
            yield from _known_already(node.args, ready)


def _explode(step: Explode, ready: Ready, kept: Ready) -> Action:
    """Only `kept` is copied to each element's row. Copying the list itself would take the square of its length."""
    element, position = (node.label for node in step.gives)
    values = to_polars(step.reads[0], ready)
    columns = {TIME: pl.col(TIME), element: values, position: pl.int_ranges(values.list.len().fill_null(0))}
    columns |= {node.label: to_polars(node, ready) for node in sorted(kept, key=lambda node: node.text)}

    def run_explode(frame: pl.DataFrame, run: Run) -> pl.DataFrame:
        lists = frame.select(*(name for name in run.carry if name not in columns), **columns)
        rows = lists.filter(pl.col(element).list.len() > 0).explode(element, position)
        return only_finite(rows, [element])

    return run_explode


def _join(step: Join, ready: Ready, spec: StateSpec) -> Action:
    compute = _computing(step.reads, ready)
    parts = [node.label for node in step.reads]

    def run_join(frame: pl.DataFrame, run: Run) -> pl.DataFrame:
        assert run.lookup is not None, "a stream with a join needs a way to look up its dimension"
        wide = compute(frame)
        asked = pl.DataFrame([wide.get_column(label).alias(str(at)) for at, label in enumerate((*parts, TIME))])
        known = asked.drop_nulls() if any(part.has_nulls() for part in asked.iter_columns()) else asked
        if known.is_empty():
            return frame.with_columns(pl.lit(None, node.dtype).alias(node.label) for node in step.gives)
        *key, times = known.get_columns()
        keys = Keys.from_frame(pl.DataFrame(key), spec.key_types)
        rows = run.lookup(spec.id, spec.measures, keys, np.ascontiguousarray(times.to_numpy()))[0].to_series()
        if len(known) < len(asked):
            whole = pl.all_horizontal(pl.all().is_not_null())
            rows = rows.gather(asked.select(pl.when(whole).then(whole.cum_sum() - 1)).to_series())
        return frame.with_columns(rows.struct.field(node.value.name).alias(node.label) for node in step.gives)

    return run_join


def _call(step: Call, ready: Ready) -> Action:
    compute, function = _computing(step.reads, ready), step.function
    parameters = [(node.label, name) for node, name in zip(step.reads, function.parameters, strict=True)]

    def run_call(frame: pl.DataFrame, run: Run) -> pl.DataFrame:
        wide = compute(frame)
        inputs = pl.DataFrame([wide.get_column(label).alias(name) for label, name in parameters])
        carried = pl.DataFrame([frame.get_column(name) for name in run.carry])
        results = dict(zip(function.returns, function.apply(inputs, carried), strict=True))
        return frame.with_columns(results[node.value.name].alias(node.label) for node in step.gives)

    return run_call
