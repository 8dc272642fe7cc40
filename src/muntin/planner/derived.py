"""Derived values: their order, their types, and the query columns that they read."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import polars as pl

from muntin.errors import DeclarationError, nearest
from muntin.features.checks import declaring
from muntin.features.expressions.logic import ORDERING
from muntin.features.expressions.nodes import Node, column
from muntin.features.expressions.parse import Functions
from muntin.features.expressions.types import BOOL, DATETIME, FLOAT, INTERVAL, NULL, STR
from muntin.features.functions import Function
from muntin.features.streams import Definition, define

_WINDOW_SUFFIX = re.compile(r"(.+)_(?:[0-9]+(?:ms|s|m|h|d|w|mo)|all|session)")


class Formula(NamedTuple):
    """One derived value."""

    name: str
    definition: Definition
    reads: list[str]
    functions: Functions

    def bind(self, scope: Mapping[str, Node]) -> Node:
        with declaring(f"feature {self.name!r}"):
            node = define(self.definition, scope, self.functions)
            if node.dtype == INTERVAL:
                raise DeclarationError("an interval cannot be served; take its epoch(), in seconds")
            return node


def layers(formulas: Iterable[Formula]) -> list[list[Formula]]:
    """The formulas in groups, each of which reads only those before it."""
    by_name = {formula.name: formula for formula in formulas}
    order = TopologicalSorter({name: [it for it in each.reads if it in by_name] for name, each in by_name.items()})
    try:
        order.prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise DeclarationError(f"feature {cycle[0]!r}: it reads itself, in the cycle {' -> '.join(cycle)}") from None
    found = []
    while ready := order.get_ready():
        found.append([by_name[name] for name in ready])
        order.done(*ready)
    return found


def bind_all(formulas: Iterable[Formula], inputs: Mapping[str, Node]) -> list[dict[str, Node]]:
    """Each layer's nodes, over `inputs` and the columns that the earlier layers add."""
    scope, bound = dict(inputs), []
    for layer in layers(formulas):
        bound.append({formula.name: formula.bind(scope) for formula in layer})
        scope |= {name: column(name, node.dtype) for name, node in bound[-1].items()}
    return bound


def results(formulas: Iterable[Formula], inputs: Mapping[str, Node]) -> dict[str, Node]:
    """The column that each formula adds."""
    return {name: column(name, node.dtype) for layer in bind_all(formulas, inputs) for name, node in layer.items()}


def check_spelling(formula: Formula, name: str, features: Collection[str]) -> None:
    """A name that nothing declares is a column of the query, unless it looks like a slip for a feature."""
    stems = {found[1] for each in features if (found := _WINDOW_SUFFIX.fullmatch(each))}
    windowed = _WINDOW_SUFFIX.fullmatch(name)
    if windowed or name in stems or get_close_matches(name.lower(), features, n=1, cutoff=0.8):
        raise DeclarationError(
            f"feature {formula.name!r}: there is no feature {name!r}; {nearest(name, features)} "
            f"(If it is a column of the query, declare it: Pipeline(..., request={{{name!r}: float}}).)"
        )


def type_by_use(name: str, readers: Sequence[Formula], scope: Mapping[str, Node]) -> pl.DataType:
    """The type of a query column that nothing declares: what a function's annotation or the SQL around it asks for.

    Where any type will do it is NULL, and each query's own decides; but not under `<`, where text would sort wrongly.
    """
    for formula in readers:
        if isinstance(formula.definition, Function) and (dtype := formula.definition.annotated(name)):
            return dtype
    candidates, passing = (FLOAT, STR, BOOL, DATETIME), []
    for dtype in candidates:
        with suppress(DeclarationError):
            for formula in readers:
                formula.bind({**scope, name: column(name, dtype)})
            passing.append(dtype)
    parts = (part for formula in readers for part in formula.bind(scope).walk())
    ordered = any(part.op in ORDERING and scope[name] in part.walk() for part in parts)
    return passing[0] if passing and (ordered or len(passing) < len(candidates)) else NULL
