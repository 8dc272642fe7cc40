import contextlib
import json
import os
import signal
import socket
import subprocess
import sys

import pytest

import muntin as mt
from muntin.cli import main
from tests.serving import shop


@contextlib.contextmanager
def serving(state, *options):
    """Run `muntin serve` on a free port, which its one line of log gives."""
    command = [sys.executable, "-m", "muntin", "serve", shop.__file__, "--state", state, "--port", "0", *options]
    environment = os.environ | {"MUNTIN_JSON_LOGS": "true"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process, json.loads(process.stderr.readline())["message"].split()[-1]
        finally:
            process.kill()


def test_answered_events_survive_a_kill_and_sigterm_ends_cleanly_with_the_log_written(tmp_path):
    with serving(tmp_path / "state") as (_, url), mt.Client(url, timeout=600) as client:
        assert url.startswith("http://127.0.0.1:")
        assert client.ingest("orders", shop.EVENTS) == len(shop.EVENTS)

    log = tmp_path / "served.jsonl"
    with serving(tmp_path / "state", "--served-log", log, "--served-sample", "1") as (process, url):
        with mt.Client(url, timeout=600) as client:
            assert client.get([{"user": "ann", "shop": 1}], at=shop.AT) == [shop.ANN]
            process.send_signal(signal.SIGTERM)
            assert process.wait(120) == 0
        assert process.stderr.read() == ""
    assert json.loads(log.read_text().splitlines()[0])["values"]["spend_1h"] == 30.0


def test_a_port_in_use_is_one_clear_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        command = [sys.executable, "-m", "muntin", "serve", shop.__file__, "--state", tmp_path, "--port", port]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert (result.returncode, result.stderr) == (1, f"error: port {port} is in use: choose another with --port\n")


def test_serving_beyond_loopback_without_a_token_is_refused_before_anything_is_opened(tmp_path, capsys):
    with pytest.raises(SystemExit) as ended:
        main(["serve", str(tmp_path / "absent.py"), "--state", str(tmp_path / "state"), "--host", "0.0.0.0"])
    assert ended.value.code == 1
    assert "set MUNTIN_TOKEN" in capsys.readouterr().err
    assert not (tmp_path / "state").exists()
