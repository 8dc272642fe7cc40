"""The compose file's commands as plain processes on loopback, for a machine without Docker. Grafana is left out."""

import argparse
import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from scripts.broker import PROGRAMS, Broker
from scripts.local import free_port, is_free, wait_until

ROOT = Path(__file__).parents[1]


class Running(NamedTuple):
    workers: list[str]
    prometheus: str | None
    processes: dict[str, subprocess.Popen[bytes]]

    def check(self, folder: Path) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                log = (folder / f"{name}.log").read_text(errors="replace")[-3000:]
                raise RuntimeError(f"{name} ended with status {process.returncode}. Its log ends:\n{log}")


@contextlib.contextmanager
def fleet(
    folder: Path, broker: str, token: str, ports: Sequence[int], prometheus_port: int | None
) -> Iterator[Running]:
    """Start a worker on each port, the load generator and Prometheus, and wait until the workers are ready."""
    services = yaml.safe_load((ROOT / "compose/compose.yaml").read_text())["services"]
    (folder / "token").write_text(token)
    workers = [f"http://127.0.0.1:{port}" for port in ports]
    running = Running(workers, f"http://127.0.0.1:{prometheus_port}" if prometheus_port else None, {})
    with contextlib.ExitStack() as stack:

        def start(name: str, command: Sequence[str], environment: Mapping[str, str]) -> None:
            running.processes[name] = stack.enter_context(_process(command, environment, folder / f"{name}.log"))

        def start_service(service: str, name: str, **here: str) -> None:
            program, *arguments = services[service]["command"]
            environment = services[service]["environment"] | {"MUNTIN_BROKER": broker, "MUNTIN_TOKEN": token} | here
            start(name, [str(Path(sys.executable).with_name(program)), *arguments], environment)

        start_service("load", "load", MUNTIN_URL=workers[0])
        for port in ports:
            name = f"worker-{port}"
            start_service(
                "worker", name, MUNTIN_HOST="127.0.0.1", MUNTIN_PORT=str(port), MUNTIN_STATE=str(folder / name)
            )
        if prometheus_port:
            flags = [f"--storage.tsdb.path={folder}/prometheus", f"--web.listen-address=127.0.0.1:{prometheus_port}"]
            start("prometheus", ["prometheus", f"--config.file={_scrape_config(folder, ports)}", *flags], {})

        def ready() -> bool:
            running.check(folder)
            for worker in workers:
                urllib.request.urlopen(f"{worker}/readyz", timeout=10).close()
            return True

        wait_until(ready, "the workers to be ready", timeout=300, ignoring=(OSError,))
        yield running


@contextlib.contextmanager
def _process(command: Sequence[str], environment: Mapping[str, str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=ROOT, env=os.environ | environment, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _scrape_config(folder: Path, ports: Sequence[int]) -> Path:
    """The shipped config, with these workers in place of Docker's DNS. It scrapes often, since a run is short."""
    config = yaml.safe_load((ROOT / "monitoring/prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "1s"
    config["rule_files"] = [str(ROOT / "monitoring" / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
    job["authorization"]["credentials_file"] = str(folder / "token")
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    return folder / "prometheus.yml"


def _port(wanted: int) -> int:
    return wanted if is_free(wanted) else free_port()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    options = parser.parse_args()
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        sys.exit(f"The broker needs Java 17 or later and Maven. Not found: {', '.join(missing)}.")
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    token = os.environ.get("MUNTIN_TOKEN") or secrets.token_hex(24)
    ports = [_port(6066 + index) for index in range(options.workers)]
    print("Starting Kafka and the workers...", file=sys.stderr)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="muntin-fleet-")))
        broker = stack.enter_context(Broker(folder / "kafka"))
        prometheus_port = _port(9090) if shutil.which("prometheus") else None
        running = stack.enter_context(fleet(folder, broker.address, token, ports, prometheus_port))
        print(f"Console     {'  '.join(running.workers)}")
        print(f"Token       in {folder / 'token'}")
        print(f"Prometheus  {running.prometheus or 'not installed'}")
        print(f"Kafka       {broker.address}")
        print(f"Logs        {folder}\nCtrl-C stops everything and deletes its data.", flush=True)
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: running.check(folder), timeout=options.seconds, every=0.5)


if __name__ == "__main__":
    main()
