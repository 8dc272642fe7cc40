"""Checks that several kinds of declaration share."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import polars as pl

from muntin.columns import DTYPES
from muntin.errors import DeclarationError
from muntin.inputs.shape import type_name


@contextmanager
def declaring(what: str) -> Iterator[None]:
    """Says in any declaration error what was being declared."""
    try:
        yield
    except DeclarationError as error:
        error.args = (f"{what}: {error}",)
        raise


def topic_safe(name: str, what: str) -> str:
    """A name that becomes part of the names of Kafka topics."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise DeclarationError(f"the name of a {what} is 1 to 64 letters, digits, '_' or '-', not {name!r}")
    return name


def topic_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise DeclarationError(f"{name!r} is not the name of a Kafka topic; give one with topic=")
    return name


def own_name(name: str) -> str:
    """The name of a user's column or feature."""
    if not isinstance(name, str) or not name or name.startswith(("__", "^")) or name == "*":
        raise DeclarationError(f"{name!r} cannot be a name: it must be text, not '*', and not begin with '__' or '^'")
    return name


def declared_type(declared: Any, of: str) -> pl.DataType:
    """The column type for a Python type such as `float` or `list[str]`."""
    return DTYPES[type_name(of, declared)]


def declared_types(declared: Any, option: str) -> dict[str, pl.DataType]:
    """The columns of an option such as `emits={"score": float}`."""
    if not isinstance(declared, Mapping | None):
        raise DeclarationError(f"{option}= maps columns to their types, as in {{'score': float}}, not {declared!r}")
    return {own_name(column): declared_type(kind, column) for column, kind in (declared or {}).items()}


def flag(value: Any, option: str) -> bool:
    """Text such as "false" would otherwise count as true."""
    if not isinstance(value, bool):
        raise DeclarationError(f"{option}= is true or false, not {value!r}")
    return value
