"""The pipeline that the compose file and `make fleet` run."""

import muntin as mt

payments = mt.Source(
    "payments",
    topic="demo-payments",
    schema={"user": str, "merchant": str, "amount": float, "status": str},
    time="ts",
    unit="ms",
)
paid = payments.where("status = 'paid'")

user = (
    paid.by("user")
    .aggregate(
        payments=mt.count().over("1h", "1d"),
        spend=mt.sum("amount").over("1h", mt.Sliding("30d", step="1h")),
        recent=mt.last("merchant", n=3).over("1d"),
    )
    .describe(payments="Successful payments", spend="Amount paid", recent="The latest merchants, newest first")
)
merchant = (
    paid.by("merchant")
    .aggregate(ticket=mt.mean("amount").over("1d"), customers=mt.approx_distinct("user").over("1d"))
    .describe(ticket="The merchant's usual payment", customers="Different users who paid")
)
burst = mt.Derived(burst="spend_1h / nullif(spend_30d, 0)").describe(burst="The last hour's share of the month")

pipeline = mt.Pipeline("demo", [user, merchant, burst])
