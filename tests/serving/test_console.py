import json

import pytest
from playwright.sync_api import expect, sync_playwright

import muntin as mt
from muntin.serving import metrics
from muntin.serving.standalone import Standalone
from tests.serving import shop
from tests.serving.hosts import hosted
from tests.support.programs import require

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
NAMES = "--host-resolver-rules=MAP rebound.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    path = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--no-proxy-server", NAMES])


@pytest.fixture
def page(browser):
    context = browser.new_context()
    context.set_default_timeout(120_000)
    yield context.new_page()
    context.close()


def look_up(page, **columns):
    for name, value in {"at": shop.AT.isoformat(), **columns}.items():
        page.get_by_label(name, exact=True).fill(value)
    page.get_by_role("button", name="Look up").click()


def value_of(page, feature):
    return page.locator("#features tr", has=page.get_by_text(feature, exact=True)).locator(".value")


def test_the_console_shows_the_catalog_and_the_plan_and_looks_up_an_entity(page, url):
    requested, errors = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(url)
    expect(page.locator("#features .name")).to_have_text(list(shop.ANN))
    expect(page.locator(".node.state")).to_have_count(2)
    expect(page.locator("#graph path").first).to_be_attached()
    expect(page.locator("#health")).to_have_text("ready")

    look_up(page, user="ann")
    expect(value_of(page, "spend_1d")).to_have_text("130")
    expect(value_of(page, "units_1h")).to_have_text(str(shop.ANN["units_1h"]))
    expect(value_of(page, "ratio")).to_have_text("")
    look_up(page, shop="1")
    expect(value_of(page, "ratio")).to_have_text("1.5")
    look_up(page, shop="one")
    expect(page.locator("#lookup-error")).to_contain_text("'shop'")
    page.get_by_label("Filter the features").fill("TICKET")
    expect(page.locator("#features .name:visible")).to_have_text(["ticket_1h", "ratio"])
    assert not errors
    assert all(each.startswith(url) for each in requested)


def test_one_server_shows_the_lag_of_every_partition(page, start_cluster):
    cluster = start_cluster()
    cluster.lags[:] = [0.02, 0.03, 75.0, 0.0, 0.0, 0.0]
    cluster.owners[5] = None
    page.goto(cluster.urls[0])
    expect(page.locator("#partitions td:last-child")).to_have_text(["20 ms", "30 ms", "75.0 s", "0 ms", "0 ms", ""])
    expect(page.locator("#health")).to_have_text("not ready")


def test_users_text_stays_text(page, tmp_path):
    notes = shop.orders.where("note <> '<b>bold</b>'").by("user").aggregate(note=mt.last("note").over("1h"))
    with mt.open(mt.Pipeline("shop", [notes.describe(note=MARKUP)]), tmp_path / "state") as store:
        store.ingest("orders", [shop.order(5, MARKUP, note=MARKUP)])
        metrics.dead_letter("orders", MARKUP, MARKUP)
        with hosted(Standalone(store)) as url:
            page.goto(url)
            look_up(page, user=MARKUP)
            expect(value_of(page, "note_1h")).to_have_text(json.dumps(MARKUP))
            expect(page.locator("#features small")).to_have_text(MARKUP)
            expect(page.locator("#graph")).to_contain_text("<b>bold</b>")
            expect(page.locator("#dead-letters li").first).to_contain_text(MARKUP)
            expect(page.locator("main img, main b")).to_have_count(0)


def test_the_console_asks_for_the_token_and_never_shows_it(page, store):
    with hosted(Standalone(store), token="open-sesame") as url:
        metrics.dead_letter("orders", "orders[0]@7", "'open-sesame' is not a number")
        page.goto(url)
        for token, then in (("open-barley", "not this server's token"), ("open-sesame", "'[hidden]' is not a number")):
            page.get_by_label("MUNTIN_TOKEN").fill(token)
            page.get_by_role("button", name="Open").click()
            expect(page.get_by_text(then).first).to_be_visible()
        assert "open-sesame" not in page.content() + page.url


def test_a_page_of_another_origin_can_neither_read_nor_write_even_after_rebinding(page, url, store):
    post = "([url, body, mode]) => fetch(url, {method: 'POST', body, mode}).then(r => r.status, () => 'blocked')"
    event, query = json.dumps(shop.order(5, "cy")), json.dumps({"rows": []})
    with hosted(Standalone(store)) as other:
        page.goto(f"{other}/healthz")
        assert page.evaluate(post, [f"{url}/v1/features", query, "cors"]) == "blocked"
        assert page.evaluate(post, [f"{url}/v1/events/orders", event, "no-cors"]) == 0  # Sent, with the reply hidden.
    page.goto(f"{url.replace('127.0.0.1', 'rebound.example')}/healthz")
    assert page.evaluate(post, ["/v1/features", query, "same-origin"]) == 403
    assert page.evaluate(post, ["/v1/events/orders", event, "same-origin"]) == 403
    assert store.get([{"user": "cy"}], ["orders_1h"], shop.AT) == [{"orders_1h": 0}]
