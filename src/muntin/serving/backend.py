"""What the HTTP layer asks of its host: the embedded store, or one worker of the fleet."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from muntin.planner import Plan
    from muntin.state.engine import Engine


class Shard(NamedTuple):
    """A partition that this process can answer for."""

    engine: "Engine"
    lag_seconds: float
    """How far behind its input the partition may be: near zero on a quiet stream, growing on a stalled one."""


class Partition(NamedTuple):
    """A partition that this process holds, for metrics and the console."""

    number: int
    phase: str
    """"ready", or what it is doing instead, such as "restoring"."""
    lag_seconds: float
    engine: "Engine | None"


class Backend(Protocol):
    """Only `ingest` may wait. The rest answer from memory, on any thread."""

    @property
    def plan(self) -> "Plan": ...

    def partitions(self, state: str) -> int:
        """How many partitions the state's keys are spread over."""

    def locate(self, state: str, partition: int) -> Shard | str:
        """The partition if it is here, else its owner's base URL. Raises UnavailableError if nobody can answer now."""

    def held(self) -> Sequence[Partition]:
        """The partitions assigned to this process, in any phase."""

    def ready(self) -> bool:
        """Whether the process has its assignment and has restored all of it."""

    async def ingest(self, source: str, body: bytes) -> int:
        """Make JSON Lines durable and count them. Raises InputError, having taken nothing, or UnavailableError."""
