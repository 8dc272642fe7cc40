"""Where a server listens, and who may call it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from ipaddress import ip_address

from muntin.errors import MuntinError
from muntin.serving.secrets import conceal

DEFAULT_PORT = 6066


def is_loopback(host: str) -> bool:
    """Whether the name itself says "this machine". Nothing is resolved: whoever owns a name controls its address."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def base_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def check_token(token: str | None) -> None:
    conceal(token)
    if token and not all("!" <= character <= "~" for character in token):
        raise MuntinError("MUNTIN_TOKEN travels in a header: use only printable ASCII, without spaces")


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    token: str | None = field(default=None, repr=False)
    served_log: Callable[[list[bytes]], None] | None = None
    """Takes records of served values. It may block: it is called from a thread of its own."""
    served_sample: float = 0.01

    def __post_init__(self) -> None:
        check_token(self.token)
        if not self.token and not is_loopback(self.host):
            raise MuntinError(
                f"listening on {self.host!r} would open the features to other machines: "
                "set MUNTIN_TOKEN to a long random secret, the same for every worker and client"
            )
