"""Reads the pipeline in a Python or SQL file."""

import sys
import traceback
from os import PathLike
from pathlib import Path
from types import ModuleType

from muntin.errors import DeclarationError, MuntinError
from muntin.features.functions import digest
from muntin.planner.pipeline import Pipeline
from muntin.planner.sql.statements import compile_sql


def load(path: str | PathLike[str]) -> Pipeline:
    """The `pipeline` that a Python file defines, or the features of a `.sql` file."""
    file = Path(path)
    try:
        content = file.read_bytes()
    except OSError as error:
        raise DeclarationError(f"cannot read {file}: {error.strerror}; `muntin init DIR` writes a starter") from None
    if (folder := str(file.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # for the modules beside it
    if file.suffix.lower() == ".sql":
        return compile_sql(content, file)
    names = _run(file, content)
    if isinstance(found := names.get("pipeline"), Pipeline):
        return found
    others = [name for name, value in names.items() if isinstance(value, Pipeline)]
    advice = f"rename {others[0]!r}" if others else "end it with pipeline = mt.Pipeline('name', [...])"
    raise DeclarationError(f"{file} does not define `pipeline`; {advice}")


def _run(file: Path, content: bytes) -> dict[str, object]:
    place = str(file.resolve())
    module = ModuleType(f"muntin_declaration_{digest(place)}")
    module.__file__ = place
    sys.modules[module.__name__] = module
    try:
        exec(compile(content, place, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == place]
        cause = str(error) if isinstance(error, MuntinError) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and not lines:
            lines, cause = [error.lineno], error.msg
        raise DeclarationError(f"{file}, line {lines[-1] if lines else 1}: {cause}") from error
    return vars(module)
