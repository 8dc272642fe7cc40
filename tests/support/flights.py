"""The flights example's features, according to the oracle."""

from tests.support import oracle as o


def expectation(departures):
    """A function from a query row and a time to every feature, given the departures as dicts."""

    def late(event):
        return event["dep_delay"] > 15

    groups = [
        o.Group(
            departures,
            "tailnum",
            aircraft_flights=o.count().over("1d", "30d"),
            aircraft_delay=o.mean("dep_delay").over("1d", "30d"),
            aircraft_worst=o.max("dep_delay").over("7d"),
        ),
        o.Group(
            departures,
            "origin",
            airport_flights=o.count().over("1h", "1d"),
            airport_late=o.count(where=late).over("1h", "1d"),
            airport_delay=o.mean("dep_delay").over("1h", "1d"),
        ),
        o.Group(
            departures,
            "carrier",
            carrier_delay=o.mean("dep_delay").over("1d", o.Sliding("90d", step="1d")),
            carrier_spread=o.std("dep_delay").over("7d"),
        ),
    ]
    return lambda query, when: {name: value for group in groups for name, value in group.at(query, when).items()}
