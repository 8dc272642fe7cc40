"""Functions of text. Positions count characters, from 1."""

import re

import polars as pl

from muntin.errors import DeclarationError
from muntin.features.expressions.signatures import Form
from muntin.features.expressions.types import INT

_FAR = 2**31


def _like(value: pl.Expr, pattern: str, escape: str = "", *, flags: str = "s") -> pl.Expr:
    if len(escape) > 1:
        raise DeclarationError("ESCAPE takes one character")
    parts = re.findall(f"{re.escape(escape)}.|." if escape else ".", pattern, re.DOTALL)
    regex = "".join({"%": ".*", "_": "."}.get(part) or pl.escape_regex(part[-1]) for part in parts)
    return value.str.contains(f"(?{flags})^{regex}$")


def _substring(value: pl.Expr, start: pl.Expr, length: pl.Expr | None = None) -> pl.Expr:
    """As in standard SQL, positions before the first count toward the length."""
    first = start.clip(-_FAR, _FAR) - 1
    if length is None:
        return value.str.slice(first.clip(0))
    taken = (length.clip(0, _FAR) + first.clip(upper_bound=0)).clip(0)
    return pl.when(taken.is_not_null()).then(value.str.slice(first.clip(0), taken))


def _position(value: pl.Expr, part: str) -> pl.Expr:
    before = value.str.extract(f"(?s)^(.*?){pl.escape_regex(part)}").str.len_chars().cast(INT)
    return pl.when(value.is_not_null()).then((before + 1).fill_null(0))


def _split_part(value: pl.Expr, separator: str, index: int) -> pl.Expr:
    if not 0 < abs(index) < _FAR:
        raise DeclarationError("split_part() counts from 1, or from -1 at the end")
    part = value.str.split(separator).list.get(index - (index > 0), null_on_oob=True)
    return pl.when(value.is_not_null()).then(part.fill_null(""))


def _pad(value: pl.Expr, length: int, fill: str, left: bool) -> pl.Expr:
    if len(fill) != 1 or not 0 <= length <= 10_000:
        raise DeclarationError("padding takes one character and a length of up to 10,000")
    return (value.str.pad_start(length, fill) if left else value.str.pad_end(length, fill)).str.head(length)


def _group(value: pl.Expr, pattern: str, group: int = 0) -> pl.Expr:
    if not 0 <= group < 1000:
        raise DeclarationError("regexp_extract() takes a group's number, or 0 for the whole match")
    return value.str.extract(pattern, group)


FORMS: dict[str, list[Form]] = {
    "||": [Form("str str -> str", lambda *parts: pl.concat_str(parts))],
    "concat": [Form("str* -> str", lambda *parts: pl.concat_str(parts, ignore_nulls=True))],
    "concat_ws": [Form("str! str* -> str", lambda by, *parts: pl.concat_str(parts, separator=by, ignore_nulls=True))],
    "like": [Form("str str! str!? -> bool", _like)],
    "ilike": [Form("str str! str!? -> bool", lambda *args: _like(*args, flags="si"))],
    "lower": [Form("str -> str", lambda value: value.str.to_lowercase())],
    "upper": [Form("str -> str", lambda value: value.str.to_uppercase())],
    "length": [Form("str -> int", lambda value: value.str.len_chars().cast(INT))],
    "trim": [Form("str str!? -> str", lambda value, these=None: value.str.strip_chars(these))],
    "ltrim": [Form("str str!? -> str", lambda value, these=None: value.str.strip_chars_start(these))],
    "rtrim": [Form("str str!? -> str", lambda value, these=None: value.str.strip_chars_end(these))],
    "substring": [Form("str int int? -> str", _substring)],
    "left": [Form("str int -> str", lambda value, n: value.str.head(n.clip(-_FAR, _FAR)))],
    "right": [Form("str int -> str", lambda value, n: value.str.tail(n.clip(-_FAR, _FAR)))],
    "reverse": [Form("str -> str", lambda value: value.str.reverse())],
    "replace": [
        Form("str str! str! -> str", lambda v, old, new: v.str.replace_many([old], [new]) if old else v),
    ],
    "lpad": [Form("str int! str!? -> str", lambda value, n, fill=" ": _pad(value, n, fill, left=True))],
    "rpad": [Form("str int! str!? -> str", lambda value, n, fill=" ": _pad(value, n, fill, left=False))],
    "starts_with": [Form("str str -> bool", lambda value, part: value.str.starts_with(part))],
    "ends_with": [Form("str str -> bool", lambda value, part: value.str.ends_with(part))],
    "contains": [Form("str str -> bool", lambda value, part: value.str.contains(part, literal=True))],
    "strpos": [Form("str str! -> int", _position)],
    "split": [Form("str str! -> list[str]", lambda value, separator: value.str.split(separator))],
    "split_part": [Form("str str! int! -> str", _split_part)],
    "regexp_matches": [Form("str str! -> bool", lambda value, pattern: value.str.contains(pattern))],
    "regexp_extract": [Form("str str! int!? -> str", _group)],
    "regexp_extract_all": [Form("str str! -> list[str]", lambda value, pattern: value.str.extract_all(pattern))],
    "regexp_replace": [Form("str str! str! -> str", lambda value, pattern, new: value.str.replace_all(pattern, new))],
}
