"""Intake and the partitions' writers take turns at their work.

Each lets go of the GIL hundreds of times a batch. Side by side, they would spend longer handing it back and forth than
they gain from a second core, and a read would queue behind all of them and not just one.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE = 0.25
"""Seconds after which a thread goes on without its turn, so that one that is stuck holds up no other for long."""

_turn = threading.Lock()


@contextmanager
def in_turn() -> Iterator[None]:
    taken = _turn.acquire(timeout=_PATIENCE)
    try:
        yield
    finally:
        if taken:
            _turn.release()
