"""Sources, dimensions and the streams made from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from muntin.columns import DTYPES, TIME
from muntin.errors import DeclarationError, nearest
from muntin.features.binding import check_single, storable
from muntin.features.checks import declaring, own_name, topic_name
from muntin.features.expressions.catalog import call, condition
from muntin.features.expressions.nodes import Node, column, quoted
from muntin.features.expressions.parse import Functions, bind
from muntin.features.expressions.types import INT, element, type_name
from muntin.features.functions import Function, as_function, frame_function
from muntin.features.groups import Entity, Features, Grouping
from muntin.features.steps import Call, Compute, Explode, Filter, Join, Step
from muntin.inputs.durations import parse_duration
from muntin.inputs.shape import Shape

Definition = str | Function | Callable[..., Any]


@dataclass(frozen=True)
class Branch:
    """The rows that one source gives a stream, and what each of the stream's columns is in terms of that source's."""

    source: "Source"
    steps: tuple[Step, ...]
    columns: Mapping[str, Node]

    def then(self, step: Step, columns: Mapping[str, Node] | None = None) -> "Branch":
        return replace(self, steps=(*self.steps, step), columns={**self.columns, **(columns or {})})


class Stream:
    """Events on their way to features. Each method gives a new stream and leaves this one as it is."""

    def __init__(self, branches: Sequence[Branch], functions: Functions | None = None) -> None:
        self.branches = tuple(branches)
        self.functions = functions or {}
        """The users' functions that its expressions may call by name."""
        self._bound: dict[str, tuple[Node, ...]] = {}

    @property
    def schema(self) -> dict[str, str]:
        """The type of each column."""
        return {name: type_name(node.dtype) for name, node in self.branches[0].columns.items()}

    def bind(self, text: str) -> tuple[Node, ...]:
        """An expression as it is on each branch."""
        if not isinstance(text, str) or text not in self._bound:
            self._bound[text] = tuple(bind(text, branch.columns, self.functions) for branch in self.branches)
        return self._bound[text]

    def where(self, sql: str) -> "Stream":
        """The events for which a condition is true."""
        with declaring(f"where({sql!r:.200})"):
            return self._each(lambda it: it.then(Filter((condition(bind(sql, it.columns, self.functions)),))))

    def derive(self, /, **columns: Definition) -> "Stream":
        """Adds or replaces columns, each an SQL expression or a function. Each may read the ones before it."""
        stream = self
        for name, definition in columns.items():
            with declaring(f"column {name!r}"):
                stream = stream._derive(own_name(name), definition)
        return stream

    def _derive(self, name: str, definition: Definition) -> "Stream":
        def extend(branch: Branch) -> Branch:
            node = define(definition, branch.columns, self.functions)
            storable(node, name)
            return branch.then(Compute((node,), (node,)), {name: node})

        return self._each(extend)

    def select(self, /, *kept: str, **columns: Definition) -> "Stream":
        """Only the columns named, and the event's time. New columns read the stream as it was, not each other."""

        def narrow(branch: Branch) -> Branch:
            chosen = {name: branch.columns[name] for name in self.known(kept)}
            for name, definition in columns.items():
                with declaring(f"column {name!r}"):
                    chosen[own_name(name)] = node = define(definition, branch.columns, self.functions)
                    storable(node, name)
                branch = branch.then(Compute((node,), (node,)))
            return replace(branch, columns=time_column(branch.source) | chosen)

        return self._each(narrow)

    def transform(
        self,
        function: Callable[[pl.DataFrame], pl.DataFrame],
        returns: Mapping[str, Any],
        *,
        columns: Sequence[str] | None = None,
        version: int = 1,
    ) -> "Stream":
        """Adds the columns in `returns`, which `function` computes from a batch with `columns` (by default, all).

        It returns a row for each that it is given, in order, and a row's result must not depend on the other rows.
        Editing the function, or raising `version`, makes features that read its results need a replay.
        """
        with declaring("transform()"):
            if not isinstance(returns, Mapping) or not returns:
                raise DeclarationError("returns= names the new columns and their types, as in {'score': float}")
            given = sorted(self.schema) if columns is None else self.known(columns)
            code = frame_function(function, given, {own_name(name): kind for name, kind in returns.items()}, version)

        def extend(branch: Branch) -> Branch:
            args = tuple(branch.columns[name] for name in given)
            results = code.results(args)
            return branch.then(Call(args, tuple(results.values()), function=code), results)

        return self._each(extend)

    def explode(self, column: str, into: str | None = None) -> "Stream":
        """An event for each element of a list. The element replaces the list, unless `into` names it."""

        def extend(branch: Branch) -> Branch:
            values = bind(column, branch.columns, self.functions)
            if not isinstance(values.dtype, pl.List):
                raise DeclarationError(f"it needs a list, but {column!r} is {type_name(values.dtype)}")
            again = sum(isinstance(step, Explode) and step.reads == (values,) for step in branch.steps) or None
            gives = (Node("unnest", element(values.dtype), (values,), again), Node("ordinal", INT, (values,), again))
            return branch.then(Explode((values,), gives), {own_name(into or column): gives[0]})

        with declaring(f"explode({column!r})"):
            return self._each(extend)

    def join(self, dimension: "Dimension", on: str | Sequence[str] | None = None, *, prefix: str = "") -> "Stream":
        """Adds the columns of the dimension's row as of each event's time, or nulls. `on` defaults to its key."""
        if not isinstance(dimension, Dimension):
            raise DeclarationError(f"join() takes an mt.Dimension, not {dimension!r}")
        with declaring(f"join({dimension.name})"):
            if not isinstance(prefix, str):
                raise DeclarationError(f"prefix= takes text, not {prefix!r}")
            names = self.known(dimension.key if on is None else on)
            if len(names) != len(dimension.key):
                raise DeclarationError(f"on= needs a column for each of {list(dimension.key)}")
            for name, part in zip(names, dimension.key, strict=True):
                if (mine := self.schema[name]) != (theirs := dimension.shape.schema[part]):
                    raise DeclarationError(f"{name!r} is {mine}, but the dimension's key {part!r} is {theirs}")
            for name in dimension.values:
                if own_name(prefix + name) in self.schema:
                    raise DeclarationError(f"the stream already has a column {prefix + name!r}; give a prefix=")
        by_part = dict(zip(dimension.key, names, strict=True))

        def extend(branch: Branch) -> Branch:
            key = tuple(branch.columns[by_part[part]] for part in dimension.keys)
            joined = {
                prefix + name: Node("joined", DTYPES[kind], key, Attribute(dimension.name, name))
                for name, kind in dimension.values.items()
            }
            return branch.then(Join(key, tuple(joined.values()), dimension=dimension), joined)

        return self._each(extend)

    def by(self, *columns: str) -> Grouping:
        """Groups events by entity. With no column there is one entity, for all events."""
        with declaring(f"by({', '.join(map(repr, columns))})"):
            for name in self.known(columns):
                check_single(DTYPES[self.schema[name]], name, "a key")
        return Grouping(self, tuple(sorted(columns)))

    def known(self, columns: str | Sequence[str]) -> tuple[str, ...]:
        return _known(columns, self.schema)

    def _each(self, extend: Callable[[Branch], Branch]) -> "Stream":
        return Stream([extend(branch) for branch in self.branches], self.functions)


@dataclass(frozen=True)
class Attribute:
    """A column of a dimension."""

    dimension: str
    name: str

    def __str__(self) -> str:
        return f"{quoted(self.dimension)}.{quoted(self.name)}"


class Table:
    """Rows that arrive from a topic or a file. `options` say how they are read; see `Shape.declare`."""

    made_from: Mapping["Table", tuple[str, ...]] = {}
    """If Muntin makes its rows (see `muntin.logic`): the tables that it takes, with the columns needed of each."""
    identity = ""
    """If Muntin makes its rows: a digest of how."""

    def __init__(self, name: str, topic: str | None, grace: str, **options: Any) -> None:
        if not isinstance(name, str):
            raise DeclarationError(f"a source or a dimension takes its name first, as text, not {name!r:.60}")
        with declaring(f"source {name!r}"):
            if isinstance(options.get("fields"), Mapping):
                _listed(list(options["fields"]))
            if options.get("message") is not None and not hasattr(options["message"], "DESCRIPTOR"):
                raise DeclarationError(f"message= is a class that protoc generated, not {options['message']!r:.60}")
        self.shape = Shape.declare(name, **options)
        with declaring(f"source {name!r}"):
            self.name = name
            self.topic = topic_name(name if topic is None else topic)
            self.grace = parse_duration(grace)
            for each in self.shape.schema:
                own_name(each)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class Source(Table, Stream):
    """A stream of events. `partitioned_by` names the column that is the key of the topic's records."""

    def __init__(
        self,
        name: str,
        schema: Mapping[str, Any],
        *,
        time: str = "",
        topic: str | None = None,
        grace: str = "10m",
        partitioned_by: str | None = None,
        **options: Any,
    ) -> None:
        if "key" in options:
            raise DeclarationError(f"source {name!r}: key= is for a Dimension; a source's events are grouped by by()")
        Table.__init__(self, name, topic, grace, schema=schema, time=time, **options)
        columns = {each: column(each, DTYPES[kind]) for each, kind in self.shape.schema.items()}
        Stream.__init__(self, [Branch(self, (), time_column(self) | columns)])
        with declaring(f"source {name!r}, partitioned_by="):
            self.partitioned_by = None if partitioned_by is None else _known([partitioned_by], columns)[0]


class Dimension(Table, Entity, Features):
    """A table of versioned rows: at any time, a key has its latest row. Join it, or list it for its columns."""

    partitioned_by = None

    def __init__(
        self,
        name: str,
        key: str | Sequence[str],
        schema: Mapping[str, Any],
        *,
        time: str = "",
        topic: str | None = None,
        grace: str = "10m",
        **options: Any,
    ) -> None:
        with declaring(f"dimension {name!r}, key="):
            key = _listed(key)
        Table.__init__(self, name, topic, grace, schema=schema, time=time, key=key, **options)
        types = self.shape.schema
        bookkeeping = (self.shape.time, self.shape.available, self.shape.deleted)
        with declaring(f"dimension {name!r}"):
            self.key = self.shape.key
            self.keys = tuple(sorted(self.key))
            self.values = {each: types[each] for each in types if each not in (*self.key, *bookkeeping)}
            if not self.key or not self.values:
                raise DeclarationError("it needs a key, and a column besides its key and its time")

    def names(self) -> list[str]:
        return list(self.values)


def union(*streams: Stream) -> Stream:
    """All the events of all the streams, with the columns that they all have."""
    if not streams or not all(isinstance(each, Stream) for each in streams):
        raise DeclarationError("union() takes streams: mt.union(clicks, views)")
    branches = [branch for stream in streams for branch in stream.branches]
    shared = [name for name in branches[0].columns if all(name in branch.columns for branch in branches)]
    for name in shared:
        if len(kinds := {stream.schema[name] for stream in streams}) > 1:
            raise DeclarationError(f"union(): {name!r} is both {' and '.join(sorted(kinds))}; cast it with derive()")
    narrowed = [replace(branch, columns={name: branch.columns[name] for name in shared}) for branch in branches]
    return Stream(narrowed, streams[0].functions)


def time_column(table: Table) -> dict[str, Node]:
    """The time of the event, or of the query, under the name that the table gives it."""
    return {table.shape.time: call("time", column(TIME, INT))}


def define(definition: Definition, scope: Mapping[str, Node], functions: Functions) -> Node:
    """The node for an SQL expression, or for a call to a function with the columns that its parameters name."""
    if not callable(definition):
        return bind(definition, scope, functions)
    code = as_function(definition)
    return code(*(scope[name] for name in _known(code.parameters, scope)))


def _listed(columns: str | Sequence[str]) -> tuple[str, ...]:
    names = tuple(columns) if isinstance(columns, list | tuple) else (columns,)
    for name in names:
        if not isinstance(name, str):
            raise DeclarationError(f"a column is named by text, not by {name!r}")
        if names.count(name) > 1:
            raise DeclarationError(f"{name!r} is listed twice")
    return tuple(map(str, names))


def _known(columns: str | Sequence[str], valid: Mapping[str, Any]) -> tuple[str, ...]:
    for name in (names := _listed(columns)):
        if name not in valid:
            raise DeclarationError(f"there is no column {name!r}; {nearest(name, valid)}")
    return names
