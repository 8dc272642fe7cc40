"""Load a day of a small marketplace and rank a thousand candidates for one search.

python -m examples.search.demo
"""

import tempfile

import muntin as mt
from examples.search import data
from examples.search.features import pipeline

PRODUCTS, INTERACTIONS = 100_000, 60_000


def search(store: mt.Store, rows: list[dict]) -> list[dict]:
    """The shop's own candidates, best first."""
    scored = store.get(rows, features=["popularity_7d", "score"], at=data.END)
    listed = [row | features for row, features in zip(rows, scored, strict=True) if features["score"] is not None]
    return sorted(listed, key=lambda row: -row["score"])


def main() -> None:
    with tempfile.TemporaryDirectory() as state, mt.open(pipeline, state) as store:
        store.ingest("listings", data.listings(PRODUCTS))
        store.ingest("interactions", data.interactions(INTERACTIONS, PRODUCTS))

        [site] = store.get([{}], features=["visitors_1d", "top_queries_1d"], at=data.END)
        print(f"About {site['visitors_1d']:,} visitors. They searched most for:")
        for top in site["top_queries_1d"][:3]:
            print(f"  {top['value']}: {top['count']:,} times")

        print(f"The best of {data.RESULTS:,} candidates for 'term 0' in shop 0:")
        for row in search(store, data.candidates(0, 0, PRODUCTS))[:5]:
            print(f"  product {row['product']}: {row['popularity_7d']:,} points, score {row['score']:.3f}")


if __name__ == "__main__":
    main()
