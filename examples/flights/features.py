"""How late have this aircraft, this airport and this carrier been?"""

import muntin as mt

departures = mt.Source(
    "departures",
    schema={"tailnum": str, "origin": str, "carrier": str, "dep_delay": int},
    time="ts",
)
flights = departures.derive(late="dep_delay > 15")

aircraft = flights.by("tailnum").aggregate(
    aircraft_flights=mt.count().over("1d", "30d"),
    aircraft_delay=mt.mean("dep_delay").over("1d", "30d"),
    aircraft_worst=mt.max("dep_delay").over("7d"),
)

airport = flights.by("origin").aggregate(
    airport_flights=mt.count().over("1h", "1d"),
    airport_late=mt.count(where="late").over("1h", "1d"),
    airport_delay=mt.mean("dep_delay").over("1h", "1d"),
)

carrier = flights.by("carrier").aggregate(
    carrier_delay=mt.mean("dep_delay").over("1d", mt.Sliding("90d", step="1d")),
    carrier_spread=mt.std("dep_delay").over("7d"),
)

pipeline = mt.Pipeline("flights", [aircraft, airport, carrier])
