"""Keep each benchmark's rows, and write the tables and the plot in docs/benchmarks.md from all that are kept."""

import dataclasses
import json
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

import psutil
from matplotlib.figure import Figure as Canvas

from benchmarks.support.processes import ROOT
from benchmarks.support.rows import Figure, Row

RESULTS = ROOT / "benchmarks" / "results"
PAGE = ROOT / "docs" / "benchmarks.md"
IMAGES = ROOT / "docs" / "images"
FORMAT = 1
GENERATED = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
HEADER = ["Job", "Muntin", "Beside", "Its figure", "Advantage", "Goal", "Wall / CPU seconds"]


def machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return f"{os.cpu_count()} cores, {memory:.0f} GiB, {system}"


def number(value: float) -> str:
    """Three significant digits, never in scientific notation above one."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def cells(row: Row) -> list[str]:
    figures = [figure for figure in (row.ours, row.theirs) if figure]
    ours, theirs, *_ = [*(f"{number(figure.value)} {figure.unit}".strip() for figure in figures), ""]
    goal = "" if row.goal is None else number(row.goal) + ("x" if row.theirs else f" {row.ours.unit}".rstrip())
    return [
        f"{row.job}: {row.column}" if row.column else row.job,
        ours,
        row.beside,
        theirs,
        "" if row.advantage is None else f"{number(row.advantage)}x",
        goal + {None: "", True: ", met", False: ", **missed**"}[row.met],
        " vs ".join(f"{number(f.wall)} / {number(f.cpu)}" for f in figures if None not in (f.wall, f.cpu)),
    ]


def table(rows: Sequence[Row]) -> str:
    """A Markdown table, without the columns that no row fills."""
    columns = [column for column in zip(HEADER, *map(cells, rows), strict=True) if any(column[1:])]
    return markdown(*zip(*columns, strict=True))


def grid(rows: Sequence[Row]) -> str:
    """A Markdown table with a line for each job and a cell for each of its rows."""
    columns = list(dict.fromkeys(row.column for row in rows))
    lines: dict[str, dict[str, str]] = {}
    for row in rows:
        _, ours, _, _, advantage, *_ = cells(row)
        notes = ", ".join(filter(None, [advantage, "**missed**" if row.met is False else ""]))
        lines.setdefault(row.job, {})[row.column] = f"{ours} ({notes})" if notes else ours
    return markdown(["", *columns], *([job, *(line.get(name, "") for name in columns)] for job, line in lines.items()))


def markdown(header: Sequence[str], *body: Sequence[str]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, ["---"] * len(header), *body])


def save(name: str, title: str, rows: Sequence[Row]) -> None:
    RESULTS.mkdir(exist_ok=True)
    kept = {"format": FORMAT, "title": title, "machine": machine(), "rows": list(map(dataclasses.asdict, rows))}
    (RESULTS / f"{name}.json").write_text(json.dumps(kept, indent=1) + "\n")


def publish(names: Sequence[str]) -> None:
    """Rewrite the results in the page, in the order of `names`."""
    main, details, machines = [], [], set()
    for name in names:
        if not (path := RESULTS / f"{name}.json").exists():
            continue
        kept = json.loads(path.read_text())
        machines.add(kept["machine"])
        rows = [
            Row(**{**row, "ours": Figure(**row["ours"]), "theirs": row["theirs"] and Figure(**row["theirs"])})
            for row in kept["rows"]
        ]
        main += [row for row in rows if not row.detail]
        if own := [row for row in rows if row.detail]:
            details.append(f"### {kept['title']}\n")
            if listed := [row for row in own if not row.column]:
                details.append(table(listed))
            if gridded := [row for row in own if row.column]:
                details.append(grid(gridded))
        if (IMAGES / f"{name}.png").exists():
            details.append(f"![{kept['title']}](images/{name}.png)\n")
    parts = [f"Measured on {'; '.join(sorted(machines))}.\n"]
    if main:
        parts.append(table(main))
    if compared := [row for row in main if row.theirs]:
        plot(compared, IMAGES / "benchmarks.png")
        parts.append("![Muntin's advantage in each comparison, with its goal](images/benchmarks.png)\n")
    PAGE.write_text(GENERATED.sub(lambda _: "\n".join([*parts, *details]), PAGE.read_text()))


def plot(rows: Sequence[Row], path: Path) -> None:
    """One bar for each comparison, from parity to Muntin's advantage, with a mark at the goal."""
    canvas = Canvas(figsize=(11, 1 + 0.5 * len(rows)), layout="constrained")
    axes = canvas.subplots()
    for place, row in enumerate(rows):
        axes.barh(place, row.advantage - 1, left=1, height=0.6, color="#d9822b" if row.met is False else "#2b7bba")
        axes.annotate(f" {number(row.advantage)}x", (1, place), xycoords=("axes fraction", "data"), va="center")
        if row.goal:
            axes.vlines(row.goal, place - 0.4, place + 0.4, color="black")
    axes.set_yticks(range(len(rows)), [f"{row.job}\nbeside {row.beside}".replace("`", "") for row in rows], fontsize=8)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xscale="log", xlabel="Times better (black mark: the goal; orange: missed)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter("")
    axes.invert_yaxis()
    path.parent.mkdir(exist_ok=True)
    canvas.savefig(path, dpi=110)
