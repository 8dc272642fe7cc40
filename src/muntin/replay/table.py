"""The query side of a simulation: rows go out as numbered questions, and come back whole and in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from muntin.columns import TIME, key_column
from muntin.errors import InputError
from muntin.inputs import read_queries
from muntin.planner import Plan
from muntin.planner.reads import Reading, feature_names, readings
from muntin.progress import Task
from muntin.replay.coverage import Coverage
from muntin.replay.history import Extent
from muntin.replay.shelf import Item, Shelf
from muntin.replay.sweeps import ROW, probe_column
from muntin.state.keys import Keys

_CHUNK_ROWS = 1_000_000
_SAMPLE_SLOTS = 1_000_003


@dataclass(frozen=True)
class Queries:
    """A table of queries, and how to read its times. What is not said is as in the pipeline's first source."""

    data: Any
    time: str = "ts"
    unit: str | None = None
    format: str | None = None
    tz: str | None = None

    def spelling(self, plan: Plan) -> dict[str, Any]:
        shape = plan.first_source.shape
        like = self if self.unit or self.format else shape
        return shape.spelling | {"unit": like.unit, "format": like.format, "tz": self.tz or shape.tz}


@dataclass
class _Chunk:
    start: int
    original: Item
    typed: Item
    answers: dict[int, list[Item]] = field(default_factory=dict)


class Table:
    """Call `asked`, `add` the answers in any order, then take the `rows`."""

    def __init__(
        self,
        plan: Plan,
        queries: Queries,
        shelf: Shelf,
        features: Sequence[str] | None = None,
        sample: float | None = None,
    ) -> None:
        self.plan, self.queries = plan, queries
        self.request = plan.request(feature_names(features))
        self.readings = readings(self.request.features)
        self.count = 0
        self.extent: Extent | None = None
        self._shelf, self._sample = shelf, sample
        self._sampled: dict[str, list[pl.DataFrame]] = {}
        self._chunks: list[_Chunk] = []
        if sample is not None and not (isinstance(sample, Real) and 0 < sample <= 1):
            raise InputError(f"sample is a share of the entities, above 0 and at most 1, not {sample!r}")
        if sample is not None and not any(reading.keys for reading in self.readings):
            raise InputError("sample picks entities by their key, and none of these features has one")

    def asked(self) -> Iterator[tuple[int, pl.DataFrame]]:
        """Read the queries. Yields a reading's number and its questions: key parts, `TIME`, `ROW` and probes."""
        queries = self.queries
        chunks = read_queries(
            queries.data, time=queries.time, types=self.request.columns, **queries.spelling(self.plan)
        )
        with Task("Reading queries", "rows") as task:
            for original, typed in chunks:
                self._check_columns(original.columns)
                for start in range(0, max(original.height, 1), _CHUNK_ROWS):
                    yield from self._ask(original.slice(start, _CHUNK_ROWS), typed.slice(start, _CHUNK_ROWS))
                task.advance(original.height)

    def _check_columns(self, columns: list[str]) -> None:
        if clash := [name for name in self.request.names if name in columns]:
            raise InputError(
                f"the queries already have a column named like the feature {clash[0]!r}: "
                "rename one of them, or leave the feature out by listing the features you want"
            )

    def _ask(self, original: pl.DataFrame, typed: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
        if self._sample is not None:
            chosen = self._chosen(typed, self._sample)
            original, typed = original[chosen], typed[chosen]
        start = self.count
        self.count += typed.height
        kept = typed.select(name for name in typed.columns if name == TIME or name in self.request.inputs)
        self._chunks.append(_Chunk(start, self._shelf.put(original), self._shelf.put(kept)))
        if typed.height:
            self.extent = Extent.of(typed).join(self.extent)
            for number, reading in enumerate(self.readings):
                questions = _questions(reading, typed, start)
                if self._sample is not None and reading.keys:
                    keys = questions.select(self.plan.states[reading.state].key_columns)
                    self._sampled.setdefault(reading.state, []).append(keys.unique())
                yield number, questions

    def needed(self, state: str, batch: pl.DataFrame) -> pl.DataFrame:
        """The events that can matter, once all has been asked. Under a sample, few entities are asked about."""
        if state not in self._sampled:
            return batch
        keys = pl.concat(self._sampled[state])
        return batch.join(keys, on=keys.columns, how="semi")

    def _chosen(self, typed: pl.DataFrame, share: float) -> np.ndarray:
        """The rows whose first key is in the sample. The hash is stable, so a larger sample contains a smaller."""
        declared = list(self.plan.features)
        keyed = (each for each in self.readings if each.keys)
        reading = min(keyed, key=lambda each: min(declared.index(feature.name) for feature in each.features))
        questions = _questions(reading, typed, 0)
        slots = Keys.of_batch(self.plan.states[reading.state], questions).hashes % _SAMPLE_SLOTS
        return questions[ROW].to_numpy()[slots < share * _SAMPLE_SLOTS]

    def add(self, reading: int, answers: pl.DataFrame) -> None:
        """Take answers to some of a reading's questions: `ROW`, and a column for each of its features."""
        if not answers[ROW].is_sorted():
            answers = answers.sort(ROW)
        cuts = np.searchsorted(answers[ROW].to_numpy(), [*(chunk.start for chunk in self._chunks), self.count])
        for chunk, start, end in zip(self._chunks, cuts, cuts[1:], strict=False):
            if start < end:
                chunk.answers.setdefault(reading, []).append(self._shelf.put(answers[start:end]))

    def rows(self, coverage: Coverage) -> Iterator[pl.DataFrame]:
        """The queries with their features, in order and a chunk at a time."""
        early = 0
        with Task("Finishing", "rows", self.count) as task:
            for chunk in self._chunks:
                values = self._shelf.get(chunk.typed)
                for number in range(len(self.readings)):
                    values = values.with_columns(self._in_order(chunk, number, values.height))
                values = coverage.without_unknown_labels(values)
                early += coverage.count_early(values[TIME].to_numpy())
                if self.request.derived:
                    values = self.request.derive(values)
                yield self._shelf.get(chunk.original).with_columns(values[name] for name in self.request.names)
                task.advance(values.height)
        coverage.report(early, self.count)

    def _in_order(self, chunk: _Chunk, reading: int, height: int) -> list[pl.Series]:
        """A reading's features for each row of a chunk. A row with a null key part was never asked, and gets nulls."""
        if reading not in chunk.answers:
            names = [feature.name for feature in self.readings[reading].features]
            return [pl.Series(name, dtype=self.plan.dtype(name)).clear(height) for name in names]
        answers = self._shelf.join(chunk.answers.pop(reading))
        rows = answers[ROW]
        if len(rows) == height and rows.is_sorted():
            return answers.drop(ROW).get_columns()
        places = pl.Series(dtype=pl.UInt32).clear(height).scatter(rows - chunk.start, np.arange(len(rows)))
        return answers.select(pl.exclude(ROW).gather(places)).get_columns()


def _questions(reading: Reading, typed: pl.DataFrame, start: int) -> pl.DataFrame:
    keys = {key_column(part): typed[name] for part, name in enumerate(reading.keys)}
    probes = {probe_column(expression): typed[name] for expression, name in reading.probes.items()}
    questions = pl.DataFrame({**keys, **probes, TIME: typed[TIME], ROW: np.arange(start, start + typed.height)})
    return questions.drop_nulls(list(keys)) if keys else questions
