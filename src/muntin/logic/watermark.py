"""How far live time has come, judged from lanes of events: sources, or the partitions of their topics."""

from collections.abc import Mapping

from msgspec import msgpack

from muntin.logic.records import Records

Heard = tuple[int | None, int]
"""A lane's newest event time, if it has had an event, and the wall clock when it last had one."""

_LEAD = 60_000_000


class Watermark:
    """A lane's time is its newest event's, plus the time for which it has been quiet since.

    So timers fire on an idle stream, and history from long ago is not taken for late. The slowest lane sets the pace,
    but one that has been quiet for all of `wait` holds no other back.
    """

    def __init__(self, records: Records, wait: int) -> None:
        self._lanes = records.table("lanes", msgpack.encode, msgpack.Decoder(Heard).decode)
        self._wait = wait

    def heard(self, lane: str, newest: int, now: int) -> None:
        before = self.newest(lane)
        self._lanes.put(lane.encode(), (newest if before is None else max(before, newest), now))

    def newest(self, lane: str) -> int | None:
        return self._lanes.items.get(lane.encode(), (None, 0))[0]

    def is_ahead(self, lane: str, time: int) -> bool:
        """Whether a lane could pause for a while without holding the watermark at `time`."""
        newest = self.newest(lane)
        return newest is not None and newest - self._wait > time + _LEAD

    def at(self, now: int, drained: Mapping[str, int]) -> int | None:
        """The time before which no event is expected any more, if that can be told.

        `drained` has every lane, with the wall clock at which nothing more was waiting in it, or 0 if there may be.
        """
        if not any(newest is not None for newest, _ in self._lanes.items.values()):
            return None
        busy = []
        for lane, moment in drained.items():
            if lane.encode() not in self._lanes.items:
                self._lanes.put(lane.encode(), (None, now))
            newest, heard = self._lanes.items[lane.encode()]
            if not moment or moment - heard < self._wait:
                if newest is None:
                    return None
                busy.append(newest + max(0, moment - heard))
        if not busy:
            moment = min(drained.values(), default=now)
            busy = [max(newest + moment - heard for newest, heard in self._lanes.items.values() if newest is not None)]
        return min(now, *busy) - self._wait
