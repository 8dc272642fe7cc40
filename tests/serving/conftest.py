import contextlib
from types import SimpleNamespace

import pytest

import muntin as mt
from muntin.serving.standalone import Standalone
from tests.serving import shop
from tests.serving.hosts import Cluster, Member, hosted

CROWD = [shop.order(60 + n, user=f"u{n}", shop=100 + n % 7, amount=float(n)) for n in range(100)]


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels(tmp_path_factory):
    """Compiling takes longer than one server waits for another."""
    with mt.open(shop.pipeline, tmp_path_factory.mktemp("state")) as store:
        store.ingest("orders", shop.EVENTS + CROWD)
        store.get(shop.EVENTS + CROWD, at=shop.AT)


@pytest.fixture(autouse=True)
def no_ambient_token(monkeypatch):
    monkeypatch.delenv("MUNTIN_TOKEN", raising=False)


@pytest.fixture
def store(tmp_path):
    with mt.open(shop.pipeline, tmp_path / "state") as opened:
        opened.ingest("orders", shop.EVENTS)
        yield opened


@pytest.fixture
def url(store):
    with hosted(Standalone(store)) as address:
        yield address


@pytest.fixture
def start_cluster():
    """Start three servers that share six partitions of the shop's events and of users u0 to u99, who spent 0 to 99."""
    with contextlib.ExitStack() as stack:

        def start(tokens=(None, None, None), more=()):
            cluster = Cluster(shop.pipeline, "orders", [*shop.EVENTS, *CROWD, *more], partitions=6)
            urls, stops = [], []
            for token in tokens:
                member, own = Member(cluster), stack.enter_context(contextlib.ExitStack())
                member.url = own.enter_context(hosted(member, token=token))
                urls.append(member.url)
                stops.append(own.close)
            cluster.owners[:] = urls * 2
            return SimpleNamespace(urls=urls, stops=stops, owners=cluster.owners, lags=cluster.lags)

        yield start
