"""What the tests of history share."""

import json
import threading
from contextlib import contextmanager

from muntin.topics.cluster import Cluster
from muntin.topics.generations import Registry
from muntin.topics.settings import Broker

PATIENT = 30
"""A session timeout for tests that kill no worker, so that a busy machine cannot cause a rebalance."""


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def generations(fleet):
    return Registry(Cluster(Broker(fleet.broker)), fleet.name).all()


def from_topic(fleet, source="payments"):
    return "--events", f"{source}=kafka:{fleet.topic(source)}", "--broker", fleet.broker


@contextmanager
def meanwhile(step, pause=0.05):
    """Call `step` again and again on a thread, at least once, and raise what it raises."""
    done, failures = threading.Event(), []

    def repeat():
        try:
            step()
            while not done.wait(pause):
                step()
        except BaseException as error:
            failures.append(error)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    if failures:
        raise failures[0]
