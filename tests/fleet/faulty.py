"""`muntin`, with one fault planted in it: `python -m tests.fleet.faulty FAULT TRIGGER worker ...`.

The fault strikes the first time that its stage is reached while the file TRIGGER exists. A slow fence recurs.
"""

import os
import resource
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from muntin import cli
from muntin.agents import partition
from muntin.agents.app import Agents
from muntin.agents.changelog import Changelog
from muntin.state.engine import Engine
from muntin.topics.bookmarks import Bookmarks
from muntin.topics.intake import Intake


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def freeze(*_):
    os.kill(os.getpid(), signal.SIGSTOP)


def fail(*_):
    """A checkpoint is then due, and has time before the worker ends."""
    partition._SAVE_IDLE, Agents.leave = 0, dawdle
    raise MemoryError


def dawdle(*_):
    time.sleep(3)


def die_once_delivered(intake):
    intake._sender.flush()
    die()


def fill_the_disk(changelog):
    """No file may grow past a size that leaves room only for the last words in the log. RocksDB then writes one."""
    size = os.fstat(sys.stderr.fileno()).st_size + 8192
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    changelog._local.write([(b"filler", bytes(2 * size))], ())
    with suppress(Exception):
        changelog._local._db.flush()


def has_pages(records):
    return any(value for _, value in records)


# The method, whether the fault comes after it or before, for which arguments, and what happens.
FAULTS = {
    "between destinations": (Intake, "_deliver", "after", lambda to, frames, stops: frames, die_once_delivered),
    "before the commit of offsets": (Bookmarks, "write", "before", lambda offsets: True, die),
    "after applying": (Engine, "apply", "after", lambda *_: True, die),
    "a failure in applying": (Engine, "apply", "before", lambda batches, _: batches, fail),
    "inside a transaction": (Changelog, "_produce", "after", lambda _, records: has_pages(records), die),
    "before the local write": (Changelog, "_copy", "before", lambda puts, *_: has_pages(puts), die),
    "after the local write": (Changelog, "_copy", "after", lambda puts, *_: has_pages(puts), die),
    "inside a merge": (Changelog, "write", "after", lambda puts, deletes: deletes, die),
    "inside a restore": (Changelog, "restore", "after", lambda records: records, die),
    "frozen before a checkpoint": (Changelog, "write", "before", lambda puts, _: has_pages(puts), freeze),
    "slow fence": (Changelog, "_fence", "after", lambda *_: True, dawdle),
    "disk full": (Changelog, "_copy", "before", lambda puts, *_: has_pages(puts), fill_the_disk),
}
KILLS = [name for name, (*_, strike) in FAULTS.items() if strike in (die, die_once_delivered)]


def plant(fault, trigger):
    owner, name, when, applies, strike = FAULTS[fault]
    original = getattr(owner, name)

    def maybe(now, self, arguments):
        if now == when and applies(*arguments) and trigger.exists():
            try:
                if strike is not dawdle:
                    trigger.unlink()
            except FileNotFoundError:  # Another thread has it. Two would freeze the worker again after its thaw.
                return
            strike(self)

    def method(self, *arguments):
        maybe("before", self, arguments)
        result = original(self, *arguments)
        maybe("after", self, arguments)
        return result

    setattr(owner, name, method)


def program(fault, trigger):
    """What to give `Fleet.start`."""
    return ("-m", "tests.fleet.faulty", fault, trigger)


if __name__ == "__main__":
    plant(sys.argv[1], Path(sys.argv[2]))
    cli.main(sys.argv[3:])
