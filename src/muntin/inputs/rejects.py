"""The file that takes bad records, so that a job can go on past them."""

import base64
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import msgspec

from muntin.errors import InputError
from muntin.inputs.pieces import Fault, Piece

FORMAT = 1

_START = b'{"format":1,"source":'


class Rejects:
    """JSON Lines, one for each bad record. It replaces an earlier file of rejects, and no other file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.count = 0
        self._file: IO[bytes] | None = None
        if self.path.is_file():
            with self.path.open("rb") as earlier:
                if not _START.startswith(earlier.read(len(_START))):
                    raise InputError(f"{self.path} exists and does not hold rejects; name another file for them")

    def begin(self, inputs: Iterable[str]) -> None:
        if any(Path(each).resolve() == self.path.resolve() for each in inputs):
            raise InputError(f"{self.path} is both an input and the file for rejects; write the rejects elsewhere")

    def write(self, source: str, piece: Piece, faults: list[Fault]) -> None:
        try:
            self._file = self._file or self.path.open("wb")
            for fault in faults:
                entry = {"format": FORMAT, "source": source, "file": piece.origin, piece.counts: fault.place}
                entry |= {"column": fault.column, "cause": fault.cause, **_record(piece.record(fault.place))}
                self._file.write(msgspec.json.encode(entry) + b"\n")
            self._file.flush()
        except OSError as error:
            raise InputError(f"cannot write the rejects to {self.path}: {error.strerror}") from None
        self.count += len(faults)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def __enter__(self) -> "Rejects":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def bytes_field(name: str, data: bytes | None) -> dict[str, str | None]:
    """Bytes as a field of JSON, losing nothing: text if they are UTF-8, or else base64 under `<name>_base64`."""
    try:
        return {name: None if data is None else data.decode()}
    except UnicodeError:
        return {f"{name}_base64": base64.b64encode(data or b"").decode()}


def _record(record: Any) -> dict[str, Any]:
    if isinstance(record, bytes):
        return bytes_field("record", record)
    try:
        return {"record": msgspec.Raw(msgspec.json.encode(record, enc_hook=str))}
    except (TypeError, ValueError, RecursionError):
        return {"record": ascii(record)}
