import asyncio
import gzip
import json
import re
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from urllib.parse import urlsplit

import pytest
from openapi_schema_validator import validate as validate_value
from openapi_spec_validator import validate

import muntin as mt
from muntin.serving import wire
from muntin.serving.http import application
from muntin.serving.settings import Settings
from muntin.serving.standalone import Standalone
from scripts.local import wait_until
from tests.serving.hosts import call, hosted, metric
from tests.serving.shop import ANN, AT, order
from tests.support.programs import require

ASK = {"rows": [{"user": "ann", "shop": 1}], "at": AT.isoformat()}


def orders_of(url, user):
    asked = {"rows": [{"user": user}], "features": ["orders_1h"], "at": AT.isoformat()}
    return call(f"{url}/v1/features", asked).json["rows"][0]["orders_1h"]


def lines(*events):
    return "\n".join(map(json.dumps, events)).encode()


def test_features_come_as_json_with_the_lag(url):
    response = call(f"{url}/v1/features", ASK)
    as_json = {
        "by_shop_1h": {"1": 1, "2": 3},
        "by_gift_1h": {"true": 1, "false": 3},
        "latest_1h": {"due": "2025-03-04T00:00:00Z", "note": "é"},
    }
    assert response.json == {"rows": [ANN | as_json], "lag_seconds": 0}
    assert response.headers["Content-Type"] == "application/json"


def test_rows_keep_their_order_with_unknown_null_and_converted_keys(url):
    rows = [{"user": "bob", "shop": "1"}, {"user": "nobody", "shop": 9}, {"user": None, "shop": 1}]
    assert call(f"{url}/v1/features", ASK | {"rows": rows, "features": ["spend_1h", "ticket_1h"]}).json["rows"] == [
        {"spend_1h": 30.0, "ticket_1h": 20.0},
        {"spend_1h": 0.0, "ticket_1h": None},
        {"spend_1h": None, "ticket_1h": 20.0},
    ]


@pytest.mark.parametrize(
    ("body", "kind", "said"),
    [
        (b"", "input", '{"rows"'),
        (b"user=ann", "input", '{"rows"'),
        (b'{"rows": [{"user": "\xff"}]}', "input", '{"rows"'),
        (b'{"rows": [{"user": ' + b"[" * 100_000, "input", '{"rows"'),
        ({"user": "ann"}, "input", "unknown field `user`"),
        ({"rows": {"user": "ann"}}, "input", "$.rows"),
        (ASK | {"features": "spend_1h"}, "input", "$.features"),
        (ASK | {"features": ["spend_1hr"]}, "input", "did you mean 'spend_1h'"),
        (ASK | {"rows": [{"user": "ann"}]}, "input", "lacks 'shop'"),
        (ASK | {"rows": [{"user": "ann", "shop": "one"}]}, "input", "'shop'"),
        (ASK | {"rows": [{"user": "ann", "shop": 2**70}]}, "input", "'shop'"),
        (ASK | {"rows": [{"user": {"a": 1}, "shop": 1}]}, "input", "'user'"),
        (ASK | {"at": "yesterday"}, "input", "ISO 8601"),
        (ASK | {"at": 1740830400}, "input", "ISO 8601"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_read_is_a_400_that_says_why(url, body, kind, said):
    response = call(f"{url}/v1/features", body)
    assert (response.status, response.json["kind"]) == (400, kind)
    assert said in response.json["error"]


def test_posted_events_are_counted_and_readable_at_once(url):
    before = metric(url, "muntin_events_total", source="orders")
    assert call(f"{url}/v1/events/orders", lines(order(5, "cy"), order(4, "cy")) + b"\n\n").json == {"events": 2}
    assert orders_of(url, "cy") == 2
    assert metric(url, "muntin_events_total", source="orders") == before + 2


def test_one_bad_line_is_named_and_nothing_is_taken(url):
    response = call(f"{url}/v1/events/orders", lines(order(5, "cy"), order(4, "cy", amount="ten"), order(3, "cy")))
    assert response.status == 400
    assert re.search("line 2.*amount", response.json["error"])
    assert orders_of(url, "cy") == 0


def test_wrong_sources_paths_and_methods_get_json_that_helps(url):
    source = call(f"{url}/v1/events/order", b"{}")
    assert (source.status, source.json["error"]) == (404, "there is no source 'order': did you mean 'orders'?")
    assert call(f"{url}/v1/feature").json["kind"] == "not_found"
    method = call(f"{url}/v1/features")
    assert (method.status, method.json["error"]) == (405, "/v1/features takes POST, not GET")


def test_plain_curl_works_without_any_header(url, tmp_path):
    def curl(path, *arguments):
        command = [require("curl"), "--silent", "--noproxy", "*", url + path, *arguments]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    events = tmp_path / "events.jsonl"
    events.write_bytes(lines(*(order(5, "cy", note="x" * 1000) for _ in range(1100))))  # curl asks before it sends 1 MB
    assert "--data-binary" in curl("/v1/events/orders", "-d", f"@{events}")["error"]
    assert curl("/v1/events/orders", "--data-binary", f"@{events}") == {"events": 1100}
    assert curl("/v1/events/orders", "-d", json.dumps(order(4, "cy"))) == {"events": 1}
    asked = json.dumps({"rows": [{"user": "cy"}], "features": ["orders_1h"], "at": AT.isoformat()})
    assert curl("/v1/features", "-d", asked)["rows"] == [{"orders_1h": 1101}]


@pytest.mark.parametrize(
    ("path", "limit"), [("/v1/features", wire.MAX_READ_BYTES), ("/v1/events/orders", wire.MAX_EVENTS_BYTES)]
)
def test_a_body_past_the_limit_is_refused_before_any_of_it_is_sent(url, path, limit):
    address = urlsplit(url)
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {limit + 1}\r\n\r\n".encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_the_limit_holds_for_chunked_and_compressed_bodies_and_not_a_byte_sooner(url):
    full = json.dumps(ASK).encode().ljust(wire.MAX_READ_BYTES)
    assert call(f"{url}/v1/features", iter([full])).status == 200
    assert call(f"{url}/v1/features", gzip.compress(full), Content_Encoding="gzip").status == 200
    assert call(f"{url}/v1/features", iter([full, b" "])).status == 413
    assert call(f"{url}/v1/features", gzip.compress(full + b" "), Content_Encoding="gzip").status == 413


def test_the_most_rows_are_answered_and_one_more_is_a_413(url):
    asked = ASK | {"features": ["spend_1h"], "rows": [{"user": "ann"}] * wire.MAX_ROWS}
    assert call(f"{url}/v1/features", asked).json["rows"] == [{"spend_1h": 30.0}] * wire.MAX_ROWS
    response = call(f"{url}/v1/features", asked | {"rows": [{"user": "ann"}] * (wire.MAX_ROWS + 1)})
    assert (response.status, response.json["kind"]) == (413, "too_large")


def test_reads_large_and_small_do_not_wait_behind_ingest(store):
    released, arrived = threading.Event(), []

    class Stalled(Standalone):
        async def ingest(self, source, body):
            arrived.append(body)
            await asyncio.to_thread(released.wait)
            return await super().ingest(source, body)

    with hosted(Stalled(store)) as url, ThreadPoolExecutor(40) as pool:
        try:
            posts = [pool.submit(call, f"{url}/v1/events/orders", order(5, "cy")) for _ in range(40)]
            wait_until(lambda: len(arrived) == 40, "more posts than asyncio has threads")
            for count in (1, 1000):
                asked = ASK | {"features": ["spend_1h"], "rows": [{"user": "ann"}] * count}
                assert call(f"{url}/v1/features", asked).json["rows"] == [{"spend_1h": 30.0}] * count
        finally:
            released.set()
        assert {post.result().status for post in posts} == {200}
        assert orders_of(url, "cy") == 40


def test_metrics_count_nulls_overflows_and_errors_under_bounded_labels(url):
    overflows = metric(url, "muntin_sketch_overflows_total", feature="seen_1h")
    refused = metric(url, "muntin_request_seconds_count", route="features", status="400")
    call(f"{url}/v1/events/orders", lines(*(order(5, "cy", shop=shop) for shop in range(100, 200))))
    call(f"{url}/v1/features", ASK | {"rows": [{"user": "cy", "shop": 1}, {"user": "nobody", "shop": 9}]})
    call(f"{url}/v1/features", b"?")
    call(f"{url}/made-up-path")
    assert metric(url, "muntin_served_values_total", feature="ticket_1h") == 2
    assert metric(url, "muntin_null_values_total", feature="ticket_1h") == 1
    assert metric(url, "muntin_sketch_overflows_total", feature="seen_1h") == overflows + 1
    assert metric(url, "muntin_request_seconds_count", route="features", status="400") == refused + 1
    assert metric(url, "muntin_state_bytes", partition="0") > 0
    text = call(f"{url}/metrics").body.decode()
    assert "made-up" not in text
    assert all(line.startswith(("#", "muntin_")) for line in text.splitlines())


def test_the_openapi_description_is_valid_and_matches_the_routes_and_their_answers(url, store):
    description = call(f"{url}/openapi.json").json
    validate(description)
    named = [each for each in application(Standalone(store), Settings()).router.resources() if each.name]
    assert {each.canonical for each in named} - {"/v1/lookups", "/v1/held"} == description["paths"].keys()
    bodies = {"/v1/features": ASK, "/v1/events/{source}": lines(order(1))}
    for path, methods in description["paths"].items():
        ((_, operation),) = methods.items()
        response = call(url + path.format(source="orders"), bodies.get(path))
        described = operation["responses"][str(response.status)]["content"][response.headers.get_content_type()]
        answer = response.body.decode() if path == "/metrics" else response.json
        validate_value(answer, described["schema"] | {"components": description["components"]})
    schemas = description["components"]["schemas"]
    assert set(schemas["Failure"]["properties"]["kind"]["enum"]) == {*wire.ERRORS, "method"}
    assert schemas["Read"]["properties"]["rows"]["maxItems"] == wire.MAX_ROWS


def test_a_time_without_a_zone_is_read_like_the_sources_own(tmp_path):
    visits = mt.Source("visits", schema={"user": str}, time="ts", tz="Asia/Shanghai")
    pipeline = mt.Pipeline("visits", [visits.by("user").aggregate(visits=mt.count().over("1h"))])
    with mt.open(pipeline, tmp_path / "state") as store, hosted(Standalone(store)) as url:
        call(f"{url}/v1/events/visits", {"user": "ann", "ts": "2024-01-01 10:00"})
        asked = {"rows": [{"user": "ann"}], "at": "2024-01-01 10:01"}
        assert call(f"{url}/v1/features", asked).json["rows"] == [{"visits_1h": 1}]


def test_reads_and_readiness_wait_until_the_kernels_are_loaded_and_health_and_refusals_do_not(store, monkeypatch):
    loaded = threading.Event()
    monkeypatch.setattr("muntin.serving.http.warm_up", lambda plan: loaded.wait(60))
    with hosted(Standalone(store)) as url, ThreadPoolExecutor(2) as pool:
        early = [pool.submit(call, f"{url}/v1/features", ASK), pool.submit(call, f"{url}/readyz")]
        assert call(f"{url}/healthz").status == 200
        assert call(f"{url}/v1/features", b" " * (wire.MAX_READ_BYTES + 1)).status == 413
        assert not wait(early, 0.3).done
        loaded.set()
        assert [each.result().status for each in early] == [200, 200]
