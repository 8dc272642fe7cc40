"""The CREATE statements of a `.sql` file. `docs/sql.md` gives the grammar."""

import pkgutil
import re
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from muntin.errors import DeclarationError, nearest
from muntin.features.checks import topic_safe
from muntin.features.expressions import catalog
from muntin.features.expressions.nodes import Node
from muntin.features.expressions.parse import bind
from muntin.features.expressions.types import common, type_name
from muntin.features.functions import function
from muntin.features.groups import Derived, Entity, Features, Group, Role
from muntin.features.streams import Dimension, Source
from muntin.planner.pipeline import Pipeline
from muntin.planner.sql.aggregations import BUILT_IN, invoke, read_aggregate
from muntin.planner.sql.cursor import Cursor, Piece, SqlError
from muntin.planner.sql.views import Views, known


def compile_sql(content: bytes, file: Path) -> Pipeline:
    """The pipeline in a file's bytes. It is named after the file, unless it has a CREATE PIPELINE."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        text = error.object[: error.start].decode()
        raise DeclarationError(f"{file}, {_place(text, len(text))}: the file is not UTF-8") from None
    try:
        return _Script(Cursor(text), re.sub("[^A-Za-z0-9_-]", "_", file.stem)[:64]).compile()
    except SqlError as error:
        raise DeclarationError(f"{file}, {_place(text, error.offset)}: {error}") from None


def _place(text: str, offset: int) -> str:
    *lines, last = text[:offset].split("\n")
    return f"line {len(lines) + 1}, column {len(last) + 1}"


class _Script:
    def __init__(self, cursor: Cursor, name: str) -> None:
        self.cursor, self.name = cursor, name
        self.request: dict[str, str] = {}
        self.functions: dict[str, Callable[..., Node]] = {}
        self.aggregates: dict[str, Callable[..., Any]] = {}
        self.views = Views(cursor, self.functions)
        self.entities: dict[str, list[Entity]] = {}
        """Several statements may create features of one name, over different windows."""
        self.items: list[Features | Role] = []
        self.places: dict[str, Piece] = {}
        """Where each feature was created, for the mistakes that only the whole pipeline shows."""

    def compile(self) -> Pipeline:
        cursor = self.cursor
        statements: dict[str, Callable[[Piece], None]] = {
            "SOURCE": self._source,
            "DIMENSION": self._dimension,
            "VIEW": self._view,
            "FUNCTION": self._function,
            "AGGREGATE": self._aggregate,
            "FEATURE": self._feature,
            "ROLE": self._role,
            "PIPELINE": self._pipeline,
        }
        while not cursor.done:
            if cursor.take(";"):
                continue
            cursor.expect("CREATE")
            whole = cursor.take("FEATURES", "FROM")
            statement = self._dimension_features if whole else statements[cursor.expect(*statements)]
            name = cursor.name("a name")
            with name.blamed():
                statement(name)
            if not cursor.done:
                cursor.expect(";")
        try:
            return Pipeline(self.name, self.items, request=self.request)
        except DeclarationError as error:
            named = (place for name, place in self.places.items() if str(error).startswith(f"feature {name!r}"))
            with next(named, cursor.here).blamed():
                raise

    def _pipeline(self, name: Piece) -> None:
        self.name = topic_safe(name.text, "pipeline")
        self.request = self._columns() if self.cursor.peek() == "(" else {}

    def _source(self, name: Piece) -> None:
        self.views.streams[name.text] = self._table(name, Source)

    def _dimension(self, name: Piece) -> None:
        self.views.dimensions[name.text] = dimension = self._table(name, Dimension)
        self.entities.setdefault(name.text, []).append(dimension)

    def _table(self, name: Piece, kind: Callable[..., Any]) -> Any:
        _fresh(name, *self.views.streams, *self.views.dimensions)
        schema = self._columns()
        here, options = self.cursor.here, self.cursor.options()
        for taken in options.keys() & {"schema", "name"}:
            raise SqlError(f"there is no option {taken!r}", here.start)
        if "message" in options:
            options["message"] = _imported(options["message"])
        return invoke(Piece(name.text, here.start), kind, [name.text], {"schema": schema, **options})

    def _view(self, name: Piece) -> None:
        _fresh(name, *self.views.streams, *self.views.dimensions)
        self.cursor.expect("AS")
        self.views.streams[name.text] = self.views.query()

    def _columns(self) -> dict[str, str]:
        columns: dict[str, str] = {}

        def column() -> None:
            name = self.cursor.name("the name of a column")
            _fresh(name, *columns)
            columns[name.text] = type_name(self._type())

        self.cursor.listed(column)
        return columns

    def _type(self, *stops: str) -> pl.DataType:
        written = self.cursor.expression(*stops)
        try:
            node = bind(f"CAST(NULL AS {written.text})", {})
        except DeclarationError:
            node = None
        if node is None or node.op != "cast":
            types = "TEXT, BIGINT, DOUBLE, BOOLEAN, TIMESTAMP, or TEXT[] for a list"
            raise SqlError(f"{written.text!r:.60} is not a type; use {types}", written.start)
        return node.dtype

    def _function(self, name: Piece) -> None:
        cursor, called = self.cursor, name.text.lower()
        _fresh(name._replace(text=called), *self.functions, *catalog.FORMS, *catalog.ALIASES)
        wanted = cursor.listed(lambda: cursor.name("the name of a parameter") and self._type())
        cursor.expect("RETURNS")
        returns = type_name(self._type("AS"))
        code = self._python()
        declared = invoke(name, function, [code], {**cursor.options(), "returns": returns})
        if len(declared.parameters) != len(wanted):
            raise DeclarationError(f"it has {len(wanted)} parameters, but the Python has {len(declared.parameters)}")

        def call(*args: Node) -> Node:
            fits = all(common(arg.dtype, dtype) == dtype for arg, dtype in zip(args, wanted, strict=False))
            if len(args) != len(wanted) or not fits:
                takes, given = (", ".join(map(type_name, each)) for each in (wanted, [arg.dtype for arg in args]))
                raise DeclarationError(f"{called}() takes ({takes}), not ({given})")
            return declared(*map(catalog.cast, args, wanted))

        self.functions[called] = call

    def _aggregate(self, name: Piece) -> None:
        _fresh(name._replace(text=name.text.lower()), *self.aggregates, *BUILT_IN)
        self.aggregates[name.text.lower()] = declare = self._python()
        if getattr(declare, "__module__", "") != BUILT_IN["sum"].__module__:
            raise DeclarationError("an aggregate must name what mt.custom() returned")

    def _python(self) -> Any:
        self.cursor.expect("AS")
        with self.cursor.here.blamed():
            return _imported(self.cursor.text())

    def _feature(self, name: Piece) -> None:
        self.cursor.expect("AS")
        item: Features = self._group(name) if self.cursor.take("SELECT") else self._derived(name)
        here = self.cursor.here
        with here.blamed():
            for option, value in self.cursor.options().items():
                item = _with_option(item, name.text, option, value)
        self.items.append(item)
        if isinstance(item, Group):
            self.entities.setdefault(name.text, []).append(item)
            self.places |= dict.fromkeys(item.names(), name)

    def _group(self, name: Piece) -> Group:
        cursor = self.cursor
        written = read_aggregate(cursor, self.aggregates)
        stream = self.views.rows()
        keys = cursor.several(lambda: cursor.name("a column")) if cursor.take("GROUP BY") else []
        for key in keys:
            with key.blamed():
                stream.by(key.text)
        with written.name.blamed():
            return stream.by(*(key.text for key in keys)).aggregate(**{name.text: written.on(stream)})

    def _derived(self, name: Piece) -> Derived:
        self.places[name.text] = formula = self.cursor.expression("WITH")
        with formula.blamed():
            values = Derived(**{name.text: formula.text})
        values.functions = dict(self.functions)
        return values

    def _dimension_features(self, name: Piece) -> None:
        self.items.append(dimension := known(name, self.views.dimensions, "dimension"))
        self.places |= dict.fromkeys(dimension.names(), name)

    def _role(self, name: Piece) -> None:
        cursor = self.cursor
        cursor.expect("FOR")
        entities = cursor.several(lambda: known(cursor.name("a feature"), self.entities, "feature or dimension"))
        columns = cursor.options()
        for entity in chain.from_iterable(entities):
            self.items.append(role := entity.role(name.text, **columns))
            assert isinstance(entity, Features)
            self.places |= dict.fromkeys((role.prefix + each for each in entity.names()), name)


def _with_option(item: Features, name: str, option: str, value: Any) -> Features:
    if option == "description":
        return item.describe(**{name: value})
    choices = ["description", "isolate", "publish", "shards"] if isinstance(item, Group) else ["description"]
    if option not in choices or not isinstance(item, Group):
        raise DeclarationError(f"there is no option {option!r}; {nearest(option, choices)}")
    if option == "shards":
        return item.shard(value)
    return item.isolate(value) if option == "isolate" else item.publish(value)


def _fresh(name: Piece, *taken: str) -> None:
    if name.text in taken:
        raise SqlError(f"the name {name.text!r} is taken", name.start)


def _imported(path: Any) -> Any:
    if not isinstance(path, str) or not re.fullmatch(r"\w+(\.\w+)*:\w+", path):
        raise DeclarationError(f"name the Python object as 'module:name', not {path!r:.60}")
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:
        raise DeclarationError(f"cannot import {path!r}: {type(error).__name__}: {error}") from None
