"""`sum(amount) FILTER (WHERE large) OVER ('1h', tumbling('1d'))` as an aggregation."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from muntin.errors import DeclarationError
from muntin.features import aggregates, windows
from muntin.features.aggregates import Aggregation
from muntin.features.expressions.catalog import condition
from muntin.features.streams import Stream
from muntin.planner.sql.cursor import Cursor, Piece, SqlError
from muntin.planner.sql.views import as_column, known

Makers = Mapping[str, Callable[..., Any]]

BUILT_IN: Makers = {
    name: code
    for name, code in inspect.getmembers(aggregates, inspect.isfunction)
    if code.__annotations__.get("return") is Aggregation and not name.startswith("_")
} | {"avg": aggregates.mean, "stddev": aggregates.std, "variance": aggregates.var}
_WINDOWS: Makers = {kind.__name__.lower(): kind for kind in windows.Window.__subclasses__()}
_EXPRESSIONS = ("weight", "per", "where")


class Written(NamedTuple):
    """An aggregate as it stands in the file. Its expressions wait for the stream, which is named after them."""

    name: Piece
    make: Callable[..., Aggregation]
    args: list[Any]
    options: dict[str, Any]
    windows: list[windows.Window]

    def on(self, stream: Stream) -> Aggregation:
        def resolved(value: Any, is_condition: bool = False) -> Any:
            if not isinstance(value, Piece):
                return [resolved(each) for each in value] if isinstance(value, list) else value
            with value.blamed():
                node, *_ = stream.bind(text := as_column(value, stream))
                if is_condition:
                    condition(node)
            return text

        options = {name: resolved(value, name == "where") for name, value in self.options.items()}
        return invoke(self.name, self.make, resolved(self.args), options).over(*self.windows)


def invoke(name: Piece, make: Callable[..., Any], args: list[Any], options: dict[str, Any]) -> Any:
    """Calls one of the Python declarations, and says where the call is if it is wrong."""
    with name.blamed():
        try:
            inspect.signature(make).bind(*args, **options)
        except TypeError as error:
            raise DeclarationError(f"{name.text}: {error}") from None
        return make(*args, **options)


def read_aggregate(cursor: Cursor, customs: Makers) -> Written:
    name = _lower(cursor.name("an aggregate, such as sum(amount)"))
    make = known(name, {**BUILT_IN, **customs}, "aggregate")
    if name.text == "count" and cursor.take("(", "DISTINCT"):
        make, args, options = aggregates.distinct, [cursor.expression()], dict[str, Any]()
        cursor.expect(")")
    else:
        args, options = _arguments(cursor, first=lambda: _columns(cursor))
    if cursor.peek() == "FILTER" and "where" in options:
        raise SqlError("the condition is given twice, by where => and by FILTER; join them with AND", cursor.here.start)
    if cursor.take("FILTER"):
        cursor.expect("(")
        cursor.expect("WHERE")
        options["where"] = cursor.expression()
        cursor.expect(")")
    cursor.expect("OVER")
    return Written(name, make, args, options, cursor.listed(lambda: _window(cursor)))


def _columns(cursor: Cursor) -> Any:
    if cursor.take("*"):
        return None
    return cursor.listed(cursor.expression, "[]") if cursor.peek() == "[" else cursor.expression()


def _window(cursor: Cursor) -> windows.Window:
    if cursor.peek(1) != "(":
        here = cursor.here
        if not here.text.startswith("'"):
            raise cursor.unexpected("a window, such as '1h' or lifetime()")
        return invoke(here, windows.Sliding, [cursor.text()], {})
    name = _lower(cursor.name("a window"))
    return invoke(name, known(name, _WINDOWS, "window"), *_arguments(cursor, first=cursor.value))


def _arguments(cursor: Cursor, first: Callable[[], Any]) -> tuple[list[Any], dict[str, Any]]:
    """`(value, ..., name => value, ...)`"""
    args: list[Any] = []
    options: dict[str, Any] = {}

    def argument() -> None:
        if cursor.peek(1) not in ("=>", ":="):
            args.append(cursor.value() if args else first())
            return
        name = _lower(cursor.name("the name of an argument"))
        if name.text in options:
            raise SqlError(f"{name.text!r} is given twice", name.start)
        cursor.expect("=>", ":=")
        options[name.text] = cursor.expression() if name.text in _EXPRESSIONS else cursor.value()

    cursor.listed(argument)
    return args, options


def _lower(name: Piece) -> Piece:
    return name._replace(text=name.text.lower())
