"""Short ways to call the readers."""

import json
from datetime import UTC, datetime

from muntin.inputs import Shape, decode_messages, read_events

NOW = 1_800_000_000_000_000


def micros(*parts):
    return round(datetime(*parts, tzinfo=UTC).timestamp() * 1e6)


def shape(schema, **options):
    return Shape.declare("events", schema=schema, **{"time": "ts"} | options)


def rows(shape, data, **options):
    return [row for frame in read_events(shape, data, now=NOW, **options) for row in frame.rows()]


def decode(shape, messages, **options):
    values = [json.dumps(each).encode() if isinstance(each, dict) else each for each in messages]
    return decode_messages(shape, values, now=NOW, **options)
