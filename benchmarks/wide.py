"""Every kind of feature and data, through each way in."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

import muntin as mt
from benchmarks.support import cases, kafka, payments
from benchmarks.support.processes import declaration, declaring, finish, muntin
from benchmarks.support.rows import Row, Run
from benchmarks.support.servers import serving
from benchmarks.support.stores import load
from benchmarks.support.timing import Took, stopwatch
from tests.support.fleet import Fleet

BASE = "`sum`"
ONE_BY_ONE = "batches of one event"
REQUEST_EVENTS = 20_000
SOURCES_PER_WORKER = 4


@dataclass(frozen=True)
class Trial:
    """One case's events, and what must be served once they are in."""

    case: str
    frame: pl.DataFrame

    @property
    def source(self) -> str:
        return cases.source_name(self.case)

    @property
    def warm_up(self) -> pl.DataFrame:
        """The first tenth, which loads the kernels off the clock."""
        return self.frame.head(self.frame.height // 10)

    @property
    def rest(self) -> pl.DataFrame:
        return self.frame.slice(self.warm_up.height)

    @functools.cached_property
    def simulated(self) -> tuple[list[dict], pl.DataFrame]:
        return cases.simulated(self.case, self.frame)

    def row(self, route: str, took: Took, get: Callable, job: str = "", whole: bool = False) -> Row:
        rows, wanted = self.simulated
        cases.check(self.case, get(rows, features=wanted.columns, at=payments.just_after(self.frame)), wanted)
        timed = self.frame if whole else self.rest
        return Row(job or self.case, took.rate(timed.height, "events/s"), detail=True, column=route)


def measure(run: Run) -> Iterator[Row]:
    frame = payments.events(run.size(300_000, 2000))
    trials = [Trial(name, case.reshape(frame)) for name, case in cases.CASES.items()]
    few = Trial(BASE, frame.head(run.size(300, 20)))
    yield from python(run, trials, few)
    yield from command_line(run, trials)
    yield from http(run, trials, few)
    with kafka.broker(run) as address:
        for first in range(0, len(trials), SOURCES_PER_WORKER):
            yield from topics(run, address, trials[first : first + SOURCES_PER_WORKER], kafka.PARTITIONS)
        yield from topics(run, address, trials[:1], 32, job="32 partitions")
        yield from topics(run, address, trials[:1], kafka.PARTITIONS, job=ONE_BY_ONE)


def python(run: Run, trials: Sequence[Trial], few: Trial) -> Iterator[Row]:
    for trial in trials:
        pipeline, state = cases.pipeline([trial.case]), run.scratch / f"python-{trial.source}"
        load(pipeline, state, trial.warm_up, trial.source)
        took = load(pipeline, state, trial.rest, trial.source)
        with mt.open(pipeline, state) as store:
            yield trial.row("Python", took, store.get)
    with mt.open(cases.pipeline([BASE]), run.scratch / "python-few") as store:
        store.ingest(few.source, few.warm_up)
        with stopwatch() as took:
            for event in few.rest.to_dicts():
                store.ingest(few.source, [event])
        yield few.row("Python", took, store.get, ONE_BY_ONE)


def command_line(run: Run, trials: Sequence[Trial]) -> Iterator[Row]:
    """`muntin replay` from JSON Lines. These rates include starting the command."""
    history = run.scratch / "history.jsonl"
    for trial in trials:
        file = declaration(run.scratch / f"{trial.source}.py", cases.pipeline, cases=[trial.case])
        state = run.scratch / f"replay-{trial.source}"
        trial.frame.write_ndjson(history)
        command = muntin("replay", file, "--events", f"{trial.source}={history}", "--state", state)
        took, _ = finish(command, run.scratch / "log")
        with mt.open(cases.pipeline([trial.case]), state) as store:
            yield trial.row("CLI, with start-up", took, store.get, whole=True)


def http(run: Run, trials: Sequence[Trial], few: Trial) -> Iterator[Row]:
    for name, group, size, job in [("bulk", trials, REQUEST_EVENTS, ""), ("few", [few], 1, ONE_BY_ONE)]:
        file = declaration(run.scratch / f"{name}.py", cases.pipeline, cases=[trial.case for trial in group])
        with serving("serve", file, run.scratch / f"http-{name}") as server, mt.Client(server.url) as client:
            for trial in group:
                client.ingest(trial.source, payments.json_lines(trial.warm_up))
                bodies = [payments.json_lines(part) for part in trial.rest.iter_slices(size)]
                with stopwatch(server.process.pid) as took:
                    for body in bodies:
                        client.ingest(trial.source, body)
                yield trial.row("HTTP", took, client.get, job)


def topics(run: Run, address: str, trials: Sequence[Trial], partitions: int, job: str = "") -> Iterator[Row]:
    """One worker, from the moment that the events appear until they are readable."""
    folder = run.scratch / f"fleet {job or trials[0].source}"
    folder.mkdir()
    text = declaring(cases.pipeline, cases=[trial.case for trial in trials], name="{name}")
    batching = {"batch.num.messages": 1} if job == ONE_BY_ONE else {}
    with Fleet(address, folder, text, partitions=partitions, session_timeout=30) as fleet:
        for trial in trials:
            fleet.create_topic(trial.source, partitions)
        worker = fleet.start().ready()
        for trial in trials:
            kafka.fill(address, fleet.topic(trial.source), trial.warm_up)
            fleet.settle()
            release = kafka.stage(address, fleet.topic(trial.source), trial.rest, **batching)
            with stopwatch(worker.process.pid) as took:
                release()
                fleet.settle()
            yield trial.row("Kafka", took, fleet.get, job)
