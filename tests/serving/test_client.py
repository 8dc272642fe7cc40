import asyncio
import contextlib
import random
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pytest

import muntin as mt
from muntin.errors import InputError, MuntinError, UnavailableError
from muntin.serving import wire
from muntin.serving.client.placement import partition_of
from muntin.serving.standalone import Standalone
from muntin.state.keys import Keys
from scripts.local import free_port, wait_until
from tests.serving.hosts import forwarded, hosted, metric
from tests.serving.shop import ANN, AT, order

CROWD = [{"user": f"u{n}"} for n in range(100)]
SPENT = [{"spend_1h": float(n)} for n in range(100)]


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    """Make a client of either kind, whose calls a test need not await."""
    with contextlib.ExitStack() as stack:

        def blocking(url, **options):
            return stack.enter_context(mt.Client(url, **{"timeout": 600} | options))

        def awaited(url, **options):
            run, client = stack.enter_context(asyncio.Runner()).run, mt.AsyncClient(url, **{"timeout": 600} | options)
            stack.callback(lambda: run(client.close()))
            return SimpleNamespace(
                get=lambda *arguments: run(client.get(*arguments)),
                ingest=lambda *arguments: run(client.ingest(*arguments)),
            )

        yield blocking if request.param == "blocking" else awaited


def test_the_client_gives_the_same_python_values_as_the_store(connect, url, store):
    rows = [{"user": "ann", "shop": 1}, {"user": "nobody", "shop": None}]
    served = connect(url).get(rows, None, AT)
    assert served[0] == ANN
    assert served == store.get(rows, at=AT)
    assert served.lag_seconds == 0


def test_numpy_and_pandas_values_and_naive_times_can_be_sent(connect, url):
    client, row = connect(url), {"user": np.str_("ann"), "shop": np.int64(1)}
    for at in (pd.Timestamp(AT), datetime(2025, 3, 1, 12), "2025-03-01T13:00:00+01:00"):
        assert client.get([row], ["ratio"], at) == [{"ratio": 1.5}]
    assert client.get([], None, AT) == []


def test_events_can_be_sent_as_dicts_or_json_lines(connect, url):
    client = connect(url)
    assert client.ingest("orders", [order(5, "cy") | {"ts": AT.replace(hour=11, minute=59)}, order(4, "cy")]) == 2
    assert client.ingest("orders", wire.to_json(order(3, "cy"))) == 1
    assert client.get([{"user": "cy"}], ["orders_1h"], AT) == [{"orders_1h": 3}]


@pytest.mark.parametrize("table", [pl.DataFrame, pd.DataFrame, pa.Table.from_pylist])
def test_events_and_rows_can_be_tables(connect, url, table):
    client = connect(url)
    assert client.ingest("orders", table([order(5, "cy", amount=2.5), order(4, "cy", amount=None)])) == 2
    wanted = [{"orders_1h": 2, "spend_1h": 2.5}, {"orders_1h": None, "spend_1h": None}]
    assert client.get(table([{"user": "cy"}, {"user": None}]), ["orders_1h", "spend_1h"], AT) == wanted
    with pytest.raises(InputError, match=r"a list of dicts or a table, not 'events\.jsonl'"):
        client.ingest("orders", "events.jsonl")


def test_mistakes_raise_the_stores_errors(connect, url):
    client = connect(url)
    with pytest.raises(InputError, match="did you mean 'spend_1h'"):
        client.get([{"user": "ann"}], ["spend_1hr"])
    with pytest.raises(InputError, match="list of dicts"):
        client.get({"user": "ann"})
    with pytest.raises(InputError, match="type object cannot be sent"):
        client.get([{"user": object()}])
    with pytest.raises(InputError, match="line 1"):
        client.ingest("orders", [order(1, amount="ten")])
    with pytest.raises(InputError, match="limit of 4 MiB"):
        client.get([{"user": "x" * wire.MAX_READ_BYTES}])
    assert client.get([{"user": "bob"}], ["spend_1h"], AT) == [{"spend_1h": 30.0}]


@pytest.mark.parametrize("url", ["localhost:6066", "http://me:hunter2@localhost", "http://localhost:port", []])
def test_a_malformed_url_is_refused_without_being_repeated(url):
    with pytest.raises(InputError, match="URL") as refusal:
        mt.Client(url)
    assert "hunter2" not in str(refusal.value)


def test_a_server_that_was_never_reached_fails_without_waiting_for_the_deadline(connect):
    with pytest.raises(UnavailableError, match=r"^cannot reach http://127\.0\.0\.1"):
        connect(f"http://127.0.0.1:{free_port()}", timeout=3600).get([{"user": "ann"}])


def test_the_token_comes_from_the_environment(connect, store, monkeypatch):
    with hosted(Standalone(store), token="open-sesame") as url:
        with pytest.raises(MuntinError, match="set MUNTIN_TOKEN"):
            connect(url).get([])
        monkeypatch.setenv("MUNTIN_TOKEN", "open-sesame")
        assert connect(url).get([{"user": "bob"}], ["spend_1h"], AT) == [{"spend_1h": 30.0}]


def test_one_connection_is_kept_and_is_replaced_when_the_server_restarts(connect, store):
    port = free_port()

    def local_ports():
        ours = psutil.Process().net_connections()
        return {each.laddr.port for each in ours if each.status == "ESTABLISHED" and each.raddr.port == port}

    client = connect(f"http://127.0.0.1:{port}")
    with hosted(Standalone(store), port=port):
        client.get([])
        (kept,) = local_ports()
        client.ingest("orders", [order(5, "cy")])
        client.get([])
        assert local_ports() == {kept}
    with hosted(Standalone(store), port=port):
        assert client.get([{"user": "cy"}], ["orders_1h"], AT) == [{"orders_1h": 1}]


def test_rows_go_straight_to_their_owners(connect, start_cluster):
    cluster = start_cluster()
    cluster.lags[5] = 2.5
    url = cluster.urls[0]
    relayed = metric(url, "muntin_request_seconds_count", route="lookups")
    served = connect(url).get(CROWD, ["spend_1h"], AT)
    assert (served, served.lag_seconds) == (SPENT, 2.5)
    assert metric(url, "muntin_request_seconds_count", route="lookups") == relayed


def test_an_error_names_the_callers_row_though_the_rows_were_split(connect, start_cluster):
    with pytest.raises(InputError, match="row 101 lacks 'user'"):
        connect(start_cluster().urls[0]).get([*CROWD, {"usr": "u1"}], ["spend_1h"], AT)


def test_a_read_rides_out_the_loss_of_the_server_it_was_given(connect, start_cluster):
    cluster = start_cluster()
    client, survivor = connect(cluster.urls[0]), cluster.urls[1]
    assert client.get(CROWD, ["spend_1h"], AT) == SPENT
    cluster.stops[0]()
    cluster.owners[0] = cluster.owners[3] = None
    refused = metric(survivor, "muntin_request_seconds_count", status="503")

    def take_over():
        wait_until(lambda: metric(survivor, "muntin_request_seconds_count", status="503") > refused, "a refusal")
        cluster.owners[0] = cluster.owners[3] = survivor

    with ThreadPoolExecutor() as pool:
        pool.submit(take_over)
        assert client.get(CROWD, ["spend_1h"], AT) == SPENT


def test_a_server_that_keeps_silent_is_given_up_for_another(connect, url):
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        client = connect([f"http://127.0.0.1:{frozen.getsockname()[1]}", url], timeout=6)
        found = wait_until(lambda: client.get([{"user": "bob"}], ["spend_1h"], AT), ignoring=(UnavailableError,))
    assert found == [{"spend_1h": 30.0}]


def test_workers_own_addresses_are_not_used_from_behind_a_proxy(connect, start_cluster):
    cluster = start_cluster()
    url = cluster.urls[0]
    with forwarded(url) as proxy:
        relayed = metric(url, "muntin_request_seconds_count", route="lookups")
        assert connect(proxy).get(CROWD, ["spend_1h"], AT) == SPENT
        assert metric(url, "muntin_request_seconds_count", route="lookups") == relayed + 2


def test_a_read_gives_up_at_its_deadline(connect, start_cluster):
    cluster = start_cluster()
    cluster.owners[2] = None
    with pytest.raises(UnavailableError):
        connect(cluster.urls[0], timeout=0.3).get(CROWD, ["spend_1h"], AT)


def test_events_that_may_have_arrived_are_not_sent_again(connect, url, store):
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor() as pool:

        def hang_up():
            with silent.accept()[0] as connection:
                connection.recv(1)

        pool.submit(hang_up)
        with pytest.raises(UnavailableError, match="may or may not have the events"):
            connect([f"http://127.0.0.1:{silent.getsockname()[1]}", url]).ingest("orders", [order(5, "cy")])
    assert connect([f"http://127.0.0.1:{free_port()}", url]).ingest("orders", [order(5, "cy")]) == 1
    assert store.get([{"user": "cy"}], ["orders_1h"], AT) == [{"orders_1h": 1}]


def test_threads_can_share_a_client(start_cluster):
    with mt.Client(start_cluster().urls[0], timeout=600) as client, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda row: client.get([row], ["spend_1h"], AT)[0], CROWD)) == SPENT


@pytest.mark.parametrize("types", [(), ("str",), ("int",), ("str", "int"), ("str", "str")])
def test_the_client_places_keys_where_the_engine_does(types):
    draw = random.Random(1)
    parts = {
        "str": lambda: "".join(draw.choices("ab\0é界", k=draw.randrange(24))),
        "int": lambda: draw.randrange(1 - 2**63, 2**63) >> draw.randrange(64),
    }
    keys = [tuple(parts[kind]() for kind in types) for _ in range(300)]
    assert [partition_of(key, 31) for key in keys] == Keys.from_rows(keys, types).partitions(31).tolist()


def test_importing_the_client_loads_nothing_heavy():
    program = "import sys, muntin; muntin.Client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"polars", "numpy", "numba", "aiohttp", "sqlglot", "confluent_kafka"}.intersection(loaded)
