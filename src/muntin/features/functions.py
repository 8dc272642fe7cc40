"""Users' Python functions: how they are identified, called on a batch, and blamed when they fail."""

import ast
import hashlib
import inspect
import linecache
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import CodeType
from typing import Any

import polars as pl

from muntin.errors import DeclarationError, InputError
from muntin.features.checks import declared_type, flag
from muntin.features.expressions.compile import finite
from muntin.features.expressions.nodes import Node, quoted
from muntin.features.expressions.types import NULL, common, type_name

Failure = tuple[dict[str, Any], str]

_VALUE = "__value"


class FunctionError(InputError):
    """An exception in a user's function. `failures()` gives each bad record's carried columns and its message."""

    def __init__(self, message: str, failures: Callable[[], Iterator[Failure]]) -> None:
        super().__init__(message)
        self.failures = failures


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]


def fingerprint(*functions: Callable[..., Any], version: int) -> str:
    """Changes with what the functions do, as far as their own text shows it, but not with comments or layout."""
    if not isinstance(version, int | str):
        raise DeclarationError(f"version= is a whole number or text, not {version!r}")
    return digest(repr([version, *map(_meaning, functions)]))


def _meaning(code: Callable[..., Any]) -> list[Any]:
    """That of the user's own code, through a partial, a method, a decorator or a callable object."""
    if isinstance(code, partial):
        return [_meaning(code.func), plain([*code.args, *sorted(code.keywords.items())])]
    if inspect.ismethod(code):
        return _meaning(code.__func__)
    wrapped: list[Any] = [_meaning(code.__wrapped__)] if hasattr(code, "__wrapped__") else []
    if not inspect.isfunction(code):
        called = type(code).__call__
        return wrapped or (_meaning(called) if inspect.isfunction(called) else [name_of(code)])
    if wrapped and code.__globals__ is not getattr(inspect.unwrap(code), "__globals__", None):
        return wrapped  # a library's decorator, whose text changes with its version
    settings = [*(code.__defaults__ or ()), *(code.__kwdefaults__ or {}).values()]
    for cell in code.__closure__ or ():
        with suppress(ValueError):  # a variable that is assigned only later
            settings.append(cell.cell_contents)
    settings += [code.__globals__.get(name) for name in sorted(_names(code.__code__)) if name.isupper()]
    return [_body(code.__code__), plain(settings), *wrapped]


def _names(code: CodeType) -> set[str]:
    """The globals and attributes that it names, inside comprehensions and inner functions too."""
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def _body(code: CodeType) -> list[Any]:
    """Its statements. Bytecode stands in where there is no source, as it changes with the version of Python."""
    spots = [(line, at) for line, _, at, end in code.co_positions() if line and at is not None and end]
    linecache.checkcache(code.co_filename)  # the file may have been edited and loaded again
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        tree = ast.parse("")
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if code.co_firstlineno == min([node.lineno, *(each.lineno for each in node.decorator_list)]):
                return [ast.unparse(each) for each in node.body[bool(ast.get_docstring(node)) :]]
        elif isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
            start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
            if all(start <= spot <= end for spot in spots):
                return [ast.unparse(node)]
    return [code.co_code.hex(), code.co_names, plain(code.co_consts)]


def plain(values: Iterable[Any], inside: tuple[type, ...] = (tuple, frozenset)) -> list[Any]:
    """The numbers and text among the values, and `inside` these kinds of collection, alike in every process."""
    found: list[Any] = []
    for each in values:
        if isinstance(each, int | float | str):
            found.append(each)
        elif isinstance(each, inside):
            members = plain(each.items() if isinstance(each, dict) else each, inside)  # type: ignore[arg-type]
            found.append(sorted(members, key=repr) if isinstance(each, set | frozenset) else members)
    return found


def name_of(code: Callable[..., Any]) -> str:
    if not callable(code):
        raise DeclarationError(f"{code!r} is not a function")
    return name_of(code.func) if isinstance(code, partial) else getattr(code, "__name__", type(code).__name__)


@dataclass(frozen=True)
class Function:
    """A user's function as a step runs it: from a frame of `parameters` to a frame of `returns`, row for row."""

    identity: str
    code: Callable[..., Any] = field(compare=False)
    parameters: tuple[str, ...]
    returns: Mapping[str, pl.DataType] = field(compare=False)
    run: Callable[[pl.DataFrame], Any] = field(compare=False)

    def __str__(self) -> str:
        return self.identity

    def results(self, args: Sequence[Node]) -> dict[str, Node]:
        """The node for each column that it returns."""
        if len(args) != len(self.parameters):
            raise DeclarationError(f"{name_of(self.code)}() takes {len(self.parameters)} values, not {len(args)}")
        return {name: Node("called", dtype, tuple(args), Result(self, name)) for name, dtype in self.returns.items()}

    def __call__(self, *args: Node) -> Node:
        (result,) = self.results(args).values()
        return result

    def annotated(self, parameter: str) -> pl.DataType | None:
        """The column type that a parameter is annotated with, if any."""
        try:
            annotation = inspect.signature(self.code, eval_str=True).parameters[parameter].annotation
            return declared_type(_without_none(annotation), parameter)
        except (DeclarationError, NameError):
            return None

    def apply(self, inputs: pl.DataFrame, carried: pl.DataFrame) -> list[pl.Series]:
        """The returned columns. `carried` has the same rows, and says which records they are."""
        if inputs.is_empty():
            return [pl.Series(name, [], dtype) for name, dtype in self.returns.items()]
        try:
            return self._checked(inputs)
        except Exception as error:
            whole = f"{self._failed(error)}, on a batch of {len(inputs)} records, each of which it takes alone"
            _, message = next(self._failures(inputs, carried), ({}, whole))
            raise FunctionError(message, lambda: self._failures(inputs, carried)) from error

    def _checked(self, inputs: pl.DataFrame) -> list[pl.Series]:
        result = self.run(inputs.clone())
        result = result.collect() if isinstance(result, pl.LazyFrame) else result
        if not isinstance(result, pl.DataFrame):
            raise TypeError(f"it returned a {type(result).__name__}, not a Polars frame")
        if len(result) != len(inputs):
            raise ValueError(f"it returned {len(result)} rows for {len(inputs)}; filter with where() instead")
        return [_typed(result.get_column(name), dtype) for name, dtype in self.returns.items()]

    def _failures(self, inputs: pl.DataFrame, carried: pl.DataFrame) -> Iterator[Failure]:
        """Halves the batch until the records that fail stand alone."""
        ranges = [(0, len(inputs))]
        while ranges:
            start, stop = ranges.pop()
            try:
                self._checked(inputs[start:stop])
            except Exception as error:
                if stop - start > 1:
                    middle = (start + stop) // 2
                    ranges += [(middle, stop), (start, middle)]
                    continue
                record = inputs.row(start, named=True)
                origin = carried.row(start, named=True) if carried.width else {}
                yield origin, f"{self._failed(error)}, on the record {record!r:.500}"

    def _failed(self, error: Exception) -> str:
        cause = str(error).strip().partition("\n")[0]
        return f"the function {name_of(self.code)!r} failed with {type(error).__name__}: {cause}"


@dataclass(frozen=True)
class Result:
    """One of the columns that a function returns."""

    function: Function
    name: str

    def __str__(self) -> str:
        return str(self.function) if self.name == _VALUE else f"{self.function}.{quoted(self.name)}"


def _typed(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    if values.dtype == pl.Datetime and dtype == pl.Datetime:
        return values.dt.convert_time_zone("UTC").cast(dtype)
    if values.dtype != NULL and common(values.dtype, dtype) != dtype:
        raise TypeError(f"it returned {type_name(values.dtype)} values where {type_name(dtype)} was declared")
    return finite(values.cast(dtype))


def function(code: Callable[..., Any], *, returns: Any = None, batch: bool = False, version: int = 1) -> Function:
    """A function that gives one value for each row. Its parameters name the columns that it reads.

    It is called with one row's values, or with `batch=True` with a Polars Series for each parameter. Its type is
    `returns`, or else its return annotation.
    """
    name = name_of(code)
    try:
        signature = inspect.signature(code, eval_str=returns is None)
    except (ValueError, NameError) as error:
        raise DeclarationError(f"cannot read the signature of {name!r}: {error}") from None
    given = signature.return_annotation if returns is None else returns
    if given is signature.empty:
        raise DeclarationError(f"{name!r} has no return type: annotate it, or use mt.function(..., returns=float)")
    dtype = declared_type(_without_none(given), name)
    parameters = tuple(key for key, each in signature.parameters.items() if each.default is each.empty)
    if not parameters:
        raise DeclarationError(f"{name!r} reads no column: name each one that it needs as a parameter")
    flag(batch, "batch")
    named = [key for key in parameters if signature.parameters[key].kind is inspect.Parameter.KEYWORD_ONLY]

    def with_keywords(*values: Any) -> Any:
        return code(*values[: -len(named)], **dict(zip(named, values[-len(named) :], strict=True)))

    call = with_keywords if named else code

    def run(inputs: pl.DataFrame) -> pl.DataFrame:
        if batch:
            return pl.Series(_VALUE, call(*inputs.iter_columns())).to_frame()
        values = [call(*row) for row in inputs.iter_rows()]
        return pl.Series(_VALUE, values, pl.Float64 if dtype == pl.Float64 else None).to_frame()

    return _declared(code, version, parameters, {_VALUE: dtype}, run)


def frame_function(
    code: Callable[..., Any], parameters: Sequence[str], returns: Mapping[str, Any], version: int
) -> Function:
    dtypes = {name: declared_type(declared, name) for name, declared in returns.items()}
    return _declared(code, version, tuple(parameters), dtypes, code)


def as_function(code: Function | Callable[..., Any]) -> Function:
    return code if isinstance(code, Function) else function(code)


class Register:
    """Equal identities are taken for one computation, so within a pipeline they must mean the same code."""

    def __init__(self) -> None:
        self._known: dict[str, object] = {}

    def add(self, identity: str, code: object) -> None:
        if self._known.setdefault(identity, code) != code:
            raise DeclarationError(
                f"two functions called {identity.partition('@')[0]!r} cannot be told apart by their text; "
                "use the same object for both, or give one another name or version="
            )

    def add_calls(self, node: Node) -> None:
        for part in node.walk():
            if part.op == "called":
                self.add(part.value.function.identity, part.value.function.code)


def _declared(
    code: Callable[..., Any],
    version: int,
    parameters: tuple[str, ...],
    returns: Mapping[str, pl.DataType],
    run: Callable[[pl.DataFrame], Any],
) -> Function:
    name, types = name_of(code).strip("<>"), sorted((column, type_name(dtype)) for column, dtype in returns.items())
    identity = digest(repr([fingerprint(code, version=version), parameters, types]))
    return Function(f"{name}@{identity}", code, parameters, returns, run)


def _without_none(annotation: Any) -> Any:
    """`float | None` is `float`: any column may be null."""
    members = getattr(annotation, "__args__", ())
    others = [each for each in members if each is not type(None)]
    return others[0] if len(members) == 2 and len(others) == 1 else annotation
