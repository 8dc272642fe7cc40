"""The messages that wait for a partition's writer."""

import threading
import time
from typing import NamedTuple

from muntin.topics.batches import Batch


class Letter(NamedTuple):
    kind: str
    offset: int
    value: bytes | None


class Inbox:
    """Takes each topic's messages strictly in order, since Faust may repeat or drop some around a rebalance."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[Letter | Batch] = []
        self.bytes = 0
        self.wanted: dict[str, int] = {}
        """The next offset of each topic. Empty until the checkpoint has been read."""
        self.progressed: dict[str, float] = {}

    def offer(self, letter: Letter) -> None:
        if self.wanted.get(letter.kind) == letter.offset:
            self.wanted[letter.kind] += 1
            self.progressed[letter.kind] = time.monotonic()
            self.put(letter, len(letter.value or b""))

    def put(self, item: Letter | Batch, size: int) -> None:
        with self._changed:
            self._waiting.append(item)
            self.bytes += size
            self._changed.notify()

    def drain(self, timeout: float, enough: float) -> list[Letter | Batch]:
        """All that has come, once that is `enough` bytes or the time is up."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting and self.bytes >= enough, timeout)
            items, self._waiting, self.bytes = self._waiting, [], 0
        return items
