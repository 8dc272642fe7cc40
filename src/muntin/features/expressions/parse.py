"""SQL text to typed nodes. sqlglot reads the syntax; what each name and function means is decided here."""

import math
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import lru_cache
from typing import ClassVar

import polars as pl
from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, TokenError
from sqlglot.parsers.duckdb import DuckDBParser

from muntin.errors import DeclarationError, nearest
from muntin.features.expressions import catalog
from muntin.features.expressions.catalog import call
from muntin.features.expressions.compile import to_polars
from muntin.features.expressions.nodes import LONGEST, SUPPLIED, Node, literal
from muntin.features.expressions.times import MICROSECONDS, PARTS, unit_of
from muntin.features.expressions.types import BOOL, DATETIME, FLOAT, INT, INTERVAL, NULL, STR

Functions = Mapping[str, Callable[..., Node]]

DIALECT = DuckDB()

_OPERATORS: dict[type[exp.Expr], str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.IntDiv: "//",
    exp.Mod: "%",
    exp.Pow: "power",
    exp.DPipe: "||",
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.NullSafeEQ: "is_same",
    exp.RegexpLike: "regexp_matches",
}


class _Parser(DuckDBParser):
    """Leaves calls as they were written, instead of translating them to sqlglot's own functions."""

    FUNCTIONS: ClassVar[dict] = {}
    EXTRACT_FUNCTIONS: ClassVar[dict] = {}
    FUNCTION_PARSERS: ClassVar = {
        name: DuckDBParser.FUNCTION_PARSERS[name]
        for name in ("CAST", "TRY_CAST", "EXTRACT", "POSITION", "SUBSTRING", "TRIM")
    }
    NO_PAREN_FUNCTION_PARSERS: ClassVar = {"CASE": DuckDBParser.NO_PAREN_FUNCTION_PARSERS["CASE"]}


class ExpressionError(DeclarationError):
    """A fault in an expression, `offset` characters into its text."""

    def __init__(self, message: str, offset: int = 0) -> None:
        super().__init__(message)
        self.offset = offset


def bind(text: str, scope: Mapping[str, Node], functions: Functions | None = None) -> Node:
    """The typed node for an expression over the columns in `scope`. A column's bare name need not be quoted."""
    if isinstance(text, str) and text in scope:
        return scope[text]
    try:
        node = _Binder(scope, functions or {}).bind(_syntax(text))
    except RecursionError:
        raise ExpressionError("the expression is nested too deeply") from None
    _try_out(node)
    return node


def names_in(text: str) -> list[str]:
    """The columns that an expression reads."""
    columns = _syntax(text).find_all(exp.Column, bfs=False)
    return list(dict.fromkeys(each.parts[0].name for each in columns))


def _syntax(text: str) -> exp.Expr:
    if not isinstance(text, str) or len(text) > LONGEST:
        raise ExpressionError(f"an expression is SQL text of at most {LONGEST:,} characters, not {text!r:.60}")
    return _parse(text)


@lru_cache(maxsize=4096)
def _parse(text: str) -> exp.Expr:
    try:
        parsed = _Parser(dialect=DIALECT).parse_into(exp.Condition, DIALECT.tokenize(text), text)
    except ParseError as error:
        fault = error.errors[0] if error.errors else {}
        near = fault.get("highlight") or ""
        before = sum(len(line) + 1 for line in text.split("\n")[: (fault.get("line") or 1) - 1])
        offset = max(before + (fault.get("col") or 0) - len(near), 0)
        raise ExpressionError(f"cannot read {text!r:.200} as SQL, at {near!r}", offset) from None
    except TokenError:
        raise ExpressionError(f"cannot read {text!r:.200} as SQL: a quote or a comment is left open") from None
    except RecursionError:
        raise ExpressionError("the expression is nested too deeply") from None
    if len(parsed) != 1 or parsed[0] is None:
        raise ExpressionError(f"{text!r:.200} is not one expression")
    return parsed[0]


def _try_out(node: Node) -> None:
    """Runs it on a row of nulls, so that a bad pattern or format is found now and not in the stream."""
    given = {each for each in node.walk() if each.op == "column" or each.op in SUPPLIED}
    row = pl.DataFrame([pl.Series(each.label, [None], each.dtype) for each in given])
    try:
        row.with_columns(to_polars(node).alias("__result"))
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n\nThis error")[0]
        raise ExpressionError(f"cannot compute {node.text:.200}: {cause}") from None


def _number(text: str) -> Node:
    if text.removeprefix("-").isdecimal():
        if len(text) > 20 or not -(2**63) <= int(text) < 2**63:
            raise DeclarationError(f"{text:.40} does not fit a 64-bit integer")
        return literal(int(text), INT)
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise DeclarationError(f"{text:.40} is not a finite number")
    return literal(value, FLOAT)


def column_type(declared: exp.DataType) -> pl.DataType:
    """Our type for one of SQL's."""
    kinds = exp.DataType
    if declared.is_type("array") and declared.expressions:
        return pl.List(column_type(declared.expressions[0]))
    for dtype, spellings in (
        (STR, kinds.TEXT_TYPES),
        (INT, kinds.INTEGER_TYPES),
        (FLOAT, kinds.REAL_TYPES),
        (BOOL, {exp.DType.BOOLEAN}),
        (DATETIME, {exp.DType.TIMESTAMP, exp.DType.TIMESTAMPNTZ, exp.DType.TIMESTAMPTZ, exp.DType.DATETIME}),
    ):
        if declared.this in spellings:
            return dtype
    raise DeclarationError(f"{declared.sql()} is not a type here; use TEXT, BIGINT, DOUBLE, BOOLEAN or TIMESTAMP")


class _Binder:
    def __init__(self, scope: Mapping[str, Node], functions: Functions) -> None:
        self.scope = scope
        self.functions = functions

    def bind(self, tree: exp.Expr) -> Node:
        try:
            node = self._value(tree) or self._operation(tree) or self._function(tree)
        except ExpressionError:
            raise
        except DeclarationError as error:
            starts = (each.meta["start"] for each in tree.walk() if "start" in each.meta)
            raise ExpressionError(str(error), min(starts, default=0)) from None
        return call("not", node) if tree.args.get("negate") else node

    def _all(self, *trees: exp.Expr | None) -> list[Node]:
        return [self.bind(tree) for tree in trees if tree is not None]

    def _value(self, tree: exp.Expr) -> Node | None:
        match tree:
            case exp.Paren():
                return self.bind(tree.this)
            case exp.Column():
                return self._column(*(part.name for part in tree.parts))
            case exp.Literal():
                return literal(tree.this, STR) if tree.is_string else _number(tree.this)
            case exp.Neg() if isinstance(tree.this, exp.Literal) and not tree.this.is_string:
                return _number(f"-{tree.this.this}")
            case exp.Boolean():
                return literal(tree.this, BOOL)
            case exp.Null():
                return literal(None, NULL)
            case exp.Interval() if isinstance(tree.this, exp.Literal):
                length = _number(tree.this.this).value * MICROSECONDS[unit_of(tree.text("unit"), MICROSECONDS)]
                if abs(length) >= 2**62:
                    raise DeclarationError("the interval is too long")
                return literal(timedelta(microseconds=length), INTERVAL)
        return None

    def _column(self, name: str, *fields: str) -> Node:
        if name not in self.scope:
            raise DeclarationError(f"there is no column {name!r}; {nearest(name, self.scope)}")
        node = self.scope[name]
        for field in fields:
            node = catalog.member(node, literal(field, STR))
        return node

    def _operation(self, tree: exp.Expr) -> Node | None:
        if name := _OPERATORS.get(type(tree)):
            return call(name, *self._all(tree.this, tree.expression))
        match tree:
            case exp.And() | exp.Or():
                return call(tree.key, *self._all(*tree.flatten()))
            case exp.Not():
                return call("not", self.bind(tree.this))
            case exp.Neg():
                return call("negate", self.bind(tree.this))
            case exp.NullSafeNEQ():
                return call("not", call("is_same", *self._all(tree.this, tree.expression)))
            case exp.Is() if isinstance(tree.expression, exp.Null):
                return call("is_null", self.bind(tree.this))
            case exp.Is():
                return call("is_same", *self._all(tree.this, tree.expression))
            case exp.Between() if not tree.args.get("symmetric"):
                value, low, high = self._all(tree.this, tree.args["low"], tree.args["high"])
                return call("and", call(">=", value, low), call("<=", value, high))
            case exp.In() if tree.expressions:
                return call("in", *self._all(tree.this, *tree.expressions))
            case exp.In() if tree.args.get("field"):
                return call("list_contains", *self._all(tree.args["field"], tree.this))
            case exp.Like() | exp.ILike():
                return call(tree.key, *self._all(tree.this, tree.expression))
            case exp.Escape() if isinstance(like := tree.this, exp.Like | exp.ILike):
                node = call(like.key, *self._all(like.this, like.expression, tree.expression))
                return call("not", node) if like.args.get("negate") else node
            case exp.Bracket() if len(tree.expressions) == 1:
                return catalog.member(*self._all(tree.this, *tree.expressions))
            case exp.Dot() if isinstance(tree.expression, exp.Identifier):
                return catalog.member(self.bind(tree.this), literal(tree.expression.name, STR))
        return None

    def _function(self, tree: exp.Expr) -> Node:
        match tree:
            case exp.Anonymous():
                return self._named(tree.name.lower(), self._all(*tree.expressions))
            case exp.Case():
                subject = self._all(tree.this)
                branches = [self._all(each.this, each.args["true"]) for each in tree.args["ifs"]]
                tests = [(call("=", *subject, test) if subject else test, result) for test, result in branches]
                return catalog.case(tests, *self._all(tree.args.get("default")))
            case exp.Cast() if tree.to.is_type("date"):
                return call("date_trunc", literal("day", STR), catalog.cast(self.bind(tree.this), DATETIME))
            case exp.Cast():
                return catalog.cast(self.bind(tree.this), column_type(tree.to))
            case exp.Array():
                return call("list", *self._all(*tree.expressions))
            case exp.Extract():
                return self._named("date_part", [literal(tree.name, STR), self.bind(tree.expression)])
            case exp.StrPosition() if not tree.args.get("position"):
                return call("strpos", *self._all(tree.this, tree.args["substr"]))
            case exp.Substring():
                return call("substring", *self._all(tree.this, tree.args.get("start"), tree.args.get("length")))
            case exp.Trim():
                name = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(tree.args.get("position") or "", "trim")
                return call(name, *self._all(tree.this, tree.expression))
            case exp.CurrentDate() | exp.CurrentTime() | exp.CurrentTimestamp() | exp.Localtimestamp():
                return call("now")
        raise DeclarationError(f"{tree.sql(DIALECT)!r:.200} is not supported in an expression")

    def _named(self, name: str, args: list[Node]) -> Node:
        match name, args:
            case _ if name in self.functions:
                return self.functions[name](*args)
            case "if", [test, result, *otherwise] if len(otherwise) < 2:
                return catalog.case([(test, result)], *otherwise)
            case "date_part", [Node(op="literal", value=str(part)), *rest]:
                part = catalog.ALIASES.get(part.lower(), part.lower())
                return call(unit_of(part, {**PARTS, "epoch": None}), *rest)
            case "log", [_]:
                raise DeclarationError("log() of one value means different things in different SQLs; use ln or log10")
            case "time", _:
                raise DeclarationError("there is no function 'time'; did you mean 'to_timestamp'?")
        return call(name, *args)
