"""A plan as a graph, and its features in words. The console and `muntin plan` both draw on this."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from muntin.features.functions import Function, name_of
from muntin.features.measures import Aggregate
from muntin.features.steps import Join
from muntin.features.windows import spell_span
from muntin.inputs.durations import format_duration
from muntin.planner.derived import layers
from muntin.planner.plan import Plan
from muntin.planner.rules import spell_step
from muntin.planner.tree import Emit, Forest


class Node(NamedTuple):
    """`kind` is source, dimension, filter, compute, explode, join, call, state or derived."""

    id: str
    kind: str
    label: str
    inputs: tuple[str, ...] = ()


def definition(plan: Plan, name: str) -> str:
    """What a feature or a derived value is."""
    if formula := plan.formulas.get(name):
        code = formula.definition
        return f"{name_of(code.code)}({', '.join(code.parameters)})" if isinstance(code, Function) else str(code)
    feature = plan.features[name]
    by = f" by {', '.join(feature.keys)}" if feature.keys else ""
    if feature.field is not None:
        return f"{plan.fed_by[feature.state][0]}.{feature.field}{by}"
    return f"{_spell_aggregate(feature.measure.aggregate)} over {spell_span(feature.measure.span)}{by}"


def _spell_aggregate(aggregate: Aggregate) -> str:
    columns = ", ".join(aggregate.columns)
    options = {
        "k" if aggregate.kind == "top_k" else "n": aggregate.n,
        "q": str(list(aggregate.q) if isinstance(aggregate.q, tuple) else aggregate.q) if aggregate.q != () else None,
        "half_life": aggregate.half_life and format_duration(aggregate.half_life),
    } | {it: getattr(aggregate, it) for it in ("distinct", "weight", "capacity", "error", "confidence", "per")}
    parts = [f"[{columns}]" if aggregate.fields else columns, *(f"{k}={v}" for k, v in options.items() if v)]
    where = f" where {aggregate.where}" if aggregate.where else ""
    return f"{aggregate.custom.partition('@')[0] or aggregate.kind}({', '.join(filter(None, parts))}){where}"


def nodes(plan: Plan) -> list[Node]:
    """Every source, step, state and derived value, each after its inputs."""
    found: list[Node] = []
    ids = (f"n{number}" for number in count())
    feeders: dict[str, list[str]] = {state: [] for state in plan.states}
    placed: dict[str, str] = {}
    tables: dict[str, str] = {}

    def add(kind: str, label: str, *inputs: str) -> str:
        found.append(Node(next(ids), kind, label, tuple(dict.fromkeys(inputs))))
        return found[-1].id

    def follow(forest: Forest, before: str) -> None:
        for step, children in ((tree.step, tree.children) for tree in forest):
            if isinstance(step, Emit):
                feeders[step.state].append(before)
            else:
                also = [placed[plan.dimensions[step.dimension.name]]] if isinstance(step, Join) else []
                follow(children, add(type(step).__name__.lower(), spell_step(step), before, *also))

    for name, steps in plan.steps.items():
        if name in plan.dimensions:
            tables[name] = placed[plan.dimensions[name]] = add("dimension", name)
        else:
            tables[name] = add("source", name, *(tables[parent.name] for parent in plan.sources[name].made_from))
            follow(steps, tables[name])
    for state, spec in plan.states.items():
        if state not in placed:
            features = sum(feature.state == state for feature in plan.features.values())
            label = f"{counted(features, 'feature')} by {', '.join(spec.keys) or 'no key'}"
            placed[state] = add("state", label, *feeders[state])
    holders = {name: placed[feature.state] for name, feature in plan.features.items()}
    for formula in (formula for layer in layers(plan.formulas.values()) for formula in layer):
        holders[formula.name] = add("derived", formula.name, *(holders[it] for it in formula.reads if it in holders))
    return found


def mermaid(plan: Plan) -> str:
    """The graph as a Mermaid flowchart."""
    return "\n".join(["flowchart LR", *(f"    {line}" for node in nodes(plan) for line in _lines(node))])


def _lines(node: Node) -> Iterator[str]:
    """Anything in a label that Mermaid or HTML could take for markup is written as a character code."""
    label = "".join(it if it.isalnum() or it in " _.,=+-/()'" else f"#{ord(it)};" for it in node.label)
    shapes = {"source": '(["{}"])', "dimension": '[("{}")]', "state": '[("{}")]', "derived": '("{}")'}
    yield node.id + shapes.get(node.kind, '["{}"]').format(label)
    yield from (f"{each} --> {node.id}" for each in node.inputs)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
