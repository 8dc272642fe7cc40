"""Who may call. With a token, whoever has it; without one, this machine's programs but no other site's pages."""

from functools import lru_cache
from hmac import compare_digest
from urllib.parse import urlsplit

from aiohttp import web

from muntin.serving.settings import is_loopback
from muntin.serving.wire import ForbiddenError, UnauthorizedError


def admit(request: web.Request, token: str | None) -> None:
    """Raise unless the request may read and write."""
    headers = request.headers
    if token:
        scheme, _, given = headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not compare_digest(given.encode(errors="replace"), token.encode()):
            cause = "that is not this server's token" if given else "this server needs its token"
            raise UnauthorizedError(f"{cause}: set MUNTIN_TOKEN, or send 'Authorization: Bearer …'")
        return
    host = headers.get("Host", "localhost")
    if not _names_loopback(host):
        # A page whose own name was rebound to 127.0.0.1 passes every origin check, but still sends that name.
        raise ForbiddenError("without MUNTIN_TOKEN, this server answers only as localhost or 127.0.0.1")
    own = f"http://{host}"
    if headers.get("Origin", own) != own or headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        raise ForbiddenError("a page from another origin may not call this server")


@lru_cache(maxsize=16)
def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
