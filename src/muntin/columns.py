"""Column types, and the names of the columns that Muntin adds to a frame."""

import polars as pl

TIME = "__time"
"""An event's or a query's time: Int64, UTC microseconds."""

ID = "__id"
"""The value of the source's `id=` column."""

AVAILABLE = "__available"
"""When an event became known: Int64, UTC microseconds."""

DELETED = "__deleted"
"""True on a dimension row that deletes its key."""

_SCALARS: dict[str, pl.DataType] = {
    "str": pl.String(),
    "int": pl.Int64(),
    "float": pl.Float64(),
    "bool": pl.Boolean(),
    "datetime": pl.Datetime("us", "UTC"),
}

DTYPES: dict[str, pl.DataType] = _SCALARS | {f"list[{name}]": pl.List(dtype) for name, dtype in _SCALARS.items()}
"""Every column type, by the name under which it is stored."""


def key_column(part: int) -> str:
    """The name of one part of the entity key in a state's batch."""
    return f"__key{part}"
