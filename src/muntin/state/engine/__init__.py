"""The engine that every host runs, and its parts."""

from muntin.state.engine.core import Engine, Stats, now_us
from muntin.state.runs.cache import PageCache

__all__ = ["Engine", "PageCache", "Stats", "now_us"]
