"""The one reader of files, frames and messages: times, types and bad records follow the same rules everywhere."""

from muntin.inputs.durations import parse_duration
from muntin.inputs.events import read_events
from muntin.inputs.messages import Decoded, decode_lines, decode_messages
from muntin.inputs.queries import read_queries
from muntin.inputs.rejects import Rejects
from muntin.inputs.shape import Shape
from muntin.inputs.values import convert, parse_instant

__all__ = [
    "Decoded",
    "Rejects",
    "Shape",
    "convert",
    "decode_lines",
    "decode_messages",
    "parse_duration",
    "parse_instant",
    "read_events",
    "read_queries",
]
