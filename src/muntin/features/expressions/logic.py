"""Comparisons, three-valued logic and choices."""

import operator
from collections.abc import Callable
from typing import Any

import polars as pl

from muntin.features.expressions.signatures import Form

COMPARISONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ORDERING = frozenset({"<", "<=", ">", ">=", "greatest", "least"})


def _balanced(join: Callable[[pl.Expr, pl.Expr], pl.Expr], *terms: pl.Expr) -> pl.Expr:
    """A long chain of terms as a shallow tree."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return join(_balanced(join, *terms[:half]), _balanced(join, *terms[half:]))


def case(*parts: pl.Expr) -> pl.Expr:
    """Conditions and results in turn, and last the result when none holds."""
    chain: Any = pl
    for condition, result in zip(parts[:-1:2], parts[1::2], strict=True):
        chain = chain.when(condition).then(result)
    return chain.otherwise(parts[-1])


FORMS: dict[str, list[Form]] = {
    "and": [Form("bool* -> bool", lambda *terms: _balanced(operator.and_, *terms))],
    "or": [Form("bool* -> bool", lambda *terms: _balanced(operator.or_, *terms))],
    "not": [Form("bool -> bool", pl.Expr.not_)],
    "is_null": [Form("any -> bool", pl.Expr.is_null)],
    "is_same": [Form("T T -> bool", pl.Expr.eq_missing)],
    "in": [
        Form("T T!* -> bool", lambda value, *choices: value.is_in(list(choices))),
        Form("T T* -> bool", lambda value, *choices: _balanced(operator.or_, *(value == each for each in choices))),
    ],
    "coalesce": [Form("T* -> T", pl.coalesce)],
    "nullif": [Form("T T -> T", lambda value, other: pl.when(value.ne_missing(other)).then(value))],
    "greatest": [Form("T* -> T", pl.max_horizontal)],
    "least": [Form("T* -> T", pl.min_horizontal)],
} | {name: [Form("T T -> bool", compare)] for name, compare in COMPARISONS.items()}
