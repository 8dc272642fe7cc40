"""How a server's threads share the GIL: reads come first, then batches in turn, and then checkpoints and merges.

Left alone, CPython shares it evenly, and each hand-over costs a wait and cold caches. A read would then take as many
times longer as there are busy threads.
"""

import selectors
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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


@dataclass
class _Job:
    credit: float
    """Seconds for which it may still wait. It earns them by working."""
    since: float


_turn = threading.Lock()
_background: dict[int, _Job] = {}
_serving: dict[int, threading.Lock] = {}
"""The thread of each event loop that has work, with a lock that it holds until it has none."""
_urgent: set[int] = set()
_keep_until = _stuck_after = 0.0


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
    _background[threading.get_ident()] = _Job(_PATIENCE, time.monotonic())
    try:
        yield
    finally:
        del _background[threading.get_ident()]


def give_way() -> None:
    """Wait while more urgent work goes on. Long work calls this several times a millisecond."""
    if _background and _turn.locked() and (job := _background.get(threading.get_ident())):
        now = time.monotonic()
        credit = min(job.credit + (_SLOWEST - 1) * (now - job.since), _PATIENCE)
        if credit > 0 and _turn.acquire(timeout=credit):
            _turn.release()
        job.since = time.monotonic()
        job.credit = credit - (job.since - now)
    if _serving and (me := threading.get_ident()) not in _serving and me not in _urgent:
        _wait_for_reads()


def _wait_for_reads() -> None:
    global _keep_until
    if time.monotonic() > _keep_until:
        for busy in list(_serving.values()):
            if busy.acquire(timeout=_GIVEN):
                busy.release()
            else:
                _keep_until = time.monotonic() + _KEPT


def be_urgent() -> None:
    """For a thread that an event loop waits for, and that lasts as long as the process: it never gives way."""
    _urgent.add(threading.get_ident())
    ask_for_short_slices()


class GivingWay(selectors.DefaultSelector):
    """The selector of an event loop that does a library's long work, which would never call `give_way` itself."""

    def select(self, timeout: float | None = None) -> list[Any]:
        ready = super().select(timeout)
        give_way()
        return ready


class ReadsFirst(selectors.DefaultSelector):
    """The selector of an event loop to which other threads give way."""

    _polled = 0.0

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout != 0:
            self._rest()
        elif time.monotonic() < self._polled + _POLL:
            return []
        ready, self._polled = super().select(timeout), time.monotonic()
        if ready and threading.get_ident() not in _serving:
            (busy := threading.Lock()).acquire()
            _serving[threading.get_ident()] = busy
        return ready

    def close(self) -> None:
        self._rest()
        super().close()

    def _rest(self) -> None:
        if busy := _serving.pop(threading.get_ident(), None):
            busy.release()
