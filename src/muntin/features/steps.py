"""The steps that take a source's events to a state. A step names whole expressions, written over the source's columns,
so a rule may move or drop one without renaming anything."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from muntin.features.expressions.nodes import SUPPLIED, Node
from muntin.features.functions import Function

if TYPE_CHECKING:
    from muntin.features.streams import Dimension


@dataclass(frozen=True)
class Step:
    reads: tuple[Node, ...]
    gives: tuple[Node, ...] = ()

    def needs(self) -> set[Node]:
        """What only an earlier step can supply."""
        return {each for node in self.reads for each in node.walk() if each.op in SUPPLIED}


class Filter(Step):
    """Keeps the rows for which all that it reads is true."""


class Compute(Step):
    """Gives what it reads, so that later steps need not compute it again."""


class Explode(Step):
    """Reads a list, and gives a row for each element: the element and its position."""


@dataclass(frozen=True, kw_only=True)
class Join(Step):
    """Reads a key, and gives columns of the dimension's row at each event's time."""

    dimension: "Dimension"


@dataclass(frozen=True, kw_only=True)
class Call(Step):
    """Gives what a user's function returns."""

    function: Function


def with_calls(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps, each preceded by the calls to users' functions that its expressions contain."""
    given: set[Node] = set()
    for step in steps:
        for node in sorted(step.needs(), key=lambda node: (node.depth, node.text)):
            if node.op == "called" and node not in given:
                given.add(node)
                yield Call(node.args, (node,), function=node.value.function)
        given.update(step.gives)
        yield step
