import pytest

import muntin as mt
from examples.search import data, demo
from examples.search.features import pipeline
from tests.support import oracle as o
from tests.support.scenarios import assert_agree

PRODUCTS = 40_000
POINTS = {"click": 1, "cart": 3, "buy": 10}


@pytest.fixture(scope="module")
def tables():
    return {"listings": data.listings(PRODUCTS), "interactions": data.interactions(6_000, PRODUCTS)}


@pytest.fixture(scope="module")
def store(tables, tmp_path_factory):
    with mt.open(pipeline, tmp_path_factory.mktemp("search")) as store:
        for source, frame in tables.items():
            store.ingest(source, frame)
        yield store


def test_served_and_simulated_features_agree_with_the_oracle(tables, store):
    events = [row | {"points": POINTS[row["action"]]} for row in tables["interactions"].to_dicts()]
    query = o.Group(
        events,
        "query",
        unit="ms",
        popularity=o.frequency("product", weight="points").over("7d"),
        query_points=o.sum("points").over(o.Sliding("7d", step="1h")),
        searchers=o.approx_distinct("user").over("1d"),
    )
    site = o.Group(
        events,
        unit="ms",
        top_queries=o.top_k("query", 10).over("1h", "1d"),
        visitors=o.approx_distinct("user").over("1d"),
    )
    rows = [row for term in (0, 3, 400) for row in data.candidates(term, 0, PRODUCTS)[:10]]
    everyone = site.at({}, data.END)
    expected = [query.at(row, data.END) | everyone for row in rows]
    assert_agree(store.get(rows, at=data.END), expected, rows)
    queries = [row | {"ts": data.END} for row in rows]
    assert_agree(mt.simulate(pipeline, events=tables, queries=queries).to_dicts(), expected, rows)


def test_a_search_keeps_all_of_the_shops_products_and_hardly_any_other(store):
    rows = data.candidates(0, 0, PRODUCTS)
    own = {row["product"] for row in rows if row["product"] % data.shops(PRODUCTS) == 0}
    found = [row["product"] for row in demo.search(store, rows)]
    assert own <= set(found)
    assert len(found) - len(own) <= 0.01 * (len(rows) - len(own))
    assert found[0] == rows[0]["product"]


def test_the_demo_puts_the_most_chosen_query_and_product_first(capsys):
    demo.main()
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].startswith("  term 0: ")
    assert lines[5].startswith("  product 0: ")
