"""How a server's threads share the GIL: reads come first, then batches in turn, and then checkpoints and merges.

Left alone, CPython shares it evenly, and each hand-over costs a wait and cold caches. A read would then take as many
times longer as there are busy threads.
"""

import ctypes
import math
import select
import selectors
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from muntin.scheduling import ask_for_short_slices

_STUCK, _PATIENCE = 1.0, 0.25
"""Once a turn has lasted so many seconds, others wait only so many before they go on without theirs."""
_GIVEN, _KEPT = 0.02, 0.005
"""Once it has given way for so many seconds, other work goes on for so many, so that no flood of reads stops it."""
_POLL = 0.002
"""The least seconds between a busy loop's looks at its sockets, each of which lets the GIL go."""
_SLOWEST = 10
"""Giving way to batches makes work in the background at most this many times slower."""


class _Credit:
    """The seconds for which a thread may still wait: `rate` for each second in which it has not, up to `most`. Once
    they run out, it does not wait until it has them all again."""

    def __init__(self, most: float, rate: float) -> None:
        self._most, self._rate, self._left, self._since = most, rate, most, time.monotonic()

    def wait_for(self, work: threading.Lock) -> None:
        if (now := time.monotonic()) < self._since:
            return
        left = min(self._left + self._rate * (now - self._since), self._most)
        if work.acquire(timeout=left):
            work.release()
        self._since = time.monotonic()
        self._left = left - (self._since - now)
        if self._left <= 0:
            self._left, self._since = self._most, self._since + self._most / self._rate


class _EachThread(threading.local):
    def __init__(self) -> None:
        self.for_reads = _Credit(_GIVEN, _GIVEN / _KEPT)


class _Wake(ctypes.Structure):
    """A `struct pollfd`. The kernel sets `has_work` as the loop wakes, so other threads see it before the loop has the
    GIL. They would otherwise keep that: whenever they let it go for a moment, the loop's wait for it starts anew."""

    _fields_ = (("fd", ctypes.c_int), ("events", ctypes.c_short), ("has_work", ctypes.c_short))

    def __init__(self, selector: int) -> None:
        self.fd, self.events, self.done = selector, select.POLLIN, threading.Lock()
        self.done.acquire()


_turn = threading.Lock()
_own = _EachThread()
_background: dict[int, _Credit] = {}
_servers: dict[int, _Wake] = {}
_fetchers: dict[int, _Wake] = {}
"""By the thread of each event loop."""
_urgent: set[int] = set()
_stuck_after = 0.0


@contextmanager
def in_turn() -> Iterator[None]:
    """For a batch's decoding or applying. Side by side, they lose more to hand-overs than a second core gains."""
    global _stuck_after
    while not (taken := _turn.acquire(timeout=_PATIENCE)) and time.monotonic() < _stuck_after:
        pass
    if taken:
        _stuck_after = time.monotonic() + _STUCK
    try:
        yield
    finally:
        if taken:
            _turn.release()


def wait_for_turns() -> None:
    """Until a turn could be had."""
    with in_turn():
        pass


@contextmanager
def in_background() -> Iterator[None]:
    """For work that no event waits for."""
    _background[threading.get_ident()] = _Credit(_PATIENCE, _SLOWEST - 1)
    try:
        yield
    finally:
        del _background[threading.get_ident()]


def give_way() -> None:
    """Wait while more urgent work goes on. Long work calls this several times a millisecond."""
    me = threading.get_ident()
    if (credit := _background.get(me)) and (batch := _turn if _turn.locked() else _busy(_fetchers)):
        credit.wait_for(batch)
    if _servers and me not in _servers and me not in _urgent and (reads := _busy(_servers)):
        _own.for_reads.wait_for(reads)


def _busy(wakes: dict[int, _Wake]) -> "threading.Lock | None":
    """A lock that is held until some loop that has work has none."""
    for wake in list(wakes.values()):
        if wake.has_work:
            return wake.done
    return None


def be_urgent() -> None:
    """For a thread that an event loop waits for, and that lasts as long as the process: it never gives way."""
    _urgent.add(threading.get_ident())
    ask_for_short_slices()


class _Awaited(selectors.DefaultSelector):
    """The selector of an event loop that other threads can wait for."""

    _wakes: dict[int, _Wake]

    def __init__(self) -> None:
        super().__init__()
        self._poll = ctypes.CDLL(None).poll

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout != 0 or threading.get_ident() not in self._wakes:
            self.rest()
            self._wakes[threading.get_ident()] = wake = _Wake(self.fileno())
            self._poll(ctypes.byref(wake), 1, -1 if timeout is None else math.ceil(timeout * 1000))
        if ready := super().select(0):
            self._wakes[threading.get_ident()].has_work = select.POLLIN  # It may have been woken by a timer.
        return ready

    def rest(self) -> None:
        """The loop has no more work for now."""
        if wake := self._wakes.pop(threading.get_ident(), None):
            wake.done.release()

    def close(self) -> None:
        self.rest()
        super().close()


class ReadsFirst(_Awaited):
    """For a server's loop, to which all other work gives way."""

    _wakes, _polled = _servers, 0.0

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout == 0 and time.monotonic() < self._polled + _POLL:
            return []
        ready, self._polled = super().select(timeout), time.monotonic()
        return ready


class BatchesNext(_Awaited):
    """For a loop that fetches a batch. It gives way to reads, which the library's work would never do itself, and work
    in the background gives way to it, except while it waits for Kafka."""

    _wakes = _fetchers

    def select(self, timeout: float | None = None) -> list[Any]:
        ready = super().select(timeout)
        give_way()
        return ready
