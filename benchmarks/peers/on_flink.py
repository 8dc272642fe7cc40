"""Flink SQL on RocksDB, keeping the count, sum and maximum of each key and hour, and nothing else."""

import os
import re
import time

import psutil
from protocol import FOLDER, SETTINGS, report

os.environ["JVM_ARGS"] = "-Xms4g -Xmx4g -XX:+UseParallelGC"

from pyflink.common import Configuration
from pyflink.table import EnvironmentSettings, TableEnvironment

OPTIONS = {
    "parallelism.default": os.cpu_count(),
    "pipeline.object-reuse": "true",
    "state.backend.type": "rocksdb",
    "state.backend.rocksdb.localdir": FOLDER / "rocksdb",
    "state.backend.rocksdb.use-bloom-filter": "true",
    "state.backend.rocksdb.compression.per.level": "NO_COMPRESSION;NO_COMPRESSION;LZ4_COMPRESSION",
    "taskmanager.memory.managed.size": "2g",
    "execution.checkpointing.interval": "10s",
    "execution.checkpointing.incremental": "true",
    "execution.checkpointing.dir": (FOLDER / "checkpoints").as_uri(),
    "restart-strategy.type": "none",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "1s",
    "table.exec.mini-batch.size": 100_000,
    "table.optimizer.agg-phase-strategy": "TWO_PHASE",
    "rest.bind-address": "127.0.0.1",
    "jobmanager.bind-host": "127.0.0.1",
    "taskmanager.bind-host": "127.0.0.1",
}
# Only the watched keys' panes leave the job. The test on `n` keeps that filter from being pushed below the state.
PANES = """
    INSERT INTO watched SELECT * FROM (
        SELECT `{key}` AS entity, ts / 3600000 AS pane, COUNT(*) AS n, SUM(amount), MAX(amount)
        FROM payments GROUP BY `{key}`, ts / 3600000
    ) WHERE entity IN ({watched}) OR n < 0
"""
PRINTED = re.compile(r"\+[IU]\[(\w+), (\d+), (\d+), (\S+), (\S+)\]")


def run(source, watched):
    """Run the job to the end of a bounded source, final checkpoint included."""
    configuration = Configuration()
    for name, value in {**OPTIONS, **SETTINGS.get("options", {})}.items():
        configuration.set_string(name, str(value))
    tables = TableEnvironment.create(
        EnvironmentSettings.new_instance().in_streaming_mode().with_configuration(configuration).build()
    )
    options = ", ".join(f"'{name}' = '{value}'" for name, value in {**source, "format": "json"}.items())
    tables.execute_sql(
        f"CREATE TABLE payments (ts BIGINT, `user` STRING, merchant STRING, amount DOUBLE) WITH ({options})"
    )
    tables.execute_sql(
        "CREATE TABLE watched (entity STRING, pane BIGINT, n BIGINT, total DOUBLE, most DOUBLE)"
        " WITH ('connector' = 'print')"
    )
    statements = tables.create_statement_set()
    for key in ("user", "merchant"):
        statements.add_insert_sql(PANES.format(key=key, watched=", ".join(f"'{entity}'" for entity in watched)))
    job = statements.execute().get_job_client()
    began, cpu = time.time(), jvm_cpu()
    job.get_job_execution_result().result()
    return {"wall": time.time() - began, "cpu": jvm_cpu() - cpu}


def jvm_cpu():
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def printed_panes():
    rows = PRINTED.findall((FOLDER / "log").read_text())
    return {f"{entity}/{hour}": [float(value) for value in values] for entity, hour, *values in rows}


jobs = [run(source, SETTINGS["watched"]) for source in SETTINGS["sources"]]
report({"jobs": jobs, "panes": printed_panes()})
