"""Reading text in blocks of whole lines."""

import codecs
import io
from typing import IO

import numpy as np

from muntin.inputs.limits import EVENT_BYTES
from muntin.inputs.shape import Shape

ENCODING_HINT = "give the file's encoding with encoding=, such as 'cp1252' or 'utf-16'"


class Lines:
    """A file as UTF-8 with plain line ends.

    Bytes that are not valid come through, and so does the start of a line that is too long, so that each is a fault
    with a line number.
    """

    def __init__(self, stream: IO[bytes], origin: str, shape: Shape) -> None:
        encoding = "utf-8-sig" if codecs.lookup(shape.encoding).name == "utf-8" else shape.encoding
        self._text = io.TextIOWrapper(stream, encoding=encoding, errors="surrogateescape")
        self._held = b""
        self._cut = False
        self.origin = origin
        self.taken = 0
        """How many lines have been handed out."""

    def block(self, size: int) -> bytes:
        """About `size` bytes, up to the end of a line: one line for 0. Empty at the end of the file."""
        end = self._held.find(b"\n", size) + 1 or len(self._held)
        block, self._held = self._held[:end], self._held[end:]
        if not block or (len(block) < size and not self._cut):
            block += self._read(size - len(block))
        self.taken += count(block, b"\n")
        return block

    def rest(self) -> bytes:
        """All that is left, however long its lines are."""
        held = self._held.removesuffix(b"\n") if self._cut else self._held
        return held + self._text.read().encode(errors="surrogateescape")

    def put_back(self, block: bytes) -> None:
        """Have the next block start with these lines."""
        self._held = block + self._held
        self.taken -= count(block, b"\n")

    def _read(self, size: int) -> bytes:
        while self._cut:
            self._cut = self._text.readline(EVENT_BYTES)[-1:] not in ("", "\n")
        text = self._text.read(size)
        if not text.endswith("\n"):
            text += self._text.readline(EVENT_BYTES + 1)
        if text and not text.endswith("\n"):
            self._cut = True
            text += "\n"
        return text.encode(errors="surrogateescape")


def count(block: bytes, byte: bytes) -> int:
    """As `bytes.count`, but faster."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == byte[0]))


def has_long_line(block: bytes) -> bool:
    start = 0
    while len(block) - start > EVENT_BYTES:
        start = block.rfind(b"\n", start, start + EVENT_BYTES + 1) + 1
        if not start:
            return True
    return False
