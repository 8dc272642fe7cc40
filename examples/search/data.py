"""A made-up day at a marketplace, of any size. Queries, and the products chosen for each, are Zipf."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

START = datetime(2025, 6, 2, tzinfo=UTC)
END = START + timedelta(days=1)
PRODUCTS_PER_SHOP = 20_000
RESULTS = 1000
"""How many products match a query."""

_START_MS, _DAY_MS = int(START.timestamp()) * 1000, 86_400_000


def zipf(rng: np.random.Generator, ranks: int, count: int) -> np.ndarray:
    """Ranks from 0, each about as likely as its reciprocal."""
    return np.exp(rng.random(count) * np.log(ranks + 1)).astype(np.int64) - 1


def result(query: np.ndarray | int, rank: np.ndarray, products: int) -> np.ndarray:
    """The product that is a query's `rank`th most chosen."""
    return (query * 7_919 + rank * 104_729) % products


def shops(products: int) -> int:
    return max(products // PRODUCTS_PER_SHOP, 2)


def listings(products: int, start: int = 0, stop: int | None = None) -> pl.DataFrame:
    """The catalog, or a part of it. Each product is listed by one shop, before the day begins."""
    product = np.arange(start, products if stop is None else stop)
    return pl.DataFrame({"shop": product % shops(products), "product": product}).with_columns(ts=_START_MS - 1)


def interactions(count: int, products: int, seed: int = 0) -> pl.DataFrame:
    """A day of clicks, carts and purchases, in time order."""
    rng = np.random.default_rng(seed)
    query = zipf(rng, count // 6, count)
    return pl.DataFrame(
        {
            "ts": _START_MS + np.sort(rng.integers(_DAY_MS, size=count)),
            "user": rng.integers(count // 5, size=count),
            "query": "term " + pl.Series(query).cast(pl.String),
            "product": result(query, zipf(rng, RESULTS, count), products),
            "action": pl.Series(["click", "cart", "buy"]).gather(rng.choice(3, count, p=[0.85, 0.1, 0.05])),
        }
    )


def candidates(query: int, shop: int, products: int) -> list[dict]:
    """The rows to score when a shop's page is searched."""
    matches = result(query, np.arange(RESULTS), products).tolist()
    return [{"query": f"term {query}", "shop": shop, "product": product} for product in matches]
