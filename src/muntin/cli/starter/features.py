"""Features for scoring payments. One declaration serves them online and builds their training data."""

import muntin as mt

# Events: the columns that features read, and the one that holds the time. The name is also the Kafka topic.
payments = mt.Source(
    "payments",
    schema={"user": str, "merchant": str, "device": str, "amount": float, "status": str},
    time="ts",
)
paid = payments.where("status = 'paid'")

# Each window makes one feature, named for it: payments_1h, payments_1d, payments_7d, spend_1d and so on.
user = paid.by("user").aggregate(
    payments=mt.count().over("1h", "1d", "7d"),
    spend=mt.sum("amount").over("1d", "7d"),
    large=mt.count(where="amount > 100").over("7d"),
    devices=mt.distinct("device").over("7d"),
)

merchant = paid.by("merchant").aggregate(ticket=mt.mean("amount").over("7d"))

# Derived values are SQL over other features, computed when they are read.
pipeline = mt.Pipeline("risk", [user, merchant, mt.Derived(burst="spend_1d / nullif(spend_7d, 0)")])
