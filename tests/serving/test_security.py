import json
import logging
import socket
from urllib.parse import urlsplit

import pytest

from muntin.errors import MuntinError
from muntin.serving import logs
from muntin.serving.secrets import conceal
from muntin.serving.settings import Settings
from muntin.serving.standalone import Standalone
from tests.serving.hosts import call, hosted
from tests.serving.shop import AT, order

TOKEN = "correct-horse-battery"
PRIVATE = {
    "/v1/features": {"rows": [{"user": "ann", "shop": 1}]},
    "/v1/events/orders": order(5, "cy"),
    "/v1/lookups": b"\x90",
    "/v1/held": None,
    "/v1/topology": None,
    "/v1/catalog": None,
    "/v1/status": None,
    "/metrics": None,
}


def statuses(url, **headers):
    return {call(url + path, body, **headers).status for path, body in PRIVATE.items()}


@pytest.fixture
def configure_logs():
    root, ours = logging.getLogger(), logging.getLogger("muntin")
    handlers, levels = root.handlers[:], (root.level, ours.level)
    root.handlers.clear()
    yield logs.configure
    logging.captureWarnings(False)
    root.handlers[:] = handlers
    root.setLevel(levels[0])
    ours.setLevel(levels[1])


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example", "127.0.0.1.example"])
def test_settings_beyond_loopback_need_a_token(host):
    with pytest.raises(MuntinError, match="set MUNTIN_TOKEN"):
        Settings(host=host)
    assert TOKEN not in repr(Settings(host=host, token=TOKEN))


def test_with_a_token_only_health_and_the_consoles_files_are_open(store):
    with hosted(Standalone(store), token=TOKEN) as url:
        for wrong in ({}, *({"Authorization": each} for each in ("Bearer", f"Bearer {TOKEN}x", "Bearer é", TOKEN))):
            assert statuses(url, **wrong) == {401}
        assert store.get([{"user": "cy"}], ["orders_1h"], AT) == [{"orders_1h": 0}]
        assert statuses(url, Authorization=f"Bearer {TOKEN}", Host="features.example") == {200}
        assert {call(url + path).status for path in ("/healthz", "/readyz", "/", "/openapi.json")} == {200}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
        {"Host": "rebound.example:6066", "Origin": "http://rebound.example:6066", "Sec_Fetch_Site": "same-origin"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Host": "[::1"},
    ],
    ids=str,
)
def test_on_loopback_another_origin_can_neither_read_nor_write(url, store, headers):
    assert statuses(url, **headers) == {403}
    assert store.get([{"user": "cy"}], ["orders_1h"], AT) == [{"orders_1h": 0}]


@pytest.mark.parametrize("host", ["localhost:6066", "127.0.0.1", "[::1]:8080"])
def test_the_servers_own_pages_are_let_in_under_any_name_of_loopback(url, host):
    assert statuses(url, Host=host, Origin=f"http://{host}", Sec_Fetch_Site="same-origin") == {200}


def test_logs_are_quiet_and_never_show_a_secret(store, configure_logs, capsys):
    configure_logs()
    with hosted(Standalone(store), token=TOKEN) as url:
        assert statuses(url, Authorization=f"Bearer {TOKEN}") == {200}
        assert TOKEN not in call(f"{url}/{TOKEN}", Authorization=f"Bearer {TOKEN}").body.decode()
        with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=60) as connection:
            connection.sendall(b"GET / HTTP/1.1\r\nAuthorization Bearer another-secret\r\n\r\n")
            assert b" 400 " in connection.recv(4096)
    assert capsys.readouterr().err == ""


def test_json_logs_are_one_object_a_line_with_secrets_hidden_even_in_tracebacks(configure_logs, capsys):
    configure_logs(as_json=True)
    conceal('pass"word')
    logging.getLogger("library").info("chatter")
    logging.getLogger("muntin.test").error("login as %s failed", 'pass"word', exc_info=ValueError('pass"word'))
    (record,) = map(json.loads, capsys.readouterr().err.splitlines())
    assert (record["level"], record["message"]) == ("error", "login as [hidden] failed\nValueError: [hidden]")
