"""A throwaway single-node Apache Kafka on loopback, for `make broker`, the tests and the benchmarks."""

import argparse
import base64
import contextlib
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from scripts import jars
from scripts.local import free_port, is_free, wait_until

PROGRAMS = ("java", "mvn")
ARTIFACTS = ("org.apache.kafka:kafka_2.13:4.4.0", "org.apache.logging.log4j:log4j-slf4j-impl:2.25.5")
QUICK_START = ("-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
ONE_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
    "log.index.size.max.bytes": 1 << 20,
}
# One node has nobody to wait for, so groups form, failures show and the node rejoins itself in seconds.
SHORT_WAITS = {
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
    "log.cleaner.backoff.ms": 1000,
}
LOGGING = {
    "rootLogger": "INFO, out",
    "appender.out.type": "Console",
    "appender.out.name": "out",
    "appender.out.layout.type": "PatternLayout",
    "appender.out.layout.pattern": "%d %p %m%n",
}


class Broker:
    """One Kafka node that keeps its data in `directory`. It can be stopped and started again on the same port.

    `listeners` maps further security protocols ("SSL", "SASL_SSL") to their ports, beside the plain one.
    """

    def __init__(
        self,
        directory: Path,
        port: int | None = None,
        *,
        listeners: Mapping[str, int] | None = None,
        properties: Mapping[str, object] | None = None,
        jvm: Sequence[str] = QUICK_START,
    ) -> None:
        self.directory = directory
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.log = directory / "kafka.log"
        self.process: subprocess.Popen[bytes] | None = None
        self._jvm = jvm
        controller = f"127.0.0.1:{free_port()}"
        ports = {"PLAINTEXT": self.port, **(listeners or {})}
        advertised = ",".join(f"{protocol}://127.0.0.1:{number}" for protocol, number in ports.items())
        self.properties = {
            **ONE_NODE,
            **SHORT_WAITS,
            "log.dirs": directory / "data",
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"{advertised},CONTROLLER://{controller}",
            "advertised.listeners": advertised,
            "listener.security.protocol.map": ",".join(["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in ports)]),
            **(properties or {}),
        }

    def start(self) -> None:
        """Start the node, formatting its storage the first time, and return once it serves."""
        self.directory.mkdir(parents=True, exist_ok=True)
        settings = self._write("server.properties", self.properties)
        logging = f"-Dlog4j2.configurationFile={self._write('log4j2.properties', LOGGING)}"
        java = ["java", *self._jvm, logging, "-cp", f"{jars.resolve(*ARTIFACTS)}/*"]
        with self.log.open("wb") as log:
            if not (self.directory / "data" / "meta.properties").exists():
                cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
                command = [*java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "-c", settings]
                if subprocess.run(command, stdout=log, stderr=log, check=False).returncode:
                    raise self._failure()
            self.process = subprocess.Popen([*java, "kafka.Kafka", settings], stdout=log, stderr=log)
        try:
            wait_until(self._serves, f"Kafka to start (see {self.log})", timeout=300)
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shut down cleanly, keeping the data."""
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        """End the node as a crash would, keeping the data."""
        self._end(signal.SIGKILL)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _end(self, how: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(how)
            self.process.wait()
            self.process = None

    def _serves(self) -> bool:
        if self.process is None or self.process.poll() is not None:
            raise self._failure()
        return b"Kafka Server started" in self.log.read_bytes()

    def _failure(self) -> RuntimeError:
        return RuntimeError(f"Kafka stopped. Its log ends:\n{self.log.read_text(errors='replace')[-3000:]}")

    def _write(self, name: str, properties: Mapping[str, object]) -> str:
        path = self.directory / name
        path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        return str(path)


def main() -> None:
    """Run a broker in the foreground until it is interrupted, then delete its data."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        sys.exit(f"The broker needs Java 17 or later and Maven. Not found: {', '.join(missing)}.")
    if not is_free(port):
        sys.exit(f"Port {port} is in use. Choose another: make broker PORT={port + 1}")
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    print("Starting Apache Kafka (the first run downloads it)...", file=sys.stderr)
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="muntin-broker-") as directory,
        Broker(Path(directory), port) as broker,
    ):
        print(f"Kafka is ready on {broker.address}. Its log is {broker.log}. Ctrl-C stops it and deletes its data.")
        sys.stdout.flush()
        assert broker.process
        sys.exit(f"Kafka stopped with status {broker.process.wait()}.")


if __name__ == "__main__":
    main()
