"""Opening files of text, and reading them in blocks of whole lines."""

import codecs
import io
from typing import IO

from muntin.errors import InputError
from muntin.inputs.limits import EVENT_BYTES, EVENT_TOO_LARGE
from muntin.inputs.shape import Shape

ENCODING_HINT = "give the file's encoding with encoding=, such as 'cp1252' or 'utf-16'"


class Lines:
    """A file as UTF-8 with plain line ends. Bytes that are not valid come through, so that a fault has a line."""

    def __init__(self, stream: IO[bytes], origin: str, shape: Shape) -> None:
        encoding = "utf-8-sig" if codecs.lookup(shape.encoding).name == "utf-8" else shape.encoding
        self._text = io.TextIOWrapper(stream, encoding=encoding, errors="surrogateescape")
        self._held = b""
        self.origin = origin
        self.taken = 0
        """How many lines have been handed out."""

    def block(self, size: int) -> bytes:
        """About `size` bytes, up to the end of a line. Empty at the end of the file."""
        held, self._held = self._held, b""
        text = self._text.read(size)
        rest = "" if text.endswith("\n") and size else self._text.readline(EVENT_BYTES + 1)
        block = b"".join([held, text.encode(errors="surrogateescape"), rest.encode(errors="surrogateescape")])
        self.taken += block.count(b"\n")
        if len(rest) > EVENT_BYTES and not rest.endswith("\n"):
            raise InputError(f"{self.origin}, line {self.taken + 1}: {EVENT_TOO_LARGE}")
        if block and not block.endswith(b"\n"):
            self.taken += 1
            return block + b"\n"
        return block

    def put_back(self, block: bytes) -> None:
        """Have the next block start with these lines."""
        self._held = block
        self.taken -= block.count(b"\n")
