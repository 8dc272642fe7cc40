"""How a function is declared, and how a call finds the form of it that fits its arguments."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import polars as pl

from muntin.columns import DTYPES
from muntin.errors import DeclarationError
from muntin.features.expressions.nodes import Node, literal
from muntin.features.expressions.types import DATETIME, INTERVAL, NULL, STR, common, element

_NAMED = DTYPES | {"interval": INTERVAL}


class Form(NamedTuple):
    """One signature of a function, with the Polars expression for it.

    The signature reads "str int -> str". `T` is any one type and `any` any type at all. A parameter that ends in `!`
    is a constant and is passed as a Python value; one that ends in `?` may be left out; the last may end in `*`.
    """

    signature: str
    build: Callable[..., pl.Expr]


class Fit(NamedTuple):
    """A form as it applies to one call."""

    form: Form
    wanted: list[pl.DataType]
    constant: list[bool]
    returns: pl.DataType


def fit(form: Form, args: Sequence[Node]) -> Fit | None:
    """The types to which `form` converts these arguments, if it takes them."""
    *params, _, returns = form.signature.split()
    if params and params[-1].endswith("*"):
        params += [params[-1]] * (len(args) - len(params))
    if not sum(not param.endswith("?") for param in params) <= len(args) <= len(params):
        return None
    params = params[: len(args)]
    constant = ["!" in param for param in params]
    names = [param.rstrip("!?*") for param in params]
    shared = _shared_type(names, args)
    if shared is None or any(fixed and not _is_value(arg) for fixed, arg in zip(constant, args, strict=True)):
        return None
    known = _NAMED | {"T": shared, "list[T]": pl.List(shared)}
    wanted = [known.get(name, arg.dtype) for name, arg in zip(names, args, strict=True)]
    if all(_converts(arg, dtype) for arg, dtype in zip(args, wanted, strict=True)):
        return Fit(form, wanted, constant, known[returns])
    return None


def as_type(node: Node, dtype: pl.DataType) -> Node:
    """Text stands for a time where a time is wanted: `ts >= '2025-01-01'`."""
    if dtype != DATETIME or not _is_text(node):
        return node
    try:
        moment = datetime.fromisoformat(node.value)
        return literal(moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC), DATETIME)
    except (ValueError, OverflowError):
        raise DeclarationError(f"{node.text} is not an ISO 8601 time") from None


def unify(nodes: Sequence[Node]) -> pl.DataType | None:
    """The one type of values that are compared, or that are the branches of a choice."""
    return _shared_type(["T"] * len(nodes), nodes)


def _shared_type(names: Sequence[str], args: Sequence[Node]) -> pl.DataType | None:
    found = [
        (element(arg.dtype) if name == "list[T]" else arg.dtype, _is_text(arg))
        for name, arg in zip(names, args, strict=True)
        if name in ("T", "list[T]")
    ]
    timed = any(dtype == DATETIME for dtype, _ in found)
    shared: pl.DataType | None = NULL
    for dtype, is_text in found:
        if shared is not None and not (timed and is_text):
            shared = common(shared, dtype)
    return shared


def _converts(arg: Node, dtype: pl.DataType) -> bool:
    return common(arg.dtype, dtype) == dtype or (dtype == DATETIME and _is_text(arg))


def _is_value(node: Node) -> bool:
    return node.op == "literal" and node.value is not None


def _is_text(node: Node) -> bool:
    return node.op == "literal" and node.dtype == STR
