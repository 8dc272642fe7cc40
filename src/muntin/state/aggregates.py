"""Each aggregate, once: the lanes that it keeps, and how its value is finished from them."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from muntin.columns import DTYPES, ID, TIME
from muntin.features.measures import Aggregate
from muntin.state import sizing
from muntin.state.families import estimates
from muntin.state.families.base import Batch, Input, Lane
from muntin.state.families.custom import Folded
from muntin.state.families.sketches import Sketch, bucket_values
from muntin.state.keys import inverse
from muntin.state.results import Column, floats, lists, structs
from muntin.state.spec import StateSpec
from muntin.state.words.encoding import with_nulls
from muntin.state.words.jit import Floats, Ints, Mask
from muntin.state.words.ragged import bounds_of


class Asked(NamedTuple):
    """The queries, and which of them each window answers."""

    times: Ints
    probes: Mapping[str, pl.Series]
    queries: Ints


class Definition(NamedTuple):
    """`finish` takes what the lanes' family gives from `slide`."""

    lanes: tuple[Lane, ...]
    finish: Callable[[Any, Asked], Column]


def define(aggregate: Aggregate, types: Mapping[str, str]) -> Definition:
    inputs = tuple(Input(name, types[name]) for name in aggregate.columns)
    weight = Input(aggregate.weight, types[aggregate.weight]) if aggregate.weight else None
    tiebreak = Input(ID, types[ID]) if ID in types and aggregate.kind in ("first", "last", "sample") else None
    return _define(aggregate, inputs, weight, tiebreak)


def unliftable(spec: StateSpec, frame: pl.DataFrame) -> Iterator[tuple[int, str]]:
    """The rows of a state's batch that a custom aggregate fails on, each with the cause.

    A worker cannot refuse what has been sent to it, so the sender asks this first.
    """
    for aggregate in dict.fromkeys(measure.aggregate for measure in spec.measures if measure.aggregate.custom):
        (lane,) = define(aggregate, spec.types).lanes
        yield from Folded(lane, spec.customs[aggregate.custom]).refusals(Batch(frame))


@lru_cache(maxsize=1 << 14)
def _define(aggregate: Aggregate, inputs: tuple[Input, ...], weight: Input | None, tie: Input | None) -> Definition:
    struct = bool(aggregate.fields) or len(inputs) > 1

    def lane(op: str, inputs: tuple[Input, ...] = inputs, **options: Any) -> Lane:
        return Lane(op, inputs, aggregate.where, weight, struct, tie, aggregate.distinct, **options)

    return _DEFINITIONS[aggregate.kind](aggregate, lane)


_Lanes = Callable[..., Lane]


def _is_float(lane: Lane) -> bool:
    return lane.inputs[0].type == "float"


def _total(lane: Lane, words: Ints) -> Floats:
    if lane.op == "float_sum":
        return words[0].view(np.float64)
    return words[0] + (words[1] - (words[0] >> 63)) * 2.0**64


def _count(aggregate: Aggregate, lane: _Lanes) -> Definition:
    count = lane("count")
    return Definition((count,), lambda words, _: Column(words[count][0]))


def _sum(aggregate: Aggregate, lane: _Lanes) -> Definition:
    total = lane("float_sum" if _is_float(lane("count")) else "int_sum")

    def finish(words: Mapping[Lane, Ints], _: Asked) -> Column:
        if total.op == "float_sum":
            return floats(_total(total, words[total]))
        low, high = words[total]
        if (high == low >> 63).all():
            return Column(low)
        wide = pl.Series(high).cast(pl.Int128) * pl.Series([1 << 64], dtype=pl.Int128)
        return Column(wide + pl.Series(low.view(np.uint64)).cast(pl.Int128))

    return Definition((total,), finish)


def _mean(aggregate: Aggregate, lane: _Lanes) -> Definition:
    count, (total,) = lane("count"), _sum(aggregate, lane).lanes

    def finish(words: Mapping[Lane, Ints], _: Asked) -> Column:
        return floats(_total(total, words[total]) / np.maximum(words[count][0], 1), words[count][0] > 0)

    return Definition((count, total), finish)


def _extreme(aggregate: Aggregate, lane: _Lanes) -> Definition:
    count = lane("count")
    type_name = count.inputs[0].type
    if type_name == "str":
        return _best(Aggregate("smallest" if aggregate.kind == "min" else "largest"), lane)
    extreme = lane(f"{'float' if type_name == 'float' else 'int'}_{aggregate.kind}")

    def finish(words: Mapping[Lane, Ints], _: Asked) -> Column:
        values, valid = words[extreme][0], words[count][0] > 0
        if type_name in ("int", "float"):
            return Column(values.view(f"{type_name}64"), valid)
        return Column(with_nulls(pl.Series(values), valid).cast(DTYPES[type_name]))

    return Definition((count, extreme), finish)


def _spread(aggregate: Aggregate, lane: _Lanes) -> Definition:
    moments = lane("moments")

    def finish(words: Mapping[Lane, Ints], _: Asked) -> Column:
        _mean, count, squares = words[moments]
        variance = squares.view(np.float64) / np.maximum(count - 1, 1)
        return floats(np.sqrt(variance) if aggregate.kind == "std" else variance, (count > 1) & np.isfinite(variance))

    return Definition((moments,), finish)


def _since_last(aggregate: Aggregate, lane: _Lanes) -> Definition:
    count, newest = lane("count"), lane("int_max", (Input(TIME, "int"),))

    def finish(words: Mapping[Lane, Ints], asked: Asked) -> Column:
        return Column((asked.times[asked.queries] - words[newest][0]) / 1e6, words[count][0] > 0)

    return Definition((count, newest), finish)


def _decayed_sum(aggregate: Aggregate, lane: _Lanes) -> Definition:
    decayed = lane("decayed", size=aggregate.half_life)

    def finish(words: Mapping[Lane, Ints], asked: Asked) -> Column:
        value, time = words[decayed]
        with np.errstate(all="ignore"):
            return floats(value.view(np.float64) * np.exp2((time - asked.times[asked.queries]) / aggregate.half_life))

    return Definition((decayed,), finish)


def _best(aggregate: Aggregate, lane: _Lanes) -> Definition:
    def finish(slid: tuple[pl.Series, Ints], _: Asked) -> Column:
        values, bounds = slid
        if aggregate.fields:
            values = values.struct.rename_fields(aggregate.fields)
        if aggregate.n is not None:
            return Column(lists(values, bounds))
        there = bounds[1:] > bounds[:-1]
        return Column(values if there.all() else values.gather(with_nulls(pl.Series(bounds[:-1]), there)))

    return Definition((lane(aggregate.kind, size=aggregate.n or 1),), finish)


def _distinct(aggregate: Aggregate, lane: _Lanes) -> Definition:
    return Definition((lane("set"),), lambda slid, _: Column(estimates.occupied(slid[0])))


def _approx_distinct(aggregate: Aggregate, lane: _Lanes) -> Definition:
    registers = lane("registers", size=sizing.registers(aggregate.error))
    return Definition((registers,), lambda slid, _: Column(estimates.cardinalities(slid[0])))


def _probes(lane: Lane, asked: Asked) -> tuple[Ints, Ints, Mask]:
    """The cells that each query's own value would reach, and where that value is not null."""
    name, type_name = lane.inputs[0]
    probe = Lane(lane.op, lane.inputs, size=lane.size, depth=lane.depth)
    batch = Batch(pl.DataFrame({TIME: asked.times, name: asked.probes[name].cast(DTYPES[type_name])}))
    sketch = Sketch(probe)
    slots, values, _ = sketch.cells_of(sketch.lift(batch, asked.queries))
    return slots.reshape(-1, lane.depth), values.reshape(-1, lane.depth), batch.meets(probe.condition)[asked.queries]


def _weights(lane: Lane, weights: Floats) -> Any:
    """Whole weights give whole counts."""
    return (
        weights if lane.weight and lane.weight.type == "float" else np.minimum(weights, 2.0**63 - 1024).astype(np.int64)
    )


def _frequency(aggregate: Aggregate, lane: _Lanes) -> Definition:
    width, depth = sizing.counters(aggregate.error, aggregate.confidence)
    counters = lane("counters", size=width * depth, depth=depth)

    def finish(slid: Any, asked: Asked) -> Column:
        slots, _, valid = _probes(counters, asked)
        return Column(_weights(counters, (estimates.probed(slid[0], slots)[0].min(axis=1) * valid).view(np.float64)))

    return Definition((counters,), finish)


def _contains(aggregate: Aggregate, lane: _Lanes) -> Definition:
    words, depth = sizing.bloom(aggregate.capacity, aggregate.error)
    bits, full = lane("bits", size=words, depth=depth), sizing.bloom_full(aggregate.capacity, words, depth)

    def finish(slid: Any, asked: Asked) -> Column:
        slots, masks, valid = _probes(bits, asked)
        found, ones = estimates.probed(slid[0], slots)
        return Column((found & masks == masks).all(axis=1) & valid, None, ones > full)

    return Definition((bits,), finish)


def _top_k(aggregate: Aggregate, lane: _Lanes) -> Definition:
    k = aggregate.n or 1
    tally = lane("tally", size=sizing.tally(aggregate.error, k))

    def finish(slid: Any, _: Asked) -> Column:
        windows, entries, firsts = slid
        values = entries.decoded(firsts, tally)
        by_value = values.arg_sort().to_numpy().astype(np.int64)
        ranks, weights, bounds = estimates.heaviest(windows._replace(slots=inverse(by_value)[windows.slots]), k)
        return Column(lists(structs(value=values[by_value[ranks]], count=pl.Series(_weights(tally, weights))), bounds))

    return Definition((tally,), finish)


def _quantile(aggregate: Aggregate, lane: _Lanes) -> Definition:
    buckets = lane("buckets", scale=sizing.bucket_width(aggregate.error))

    def finish(slid: Any, _: Asked) -> Column:
        windows, names = slid
        slots = estimates.ranked(windows, np.array(aggregate.q, np.float64, ndmin=1))
        values, there = np.append(bucket_values(names, buckets.scale), 0.0)[slots], slots[:, 0] >= 0
        if not isinstance(aggregate.q, tuple):
            return Column(values[:, 0], there)
        return Column(lists(pl.Series(values[there].reshape(-1)), bounds_of(there * len(aggregate.q))))

    return Definition((buckets,), finish)


def _custom(aggregate: Aggregate, lane: _Lanes) -> Definition:
    return Definition((lane("custom", custom=aggregate.custom),), lambda finished, _: Column(finished))


_DEFINITIONS: dict[str, Callable[[Aggregate, _Lanes], Definition]] = {
    "count": _count,
    "sum": _sum,
    "mean": _mean,
    "min": _extreme,
    "max": _extreme,
    "var": _spread,
    "std": _spread,
    "since_last": _since_last,
    "decayed_sum": _decayed_sum,
    "first": _best,
    "last": _best,
    "largest": _best,
    "smallest": _best,
    "sample": _best,
    "distinct": _distinct,
    "approx_distinct": _approx_distinct,
    "frequency": _frequency,
    "contains": _contains,
    "top_k": _top_k,
    "quantile": _quantile,
    "custom": _custom,
}
