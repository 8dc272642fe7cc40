"""Quiet logs on stderr: a line when something changes or goes wrong, and none per request or event."""

import json
import logging
from datetime import UTC, datetime

from muntin.serving.secrets import redact


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), redact(super().format(record))
        if self._as_json:
            return json.dumps({"time": time, "level": level, "logger": record.name, "message": message})
        return f"{time} {level} {message}"


def configure(*, as_json: bool = False, verbose: bool = False) -> None:
    """Send Muntin's notes and the libraries' warnings to stderr. `verbose` adds a level of detail to each."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(level=logging.INFO if verbose else logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("muntin").setLevel(logging.DEBUG if verbose else logging.INFO)
    logging.captureWarnings(True)
