"""Features for scoring a payment: velocity, habits, devices, the merchant, and the other side of a transfer."""

import muntin as mt

payments = mt.Source(
    "payments",
    schema={"id": str, "user": str, "payee": str, "merchant": str, "device": str, "amount": float, "status": str},
    time="ts",
    id="id",  # a payment that is sent twice counts once
)
# A chargeback is dated by its payment but reported weeks later. Training data must not know of it before then.
chargebacks = mt.Source("chargebacks", schema={"merchant": str, "amount": float}, time="ts", available="reported")
merchants = mt.Dimension("merchants", key="merchant", schema={"merchant": str, "category": str}, time="ts")

paid = payments.where("status = 'paid'").join(merchants)

attempts = payments.by("user").aggregate(
    attempts=mt.count().over("10m", "1d", mt.Session(gap="15m")),
    declines=mt.count(where="status = 'declined'").over("1h"),
    idle=mt.since_last().over(mt.Lifetime()),
)

spending = paid.by("user").aggregate(
    spend=mt.sum("amount").over("1h", mt.Sliding("30d", step="1h"), mt.Tumbling("1d", tz="Europe/Paris")),
    usual=mt.mean("amount").over("30d"),
    spread=mt.std("amount").over("30d"),
    by_category=mt.sum("amount", per="category").over("7d"),
    known_device=mt.contains("device", capacity=100).over("30d"),
    recent=mt.last(["merchant", "amount"], n=5).over("7d"),
)

device = payments.by("device").aggregate(device_users=mt.distinct("user").over("1d"))

merchant = paid.by("merchant").aggregate(
    merchant_sales=mt.count().over("30d"),
    merchant_p95=mt.quantile("amount", 0.95).over("30d"),
)
disputes = chargebacks.by("merchant").aggregate(merchant_chargebacks=mt.count().over("30d"))

signals = mt.Derived(
    surprise="(amount - usual_30d) / spread_30d",  # `amount` is the payment being scored
    burst="spend_1h / spend_30d",
    chargeback_rate="merchant_chargebacks_30d / merchant_sales_30d",
    card_testing="declines_1h >= 3 AND device_users_1d >= 3",
)

pipeline = mt.Pipeline(
    "fraud",
    [attempts, attempts.role("payee", user="payee"), spending, device, merchant, disputes, merchants, signals],
)
