"""Streams that Muntin makes: from users' keyed classes, and from the closed windows of a group.

A `Runner` is driven by time alone. Live, a watermark moves that time; in a replay or a simulation, the history does.
"""

from muntin.logic.keyed import Context, Logic, process
from muntin.logic.windows import closed

__all__ = ["Context", "Logic", "closed", "process"]
