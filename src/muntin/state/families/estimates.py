"""What each window of cells says: how many values, how often one of them, which are largest, or where a rank falls."""

import math

import numpy as np

from muntin.state.families.cells import Sliding, Windows, move, value_of
from muntin.state.words.jit import Floats, Ints, as_float, count_ones, empty, kernel, step, variable, zeros
from muntin.state.words.ragged import bounds_of

_BLOCK = 5
"""Bucket counts are also totalled in blocks of 2 ** _BLOCK."""


def cardinalities(windows: Windows) -> Ints:
    """HyperLogLog's estimate, by Ertl's improved estimator, which needs no correction at any size."""
    out, histogram = empty(len(windows.lo)), zeros(66)
    histogram[0] = windows.size
    _cardinalities(windows.sliding(), zeros(windows.size), histogram, out)
    return out


def occupied(windows: Windows) -> Ints:
    """The number of bits that are set."""
    out = empty(len(windows.lo))
    _probe(windows.sliding(), zeros(windows.size), np.empty((len(out), 0), np.int64), out)
    return out


def probed(windows: Windows, slots: Ints) -> tuple[Ints, Ints]:
    """The values of some slots, one row of them for each window, and what `occupied` gives."""
    values, ones = slots.copy(), empty(len(windows.lo))
    _probe(windows.sliding(), zeros(windows.size), values, ones)
    return values, ones


def ranked(windows: Windows, quantiles: Floats) -> Ints:
    """For each window and quantile, the slot that holds the nearest rank, or -1 if it is empty."""
    out = np.empty((len(windows.lo), len(quantiles)), np.int64)
    _ranked(windows.sliding(), quantiles, zeros(windows.size), zeros((windows.size >> _BLOCK) + 1), out)
    return out


def heaviest(windows: Windows, k: int) -> tuple[Ints, Floats, Ints]:
    """Each window's `k` heaviest slots, ties by slot: slots, weights, and each window's bounds among them."""
    room = int(np.minimum(windows.hi - windows.lo, k).sum())
    slots, weights, counts = empty(room), empty(room), empty(len(windows.lo))
    heap = zeros(windows.size), zeros(windows.size + 2), zeros(windows.size), empty(k + 1)
    used = _heaviest(windows.sliding(), *heap, slots, weights, counts)
    return slots[:used], weights[:used].view(np.float64), bounds_of(counts)


@kernel
def _cardinalities(cells: Sliding, registers: Ints, histogram: Ints, out: Ints) -> None:
    size, top = len(registers), 0
    for window in range(len(out)):
        changed = False
        for i in range(move(cells, window)):
            slot = cells.touched[i]
            rank = value_of(cells, slot)
            if rank != registers[slot]:
                histogram[registers[slot]] -= 1
                histogram[rank] += 1
                registers[slot], top, changed = rank, max(top, rank), True
        if histogram[0] == size:
            out[window] = 0
        elif not changed:
            out[window] = out[window - 1]
        else:
            harmonic = 0.0
            for rank in range(top, 0, -1):
                harmonic = (harmonic + histogram[rank]) / 2
            power = sigma = histogram[0] / size
            factor = 1.0
            while power > 1e-12:
                power *= power
                sigma += power * factor
                factor *= 2
            out[window] = np.int64(size * size / (2 * math.log(2) * (harmonic + size * sigma)) + 0.5)


@kernel
def _probe(cells: Sliding, current: Ints, probes: Ints, ones: Ints) -> None:
    total = 0
    for window in range(len(ones)):
        for i in range(move(cells, window)):
            slot = cells.touched[i]
            value = value_of(cells, slot)
            total += count_ones(value) - count_ones(current[slot])
            current[slot] = value
        ones[window] = total
        for i in range(probes.shape[1]):
            probes[window, i] = current[probes[window, i]]


@kernel
def _ranked(cells: Sliding, quantiles: Floats, counts: Ints, blocks: Ints, out: Ints) -> None:
    total = 0
    for window in range(len(out)):
        for i in range(move(cells, window)):
            slot = cells.touched[i]
            change = np.int64(as_float(value_of(cells, slot))) - counts[slot]
            counts[slot] += change
            blocks[slot >> _BLOCK] += change
            total += change
        for i in range(len(quantiles)):
            rank, slot = max(1, math.ceil(quantiles[i] * total * (1 - 1e-15))), 0  # 0.07 * 100 is a little over 7
            while total and blocks[slot >> _BLOCK] < rank:
                rank -= blocks[slot >> _BLOCK]
                slot += 1 << _BLOCK
            while total and counts[slot] < rank:
                rank -= counts[slot]
                slot += 1
            out[window, i] = slot if total else -1


@step
def _outranks(weights: Ints, a: int, b: int) -> bool:
    return weights[a] > weights[b] or (weights[a] == weights[b] and a < b)


@step
def _reweigh(weights: Ints, heap: Ints, places: Ints, size: int, slot: int, weight: int) -> int:
    """Give a slot its weight in a heap counted from 1, which holds those above 0. Returns the heap's new size."""
    if weight == weights[slot]:
        return size
    at, weights[slot] = places[slot], weight
    if not at:
        at = size = size + 1
    elif not weight:
        places[slot], slot, size = 0, heap[size], size - 1
        if at > size:
            return size
    while True:
        other = 2 * at + (2 * at < size and _outranks(weights, heap[2 * at + 1], heap[2 * at]))
        if at > 1 and _outranks(weights, slot, heap[at >> 1]):
            other = at >> 1
        elif other > size or _outranks(weights, slot, heap[other]):
            break
        heap[at], places[heap[other]] = heap[other], at
        at = other
    heap[at], places[slot] = slot, at
    return size


@kernel
def _heaviest(
    cells: Sliding, weights: Ints, heap: Ints, places: Ints, next_up: Ints, slots: Ints, found: Ints, counts: Ints
) -> int:
    """`next_up` holds, worst first, the children of the slots taken so far: the next best is always among them."""
    size = used = variable(0)
    for window in range(len(counts)):
        for i in range(move(cells, window)):
            size = _reweigh(weights, heap, places, size, cells.touched[i], value_of(cells, cells.touched[i]))
        count = counts[window] = min(len(next_up) - 1, size)
        next_up[0], waiting = heap[1], 1
        for i in range(used, used + count):
            waiting -= 1
            slots[i], found[i] = next_up[waiting], weights[next_up[waiting]]
            for child in range(2 * places[slots[i]], min(2 * places[slots[i]] + 1, size) + 1):
                at = waiting
                while at and _outranks(weights, next_up[at - 1], heap[child]):
                    next_up[at], at = next_up[at - 1], at - 1
                next_up[at], waiting = heap[child], waiting + 1
        used += count
    return used
