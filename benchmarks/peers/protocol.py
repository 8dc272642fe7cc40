"""How a peer's script, alone in its environment, is told what to do and says what it did."""

import json
import os
import select
import sys
import threading
import time
from pathlib import Path

FOLDER = Path(os.environ["PEER_FOLDER"])
SETTINGS = json.loads((FOLDER / "settings.json").read_text())


def write(name, value):
    partial = FOLDER / f"{name}.partial"
    partial.write_text(json.dumps(value))
    partial.rename(FOLDER / f"{name}.json")


def report(value):
    """Hand the benchmark a result, and stay until it has taken this process's CPU time and ends it."""
    write("report", value)
    sys.stdin.read()
    os._exit(0)


def timed(work):
    """Return the result of `work`, and the wall and CPU seconds that it took in this process."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


class Panes:
    """The hourly pane of the engines that run Python for each event. It notes what the benchmark will check."""

    def __init__(self, settled=lambda: True):
        self.settled = settled
        self.watched = set(SETTINGS["watched"])
        self.seen = {"panes": {}, "finished": 0}
        self.updates = 0
        write("progress", {"updates": 0, "steady": 0})
        threading.Thread(target=self._report_when_asked, daemon=True).start()

    def add(self, pane, entity, hour, amount):
        self.updates += 1
        pane = [pane[0] + 1, pane[1] + amount, max(pane[2], amount)] if pane else [1, amount, amount]
        if entity in self.watched:
            self.seen["panes"][f"{entity}/{hour}"] = pane
            self.seen["finished"] = time.time()
        return pane

    def _report_when_asked(self):
        since = time.monotonic()
        while not select.select([sys.stdin], [], [], 0.25)[0]:
            since = since if self.settled() else time.monotonic()
            write("progress", {"updates": self.updates, "steady": time.monotonic() - since})
        report(self.seen)
