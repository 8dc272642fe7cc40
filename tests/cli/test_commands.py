import json
import os
import pty
import shlex
import subprocess
import sys
import tomllib
from contextlib import redirect_stderr
from pathlib import Path
from socket import create_connection

import polars as pl
import pytest

from muntin import progress
from muntin.cli import COMMANDS, main
from muntin.cli.init import NEXT_COMMANDS
from muntin.embedded.directory import UNFINISHED
from scripts.local import free_port, wait_until
from tests.support import oracle as o

SIMULATE, REPLAY, GET = (each.removeprefix("muntin ") for each in NEXT_COMMANDS[1:4])
AT = "2025-03-08T12:00:00Z"


@pytest.fixture
def muntin(tmp_path, monkeypatch, capsys):
    """Runs a command in a new starter project. Gives its stdout, or its stderr if it is meant to fail."""

    def run(command, fails=False):
        with pytest.raises(SystemExit) as exit:
            main(shlex.split(command))
        out, err = capsys.readouterr()
        assert bool(exit.value.code) == fails, err
        return err if fails else out

    monkeypatch.chdir(tmp_path)
    run("init .")
    return run


def starter(row, when):
    paid = pl.read_csv("events.csv").filter(status="paid").to_dicts()
    user = o.Group(paid, "user", payments=o.count().over("1h", "7d"), spend=o.sum("amount").over("1d"))
    return user.at(row, when) | o.Group(paid, "merchant", ticket=o.mean("amount").over("7d")).at(row, when)


def test_the_commands_that_init_suggests_work(muntin):
    printed = [muntin(command.removeprefix("muntin ")) for command in NEXT_COMMANDS if " serve " not in command]
    for row in pl.read_csv("training.csv").to_dicts():
        assert row | starter(row, row["ts"]) == row
    looked_up = {name: json.loads(value) for name, value in map(str.split, printed[-1].splitlines())}
    assert looked_up | starter({"user": "u1", "merchant": "books"}, AT) == looked_up
    assert looked_up["payments_1h"] == 3


def test_the_version_is_the_projects(muntin):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert muntin("--version") == f"muntin {project['version']}\n"


def test_init_overwrites_nothing(muntin):
    Path("features.py").unlink()
    Path("events.csv").write_text("mine")
    assert "events.csv" in muntin("init .", fails=True)
    assert (Path("events.csv").read_text(), Path("features.py").exists()) == ("mine", False)


def test_get_gives_the_features_that_the_keys_suffice_for_and_options_come_from_the_environment(muntin, monkeypatch):
    monkeypatch.setenv("MUNTIN_STATE", "kept")
    monkeypatch.setenv("MUNTIN_EVENTS", "payments=events.csv")
    monkeypatch.setenv("MUNTIN_AT", AT)
    assert "Added 123 events to kept" in muntin("replay features.py")
    values = json.loads(muntin("get features.py merchant=books --json"))
    assert values == {"ticket_7d": starter({"merchant": "books"}, AT)["ticket_7d"]}


def test_an_option_on_the_command_line_wins_over_its_rival_in_the_environment(muntin, monkeypatch):
    monkeypatch.setenv("MUNTIN_BROKER", "unused")
    monkeypatch.setenv("MUNTIN_URL", "unused")
    muntin(REPLAY)
    assert json.loads(muntin(f"{GET} --json"))["payments_1h"] == 3
    monkeypatch.setenv("MUNTIN_STATE", "state")
    assert "either --state or --url" in muntin("get features.py user=u1", fails=True)


def test_get_says_when_its_zeros_come_from_reading_old_history_as_of_now(muntin, capsys):
    muntin(REPLAY)
    with pytest.raises(SystemExit):
        main(["get", "features.py", "user=u1", "--state", "state", "--features", "payments_7d"])
    out, err = capsys.readouterr()
    assert out.split() == ["payments_7d", "0"]
    assert "the newest event is from 2025-03-08T11:44:00Z; --at" in err


def test_simulate_says_when_a_history_has_no_events(muntin, caplog):
    Path("events.csv").write_text("ts,user,merchant,device,amount,status\n")
    muntin(SIMULATE)
    assert caplog.messages == ["the history of 'payments' has no events"]


def test_plan_says_that_an_unfinished_store_needs_a_replay(muntin):
    muntin(REPLAY)
    assert "no replay is needed" in muntin("plan features.py --state state")
    Path("state", UNFINISHED).touch()
    assert "payments_1h" in muntin("plan features.py --state state").partition("Stored state")[2]


def test_outputs_may_be_in_the_home_folder(muntin, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    muntin(f"{SIMULATE} --out=~/training.csv --rejects=~/bad.jsonl")
    assert sorted(path.name for path in (tmp_path / "home").iterdir()) == ["bad.jsonl", "training.csv"]


def test_get_asks_the_server_that_init_suggests(muntin):
    muntin(REPLAY)
    local, port = muntin(GET), free_port()
    server = subprocess.Popen([sys.executable, "-m", *shlex.split(NEXT_COMMANDS[-1]), "--port", str(port)])
    try:
        url = f"http://127.0.0.1:{port}"
        wait_until(lambda: create_connection(("127.0.0.1", port)).close() is None, "the server", ignoring=(OSError,))
        assert muntin(GET.replace("--state state", f"--url {url}")) == local
        assert "in use" in muntin(GET, fails=True)
    finally:
        server.kill()
        server.wait()


def test_an_erased_user_is_not_exported(muntin):
    muntin(REPLAY)
    muntin("erase features.py user=u2 --state state")
    muntin(f"export features.py --state state --out users.parquet --features payments_7d --at {AT}")
    users = ["u1", "u3", "u4", "u5"]
    assert sorted(pl.read_parquet("users.parquet").rows()) == [
        (it, starter({"user": it}, AT)["payments_7d"]) for it in users
    ]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{SIMULATE} --out queries.csv", "part of the input queries.csv"),
        (f"{SIMULATE} --out events.csv", "part of the input events.csv"),
        (f"{SIMULATE} --out training.xlsx", ".parquet"),
        (f"{SIMULATE} --rejects queries.csv", "queries.csv"),
        (f"{SIMULATE} --events events.csv", "NAME=PATH"),
        (f"{SIMULATE} --events payments=absent.csv", "absent.csv"),
        (f"{SIMULATE} --since yesterday", "yesterday"),
        (f"{SIMULATE} --since 2030-01-01", "leave out every event: those of 'payments' are from 2025-03-01"),
        (f"{SIMULATE} --events payments=", "names no file"),
        (f"{REPLAY} --state events.csv", "events.csv"),
        (f"{REPLAY} --until 2020-01-01", "leave out every event"),
        ("erase features.py user=u1 user=u2 --state state", "user is given twice"),
        (GET, "there is no store in state"),
        (f"{GET} usr=u1", "did you mean 'user'"),
        ("get features.py user=u1", "either --state or --url"),
        ("get absent.py user=u1 --state state", "absent.py"),
    ],
)
def test_a_mistake_is_one_message_and_changes_no_file(muntin, command, message):
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    [line] = muntin(command, fails=True).splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_help_lists_every_command_without_importing_anything_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "muntin", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"polars", "numpy", "numba", "faust", "aiohttp", "sqlglot", "confluent_kafka"}
    assert set(COMMANDS) <= set(done.stdout.split())


def test_long_work_shows_lines_in_a_log_and_quick_work_nothing(monkeypatch, capsys):
    for seconds in (3600, 0):
        monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", seconds)
        with progress.Task("Reading", "events", 5000) as task:
            task.advance(1500)
    assert capsys.readouterr() == ("", "Reading: 1,500 of 5,000 events\n")


def test_long_work_shows_a_bar_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    monkeypatch.setattr(progress, "SECONDS_BEFORE_BAR", 0)
    screen, terminal = pty.openpty()
    with os.fdopen(terminal, "w", encoding="utf-8") as stderr, redirect_stderr(stderr):
        with progress.Task("Reading [raw]", "events", 4) as task:
            task.advance(2)
        print("end", file=stderr, flush=True)
        shown = b""
        while b"end" not in shown:
            shown += os.read(screen, 65536)
    os.close(screen)
    assert "Reading [raw]: 2 of 4 events" in shown.decode()
    assert "━" in shown.decode()
