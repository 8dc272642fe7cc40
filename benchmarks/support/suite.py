"""Find the benchmarks, and run one."""

import importlib
import pkgutil
import tempfile
import time
from pathlib import Path

from benchmarks.support import report
from benchmarks.support.rows import Run

FIRST = ["kafka", "files", "simulate", "scale", "cold_start", "feature_server"]


def available() -> list[str]:
    """Every module in benchmarks/, with the headline comparisons first."""
    modules = pkgutil.iter_modules([str(Path(__file__).parents[1])])
    names = [module.name for module in modules if not module.ispkg and module.name != "__main__"]
    return sorted(names, key=lambda name: FIRST.index(name) if name in FIRST else len(FIRST))


def run(name: str, small: bool) -> None:
    module = importlib.import_module(f"benchmarks.{name}")
    title = module.__doc__.splitlines()[0].rstrip(".")
    print(f"\n## {title} ({name})", flush=True)
    rows, began = [], time.perf_counter()
    with tempfile.TemporaryDirectory(prefix=f"muntin-{name}-") as scratch:
        for row in module.measure(Run(small, Path(scratch))):
            print(" | ".join(filter(None, report.cells(row))), flush=True)
            rows.append(row)
            if not small:
                report.save(name, title, rows)
    print(f"{name} took {time.perf_counter() - began:.0f} s", flush=True)
