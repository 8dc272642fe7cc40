"""How a peer's script, alone in its environment, is told what to do and says what it did."""

import json
import os
import time
from pathlib import Path

FOLDER = Path(os.environ["PEER_FOLDER"])
SETTINGS = json.loads((FOLDER / "settings.json").read_text())


def report(stage, value=None):
    partial = FOLDER / "partial"
    partial.write_text(json.dumps(value))
    partial.rename(FOLDER / f"{stage}.json")


def timed(work):
    """Return the result of `work`, and the wall and CPU seconds that it took in this process."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
