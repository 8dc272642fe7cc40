"""The steps from one source, as a tree whose leaves are states."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from muntin.errors import DeclarationError
from muntin.features.expressions.nodes import Node
from muntin.features.steps import Compute, Filter, Step, with_calls

MOST_STEPS = 100


@dataclass(frozen=True, kw_only=True)
class Emit(Step):
    """Hands what it reads to a state, as the columns `names`. The first `keys` of them are the key."""

    state: str
    names: tuple[str, ...]
    keys: int


@dataclass(frozen=True)
class Tree:
    step: Step
    children: tuple["Tree", ...] = ()

    def steps(self) -> Iterator[Step]:
        yield self.step
        yield from steps_of(self.children)


Forest = tuple[Tree, ...]


def chain(steps: Iterable[Step]) -> Tree:
    """Steps in a row."""
    *before, last = _shortened(list(with_calls(steps)))
    tree = Tree(last)
    for step in reversed(before):
        tree = Tree(step, (tree,))
    return tree


def _shortened(steps: list[Step]) -> list[Step]:
    """Rules recurse over steps. A generated stream may have hundreds, of which derived columns need none of their own
    and filters in a row need one."""
    if len(steps) <= MOST_STEPS:
        return steps
    short: list[Step] = []
    needed = [step for step in steps if not isinstance(step, Compute)]
    for is_filter, run in groupby(needed, lambda step: isinstance(step, Filter)):
        alike = list(run)
        short += [Filter(tuple(dict.fromkeys(node for it in alike for node in it.reads)))] if is_filter else alike
    if len(short) > MOST_STEPS:
        raise DeclarationError(
            f"a stream may have {MOST_STEPS} joins, explodes, calls to functions and filters between them"
        )
    return short


def steps_of(forest: Forest) -> Iterator[Step]:
    for tree in forest:
        yield from tree.steps()


def read_by(forest: Forest) -> set[Node]:
    """Every expression, and part of one, that any of the steps reads."""
    return {part for step in steps_of(forest) for node in step.reads for part in node.walk()}
