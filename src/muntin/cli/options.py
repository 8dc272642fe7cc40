"""Arguments and options that several commands share.

An option's environment variable is `MUNTIN_` and the name of the function's parameter, so name that like the option.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from muntin.errors import InputError

if TYPE_CHECKING:
    from muntin.planner import Plan

File = Annotated[Path, Argument(metavar="FILE", help="A Python file that defines `pipeline`, or a .sql file.")]
Events = Annotated[
    list[str],
    Option(
        "--events", metavar="NAME=PATH", help="A source's history: a file, glob, folder, - or kafka:TOPIC. Repeats."
    ),
]
State = Annotated[Path, Option("--state", metavar="DIR", help="The directory that holds the state.")]
OptionalState = Annotated[Path | None, Option("--state", metavar="DIR", help="An embedded store's directory.")]
Broker = Annotated[str, Option("--broker", metavar="HOST:PORT", help="Kafka's bootstrap servers.")]
OptionalBroker = Annotated[str | None, Option("--broker", metavar="HOST:PORT", help="The fleet's Kafka servers.")]
Memory = Annotated[str, Option("--memory", metavar="SIZE", help="The memory budget, such as 512MB or 4GB.")]
FromNow = Annotated[bool, Option("--from-now", help="Serve new features from now on, without their history.")]
Rejects = Annotated[Path | None, Option("--rejects", metavar="PATH", help="Write bad records here and go on.")]
Since = Annotated[str | None, Option("--since", metavar="TIME", help="Leave out events before this ISO time.")]
Until = Annotated[str | None, Option("--until", metavar="TIME", help="Leave out events at or after this ISO time.")]
At = Annotated[str | None, Option("--at", metavar="TIME", help="Read as of this ISO time, and not now.")]
Json = Annotated[bool, Option("--json", envvar="MUNTIN_JSON", help="Print JSON.")]


def load_plan(file: Path) -> "Plan":
    from muntin.planner import build, load

    return build(load(file))


def pairs(arguments: Iterable[str], form: str) -> list[tuple[str, str]]:
    """Split each `NAME=VALUE` at its first equals sign. `form` is how the message describes one."""
    split = []
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if not (name and equals):
            raise InputError(f"expected {form}, not {argument!r}")
        split.append((name, value))
    return split


def event_paths(events: Iterable[str]) -> dict[str, list[str]]:
    """The values of `--events`, by source."""
    paths: dict[str, list[str]] = {}
    for name, path in pairs(events, "--events NAME=PATH"):
        if not path:
            raise InputError(f"--events {name}= names no file")
        paths.setdefault(name, []).append(path)
    return paths


def entity_key(arguments: Iterable[str] | None) -> dict[str, str]:
    key: dict[str, str] = {}
    for name, value in pairs(arguments or (), "KEY=VALUE"):
        if key.setdefault(name, value) != value:
            raise InputError(f"{name} is given twice: name one entity at a time")
    return key


def on_command_line(context: Context, option: str) -> bool:
    source = context.get_parameter_source(option)
    return source is not None and source.name == "COMMANDLINE"


def exactly_one(context: Context, **options: Any) -> list[Any]:
    """The options' values, all None but one. The command line wins over the environment."""
    given = [name for name, value in options.items() if value is not None]
    chosen = [name for name in given if on_command_line(context, name)] or given
    if len(chosen) != 1:
        flags = " or ".join(f"--{name}" for name in options)
        variables = " and ".join(f"MUNTIN_{name.upper()}" for name in options)
        raise InputError(f"give either {flags}, and only one ({variables} count too)")
    return [value if name in chosen else None for name, value in options.items()]
