"""Sketches: error, size and speed, beside Apache DataSketches."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure as Canvas

import muntin as mt
from benchmarks.support import payments, peers
from benchmarks.support.report import IMAGES
from benchmarks.support.rows import Figure, Row, Run
from benchmarks.support.stores import load
from benchmarks.support.timing import Took, best_of
from muntin.columns import TIME
from muntin.planner import build
from muntin.state.families.base import Batch
from muntin.state.items import panes
from muntin.state.keys import Keys
from muntin.state.layout import arrange, family_of
from muntin.state.words.ragged import Ragged, concat

SIZES = [size * 10**power for power in range(7) for size in (1, 3)] + [10**7]
RANKS = [0.01, 0.5, 0.9, 0.99]
SAMPLED = 200
RUNS = 3
# Half of the probes are the commonest values or the first ones, and half never occur.
PROBES = np.concatenate([np.arange(2000), -1 - np.arange(2000)])


def distinct_error(values: np.ndarray, estimate: float) -> float:
    return abs(estimate / len(values) - 1)


def frequency_error(values: np.ndarray, estimates: Sequence[float]) -> float:
    counts = np.where(PROBES < 0, 0, np.bincount(values, minlength=len(PROBES))[PROBES.clip(0)])
    excess = np.array(estimates) - counts
    assert excess.min() >= 0, "a frequency is too low"
    return np.quantile(excess, 0.99) / len(values)


def contains_error(values: np.ndarray, found: Sequence[bool]) -> float:
    present = (PROBES >= 0) & (len(values) > PROBES)
    assert np.array(found)[present].all(), "a value that is there was not found"
    return np.array(found)[~present].mean()


def top_error(values: np.ndarray, top: Sequence[Mapping]) -> float:
    counts = np.bincount(values)
    assert len(top) == min(10, np.count_nonzero(counts))
    return max(abs(entry["count"] - counts[entry["value"]]) for entry in top) / len(values)


def quantile_error(values: np.ndarray, estimates: Sequence[float]) -> float:
    return np.abs(np.array(estimates) / np.quantile(values, RANKS, method="inverted_cdf") - 1).max()


def sample_error(values: np.ndarray, sample: Sequence[int]) -> float:
    """How far the sample's distribution lies from that of the values, which are 0 to n - 1."""
    assert len(set(sample)) == min(SAMPLED, len(values))
    return np.abs((np.sort(sample) + 1) / len(values) - np.arange(1, len(sample) + 1) / len(sample)).max()


def unique(random: np.random.Generator, count: int) -> np.ndarray:
    return random.permutation(count)


def skewed(random: np.random.Generator, count: int) -> np.ndarray:
    return payments.zipf(random, 1_000_000, count)


def amounts(random: np.random.Generator, count: int) -> np.ndarray:
    return random.lognormal(3.5, 1.2, count)


@dataclass(frozen=True)
class Sketch:
    aggregate: object
    draw: Callable[[np.random.Generator, int], np.ndarray]
    error: Callable[[np.ndarray, object], float]
    bound: float
    meaning: str
    probed: bool = False


SKETCHES = {
    "approx_distinct": Sketch(mt.approx_distinct("v"), unique, distinct_error, 0.06, "relative (3 standard errors)"),
    "frequency": Sketch(mt.frequency("v"), skewed, frequency_error, 0.001, "p99 excess over the weight", True),
    "contains": Sketch(mt.contains("v", SIZES[-1]), unique, contains_error, 0.01, "false positives", True),
    "top_k": Sketch(mt.top_k("v", 10), skewed, top_error, 0.001, "miscount over the weight"),
    "quantile": Sketch(mt.quantile("v", RANKS), amounts, quantile_error, 0.01, "relative"),
    "sample": Sketch(
        mt.sample("v", SAMPLED), unique, sample_error, math.sqrt(math.log(2000) / 2 / SAMPLED), "Kolmogorov distance"
    ),
}


@dataclass(frozen=True)
class Sweep:
    """One library's errors and bytes at each size, and its rate over all of them."""

    errors: Sequence[float]
    sizes: Sequence[int]
    rate: Figure

    @property
    def largest(self) -> Figure:
        return Figure(max(self.sizes), "bytes")


def measure(run: Run) -> Iterator[Row]:
    sizes, sweeps = run.size(SIZES, SIZES[:9]), {}
    for name, sketch in SKETCHES.items():
        random = np.random.default_rng(0)
        samples = [sketch.draw(random, size) for size in sizes]
        ours, theirs = sweeps[name] = (
            sweep_muntin(sketch, samples, run.scratch / name),
            sweep_datasketches(name, samples, run.scratch / f"{name}-peer"),
        )
        if theirs:
            yield Row(f"`{name}`: ingest", ours.rate, "DataSketches", theirs.rate, goal=2, detail=True)
            alone = sketch_alone(sketch, samples[-1])
            yield Row(
                f"`{name}`: the sketch alone, on one core", alone, "DataSketches", theirs.rate, goal=2, detail=True
            )
            yield Row(f"`{name}`: largest size", ours.largest, "DataSketches", theirs.largest, detail=True)
        else:
            yield Row(f"`{name}`: ingest", ours.rate, detail=True)
            yield Row(f"`{name}`: largest size", ours.largest, detail=True)
        yield Row(
            f"`{name}`: worst error, {sketch.meaning}", Figure(max(ours.errors), ""), goal=sketch.bound, detail=True
        )
    plot(sizes, sweeps, run.size(IMAGES, run.scratch) / "sketches.png")


def declare(sketch: Sketch, values: np.ndarray) -> mt.Pipeline:
    source = mt.Source("values", schema={"entity": int, "v": type(values.item(0))}, time="ts", unit="ms")
    return mt.Pipeline("sketches", [source.by("entity").aggregate(sketch=sketch.aggregate.over(mt.Tumbling("1d")))])


def sketch_alone(sketch: Sketch, values: np.ndarray) -> Figure:
    """The job that DataSketches is given: values into one sketch in memory, with no keys and no storage."""
    (spec,) = build(declare(sketch, values)).states.values()
    (series,) = arrange(spec)
    family = family_of(series, {})

    def pane(items: Ragged) -> Ragged:
        return panes(np.zeros(1, np.int64), family.merge(items, np.array([0, len(items)])))

    frame = pl.DataFrame({TIME: np.arange(len(values)), series.lanes[0].inputs[0].name: values})
    parts = list(frame.iter_slices(1 << 16))
    _, took = best_of(RUNS, lambda: pane(concat([pane(family.lift(Batch(it), np.arange(it.height))) for it in parts])))
    return took.rate(len(values), "values/s")


def sweep_muntin(sketch: Sketch, samples: Sequence[np.ndarray], state: Path) -> Sweep:
    """An entity for each size, all within one day. A later event moves the frontier on, so that they become panes."""
    frames = [
        pl.DataFrame(
            {
                "entity": entity,
                "v": values,
                "ts": payments.START_MS + np.linspace(0, payments.HOUR_MS, len(values), dtype=int),
            }
        )
        for entity, values in enumerate(samples)
    ]
    frames.append(frames[0].with_columns(entity=pl.col("entity") - 1, ts=pl.col("ts") + 3 * payments.HOUR_MS))
    frame = pl.concat(frames, rechunk=True)
    pipeline = declare(sketch, samples[0])

    stores = [state.with_suffix(f".{attempt}") for attempt in range(1, RUNS)] + [state]
    took = min((load(pipeline, path, frame, "values") for path in stores), key=lambda each: each.wall)
    rate = took.rate(frame.height, "values/s")
    errors, sizes = [], []
    with mt.open(pipeline, state) as store:
        store.engine.compact(fully=True)
        ((state_id, spec),) = store.plan.states.items()
        for entity, values in enumerate(samples):
            rows = (
                [{"entity": entity, "v": probe} for probe in PROBES.tolist()] if sketch.probed else [{"entity": entity}]
            )
            answers = [row["sketch_1d"] for row in store.get(rows, at=payments.just_after(frame))]
            errors.append(sketch.error(values, answers if sketch.probed else answers[0]))
            sizes.append(len(store.engine.export(state_id, Keys.from_rows([(entity,)], spec.key_types))[0]))
    return Sweep(errors, sizes, rate)


def sweep_datasketches(name: str, samples: Sequence[np.ndarray], folder: Path) -> Sweep | None:
    """None for the Bloom filter, which that library's Python package lacks."""
    if name == "contains":
        return None
    np.savez(path := folder.with_suffix(".npz"), *samples)
    settings = {"sketch": name, "samples": path, "probes": PROBES.tolist(), "ranks": RANKS, "sampled": SAMPLED}
    settings["runs"] = RUNS
    with peers.started("datasketches", folder, settings) as peer:
        report = peer.report()
    errors = [SKETCHES[name].error(values, answer) for values, answer in zip(samples, report["answers"], strict=True)]
    return Sweep(errors, report["sizes"], Took(**report["took"]).rate(sum(map(len, samples)), "values/s"))


def plot(sizes: Sequence[int], sweeps: Mapping[str, tuple[Sweep, Sweep | None]], path: Path) -> None:
    canvas = Canvas(figsize=(16, 6), layout="constrained")
    for (name, both), (errors, stored) in zip(
        sweeps.items(), canvas.subplots(2, len(sweeps), sharex=True).T, strict=True
    ):
        for library, sweep in zip(("Muntin", "DataSketches"), both, strict=True):
            if sweep:
                errors.semilogx(sizes, sweep.errors, marker=".", label=library)
                stored.loglog(sizes, sweep.sizes, marker=".")
        errors.axhline(SKETCHES[name].bound, color="black", linestyle="--", label="Muntin's bound")
        errors.set(title=name, ylabel=f"error: {SKETCHES[name].meaning}", ylim=(0, None))
        stored.set(xlabel="values", ylabel="bytes")
    canvas.legend(*canvas.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    path.parent.mkdir(exist_ok=True)
    canvas.savefig(path, dpi=90)
