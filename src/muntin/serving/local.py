"""Answers lookups from this process's own partitions.

A call to the engine costs nearly the same for one key as for dozens. So requests that arrive in the same turn of the
event loop share their calls: none waits for company, and the busier the server, the cheaper each request.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, chain, pairwise
from traceback import clear_frames
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from muntin.errors import UnavailableError
from muntin.planner import Plan
from muntin.planner.reads import Answer, Lookup, Reader, answer, by_shard, merged
from muntin.serving.backend import Backend, Shard
from muntin.state.engine import Engine
from muntin.state.runs.cache import NotCachedError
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


class _Request(Struct):
    lookups: Sequence[Lookup]
    reply: asyncio.Future[Answers]
    answers: dict[int, Answer] = {}
    lag_seconds: float = 0.0
    error: Exception | None = None


_Call = list[tuple[_Request, int]]
"""Lookups that share one call to an engine, each as its request and its place there."""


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
        self._waiting: list[_Request] = []

    async def read(self, lookups: Sequence[Lookup]) -> Answers:
        loop = asyncio.get_running_loop()
        request = _Request(lookups, loop.create_future())
        if sum(len(lookup.keys) for lookup in lookups) > _SMALL:
            await aside(self._make, _calls([request]))
            _deliver([request])
        else:
            if not self._waiting:
                loop.call_soon(self._read_waiting)
            self._waiting.append(request)
        return await request.reply

    def _read_waiting(self) -> None:
        """A call that needs storage may have to wait for the disk. Another thread makes it, and the loop waits only a
        moment for that."""
        waiting, self._waiting = self._waiting, []
        if missed := self._make(_calls(waiting), cached=True):
            try:
                (reading := _READERS.submit(self._make, missed)).result(_MOMENT)
            except TimeoutError:
                asyncio.wrap_future(reading).add_done_callback(lambda _: _deliver(waiting))
            except RuntimeError as error:  # No thread could be started.
                for request, _ in chain(*missed):
                    request.error = error
        _deliver(waiting)

    def _make(self, calls: list[_Call], cached: bool = False) -> list[_Call]:
        """Gives the calls that could not be made from the cache."""
        missed = []
        for call in calls:
            try:
                self._answer(call, cached)
            except NotCachedError:
                missed.append(call)
            except Exception as error:
                clear_frames(error.__traceback__)  # They hold runs, which could not be deleted while it lives.
                if len(call) == 1:
                    call[0][0].error = error
                else:  # Each goes alone, so that one request's error is not another's.
                    missed += self._make([[each] for each in call], cached)
        return missed

    def _answer(self, call: _Call, cached: bool) -> None:
        lookups = [request.lookups[place] for request, place in call]
        shard = self._shard(lookups[0])
        try:
            answers = _answer_together(shard.engine, lookups, cached)
        finally:
            # A partition that was taken away meanwhile may have been closed under the read.
            if self._shard(lookups[0]).engine is not shard.engine:
                raise UnavailableError(f"partition {lookups[0].partition} moved during the read")
        for (request, place), each in zip(call, answers, strict=True):
            request.lag_seconds = max(request.lag_seconds, shard.lag_seconds)
            request.answers[place] = each

    def _shard(self, lookup: Lookup) -> Shard:
        place = self._backend.locate(lookup.state, lookup.partition)
        if isinstance(place, str):
            raise UnavailableError(f"partition {lookup.partition} has moved to {place}")
        return place


def _calls(requests: list[_Request]) -> list[_Call]:
    alike: dict[tuple[Any, ...], _Call] = {}
    for request in requests:
        for place, each in enumerate(request.lookups):
            alike.setdefault((each.state, each.partition, each.measures), []).append((request, place))
    return list(alike.values())


def _deliver(requests: list[_Request]) -> None:
    """Reply to those that have an error or all their answers."""
    for request in requests:
        if request.reply.done():
            continue
        if request.error:
            request.reply.set_exception(request.error)
        elif len(request.answers) == len(request.lookups):
            answers = [request.answers[place] for place in range(len(request.lookups))]
            request.reply.set_result(Answers(answers, request.lag_seconds))


def _answer_together(engine: Engine, lookups: list[Lookup], cached: bool) -> list[Answer]:
    """One read for lookups of the same measures. Overflows only feed a metric, so the first answer carries them all."""
    first, sizes = lookups[0], [len(lookup.keys) for lookup in lookups]
    if len(lookups) == 1 or first.shards > 1:  # A partial is for one time, and cannot be cut up.
        return [answer(engine, lookup, cached) for lookup in lookups]
    joined = replace(
        first,
        keys=[key for lookup in lookups for key in lookup.keys],
        probes={
            name: (kind, [value for lookup in lookups for value in lookup.probes[name][1]])
            for name, (kind, _) in first.probes.items()
        },
    )
    measures, keys, _, probes = joined.arguments()
    times = np.repeat([lookup.at for lookup in lookups], sizes)
    columns = engine.read(first.state, measures, keys, times, probes, cached)
    values, overflows = columns.to_lists(), columns.overflows()
    return [
        Answer([column[start:stop] for column in values], [0] * len(values) if start else overflows)
        for start, stop in pairwise(accumulate(sizes, initial=0))
    ]
