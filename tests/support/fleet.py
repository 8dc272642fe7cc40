"""Real `muntin worker` processes on a real broker."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from muntin.errors import UnavailableError
from muntin.planner import load
from muntin.serving.client import Client
from scripts.local import free_port, wait_until
from tests.support import kafka

ROOT = Path(__file__).parents[2]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Worker:
    def __init__(self, command, port, state, log, environment):
        self.url, self.port, self.state, self._log = f"http://127.0.0.1:{port}", port, state, log
        self._token = environment.get("MUNTIN_TOKEN")
        with log.open("wb") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, env=environment, cwd=ROOT)

    @property
    def alive(self):
        return self.process.poll() is None

    def log(self):
        return self._log.read_text(errors="replace")

    def call(self, path, body=None, timeout=60, authorized=True):
        """One request, never repeated: its status and its text. A dict is sent as JSON."""
        data = json.dumps(body, default=str).encode() if isinstance(body, dict) else body
        headers = {"Authorization": f"Bearer {self._token}"} if self._token and authorized else {}
        try:
            with _DIRECT.open(urllib.request.Request(self.url + path, data, headers), timeout=timeout) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def metric(self, name):
        """The samples of one metric, as a list of values."""
        families = text_string_to_metric_families(self.call("/metrics")[1])
        return [sample.value for family in families for sample in family.samples if sample.name == name]

    def until(self, check, what, timeout=180, **pace):
        """Poll `check`, and fail at once, with the log, if the worker exits meanwhile."""

        def checked():
            assert self.alive, f"The worker exited with {self.process.returncode}:\n{self.log()}"
            return check()

        try:
            return wait_until(checked, what, timeout=timeout, ignoring=(OSError, UnavailableError), **pace)
        except TimeoutError as error:
            raise TimeoutError(f"{error} ({error.__cause__!r}) The log:\n{self.log()}") from error

    def ready(self):
        self.until(lambda: self.call("/readyz")[0] == 200, "the worker to be ready")
        return self

    def wait(self):
        """Its exit status, once it ends by itself."""
        try:
            return self.process.wait(180)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"The worker did not exit. The log:\n{self.log()}") from None

    def stop(self):
        self.process.terminate()
        assert self.wait() == 0, self.log()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Fleet:
    """`declaration` is the text of a features file. `{name}` in it becomes a name that no other test uses."""

    def __init__(self, broker, directory, declaration, *, partitions=2, session_timeout=2, environment=None):
        self.broker, self.directory, self.name = broker, Path(directory), kafka.unique("fleet")
        self.partitions, self.session_timeout, self.workers = partitions, session_timeout, []
        self.environment = dict(environment or {})
        self.file = self.declare(declaration)
        self.pipeline = load(self.file)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()

    @property
    def running(self):
        return [worker for worker in self.workers if worker.alive]

    def declare(self, declaration):
        """Write another declaration of the same pipeline, and give its path."""
        path = self.directory / f"{kafka.unique('features')}.py"
        path.write_text(declaration.replace("{name}", self.name))
        return path

    def topic(self, source):
        """Declare sources with `topic="{name}-<source>"`."""
        return f"{self.name}-{source}"

    def create_topic(self, source, partitions=2, config=None):
        return kafka.create_topic(self.broker, self.topic(source), partitions, config)

    def send(self, source, values, **options):
        kafka.produce(self.broker, self.topic(source), values, **options)

    def start(self, *arguments, file=None, state=None, port=None, program=("-m", "muntin"), environment=None):
        """Start a worker, without waiting for it. `program` may be a wrapper round the command."""
        number, port = len(self.workers), port or free_port()
        state = state or self.directory / f"state-{number}"
        command = [sys.executable, *program, "worker", file or self.file, "--broker", self.broker, "--state", state]
        command += ["--port", port, "--session-timeout", self.session_timeout]
        command += ["--partitions", self.partitions] if self.partitions else []
        variables = {name: value for name, value in os.environ.items() if not name.startswith("MUNTIN_")}
        variables |= self.environment | (environment or {})
        log = self.directory / f"worker-{number}.log"
        self.workers.append(Worker([str(word) for word in (*command, *arguments)], port, state, log, variables))
        return self.workers[-1]

    def get(self, rows, features=None, at=None, worker=None, fresh=True):
        """Rows of features. If `fresh`, from an answer whose `lag_seconds` says that it has all that was sent."""
        worker, since = worker or self.running[0], time.time()

        def answer():
            asked = time.time()
            with Client(worker.url, token=self.environment.get("MUNTIN_TOKEN"), timeout=5) as client:
                found = client.get(rows, features=features, at=at)
            return [found] if not fresh or asked - found.lag_seconds > since else None

        return list(worker.until(answer, "a fresh answer")[0])

    def settle(self, *workers, **pace):
        """Wait until these workers, or all, are ready and have applied all that was sent."""
        since = time.time()
        for worker in workers or self.running:
            worker.ready().until(
                lambda worker=worker: time.time() - max(worker.metric("muntin_lag_seconds"), default=0) > since,
                "the worker to catch up",
                **pace,
            )

    def balanced(self):
        """Wait until every running worker has a share of the partitions, and is ready."""

        def shared():
            held = [worker.metric("muntin_partition_ready") for worker in self.running]
            return all(held) and sum(map(len, held)) == sum(map(sum, held)) == self.partitions

        self.running[0].until(shared, "the partitions to be shared out")
