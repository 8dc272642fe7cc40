"""The steps from one source, as a tree whose leaves are states."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from muntin.features.expressions.nodes import Node
from muntin.features.steps import Step, with_calls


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
    *before, last = with_calls(steps)
    tree = Tree(last)
    for step in reversed(before):
        tree = Tree(step, (tree,))
    return tree


def steps_of(forest: Forest) -> Iterator[Step]:
    for tree in forest:
        yield from tree.steps()


def read_by(forest: Forest) -> set[Node]:
    """Every expression, and part of one, that any of the steps reads."""
    return {part for step in steps_of(forest) for node in step.reads for part in node.walk()}
