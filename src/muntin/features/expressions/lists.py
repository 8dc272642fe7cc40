"""Functions of lists. Positions count from 1, or from -1 at the end."""

from collections.abc import Callable

import polars as pl

from muntin.features.expressions.signatures import Form
from muntin.features.expressions.types import INT

_FAR = 2**31


def _get(values: pl.Expr, index: pl.Expr) -> pl.Expr:
    position = pl.when(index != 0).then(index.clip(-_FAR, _FAR) - (index > 0).cast(INT)).otherwise(_FAR)
    return values.list.get(position, null_on_oob=True)


def _slice(values: pl.Expr, first: int, last: int) -> pl.Expr:
    start = min(max(first, 1), _FAR) - 1
    return values.list.slice(start, min(max(last - start, 0), _FAR))


def _of(apply: Callable[..., pl.Expr]) -> Callable[[pl.Expr], pl.Expr]:
    return lambda values: apply(values.list)


def _shared(left: pl.Expr, right: pl.Expr) -> pl.Expr:
    return left.list.drop_nulls().list.set_intersection(right).list.sort()


FORMS: dict[str, list[Form]] = {
    "list": [Form("T* -> list[T]", lambda *values: pl.concat_list(values))],
    "length": [Form("list[T] -> int", lambda values: values.list.len().cast(INT))],
    "list_extract": [Form("list[T] int -> T", _get)],
    "list_slice": [Form("list[T] int! int! -> list[T]", _slice)],
    "list_contains": [Form("list[T] T -> bool", lambda values, one: values.list.contains(one, nulls_equal=False))],
    "list_concat": [Form("list[T] list[T] -> list[T]", lambda left, right: left.list.concat(right))],
    "list_intersect": [Form("list[T] list[T] -> list[T]", _shared)],
    "list_distinct": [Form("list[T] -> list[T]", _of(lambda v: v.drop_nulls().list.unique(maintain_order=True)))],
    "list_sort": [Form("list[T] -> list[T]", _of(lambda values: values.sort(nulls_last=True)))],
    "list_reverse": [Form("list[T] -> list[T]", _of(lambda values: values.eval(pl.element().reverse())))],
    "list_min": [Form("list[T] -> T", _of(lambda values: values.min()))],
    "list_max": [Form("list[T] -> T", _of(lambda values: values.max()))],
    "list_sum": [
        Form("list[int] -> int", lambda values: values.cast(pl.List(pl.Int128)).list.sum().cast(INT, strict=False)),
        Form("list[float] -> float", _of(lambda values: values.sum())),
    ],
    "list_avg": [Form("list[float] -> float", _of(lambda values: values.mean()))],
    "list_join": [Form("list[str] str! -> str", lambda values, separator: values.list.join(separator))],
}
