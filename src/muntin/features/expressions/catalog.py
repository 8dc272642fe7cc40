"""Every operator and function by name, and the typed node for a call to one."""

from collections.abc import Sequence
from itertools import chain

import polars as pl

from muntin.errors import DeclarationError, nearest
from muntin.features.expressions import lists, logic, numbers, text, times
from muntin.features.expressions.casts import converter
from muntin.features.expressions.nodes import INFIX, Node, literal
from muntin.features.expressions.signatures import Fit, Form, as_type, fit, unify
from muntin.features.expressions.types import BOOL, NULL, STR, element, instance, type_name

_TABLES = (numbers.FORMS, text.FORMS, times.FORMS, lists.FORMS, logic.FORMS)
FORMS: dict[str, list[Form]] = {
    name: [form for table in _TABLES for form in table.get(name, ())] for name in chain(*_TABLES)
}

ALIASES = {
    alias: name
    for name, aliases in {
        "ceil": "ceiling",
        "coalesce": "ifnull nvl",
        "day": "dayofmonth",
        "dayofweek": "dow",
        "dayofyear": "doy",
        "length": "len char_length array_length cardinality",
        "list_contains": "array_contains",
        "list_join": "array_to_string",
        "%": "mod",
        "power": "pow",
        "regexp_matches": "regexp_like",
        "split": "string_split",
        "strpos": "instr",
        "substring": "substr",
    }.items()
    for alias in aliases.split()
}

_UNREPEATABLE = frozenset(
    {"now", "today", "random", "rand", "uuid", "gen_random_uuid", "current_timestamp", "current_date", "current_time"}
)
_AGGREGATES = frozenset({"count", "sum", "min", "max", "avg", "mean"})


def fitting(name: str, args: Sequence[Node]) -> Fit:
    for form in FORMS[name]:
        if found := fit(form, args):
            return found
    given = ", ".join(type_name(arg.dtype) for arg in args)
    takes = " or ".join(f"({_plainly(form)})" for form in FORMS[name])
    what = repr(name) if name in INFIX else f"{name}()"
    raise DeclarationError(f"{what} takes {takes}, not ({given})")


def call(name: str, *args: Node) -> Node:
    name = ALIASES.get(name, name)
    if name in _UNREPEATABLE:
        raise DeclarationError(f"{name}() is refused, because a replay would not give the same value again")
    if name in _AGGREGATES:
        raise DeclarationError(f"{name}() is an aggregate, and an expression sees one row; declare it as a feature")
    if name not in FORMS:
        raise DeclarationError(f"there is no function {name!r}; {nearest(name, filter(str.isidentifier, FORMS))}")
    if name in ("||", "concat", "concat_ws"):
        args = tuple(cast(arg, STR) for arg in args)
    found = fitting(name, args)
    if name in (*logic.ORDERING, "in", "list") and found.wanted[0].is_nested():
        raise DeclarationError(f"{name!r} does not take values of type {type_name(found.wanted[0])}")
    return Node(name, found.returns, tuple(map(as_type, args, found.wanted)))


def cast(value: Node, dtype: pl.DataType) -> Node:
    value = as_type(value, dtype)
    if value.dtype == dtype:
        return value
    if converter(value.dtype, dtype) is None:
        raise DeclarationError(f"{type_name(value.dtype)} cannot be cast to {type_name(dtype)}")
    return Node("cast", dtype, (value,))


def case(branches: Sequence[tuple[Node, Node]], otherwise: Node | None = None) -> Node:
    results = [*(result for _, result in branches), otherwise or literal(None, NULL)]
    dtype = unify(results)
    if dtype is None:
        kinds = " and ".join(dict.fromkeys(type_name(each.dtype) for each in results if each.dtype != NULL))
        raise DeclarationError(f"the results of a CASE must be of one type, not {kinds}")
    parts = [part for test, result in branches for part in (condition(test), as_type(result, dtype))]
    return Node("case", dtype, (*parts, as_type(results[-1], dtype)))


def condition(node: Node) -> Node:
    if node.dtype not in (BOOL, NULL):
        raise DeclarationError(f"a condition must be true or false, but {node.text} is {type_name(node.dtype)}")
    return cast(node, BOOL)


def member(whole: Node, key: Node) -> Node:
    """`whole[key]` or `whole.key`: an element of a list, a category of a map, or a field of a struct."""
    if isinstance(whole.dtype, pl.Map):
        keys, values = instance(whole.dtype.key), instance(whole.dtype.value)
        if unify([literal(None, keys), key]) != keys:
            raise DeclarationError(f"the categories of {whole.text} are {type_name(keys)}, and {key.text} is not")
        return Node("category", values, (whole, cast(key, keys)))
    record = element(whole.dtype) if isinstance(whole.dtype, pl.List) else whole.dtype
    if isinstance(record, pl.Struct) and isinstance(key.value, str) and key.op == "literal":
        fields = pl.Schema(record.to_schema())
        if key.value not in fields:
            raise DeclarationError(f"{whole.text} has no field {key.value!r}; {nearest(key.value, fields)}")
        dtype = fields[key.value]
        return Node("field", dtype if record == whole.dtype else pl.List(dtype), (whole,), key.value)
    return literal(None, NULL) if whole.dtype == NULL else call("list_extract", whole, key)


def _plainly(form: Form) -> str:
    words = {"!": " constant", "?": " (optional)", "*": ", ..."}
    params = (each.replace("float", "number") for each in form.signature.split()[:-2])
    return ", ".join(params).translate(str.maketrans(words))
