"""The fleet's `faulty`, with the faults of a replay: `python -m tests.history.faulty FAULT TRIGGER COMMAND ...`."""

import sys
from pathlib import Path

from muntin import cli
from muntin.agents.replay_orders import Attempt
from muntin.state.engine.loads import Load
from muntin.topics.history.channel import Channel
from muntin.topics.history.messages import Install
from tests.fleet import faulty


def die_once_delivered(sending):
    sending._sender.flush()
    faulty.die()


FAULTS = {
    "between installs": (Channel, "send", "after", lambda _, message: isinstance(message, Install), die_once_delivered),
    "after staging a part": (Load, "add", "after", lambda *_: True, faulty.die),
    "after an answer": (Attempt, "send", "after", lambda *_: True, die_once_delivered),
}


def program(fault, directory, armed=True):
    """What to run in place of `-m muntin`. The fault strikes once, when `directory` has a file of its name."""
    if armed:
        (directory / fault).touch()
    return ("-m", "tests.history.faulty", fault, directory / fault)


if __name__ == "__main__":
    faulty.FAULTS |= FAULTS
    faulty.plant(sys.argv[1], Path(sys.argv[2]))
    cli.main(sys.argv[3:])
