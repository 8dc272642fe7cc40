"""Serving over HTTP, beside Feast's feature server on Redis."""

import contextlib
import json
import os
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path

import polars as pl

import muntin as mt
from benchmarks.support import payments, peers
from benchmarks.support.processes import declaration, running
from benchmarks.support.rows import Figure, Row, Run
from benchmarks.support.servers import Server, hammer, serving
from benchmarks.support.stores import load
from scripts.local import free_port, wait_until

KEYS = ("user", "merchant", "device")
KINDS = ("count", "sum", "min", "max", "mean")
HOURS = (1, 3, 6, 12, 24, 72, 168)
FEATURES = [(key, kind, hours) for hours in reversed(HOURS) for kind in KINDS for key in KEYS][:100]
CLIENTS = 8
FEAST_ENVIRONMENT = {**peers.NO_TELEMETRY, "PYTHONOPTIMIZE": "1"}  # which turns off its run-time type checks


def pipeline() -> mt.Pipeline:
    source, groups = payments.source(), {key: {} for key in KEYS}
    for key, kind, hours in FEATURES:
        groups[key].setdefault(kind, []).append(f"{hours}h")
    return mt.Pipeline(
        "serving",
        [
            source.by(key).aggregate(
                **{f"{key}_{kind}": getattr(mt, kind)("amount").over(*w) for kind, w in own.items()}
            )
            for key, own in groups.items()
        ],
    )


def measure(run: Run) -> Iterator[Row]:
    if not shutil.which("redis-server"):
        raise SystemExit("This benchmark needs redis-server on PATH.")
    frame = payments.events(run.size(1_000_000, 10_000))
    asked = frame.select(KEYS).sample(run.size(5000, 100), seed=0)
    rows, at = asked.to_dicts(), payments.just_after(frame).isoformat()

    def timed(server: Server, route: str, bodies: list[bytes]) -> tuple[Figure, Figure]:
        """The best of some rounds, since in any one the connections may all go to one of Feast's workers."""
        hammer(server, route, bodies, run.size(4, 1), CLIENTS)
        rounds = [hammer(server, route, bodies, run.size(5, 1), CLIENTS) for _ in range(run.size(4, 1))]
        return max(rounds, key=lambda figures: figures[0].value)

    load(pipeline(), run.scratch / "state", frame)
    bodies = [json.dumps({"rows": [row], "at": at}).encode() for row in rows]
    with serving("serve", declaration(run.scratch / "features.py", pipeline), run.scratch / "state") as server:
        answers = [json.loads(server.call("/v1/features", body))["rows"][0] for body in bodies[:100]]
        ours = timed(server, "/v1/features", bodies)

    entities = [{key: [value] for key, value in row.items()} for row in rows]
    # Naming the features is several times quicker than naming a feature service, which Feast parses for each request.
    names = [f"{key}:{key}_{kind}_{hours}h" for key, kind, hours in FEATURES]
    bodies = [json.dumps({"features": names, "entities": each}).encode() for each in entities]
    with feast(run.scratch, frame, asked) as server:
        for body, answer in zip(bodies, answers, strict=False):
            reply = json.loads(server.call("/get-online-features", body))
            found = dict(zip(reply["metadata"]["feature_names"], reply["results"], strict=True))
            assert len(answer) == len(FEATURES)
            for name, value in answer.items():
                payments.check_value(value, found[name]["values"][0], name)
        theirs = timed(server, "/get-online-features", bodies)

    job, peer = "Serving 100 features over 3 entities", "Feast's feature server on Redis"
    yield Row(job, ours[0], peer, theirs[0], goal=2)
    yield Row(f"{job}: p99 with {CLIENTS} clients", ours[1], peer, theirs[1], goal=1)
    cpu = ours[0].cpu / (ours[0].value * ours[0].wall)
    yield Row("The server's CPU time for a request", Figure(cpu * 1e6, "µs"), detail=True)
    yield Row("Estimate: cores for a million such requests a second", Figure(cpu * 1e6, "cores"), detail=True)


def finished_values(frame: pl.DataFrame, key: str) -> pl.DataFrame:
    """Feast computes nothing, so it is given each entity's values, worked out by Polars."""
    age = frame["ts"].max() + 1 - pl.col("ts")
    features = {
        f"{key}_{kind}_{hours}h": getattr(pl.col("amount").filter(age <= hours * payments.HOUR_MS), kind)()
        for owner, kind, hours in FEATURES
        if owner == key
    }
    return frame.group_by(key).agg(**features)


@contextlib.contextmanager
def feast(scratch: Path, frame: pl.DataFrame, asked: pl.DataFrame) -> Iterator[Server]:
    """Redis, holding only the entities that are asked about, behind a Feast worker for each core."""
    tables = {key: scratch / f"{key}.parquet" for key in KEYS}
    for key, path in tables.items():
        finished_values(frame, key).join(asked, on=key, how="semi").write_parquet(path)
    redis_port, port, repository = free_port(), free_port(), scratch / "feast"
    redis = ["redis-server", "--bind", "127.0.0.1", "--port", redis_port, "--save", "", "--dir", scratch]
    serve = [
        peers.environment("feast") / "feast",
        "--chdir",
        repository,
        "serve",
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    tuning = ["--workers", os.cpu_count(), "--no-access-log", "--max-requests", 0, "--max-requests-jitter", 0]
    with running(redis, scratch / "redis.log"):
        wait_until(lambda: socket.create_connection(("127.0.0.1", redis_port)), "Redis", ignoring=(OSError,)).close()
        with peers.started("feast", repository, {"redis": f"127.0.0.1:{redis_port}", "tables": tables}) as loader:
            loader.report()
        with running(
            [*serve, *tuning, "--registry_ttl_sec", 3600], scratch / "feast.log", FEAST_ENVIRONMENT
        ) as process:
            server = Server(process, port)
            server.await_ready("/health")
            yield server
