"""State several times the size of the memory budget."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import muntin as mt
from benchmarks.support import payments
from benchmarks.support.processes import declaration, finish, muntin, peak_megabytes
from benchmarks.support.rows import Figure, Row, Run
from benchmarks.support.servers import hammer, serving
from muntin.sizes import parse_size

BUDGET, AMPLE = "1GB", "12GB"
FILES = 20
NOTE_BYTES = 200


def pipeline() -> mt.Pipeline:
    notes = mt.Source("notes", schema={"user": int, "note": str}, time="ts", unit="ms")
    return mt.Pipeline("notes", [notes.by("user").aggregate(notes=mt.last("note", n=2).over("7d"))])


def write_notes(folder: Path, entities: int) -> None:
    """Two events for each entity, in random order, each with text that does not compress."""
    random = np.random.default_rng(0)
    for index, users in enumerate(np.array_split(random.permutation(2 * entities) // 2, FILES)):
        text = random.integers(33, 127, (len(users), NOTE_BYTES), np.uint8).view(f"S{NOTE_BYTES}").ravel()
        times = payments.START_MS + index * payments.HOUR_MS + np.arange(len(users))
        frame = pl.DataFrame({"ts": times, "user": users, "note": pl.Series(text).cast(pl.String)})
        frame.write_parquet(folder / f"{index:02}.parquet", compression="uncompressed")


def measure(run: Run) -> Iterator[Row]:
    entities = run.size(10_000_000, 50_000)
    write_notes(run.scratch, entities)
    history, state = run.scratch / "*.parquet", run.scratch / "state"
    file = declaration(run.scratch / "features.py", pipeline)
    users = np.random.default_rng(1).integers(0, entities, run.size(100_000, 1000)).tolist()
    bodies = [json.dumps({"rows": [{"user": user}], "at": "2025-01-02T00:00:00Z"}).encode() for user in users]
    wanted = pl.scan_parquet(history).filter(pl.col("user").is_in(users[:20])).sort("ts", descending=True).collect()

    def replay(events: Path, memory: str) -> list[str]:
        shutil.rmtree(state, ignore_errors=True)
        return muntin("replay", file, "--events", f"notes={events}", "--state", state, "--memory", memory)

    finish(replay(run.scratch / "00.parquet", AMPLE), run.scratch / "log")
    loads, reads, peaks = {}, {}, {}
    for memory in (AMPLE, BUDGET):
        took, loading_peak = finish(replay(history, memory), run.scratch / "log")
        loads[memory] = took.rate(2 * entities, "events/s")
        with serving("serve", file, state, "--memory", memory) as server:
            for user, body in zip(users[:20], bodies, strict=False):
                (answer,) = json.loads(server.call("/v1/features", body))["rows"]
                assert answer["notes_7d"] == wanted.filter(user=user)["note"].to_list()
            reads[memory], _ = hammer(server, "/v1/features", bodies, seconds=run.size(15, 1), clients=8)
            peaks[memory] = max(loading_peak, peak_megabytes(server.process.pid))

    size = sum(path.stat().st_size for path in state.rglob("*") if path.is_file()) / 1e9
    job = f"{entities:,} entities, {size:.1f} GB of state, `--memory {BUDGET}`"
    yield Row(f"{job}: loading", loads[BUDGET], f"`--memory {AMPLE}`", loads[AMPLE], goal=0.5)
    yield Row(f"{job}: random reads", reads[BUDGET], f"`--memory {AMPLE}`", reads[AMPLE], goal=0.5)
    yield Row(f"{job}: peak memory", Figure(peaks[BUDGET], "MB"), goal=parse_size(BUDGET) / 1e6)
