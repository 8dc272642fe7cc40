"""What answering for some of a plan's features takes: which to read, which query columns, and what to derive."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import polars as pl

from muntin.columns import TIME
from muntin.errors import DeclarationError, InputError, nearest
from muntin.features.expressions.compile import adding, finite
from muntin.features.expressions.nodes import Node, column
from muntin.features.expressions.types import FLOAT, INT, NULL, type_name
from muntin.features.steps import Call, Compute, with_calls
from muntin.planner.derived import bind_all
from muntin.planner.flow import Action, Run, action

if TYPE_CHECKING:
    from muntin.planner.plan import Plan


class Request:
    """`features` are read from states. `derived` are then computed from `inputs`, of which TIME is the query's time.

    `columns` gives the type of each query column that is needed, or None where any will do.
    """

    def __init__(self, plan: "Plan", names: Sequence[str]) -> None:
        self.names = tuple(dict.fromkeys(names))
        needed = list(self.names)
        for name in self.names:
            _check_served(plan, name)
        for name in needed:
            if formula := plan.formulas.get(name):
                needed += [each for each in formula.reads if each not in needed]
        self.features = tuple(plan.features[name] for name in needed if name in plan.features)
        self.derived = tuple(name for name in needed if name in plan.formulas)
        self._formulas = [plan.formulas[name] for name in self.derived]
        read = dict.fromkeys(name for each in self._formulas for name in each.reads if name not in plan.formulas)
        self._scope = {name: plan.scope[name] for name in read}
        leaves = [leaf for node in self._scope.values() for leaf in node.walk() if leaf.op == "column"]
        self._types = {leaf.value: leaf.dtype for leaf in leaves}
        self.inputs = tuple(self._types)
        asked = [name for each in self.features for name in (*each.keys, each.probe) if name is not None]
        asked += [name for name in self.inputs if name != TIME and name not in plan.features]
        kinds = {name: plan.query_columns[name] for name in asked}
        self.columns = {name: None if dtype == NULL else type_name(dtype) for name, dtype in kinds.items()}
        self._untyped = [name for name, dtype in self._types.items() if dtype == NULL]
        self._compiled = lru_cache(maxsize=32)(self._compile)

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame, which has the columns in `inputs`, with the derived values added."""
        if not self.derived:
            return frame
        return frame.with_columns(self._evaluate([frame.get_column(name) for name in self.inputs], len(frame)))

    def derive_lists(self, values: Mapping[str, list[Any]], height: int) -> dict[str, list[Any]]:
        """The same, from and to plain values."""
        inputs = [_series(name, values[name], dtype) for name, dtype in self._types.items()]
        return {each.name: each.to_list() for each in self._evaluate(inputs, height)}

    def _evaluate(self, inputs: list[pl.Series], height: int) -> list[pl.Series]:
        typed = [finite(_as_declared(each, self._types[each.name])) for each in inputs]
        frame = pl.DataFrame(typed or [pl.zeros(height, INT, eager=True).alias(TIME)])
        for step in self._compiled(tuple(frame.get_column(name).dtype for name in self._untyped)):
            frame = step(frame)
        return [frame.get_column(name) for name in self.derived]

    def _compile(self, found: tuple[pl.DataType, ...]) -> list[Callable[[pl.DataFrame], pl.DataFrame]]:
        """One Polars query for each layer, after the layer's calls to users' functions."""
        given = {name: column(name, dtype) for name, dtype in zip(self._untyped, found, strict=True)}
        try:
            bound = bind_all(self._formulas, self._scope | given)
        except DeclarationError as error:
            raise InputError(f"{error}; declare the query's columns with Pipeline(..., request=...)") from None
        return [step for layer in bound for step in _layer(layer)]


def _layer(nodes: Mapping[str, Node]) -> list[Callable[[pl.DataFrame], pl.DataFrame]]:
    calls = [action(it, frozenset(), {}) for it in with_calls([Compute(tuple(nodes.values()))]) if isinstance(it, Call)]
    return [*(partial(_alone, call) for call in calls), adding(nodes)]


def _alone(act: Action, frame: pl.DataFrame) -> pl.DataFrame:
    return act(frame, Run())


def _check_served(plan: "Plan", name: str) -> None:
    if name in plan.labels and name not in plan.features:
        raise InputError(f"{name!r} is a label: it looks ahead of the query's time, so only simulate computes it")
    if name not in plan.features and name not in plan.formulas:
        raise InputError(f"there is no feature {name!r}; {nearest(str(name), plan.outputs)}")


def _series(name: str, values: list[Any], dtype: pl.DataType) -> pl.Series:
    """A sum too large for 64 bits is null here, as it is in a frame."""
    try:
        return pl.Series(name, values, None if dtype == NULL else dtype, strict=False)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot derive values from {name!r}: {str(error).splitlines()[0]}") from None


def _as_declared(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype == NULL:
        dtype = INT if values.dtype.is_integer() else FLOAT if values.dtype.is_numeric() else values.dtype
    return values if values.dtype == dtype else values.cast(dtype, strict=False)
