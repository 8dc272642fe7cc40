"""Arithmetic. An integer result that does not fit 64 bits is null, and so is a float that is not finite."""

import math
import operator
from collections.abc import Callable

import polars as pl

from muntin.errors import DeclarationError
from muntin.features.expressions.signatures import Form
from muntin.features.expressions.types import FLOAT, INT

_EARTH_RADIUS_KM = 6371.0088


def exact(apply: Callable[..., pl.Expr]) -> Callable[..., pl.Expr]:
    """Works in 128 bits, where no sum or product of two 64-bit integers can wrap."""
    return lambda *args: apply(*(arg.cast(pl.Int128) for arg in args)).cast(INT, strict=False)


def _spread(divisor: pl.Expr | float, beside: pl.Expr) -> pl.Expr:
    """Polars divides by a constant by multiplying with its reciprocal, which makes 3 / 10 differ from 0.3, and only in
    batches of several rows. It does divide by a column, and the dividend is the cheapest one to build that from."""
    return (beside if beside.meta.is_column() else pl.int_range(pl.len())) * 0 + divisor


def divide(left: pl.Expr, right: pl.Expr | float) -> pl.Expr:
    return left / _spread(right, left)


def _int_or_float(apply: Callable[..., pl.Expr], arity: int) -> list[Form]:
    return [Form("int " * arity + "-> int", exact(apply)), Form("float " * arity + "-> float", apply)]


def _remainder(left: pl.Expr, right: pl.Expr) -> pl.Expr:
    """SQL's remainder takes the sign of the dividend, where Polars' takes the divisor's."""
    return left.abs() % _spread(right.abs(), left) * left.sign()


def _quotient(left: pl.Expr, right: pl.Expr) -> pl.Expr:
    return left.abs() // right.abs() * left.sign() * right.sign()


def _round(value: pl.Expr, digits: int = 0) -> pl.Expr:
    if abs(digits) > 18:
        raise DeclarationError("round() takes between -18 and 18 digits")
    if digits >= 0:
        return value.round(digits, mode="half_away_from_zero")
    return divide(value, 10.0**-digits).round(mode="half_away_from_zero") * 10.0**-digits


def _log(base: pl.Expr, value: pl.Expr) -> pl.Expr:
    return pl.when(base > 0).then(divide(value.log(), base.log()))


def _haversine_km(lat1: pl.Expr, lon1: pl.Expr, lat2: pl.Expr, lon2: pl.Expr) -> pl.Expr:
    north, east = ((lat2 - lat1).radians() / 2).sin(), ((lon2 - lon1).radians() / 2).sin()
    chord = north.pow(2) + lat1.radians().cos() * lat2.radians().cos() * east.pow(2)
    return chord.clip(0.0, 1.0).sqrt().arcsin() * (2 * _EARTH_RADIUS_KM)


_UNARY = {
    "ln": "log",
    "log10": "log10",
    "log1p": "log1p",
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
} | {name: name for name in ("sqrt", "cbrt", "exp", "sin", "cos", "tan", "tanh", "radians", "degrees")}

FORMS: dict[str, list[Form]] = {
    "+": _int_or_float(operator.add, 2),
    "-": _int_or_float(operator.sub, 2),
    "*": _int_or_float(operator.mul, 2),
    "/": [Form("float float -> float", divide)],
    "//": [Form("int int -> int", exact(_quotient))],
    "%": _int_or_float(_remainder, 2),
    "negate": _int_or_float(lambda value: 0 - value, 1),
    "abs": _int_or_float(pl.Expr.abs, 1),
    "sign": [Form("float -> int", lambda value: value.sign().cast(INT))],
    "round": [Form("int -> int", lambda value: value), Form("float int!? -> float", _round)],
    "floor": [Form("int -> int", lambda value: value), Form("float -> float", pl.Expr.floor)],
    "ceil": [Form("int -> int", lambda value: value), Form("float -> float", pl.Expr.ceil)],
    "trunc": [Form("int -> int", lambda value: value), Form("float -> float", lambda v: v.abs().floor() * v.sign())],
    "power": [Form("float float -> float", pl.Expr.pow)],
    "log": [Form("float float -> float", _log)],
    "log2": [Form("float -> float", lambda value: value.log(2))],
    "atan2": [Form("float float -> float", pl.arctan2)],
    "pi": [Form("-> float", lambda: pl.lit(math.pi, FLOAT))],
    "haversine_km": [Form("float float float float -> float", _haversine_km)],
} | {name: [Form("float -> float", getattr(pl.Expr, method))] for name, method in _UNARY.items()}
