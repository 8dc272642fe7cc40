"""The errors that users are meant to see. Each message stands alone, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class MuntinError(Exception):
    """A mistake or a condition that the user can put right."""


class DeclarationError(MuntinError, ValueError):
    """A pipeline that cannot be built."""


class InputError(MuntinError, ValueError):
    """A file, record or request that cannot be read."""


class StateError(MuntinError):
    """Stored state that is in use, damaged, or without the history that a feature needs."""


class TooEarlyError(InputError):
    """An online read from before the frontier."""


class UnavailableError(MuntinError):
    """A server or partition that cannot answer now. Trying again may work."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the closest valid one, or else all of them."""
    names = sorted(valid)
    by_case = {each.lower(): each for each in names}
    if close := get_close_matches(name.lower(), by_case, n=1):
        return f"did you mean {by_case[close[0]]!r}?"
    return f"the choices are {', '.join(map(repr, names))}" if names else "there are none"
