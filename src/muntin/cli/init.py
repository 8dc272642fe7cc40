"""`muntin init`: a small project that runs as it is."""

import shlex
from importlib.resources import files
from os.path import lexists
from pathlib import Path
from typing import Annotated

from typer import Argument

from muntin.errors import InputError

STARTER = ("features.py", "events.csv", "queries.csv")

NEXT_COMMANDS = (
    "muntin plan features.py",
    "muntin simulate features.py --events payments=events.csv --queries queries.csv --out training.csv",
    "muntin replay features.py --events payments=events.csv --state state",
    "muntin get features.py user=u1 merchant=books --state state --at 2025-03-08T12:00:00Z",
    "muntin serve features.py --state state",
)


def init(directory: Annotated[Path, Argument(metavar="DIR", help="A folder, new or existing.")]) -> None:
    """Write a starter features.py, with sample events and queries."""
    if taken := [str(directory / name) for name in STARTER if lexists(directory / name)]:
        raise InputError(f"nothing was written, so as not to overwrite {', '.join(taken)}; choose another folder")
    directory.mkdir(parents=True, exist_ok=True)
    for name in STARTER:
        with (directory / name).open("xb") as file:
            file.write(files(__package__).joinpath("starter", name).read_bytes())
    print(f"Wrote {', '.join(STARTER)} in {directory}. Next:\n")
    for command in (f"cd {shlex.quote(str(directory))}", *NEXT_COMMANDS):
        print(f"  {command}")
