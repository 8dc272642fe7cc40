import json
import math
import os
import re
import subprocess
import sys
import urllib.parse
import urllib.request

import pytest
import yaml

import muntin as mt
from compose.fleet import ROOT, fleet
from scripts.local import free_port, wait_until
from tests.support.programs import require

TOKEN = "a-token-for-this-test"
MONITORING = ROOT / "monitoring"


def dashboard_queries():
    boards = [json.loads(path.read_text()) for path in sorted(MONITORING.glob("grafana/dashboards/*.json"))]
    assert [board["uid"] for board in boards] == ["muntin-fleet", "muntin-replay", "muntin-serving"]
    panels = [panel for board in boards for panel in board["panels"]]
    provisioned = yaml.safe_load((MONITORING / "grafana/provisioning/datasources/prometheus.yml").read_text())
    assert {panel["datasource"]["uid"] for panel in panels} == {provisioned["datasources"][0]["uid"]}
    return {target["expr"].replace("$__rate_interval", "10m") for panel in panels for target in panel["targets"]}


def alert_rules():
    return yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]


def test_every_alert_fires_when_it_should_and_only_then():
    result = subprocess.run([require("promtool"), "test", "rules", MONITORING / "alerts.test.yml"], capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr
    tests = yaml.safe_load((MONITORING / "alerts.test.yml").read_text())["tests"]
    fired = {case["alertname"] for test in tests for case in test["alert_rule_test"] if case["exp_alerts"]}
    assert fired == {rule["alert"] for rule in alert_rules()}


def test_the_scrape_config_is_valid():
    command = [require("promtool"), "check", "config", "--syntax-only", MONITORING / "prometheus.yml"]
    result = subprocess.run(command, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_compose_file_is_valid_needs_a_token_and_publishes_only_on_loopback():
    command = [require("docker-compose"), "--file", ROOT / "compose/compose.yaml", "config", "--format", "json"]
    assert "set MUNTIN_TOKEN" in subprocess.run(command, capture_output=True, text=True).stderr
    output = subprocess.check_output(command, env=os.environ | {"MUNTIN_TOKEN": TOKEN})
    services = json.loads(output)["services"]
    assert services.keys() == {"kafka", "worker", "load", "prometheus", "grafana"}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    mounts = [volume for service in services.values() for volume in service.get("volumes", [])]
    assert all((ROOT / mount["source"]).is_dir() for mount in mounts if mount["type"] == "bind")


def test_the_image_copies_files_that_exist_and_does_not_run_as_root():
    instructions = [line.split() for line in (ROOT / "compose/Dockerfile").read_text().splitlines() if line]
    copied = [name for word, *names in instructions if word == "COPY" for name in names[:-1]]
    assert [name for name in copied if not (ROOT / name).exists()] == []
    assert [rest for word, *rest in instructions if word == "USER"] == [["10001"]]


def test_prometheus_has_data_for_every_dashboard_query_and_alert_from_the_composed_fleet(broker, tmp_path):
    require("prometheus")
    with fleet(tmp_path, broker, TOKEN, [free_port(), free_port()], free_port()) as running:

        def values(query):
            running.check(tmp_path)
            address = f"{running.prometheus}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
            with urllib.request.urlopen(address, timeout=60) as response:
                found = [float(each["value"][1]) for each in json.load(response)["data"]["result"]]
            return [value for value in found if math.isfinite(value)]

        wait_until(lambda: values("sum(up)") == [2], "both workers to be scraped", ignoring=(OSError,))
        simulate_on_the_fleet(broker, tmp_path)
        with mt.Client(running.workers[1], token=TOKEN, timeout=120) as client:
            wait_until(lambda: client.get([{"user": "u1"}], ["payments_1h"])[0]["payments_1h"], "the load's events")

        waiting = dashboard_queries() | set(re.findall(r"muntin_\w+", " ".join(rule["expr"] for rule in alert_rules())))
        for counted in ("events", "filtered_events", "served_values", "replayed_events", "replayed_queries"):
            waiting.add(f"sum(muntin_{counted}_total) > 0")
        try:
            wait_until(lambda: not waiting.difference_update(list(filter(values, waiting))) and not waiting, every=0.5)
        except TimeoutError:
            pytest.fail(f"no data for {waiting}")
    assert all(TOKEN not in log.read_text() for log in tmp_path.glob("*.log"))


def simulate_on_the_fleet(broker, folder):
    (folder / "events.csv").write_text("ts,user,merchant,amount,status\n1700000000000,u1,m1,5.0,paid\n")
    (folder / "queries.csv").write_text("ts,user,merchant\n1700000001000,u1,m1\n")
    arguments = ["--events", "payments=events.csv", "--queries", "queries.csv", "--out", "out.csv", "--broker", broker]
    command = [sys.executable, "-m", "muntin", "simulate", ROOT / "compose/features.py", *arguments]
    subprocess.run(command, cwd=folder, check=True, timeout=300)
