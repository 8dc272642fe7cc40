"""Fixed-width accumulators: counts, sums, extremes, moments and decayed sums. One series keeps any number of them.

A row holds a bit for each condition that the event meets, then each input once. No bit is spent on a condition that
always holds, nor on a float's being there, which NaN denies. So the commonest rows are a time and a value.
"""

from collections.abc import Collection, Sequence

import numpy as np

from muntin.state import items as item
from muntin.state.families.base import ALWAYS, Batch, Condition, Lane, stretch_end
from muntin.state.items import FAR, PANE_HEADER, ROW
from muntin.state.words.jit import (
    Ints,
    as_float,
    as_word,
    brief_kernel,
    empty,
    let_go,
    plus,
    step,
    take_back,
    variable,
    zeros,
)
from muntin.state.words.ragged import Ragged

_COUNT, _FLOAT_SUM, _FLOAT_MIN, _FLOAT_MAX, _INT_MIN, _INT_MAX, _INT_SUM, _DECAYED, _MOMENTS = range(9)
_INFINITY = int(np.float64("inf").view(np.int64))
_SIGN = -(1 << 63)
_ABSENT = -1
"""One of the NaNs."""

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

_OP, _TEST_AT, _UNMET, _BITS, _INPUT_AT, _PLACE, _HALF_LIFE = range(7)
"""A lane, for the kernel. It counts a row if the word at `_TEST_AT` differs from `_UNMET` in any of `_BITS`."""


class Scalars:
    """Only the `active` lanes are lifted and merged; the others keep their places."""

    def __init__(self, lanes: Sequence[Lane], active: Collection[Lane]) -> None:
        inputs = list(dict.fromkeys(self._input(lane) for lane in lanes if lane.op != "count"))
        floats = {Condition(name, None, None): (name, as_float) for name, as_float in inputs if as_float}
        masked = [each for each in dict.fromkeys(lane.condition for lane in lanes) if any(each) and each not in floats]
        self._mask_words = -(-len(masked) // 63)
        places = {each: 1 + self._mask_words + index for index, each in enumerate(inputs)}
        tests = {ALWAYS: (0, ~ROW, 3)}
        tests |= {condition: (places[each], _ABSENT, -1) for condition, each in floats.items()}
        tests |= {each: (1 + index // 63, 0, 1 << index % 63) for index, each in enumerate(masked)}
        conditions = {lane.condition for lane in active}
        self._conditions = {index: each for index, each in enumerate(masked) if each in conditions}
        needed = {self._input(lane) for lane in active if lane.op != "count"} | set(map(floats.get, conditions))
        self._inputs = [each if each in needed else None for each in inputs]
        self._places: dict[Lane, slice] = {}
        blank: list[int] = []
        program = []
        for lane in lanes:
            op, _, start = _OPS[lane.op]
            if lane in active:
                input_at = 0 if op == _COUNT else places[self._input(lane)]
                program.append((op, *tests[lane.condition], input_at, len(blank), lane.size))
                self._places[lane] = slice(len(blank), len(blank) + len(start))
            blank += start
        self._program = np.array(program, np.int64).reshape(-1, 7)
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
        inputs = [self._words(batch, rows, *each) if each else zeros(len(rows)) for each in self._inputs]
        return item.rows(batch.times[rows], *masks, *inputs)

    @staticmethod
    def _words(batch: Batch, rows: Ints, name: str, as_float: bool) -> Ints:
        words = batch.numbers(name, rows, as_float=as_float)
        if as_float and not (there := batch.meets(Condition(name, None, None))).all():
            words[~there[rows]] = _ABSENT
        return words

    def merge(self, items: Ragged, bounds: Ints) -> Ragged:
        merged = self._accumulate(items, bounds[:-1], bounds[1:])
        return Ragged(merged.T.ravel(), np.arange(len(bounds)) * len(merged))

    def slide(self, items: Ragged, lo: Ints, hi: Ints) -> dict[Lane, Ints]:
        """For each lane, an array with a row for each word of its accumulator and a column for each window."""
        words = self._accumulate(items, lo, hi)
        return {lane: words[place] for lane, place in self._places.items()}

    def _accumulate(self, items: Ragged, lo: Ints, hi: Ints) -> Ints:
        out = np.zeros((len(self._blank), len(lo)), np.int64)
        _slide(self._program, self._blank, items.words, items.offsets, lo, hi, empty(len(items) + 1), out)
        return out


_Words = tuple[int, int, int]


@step
def _merge(op: int, ours: _Words, theirs: _Words, half_life: int) -> _Words:
    """Two accumulators as one. An operation leaves alone the words that it does not use."""
    (x, y, z), (a, b, c) = ours, theirs
    if op == _COUNT:
        x += a
    elif op == _FLOAT_SUM:
        x = as_word(as_float(x) + as_float(a))
    elif op == _FLOAT_MIN:
        x = as_word(as_float(a) if as_float(a) < as_float(x) else as_float(x))
    elif op == _FLOAT_MAX:
        x = as_word(as_float(a) if as_float(a) > as_float(x) else as_float(x))
    elif op == _INT_MIN:
        x = min(x, a)
    elif op == _INT_MAX:
        x = max(x, a)
    elif op == _INT_SUM:
        x = plus(x, a)
        y += b + ((x ^ _SIGN) < (a ^ _SIGN))
    elif op == _DECAYED:
        older, newer = (x, a) if b > y else (a, x)
        x, y = as_word(as_float(newer) + as_float(older) * np.exp2(-abs(b - y) / half_life)), max(b, y)
    elif b:
        share, delta = b / (y + b), as_float(a) - as_float(x)
        z = as_word(as_float(z) + as_float(c) + y * share * delta * delta)
        x, y = as_word(as_float(x) + delta * share), y + b
    return x, y, z


@step
def _load(op: int, words: Ints, at: int) -> _Words:
    return words[at], words[at + 1] if op >= _INT_SUM else 0, words[at + 2] if op == _MOMENTS else 0


@step
def _store(op: int, words: Ints, at: int, accumulator: _Words) -> None:
    words[at] = accumulator[0]
    if op >= _INT_SUM:
        words[at + 1] = accumulator[1]
    if op == _MOMENTS:
        words[at + 2] = accumulator[2]


@step
def _absorb(op: int, lane: Ints, total: _Words, words: Ints, offsets: Ints, lo: int, hi: int) -> _Words:
    """Merge some items into one lane's accumulator."""
    test_at, unmet, bits, input_at = np.uint64(lane[_TEST_AT]), lane[_UNMET], lane[_BITS], np.uint64(lane[_INPUT_AT])
    for i in range(np.uint64(lo), np.uint64(hi)):
        start = np.uint64(offsets[i])
        if words[start] & 3 != ROW:
            total = _merge(op, total, _load(op, words, offsets[i] + PANE_HEADER + lane[_PLACE]), lane[_HALF_LIFE])
        elif (words[start + test_at] ^ unmet) & bits:
            value = 1 if op == _COUNT else words[start + input_at]
            second = value >> 63 if op == _INT_SUM else words[start] >> 2 if op == _DECAYED else 1
            total = _merge(op, total, (value, second, variable(0)), lane[_HALF_LIFE])
    return total


@step
def _slide_lane(op: int, lane: Ints, blank: _Words, items: tuple[Ints, Ints], lo: Ints, hi: Ints, out: Ints) -> None:
    (words, offsets), first = items, variable(0)
    while first < len(lo):
        end, part, until = stretch_end(lo, hi, first), blank, hi[first]
        for window in range(end - 1, first - 1, -1):
            part, until = _absorb(op, lane, part, words, offsets, lo[window], until), lo[window]
            _store(op, out[:, window], lane[_PLACE], part)
        part = blank
        for window in range(first + 1, end):
            part = _absorb(op, lane, part, words, offsets, hi[window - 1], hi[window])
            whole = _merge(op, _load(op, out[:, window], lane[_PLACE]), part, lane[_HALF_LIFE])
            _store(op, out[:, window], lane[_PLACE], whole)
        first = end


@step
def _count_lane(lane: Ints, items: tuple[Ints, Ints], lo: Ints, hi: Ints, before: Ints, out: Ints) -> None:
    """Counts subtract exactly, so one pass serves every window."""
    (words, offsets), total = items, (variable(0), variable(0), variable(0))
    before[0] = 0
    for i in range(len(before) - 1):
        total = _absorb(variable(_COUNT), lane, total, words, offsets, i, i + 1)
        before[i + 1] = total[0]
    for window in range(len(lo)):
        out[lane[_PLACE], window] = before[hi[window]] - before[lo[window]]


@brief_kernel
def _slide(program: Ints, blanks: Ints, words: Ints, offsets: Ints, lo: Ints, hi: Ints, spare: Ints, out: Ints) -> None:
    """The commonest operations get loops of their own, in which the compiler knows the operation."""
    gil = let_go((len(offsets) + len(lo)) * len(program) // 8)
    for lane in program:
        op = lane[_OP]
        rest = lane, _load(op, blanks, lane[_PLACE]), (words, offsets), lo, hi, out
        if op == _COUNT:
            _count_lane(lane, (words, offsets), lo, hi, spare, out)
        elif op == _FLOAT_SUM:
            _slide_lane(variable(_FLOAT_SUM), *rest)
        elif op == _FLOAT_MAX:
            _slide_lane(variable(_FLOAT_MAX), *rest)
        elif op == _INT_SUM:
            _slide_lane(variable(_INT_SUM), *rest)
        else:
            _slide_lane(op, *rest)
    take_back(gil)
