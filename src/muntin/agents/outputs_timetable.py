"""When each published entity must be looked at again, so that the idle ones are left alone."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from muntin.features.measures import Measure, Span
from muntin.state.edges import DAY, Edges
from muntin.state.engine import Engine
from muntin.state.items import FAR
from muntin.state.keys import Keys
from muntin.state.words.jit import Ints, Mask

NEVER = FAR
_DUE = "__due"
_AGEING = {"since_last", "decayed_sum"}
_START = 0
_PRECISION = 1000


def next_changes(engine: Engine, state: str, measures: Sequence[Measure], keys: Keys, now: int) -> Ints:
    """For each key, a time before which no value changes without a new event. It may be early, but never late.

    That is when either edge of a window next passes one of the entity's events.
    """
    due = np.full(len(keys), NEVER)
    ageing = {each.span for each in measures if each.aggregate.kind in _AGEING or each.span.kind == "session"}
    for span in {measure.span for measure in measures}:
        for side, edge in enumerate(Edges([span]).at(np.array([now]))):
            if side == _START and span.kind == "lifetime" and span not in ageing:
                continue
            owners, moments = engine.moments(state, keys, np.full(len(keys), edge.item()))
            passing = now if side == _START and span in ageing else _passing(span, side, moments, now)
            np.minimum.at(due, owners, passing)
    return due


def within_reach(engine: Engine, state: str, measures: Sequence[Measure], keys: Keys, now: int) -> Mask:
    """Which entities have an event that a window covers now, or will later."""
    start = Edges([measure.span for measure in measures]).at(np.array([now]))[_START].min()
    return np.bincount(engine.moments(state, keys, np.full(len(keys), start))[0], minlength=len(keys)) > 0


def _passing(span: Span, side: int, moments: Ints, now: int) -> Ints:
    """When an edge passes each moment. Edges only move forward, so halving finds it for any kind of window."""
    edges = Edges([span])
    before = np.full(len(moments), now)
    after = np.maximum(moments, now) + span.offset + span.length + span.step + (31 * span.months + 2) * DAY
    while (after - before > _PRECISION).any():
        middle = (before + after) // 2
        passed = edges.at(middle)[side][0] > moments
        before, after = np.where(passed, before, middle), np.where(passed, middle, after)
    return after


class Timetable:
    """Frames of keys, each with a time. An entity's older entries only cost a needless look, so they linger a while."""

    def __init__(self, empty: pl.DataFrame) -> None:
        self._columns = empty.columns
        self._entries = empty.with_columns(pl.Series(_DUE, [], pl.Int64))
        self._tidy_height = 0

    def add(self, keys: pl.DataFrame, due: Ints) -> None:
        added = keys.with_columns(pl.Series(_DUE, due)).filter(pl.col(_DUE) < NEVER)
        self._entries = pl.concat([self._entries, added], rechunk=self._entries.n_chunks() > 64)
        if self._entries.height > 2 * self._tidy_height:
            self._entries = self._entries.unique(self._columns, keep="last")
            self._tidy_height = self._entries.height

    def pop(self, now: int) -> pl.DataFrame:
        is_due = self._entries[_DUE] <= now
        due = self._entries.filter(is_due).drop(_DUE)
        if due.height:
            self._entries = self._entries.filter(~is_due)
        return due
