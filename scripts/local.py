"""What it takes to run servers side by side on loopback: ports that do not clash, and waiting without sleeps."""

import random
import socket
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_reservations: list[socket.socket] = []


def is_free(port: int) -> bool:
    """Whether a server could listen on this loopback port now."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    """Return a TCP port that stays ours while this process lives, even between restarts of its server.

    It lies below the range from which outgoing connections take theirs, and holding the UDP port of the same number
    keeps other callers, in any process, from choosing it too.
    """
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        if is_free(port):
            return port


def wait_until(
    check: Callable[[], T | None],
    what: str = "the condition",
    *,
    timeout: float = 120,
    every: float = 0.1,
    ignoring: tuple[type[Exception], ...] = (),
) -> T:
    """Poll `check` and return its first truthy result. An exception in `ignoring` counts as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        cause = None
        try:
            if result := check():
                return result
        except ignoring as error:
            cause = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what}.") from cause
        time.sleep(every)
