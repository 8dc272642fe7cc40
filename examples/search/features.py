"""Features for ranking a shop's search results, kept in sketches so that 40 million products stay small."""

import muntin as mt

interactions = mt.Source(
    "interactions",
    schema={"user": int, "query": str, "product": int, "action": str},
    time="ts",
    unit="ms",
)
listings = mt.Source("listings", schema={"shop": int, "product": int}, time="ts", unit="ms")

weighted = interactions.derive(points="CASE action WHEN 'buy' THEN 10 WHEN 'cart' THEN 3 ELSE 1 END")

query = weighted.by("query").aggregate(
    # Asked about the query row's own product: a thousand candidates cost one merge of the query's panes.
    popularity=mt.frequency("product", weight="points").over("7d"),
    query_points=mt.sum("points").over(mt.Sliding("7d", step="1h")),
    searchers=mt.approx_distinct("user").over("1d"),
)

site = interactions.by().aggregate(
    top_queries=mt.top_k("query", 10).over("1h", "1d"),
    visitors=mt.approx_distinct("user").over("1d"),
)

shop = listings.by("shop").aggregate(listed=mt.contains("product", capacity=50_000).over(mt.Lifetime()))

score = mt.Derived(score="CASE WHEN listed_all THEN coalesce(popularity_7d / query_points_7d, 0) END")

pipeline = mt.Pipeline("search", [query, site, shop, score])
