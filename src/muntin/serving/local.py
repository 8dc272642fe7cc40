"""Answers lookups from this process's own partitions.

A call to the engine costs nearly the same for one key as for dozens. So requests that arrive in the same turn of the
event loop share their calls: none waits for company, and the busier the server, the cheaper each request.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from muntin.errors import UnavailableError
from muntin.planner import Plan
from muntin.planner.reads import Answer, Lookup, Reader, answer, by_shard, merged
from muntin.serving.backend import Backend, Shard
from muntin.state.engine import Engine
from muntin.state.runs.cache import only_cached
from muntin.state.runs.run import address_of
from muntin.state.storage import MemoryStorage
from muntin.turns import be_urgent

T = TypeVar("T")

_SMALL = 64
_THREADS = ThreadPoolExecutor(4, "read")
_READERS = ThreadPoolExecutor(32, "small read", be_urgent)
_MOMENT = 0.005
"""Seconds after which a small read is taken to be waiting for the disk."""
_ANY_VALUE = {"str": "", "int": 0, "float": 0.0, "bool": False, "datetime": "2000-01-01"}


class Answers(Struct):
    """An answer to each of some lookups, in order, and the worst lag among their partitions."""

    answers: list[Answer]
    lag_seconds: float


def aside(work: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    """Work on a thread that ingest never uses, so that no read queues behind it."""
    return asyncio.wrap_future(_THREADS.submit(work, *arguments))


async def by_size(rows: int, work: Callable[..., T], *arguments: Any) -> T:
    """Small work is quicker done than handed to a thread. Large work must not hold up other requests."""
    return work(*arguments) if rows <= _SMALL else await aside(work, *arguments)


def warm_up(plan: Plan) -> None:
    """Load or compile the kernels that reads use, so that the first request does not stop the event loop for it."""
    address_of(memoryview(bytes(8)))  # as for a page from storage, of which an empty engine has none
    engine = Engine(MemoryStorage(), plan.states.values())
    row = {name: _ANY_VALUE.get(kind or "") for name, kind in plan.request().columns.items()}
    for lookup in Reader(plan, lambda state: 2).prepare([row], None, 0).lookups:
        merged(plan, lookup, [answer(engine, each) for each in by_shard(plan, lookup, 2)])


class LocalReads:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._waiting: list[tuple[Sequence[Lookup], asyncio.Future[Answers | None]]] = []

    async def read(self, lookups: Sequence[Lookup]) -> Answers:
        if sum(len(lookup.keys) for lookup in lookups) > _SMALL:
            return (await aside(self._read, [lookups]))[0]
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._read_waiting)
        self._waiting.append((lookups, shared := loop.create_future()))
        return await shared or (await asyncio.wrap_future(_READERS.submit(self._read, [lookups])))[0]

    def _read_waiting(self) -> None:
        """A read that needs storage may have to wait for the disk. Another thread does it, and the loop waits only a
        moment for that."""
        waiting, self._waiting = self._waiting, []
        read = partial(self._read_or_not, [lookups for lookups, _ in waiting])

        def deliver(found: Sequence[Answers | None]) -> None:
            for (_, future), answers in zip(waiting, found, strict=True):
                if not future.cancelled():
                    future.set_result(answers)

        with only_cached():
            cached = read()
        try:
            deliver(cached if all(cached) else (reading := _READERS.submit(read)).result(_MOMENT))
        except TimeoutError:
            asyncio.wrap_future(reading).add_done_callback(lambda done: deliver(done.result()))
        except RuntimeError:  # No thread could be started. Each request tries again, and has its own error.
            deliver(cached)

    def _read_or_not(self, requests: list[Sequence[Lookup]]) -> Sequence[Answers | None]:
        try:
            return self._read(requests)
        except Exception:  # Each then reads alone, so that one request's error is not another's.
            return [None] * len(requests)

    def _read(self, requests: list[Sequence[Lookup]]) -> list[Answers]:
        alike: dict[tuple[Any, ...], list[tuple[int, int]]] = {}
        for request, lookups in enumerate(requests):
            for place, each in enumerate(lookups):
                alike.setdefault((each.state, each.partition, each.measures), []).append((request, place))
        found: dict[tuple[int, int], Answer] = {}
        lags = [0.0] * len(requests)
        for places in alike.values():
            lookups = [requests[request][place] for request, place in places]
            shard = self._shard(lookups[0])
            try:
                found.update(zip(places, _answer_together(shard.engine, lookups), strict=True))
            finally:
                # A partition that was taken away meanwhile may have been closed under the read.
                if self._shard(lookups[0]).engine is not shard.engine:
                    raise UnavailableError(f"partition {lookups[0].partition} moved during the read")
            for request, _ in places:
                lags[request] = max(lags[request], shard.lag_seconds)
        return [
            Answers([found[request, place] for place in range(len(lookups))], lags[request])
            for request, lookups in enumerate(requests)
        ]

    def _shard(self, lookup: Lookup) -> Shard:
        place = self._backend.locate(lookup.state, lookup.partition)
        if isinstance(place, str):
            raise UnavailableError(f"partition {lookup.partition} has moved to {place}")
        return place


def _answer_together(engine: Engine, lookups: list[Lookup]) -> list[Answer]:
    """One read for lookups of the same measures. Overflows only feed a metric, so the first answer carries them all."""
    first, sizes = lookups[0], [len(lookup.keys) for lookup in lookups]
    if len(lookups) == 1 or first.shards > 1:  # A partial is for one time, and cannot be cut up.
        return [answer(engine, lookup) for lookup in lookups]
    joined = replace(
        first,
        keys=[key for lookup in lookups for key in lookup.keys],
        probes={
            name: (kind, [value for lookup in lookups for value in lookup.probes[name][1]])
            for name, (kind, _) in first.probes.items()
        },
    )
    measures, keys, _, probes = joined.arguments()
    columns = engine.read(first.state, measures, keys, np.repeat([lookup.at for lookup in lookups], sizes), probes)
    values, overflows = columns.to_lists(), columns.overflows()
    return [
        Answer([column[start:stop] for column in values], [0] * len(values) if start else overflows)
        for start, stop in pairwise(accumulate(sizes, initial=0))
    ]
