"""Every metric. Labels are bounded by the declaration (sources, features), the partitions and the routes."""

import collections
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from muntin.serving.backend import Backend

disable_created_metrics()
_PROCESS = CollectorRegistry()
ProcessCollector(namespace="muntin", registry=_PROCESS)

_QUICK = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)
_SLOW = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0)


def _counter(name: str, text: str, *labels: str) -> Counter:
    return Counter(name, text, labels, namespace="muntin", registry=_PROCESS)


def _histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
    return Histogram(name, text, labels, namespace="muntin", buckets=buckets, registry=_PROCESS)


EVENTS = _counter("events", "Events taken from a source.", "source")
FILTERED = _counter("filtered_events", "Events that a stream's filter dropped.", "source")
NULL_KEYS = _counter("null_key_events", "Events skipped by a group because a part of its key was null.", "source")
DEAD_LETTERS = _counter("dead_letters", "Bad records sent to the dead-letter topic.", "source")
LOST = _counter("lost_messages", "Messages that Kafka deleted before they were read.")
CHECKPOINTS = _histogram("checkpoint_seconds", "Time to make a checkpoint durable.", _SLOW)
MERGES = _counter("merges", "Merges of stored runs.")
RESTORES = _histogram("restore_seconds", "Time from a partition's assignment until it is restored.", _SLOW)
REBALANCES = _counter("rebalances", "Changes to the partitions that this worker holds.")
REPLAYED_EVENTS = _counter("replayed_events", "Historical events taken from the replay topic.")
REPLAYED_QUERIES = _counter("replayed_queries", "Simulated queries answered from the replay topic.")
REPLAY_BATCHES = _histogram("replay_batch_seconds", "Time to process one batch of the replay topic.", _SLOW)
PUBLISHED = _counter("published_records", "Changed entities written to output topics.")
REQUESTS = _histogram("request_seconds", "Time to answer an HTTP request.", _QUICK, "route", "status")
OVERFLOWS = _counter("sketch_overflows", "Values read from a Bloom filter that is past its capacity.", "feature")
UNLOGGED = _counter("unlogged_rows", "Sampled rows that could not be written to the log of served values.")


class DeadLetter(NamedTuple):
    """What the console shows of a bad record. Its bytes stay in the dead-letter topic."""

    time: float
    source: str
    origin: str
    cause: str


RECENT_DEAD_LETTERS: collections.deque[DeadLetter] = collections.deque(maxlen=20)


def dead_letter(source: str, origin: str, cause: str) -> None:
    """Count a bad record, and remember it for the console."""
    DEAD_LETTERS.labels(source).inc()
    RECENT_DEAD_LETTERS.append(DeadLetter(time.time(), source, origin, cause[:300]))


class Values:
    """Served and null values by feature. Plain tallies, since a locked counter for each would slow every request."""

    def __init__(self, features: Iterable[str]) -> None:
        self._served = collections.Counter(dict.fromkeys(features, 0))
        self._nulls = self._served.copy()

    def count(self, rows: list[dict[str, Any]]) -> None:
        for row in rows:
            self._served.update(row.keys())
            self._nulls.update([name for name, value in row.items() if value is None])

    def collect(self) -> Iterator[Metric]:
        for kind, tally in (("served", self._served), ("null", self._nulls)):
            family = CounterMetricFamily(f"muntin_{kind}_values", f"{kind.title()} values.", labels=["feature"])
            for feature, count in list(tally.items()):
                family.add_metric([feature], count)
            yield family


class _Partitions:
    """Asks the engines at scrape time, so a partition's series end when it moves away."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, text: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"muntin_{name}", text, labels=["partition"])

        def counter(name: str, text: str) -> CounterMetricFamily:
            return CounterMetricFamily(f"muntin_{name}", text, labels=["partition"])

        ready = gauge("partition_ready", "1 once the partition is served, 0 while it restores or catches up.")
        lag = gauge("lag_seconds", "How far the partition may be behind its input.")
        newest = gauge("newest_event_timestamp_seconds", "The time of the newest event applied.")
        size = gauge("state_bytes", "Bytes of stored state.")
        runs = gauge("state_runs", "Sorted runs in the stored state.")
        unsaved = gauge("unsaved_bytes", "Bytes held in memory until the next checkpoint.")
        late = counter("late_events", "Events that arrived behind the frontier. They still count.")
        duplicates = counter("duplicate_events", "Events dropped because their id had been seen.")
        reads = counter("storage_reads", "Reads from RocksDB.")
        for partition in self._backend.held():
            label = [str(partition.number)]
            ready.add_metric(label, partition.phase == "ready")
            lag.add_metric(label, partition.lag_seconds)
            if partition.engine is None:
                continue
            stats = partition.engine.stats()
            if stats.newest:
                newest.add_metric(label, max(stats.newest.values()) / 1e6)
            size.add_metric(label, stats.bytes)
            runs.add_metric(label, stats.runs)
            unsaved.add_metric(label, partition.engine.unsaved_bytes)
            late.add_metric(label, stats.late)
            duplicates.add_metric(label, stats.duplicates)
            reads.add_metric(label, stats.storage_reads)
        yield from (ready, lag, newest, size, runs, unsaved, late, duplicates, reads)


def registry(backend: Backend, values: Values) -> CollectorRegistry:
    """Everything that `/metrics` shows. Series start at zero, so that a first event is a visible increase."""
    for source in backend.plan.sources:
        for metric in (EVENTS, FILTERED, NULL_KEYS, DEAD_LETTERS):
            metric.labels(source)
    for feature in backend.plan.features:
        OVERFLOWS.labels(feature)
    everything = CollectorRegistry()
    everything.register(_PROCESS)
    everything.register(_Partitions(backend))
    everything.register(values)
    return everything
