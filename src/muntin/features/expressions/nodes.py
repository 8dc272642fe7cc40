"""Typed expression trees. Their text is our own, so the identity of stored state outlives any library's version."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from muntin.columns import TIME
from muntin.errors import DeclarationError
from muntin.features.expressions.types import type_name

DEEPEST = 100
LONGEST = 200_000

INFIX = frozenset({"+", "-", "*", "/", "//", "%", "||", "=", "<>", "<", "<=", ">", ">=", "and", "or"})
SUPPLIED = frozenset({"joined", "called", "unnest", "ordinal"})
"""Values that a step of the plan puts in the frame: no Polars expression can compute them."""

_PLAIN = re.compile(r"(?!(?:null|true|false)$)[a-z_][a-z0-9_]*", re.IGNORECASE)


@dataclass(frozen=True)
class Node:
    """An operator, function, column or literal. Two nodes are equal when their text and type are."""

    op: str = field(compare=False)
    dtype: pl.DataType
    args: tuple["Node", ...] = field(default=(), compare=False, repr=False)
    value: Any = field(default=None, compare=False, repr=False)
    """A literal's value, a column's name, or what a supplied value is supplied by."""
    text: str = field(init=False)
    depth: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", _spell(self))
        object.__setattr__(self, "depth", 1 + max((arg.depth for arg in self.args), default=0))
        if self.depth > DEEPEST or len(self.text) > LONGEST:
            raise DeclarationError(
                f"with its derived columns written out, an expression may be {DEEPEST} levels deep and "
                f"{LONGEST:,} characters long"
            )

    @property
    def label(self) -> str:
        """The name of the column that holds this value in a frame."""
        return self.value if self.op == "column" else f"__={self.text}"

    def with_args(self, args: tuple["Node", ...]) -> "Node":
        return self if args == self.args else replace(self, args=args)

    def walk(self) -> Iterator["Node"]:
        yield self
        for arg in self.args:
            yield from arg.walk()


def column(name: str, dtype: pl.DataType) -> Node:
    return Node("column", dtype, value=name)


def literal(value: Any, dtype: pl.DataType) -> Node:
    return Node("literal", dtype, value=value)


def quoted(name: str) -> str:
    """A column's name as an expression."""
    return name if _PLAIN.fullmatch(name) else '"' + name.replace('"', '""') + '"'


def _spell(node: Node) -> str:
    if node.op == "column":
        return quoted(node.value)
    if node.op == "literal":
        return _spell_value(node.value)
    if node.op in INFIX:
        return f" {node.op} ".join(f"({arg.text})" if arg.op in INFIX else arg.text for arg in node.args)
    if node.op == "time" and node.args[0].value == TIME:
        return "event_time()"
    args = ", ".join(arg.text for arg in node.args)
    if node.op == "cast":
        return f"cast({args} as {type_name(node.dtype)})"
    if node.op == "called":
        return f"{node.value}({args})"
    if node.op == "joined":
        return f"{node.value}[{args}]"
    return f"{node.op}({args})" if node.value is None else f"{node.op}[{node.value}]({args})"


def _spell_value(value: Any) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case str():
            return "'" + value.replace("'", "''") + "'"
        case datetime():
            return f"timestamp '{value.isoformat()}'"
        case timedelta():
            return f"interval '{value // timedelta(microseconds=1)} microseconds'"
    return repr(value)
