"""The rules that rewrite a source's steps. Each takes trees, returns trees with the same results, and says what it
did. `docs/planner.md` describes them all."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from muntin.features.expressions.nodes import Node
from muntin.features.steps import Call, Compute, Explode, Filter, Join, Step
from muntin.planner.tree import Emit, Forest, Tree, read_by

Say = Callable[[str], None]


class Firing(NamedTuple):
    """What a rule did."""

    rule: str
    detail: str


def spell_step(step: Step) -> str:
    """A step in a few words."""
    reads = ", ".join(node.text for node in step.reads)
    match step:
        case Filter():
            return "where " + " and ".join(f"({it.text})" if it.op == "or" else it.text for it in step.reads)
        case Compute():
            return f"derive {reads}"
        case Explode():
            return f"explode {reads}"
        case Join():
            return f"join {step.dimension.name} on {reads}"
        case Call():
            return f"call {step.function}({reads})"
    assert isinstance(step, Emit)
    return f"state {step.state}"


def reuse_prefixes(forest: Forest, say: Say) -> Forest:
    """Steps that several streams begin with run once, and so do conditions that their filters have in common."""
    alike: dict[object, list[Tree]] = {}
    for index, tree in enumerate(_common_conditions(forest)):
        alike.setdefault(index if isinstance(tree.step, Emit) else _work(tree.step), []).append(tree)
    merged = []
    for trees in alike.values():
        step = replace(trees[0].step, gives=tuple(dict.fromkeys(node for it in trees for node in it.step.gives)))
        if len(trees) > 1:
            say(f"`{spell_step(step)}` runs once for the streams that share it")
        merged.append(Tree(step, reuse_prefixes(tuple(child for it in trees for child in it.children), say)))
    return tuple(merged)


def _work(step: Step) -> Step:
    """Two joins or calls do the same work whichever of their columns are wanted."""
    return replace(step, gives=()) if isinstance(step, Join | Call) else step


def _common_conditions(forest: Forest) -> Forest:
    filters = [tree for tree in forest if isinstance(tree.step, Filter)]
    uses = Counter(condition for tree in filters for condition in tree.step.reads)
    split = []
    for tree in forest:
        if isinstance(tree.step, Filter):
            most = max(uses[each] for each in tree.step.reads)
            first = [each for each in tree.step.reads if uses[each] == most]
            (tree,) = _filtered(first, _filtered(set(tree.step.reads) - set(first), tree.children))
        split.append(tree)
    return tuple(split)


def remove_unread(forest: Forest, say: Say) -> Forest:
    """A derived column, join or call goes if no feature depends on it."""
    kept: list[Tree] = []
    for tree in forest:
        step, children = tree.step, remove_unread(tree.children, say)
        if isinstance(step, Compute | Join | Call):
            read = read_by(children)
            gives = tuple(node for node in step.gives if node in read)
            if not gives:
                say(f"nothing reads `{spell_step(step)}`")
                kept += children
                continue
            step = Compute(gives, gives) if isinstance(step, Compute) else replace(step, gives=gives)
        kept.append(Tree(step, children))
    return tuple(kept)


def push_filters(forest: Forest, say: Say) -> Forest:
    """A condition runs before a step if everything after the step wants it and it needs nothing from the step."""
    moved: list[Tree] = []
    for tree in forest:
        step, children = tree.step, push_filters(tree.children, say)
        early: set[Node] = set()
        if children and not isinstance(step, Filter) and all(isinstance(it.step, Filter) for it in children):
            shared = set.intersection(*(set(child.step.reads) for child in children))
            early = {each for each in shared if set(step.gives).isdisjoint(each.walk())}
        if early:
            say(f"`{spell_step(_filter(early))}` runs before `{spell_step(step)}`")
            children = tuple(it for each in children for it in _filtered(set(each.step.reads) - early, each.children))
        moved += _filtered(early, (Tree(step, children),))
    return tuple(moved)


def merge_steps(forest: Forest, say: Say) -> Forest:
    """Filters in a row become one, as do derived columns; those just before a state are computed as it is fed."""
    merged: list[Tree] = []
    for tree in forest:
        step, children = tree.step, merge_steps(tree.children, say)
        match step, children:
            case Filter(), (Tree(Filter() as second, rest),):
                step, children = _filter({*step.reads, *second.reads}), rest
                say(f"one filter: `{spell_step(step)}`")
            case Compute(), (Tree(Compute() as second, rest),):
                both = tuple(dict.fromkeys(step.reads + second.reads))
                step, children = Compute(both, both), rest
                say(f"one step: `{spell_step(step)}`")
            case Compute(), _ if all(isinstance(child.step, Emit) for child in children):
                say(f"`{spell_step(step)}` is computed with the state's other columns")
                merged += children
                continue
        merged.append(Tree(step, children))
    return tuple(merged)


def _filter(conditions: Iterable[Node]) -> Filter:
    return Filter(tuple(sorted(conditions, key=lambda node: node.text)))


def _filtered(conditions: Collection[Node], children: Forest) -> Forest:
    return (Tree(_filter(conditions), children),) if conditions else children


STEP_RULES: dict[str, Callable[[Forest, Say], Forest]] = {
    "reuse_prefixes": reuse_prefixes,
    "remove_unread": remove_unread,
    "push_filters": push_filters,
    "merge_steps": merge_steps,
}
RULES = ("normalize", "share_state", "infer_filter", *STEP_RULES, "prune_columns", "two_phase")
"""The rules that can be switched off."""

_PASSES = 3


def rewrite(forest: Forest, off: Collection[str], fire: Callable[[str, str], None]) -> Forest:
    """One rule makes work for another, so they run a few times."""
    for _ in range(_PASSES):
        before = forest
        for name, rule in STEP_RULES.items():
            if name not in off:
                forest = rule(forest, partial(fire, name))
        if forest == before:
            break
    return forest
