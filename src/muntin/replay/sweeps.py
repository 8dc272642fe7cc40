"""Answer the queries of many states from their events: on several threads, and within a memory budget."""

import logging
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from muntin.columns import AVAILABLE, DTYPES, TIME
from muntin.features.measures import Measure, Span
from muntin.planner.reads import Reading, overflow_warning
from muntin.progress import Task
from muntin.replay.buckets import Buckets, Piece
from muntin.replay.shelf import Shelf
from muntin.state.engine import Engine, PageCache
from muntin.state.items import FAR
from muntin.state.keys import Keys
from muntin.state.results import Column
from muntin.state.spec import StateSpec
from muntin.state.storage import RocksStorage
from muntin.state.sweep import sweep

log = logging.getLogger(__name__)

ROW = "__row"
"""A query's place among the queries: Int64."""

EVENTS = None
"""The kind of a piece's events. Its other kinds are the numbers of readings."""

Answers = tuple[int, pl.DataFrame]
"""A reading's number, and a frame of `ROW` and that reading's features."""


def probe_column(expression: str) -> str:
    return f"__probe {expression}"


def no_events(spec: StateSpec) -> pl.DataFrame:
    return pl.DataFrame(schema={TIME: pl.Int64(), **{name: DTYPES[kind] for name, kind in spec.types.items()}})


def feature_columns(reading: Reading, columns: Sequence[Column]) -> list[pl.Series]:
    """A reading's features, from a column for each of its measures."""
    values = {measure: column.to_series() for measure, column in zip(reading.measures, columns, strict=True)}
    return [
        (values[it.measure] if it.field is None else values[it.measure].struct.field(it.field)).alias(it.name)
        for it in reading.features
    ]


class Sweeps:
    """Add queries and events in any order, then take the answers. `shelf` takes what does not fit in `memory`."""

    def __init__(self, states: Mapping[str, StateSpec], readings: Sequence[Reading], shelf: Shelf, memory: int) -> None:
        self._states, self._readings, self._shelf = states, readings, shelf
        self._limit = memory // 4  # A sweep needs a few times the size of its input.
        self._buckets = Buckets(
            shelf, self._limit, {number: 8 * len(it.features) for number, it in enumerate(readings)}
        )
        self._rows = 0
        self._overflowed: set[str] = set()

    def add_events(self, state: str, batch: pl.DataFrame) -> None:
        self._buckets.add(self._states[state], batch, EVENTS)

    def add_queries(self, reading: int, questions: pl.DataFrame) -> None:
        self._buckets.add(self._states[self._readings[reading].state], questions, reading)
        self._rows += questions.height

    def answers(self) -> Iterator[Answers]:
        with Task("Sweeping", "lookups", self._rows) as task:
            for reading, answers in self._answers():
                yield reading, answers
                task.advance(answers.height)
        for name in sorted(self._overflowed):
            log.warning(overflow_warning(name))

    def _answers(self) -> Iterator[Answers]:
        threads = min(os.cpu_count() or 1, 8)
        running: deque[tuple[int, Future[list[Answers]]]] = deque()
        with ThreadPoolExecutor(threads, "muntin-sweep") as pool:
            for piece in self._buckets.pieces(self._limit // threads // 2):
                if piece.items.keys() == {EVENTS}:
                    continue
                self._shelf.expect(chain(*piece.items.values()))
                while running and piece.size + sum(size for size, _ in running) > self._limit:
                    yield from running.popleft()[1].result()
                if piece.size <= self._limit:
                    running.append((piece.size, pool.submit(self._sweep, piece)))
                else:
                    yield from self._in_slices(piece)
            while running:
                yield from running.popleft()[1].result()

    def _sweep(self, piece: Piece) -> list[Answers]:
        events = self._shelf.join(piece.items[EVENTS]) if EVENTS in piece.items else no_events(piece.spec)
        return self._ask(piece, lambda measures, *query: sweep(piece.spec, measures, events, *query))

    def _ask(self, piece: Piece, read: Callable[..., list[Column]]) -> list[Answers]:
        answers = []
        for number, items in piece.items.items():
            if number is not EVENTS:
                reading, questions = self._readings[number], self._shelf.join(items)
                keys = Keys.of_batch(piece.spec, questions)
                probes = {expression: questions[probe_column(expression)] for expression in reading.probes}
                columns = read(reading.measures, keys, questions[TIME].to_numpy(), probes)
                self._overflowed.update(
                    it.name
                    for it in reading.features
                    if it.probe and columns[reading.measures.index(it.measure)].overflows
                )
                answers.append((number, pl.DataFrame([questions[ROW], *feature_columns(reading, columns)])))
        return answers

    def _in_slices(self, piece: Piece) -> Iterator[Answers]:
        """A key with too many events for one sweep goes through an engine on disk, whose clock follows the slices."""
        spec = piece.spec
        events = piece.items.get(EVENTS)
        if events and AVAILABLE in self._shelf.get(events[0]).columns:
            log.warning("one entity's events exceed the memory budget; under available= they are swept all at once")
            yield from self._sweep(piece)
            return
        behind = replace(spec, measures=tuple(map(_looking_back, spec.measures)))
        slices = self._buckets.slices(piece, self._limit // 4)
        ends = [*(each.start for each in slices[1:]), FAR]
        ahead = max(map(_ahead, spec.measures))
        waiting, now = deque(slices), slices[0].start
        with (
            tempfile.TemporaryDirectory(prefix="muntin-") as folder,
            closing(RocksStorage(folder, durable=False)) as storage,
        ):
            engine = Engine(storage, [behind], cache=PageCache(self._limit // 2), clock=lambda: now)
            for (now, asking), end in zip(slices, ends, strict=True):  # noqa: B007
                while waiting and waiting[0].start < end + ahead:
                    if items := waiting.popleft().piece.items.get(EVENTS):
                        engine.apply({spec.id: self._shelf.join(items)})
                        engine.checkpoint()
                yield from self._ask(asking, partial(_read, engine, spec.id))
                while engine.compact():
                    pass


def _ahead(measure: Measure) -> int:
    return measure.span.length if measure.span.kind == "ahead" else 0


def _looking_back(measure: Measure) -> Measure:
    """An engine keeps no labels, but the week after a time is the week before the time a week later."""
    return Measure(measure.aggregate, Span("sliding", measure.span.length)) if _ahead(measure) else measure


def _read(
    engine: Engine, state: str, measures: Sequence[Measure], keys: Keys, times: np.ndarray, probes: dict[str, pl.Series]
) -> list[Column]:
    columns: dict[Measure, Column] = {}
    for ahead in set(map(_ahead, measures)):
        alike = [measure for measure in measures if _ahead(measure) == ahead]
        values = engine.read(state, list(map(_looking_back, alike)), keys, times + ahead, probes)
        columns.update(zip(alike, values, strict=True))
    return [columns[measure] for measure in measures]
