"""Fixed-width accumulators: counts, sums, extremes, moments and decayed sums. One series keeps any number of them.

A row holds a bit for each condition that the event meets, then each input once.
"""

from collections.abc import Collection, Sequence

import numpy as np

from muntin.state import items as item
from muntin.state.families.base import Batch, Lane, stretch_end
from muntin.state.items import FAR, PANE_HEADER, ROW
from muntin.state.jit import Ints, as_float, as_word, empty, kernel, plus, step, zeros
from muntin.state.ragged import Ragged

_COUNT, _FLOAT_SUM, _FLOAT_MIN, _FLOAT_MAX, _INT_MIN, _INT_MAX, _INT_SUM, _DECAYED, _MOMENTS = range(9)
_INFINITY = int(np.float64("inf").view(np.int64))
_SIGN = -(1 << 63)

# Each operation's code, whether it reads its input as a float, and its empty accumulator.
_OPS: dict[str, tuple[int, bool, tuple[int, ...]]] = {
    "count": (_COUNT, False, (0,)),
    "float_sum": (_FLOAT_SUM, True, (0,)),
    "float_min": (_FLOAT_MIN, True, (_INFINITY,)),
    "float_max": (_FLOAT_MAX, True, (_INFINITY | _SIGN,)),
    "int_min": (_INT_MIN, False, (~_SIGN,)),
    "int_max": (_INT_MAX, False, (_SIGN,)),
    "int_sum": (_INT_SUM, False, (0, 0)),  # the low and the high word of 128 bits
    "decayed": (_DECAYED, True, (0, -FAR)),  # the sum, and the time at which it has that value
    "moments": (_MOMENTS, True, (0, 0, 0)),  # the mean, n, and the sum of squared deviations
}
OPS = frozenset(_OPS)

_OP, _MASK_AT, _BIT, _INPUT_AT, _PLACE, _HALF_LIFE = range(6)


class Scalars:
    """Only the `active` lanes are lifted and merged; the others keep their places."""

    def __init__(self, lanes: Sequence[Lane], active: Collection[Lane]) -> None:
        conditions = list(dict.fromkeys(lane.condition for lane in lanes))
        inputs = list(dict.fromkeys(self._input(lane) for lane in lanes if lane.op != "count"))
        self._mask_words = -(-len(conditions) // 63)
        self._conditions = {conditions.index(lane.condition): lane.condition for lane in active}
        needed = {self._input(lane) for lane in active if lane.op != "count"}
        self._inputs = [each if each in needed else None for each in inputs]
        self._places: dict[Lane, slice] = {}
        blank: list[int] = []
        program = []
        for lane in lanes:
            op, _, start = _OPS[lane.op]
            if lane in active:
                word, bit = divmod(conditions.index(lane.condition), 63)
                input_at = 0 if op == _COUNT else 1 + self._mask_words + inputs.index(self._input(lane))
                program.append((op, 1 + word, 1 << bit, input_at, len(blank), lane.size))
                self._places[lane] = slice(len(blank), len(blank) + len(start))
            blank += start
        self._program = np.array(program, np.int64).reshape(-1, 6)
        self._blank = np.array(blank, np.int64)
        self.row_size = 1 + self._mask_words + len(inputs)
        self.least_pane = PANE_HEADER + len(blank)

    @staticmethod
    def _input(lane: Lane) -> tuple[str, bool]:
        return lane.inputs[0].name, _OPS[lane.op][1]

    def lift(self, batch: Batch, rows: Ints) -> Ragged:
        masks = np.zeros((self._mask_words, len(rows)), np.int64)
        for index, condition in self._conditions.items():
            met = batch.meets(condition)
            masks[index // 63] |= 1 << index % 63 if met.all() else met[rows].astype(np.int64) << index % 63
        inputs = [batch.numbers(each[0], rows, as_float=each[1]) if each else zeros(len(rows)) for each in self._inputs]
        return item.rows(batch.times[rows], *masks, *inputs)

    def merge(self, items: Ragged, bounds: Ints) -> Ragged:
        merged = self._accumulate(items, bounds[:-1], bounds[1:])
        return Ragged(merged, np.arange(len(bounds)) * len(self._blank))

    def slide(self, items: Ragged, lo: Ints, hi: Ints) -> dict[Lane, Ints]:
        """For each lane, an array with a row for each word of its accumulator and a column for each window."""
        words = self._accumulate(items, lo, hi).reshape(len(lo), len(self._blank)).T
        return {lane: words[place] for lane, place in self._places.items()}

    def _accumulate(self, items: Ragged, lo: Ints, hi: Ints) -> Ints:
        out = empty(len(lo) * len(self._blank))
        _slide(self._program, self._blank, items.words, items.offsets, lo, hi, self._blank.copy(), out)
        return out


@step
def _merge(op: int, into: Ints, at: int, a: int, b: int, c: int, half_life: int) -> None:
    """Merge the accumulator `(a, b, c)` into the one at `into[at]`."""
    if op == _COUNT:
        into[at] += a
    elif op == _FLOAT_SUM:
        into[at] = as_word(as_float(into[at]) + as_float(a))
    elif op == _FLOAT_MIN:
        into[at] = a if as_float(a) < as_float(into[at]) else into[at]
    elif op == _FLOAT_MAX:
        into[at] = a if as_float(a) > as_float(into[at]) else into[at]
    elif op == _INT_MIN:
        into[at] = min(into[at], a)
    elif op == _INT_MAX:
        into[at] = max(into[at], a)
    elif op == _INT_SUM:
        into[at] = plus(into[at], a)
        into[at + 1] += b + ((into[at] ^ _SIGN) < (a ^ _SIGN))
    elif op == _DECAYED:
        older, newer = (into[at], a) if b > into[at + 1] else (a, into[at])
        into[at] = as_word(as_float(newer) + as_float(older) * np.exp2(-abs(b - into[at + 1]) / half_life))
        into[at + 1] = max(b, into[at + 1])
    elif b:
        share = b / (into[at + 1] + b)
        delta = as_float(a) - as_float(into[at])
        into[at] = as_word(as_float(into[at]) + delta * share)
        into[at + 2] = as_word(as_float(into[at + 2]) + as_float(c) + into[at + 1] * share * delta * delta)
        into[at + 1] += b


@step
def _merge_all(program: Ints, into: Ints, at: int, words: Ints, start: int) -> None:
    for lane in range(len(program)):
        op, source = program[lane, _OP], start + program[lane, _PLACE]
        b = words[source + 1] if op >= _INT_SUM else 0
        c = words[source + 2] if op == _MOMENTS else 0
        _merge(op, into, at + program[lane, _PLACE], words[source], b, c, program[lane, _HALF_LIFE])


@kernel
def _absorb(program: Ints, into: Ints, words: Ints, offsets: Ints, lo: int, hi: int) -> None:
    for i in range(lo, hi):
        start = offsets[i]
        if words[start] & 3 != ROW:
            _merge_all(program, into, 0, words, start + PANE_HEADER)
            continue
        for lane in range(len(program)):
            if words[start + program[lane, _MASK_AT]] & program[lane, _BIT]:
                op, value = program[lane, _OP], words[start + program[lane, _INPUT_AT]]
                a = 1 if op == _COUNT else value
                b = value >> 63 if op == _INT_SUM else words[start] >> 2 if op == _DECAYED else 1
                _merge(op, into, program[lane, _PLACE], a, b, 0, program[lane, _HALF_LIFE])


@kernel
def _slide(program: Ints, blank: Ints, words: Ints, offsets: Ints, lo: Ints, hi: Ints, part: Ints, out: Ints) -> None:
    width, first = len(blank), 0
    while first < len(lo):
        end = stretch_end(lo, hi, first)
        for i in range(width):
            part[i] = blank[i]
        for window in range(end - 1, first - 1, -1):
            _absorb(program, part, words, offsets, lo[window], lo[window + 1] if window + 1 < end else hi[first])
            for i in range(width):
                out[window * width + i] = part[i]
        for i in range(width):
            part[i] = blank[i]
        for window in range(first + 1, end):
            _absorb(program, part, words, offsets, hi[window - 1], hi[window])
            _merge_all(program, out, window * width, part, 0)
        first = end
