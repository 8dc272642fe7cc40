"""Work that lives beside a partition's engine, such as replay and outputs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import polars as pl

if TYPE_CHECKING:
    from muntin.agents.partition import Partition


class Companion:
    """One is made for each partition once it is restored. Its methods but `blocked` are called one at a time."""

    kind: ClassVar[str] = ""
    """The generation's topic that a Faust agent reads for it, if any."""

    def __init__(self, partition: "Partition") -> None:
        self.partition = partition

    def take(self, offset: int, value: bytes) -> None:
        """The topic's next message, from the offset in the last checkpoint or the first that Kafka still has."""

    def resume_at(self) -> int | None:
        """An earlier offset for the checkpoint, if messages since then have left their trace only in memory."""
        return None

    def admit(self, batches: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
        """The live events that may be applied."""
        return batches

    def applied(self, batches: Mapping[str, pl.DataFrame]) -> None:
        """Live events have just become readable."""

    def tick(self) -> None:
        """Called a few times a second."""

    def blocked(self) -> str | None:
        """What the partition is doing, if that should keep it from being read and from taking live events."""
        return None

    def close(self) -> None:
        """The partition has moved, or the worker is stopping."""
