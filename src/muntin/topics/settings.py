"""How to reach Kafka. TLS and SASL are given once, here, and reach both of the clients that a worker runs."""

import logging
import os
import ssl
from dataclasses import dataclass, field, fields
from typing import Any, Self

from confluent_kafka import Consumer, KafkaError, Producer
from confluent_kafka.admin import AdminClient

from muntin.errors import MuntinError, nearest
from muntin.serving.secrets import conceal

LARGEST_MESSAGE = 32 << 20
"""The most bytes in one message of an internal topic."""

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")

log = logging.getLogger("librdkafka")


def _variable(name: str) -> str:
    return f"MUNTIN_KAFKA_{name.upper()}"


@dataclass(frozen=True)
class Broker:
    """Bootstrap servers and credentials. Every field but `servers` is the variable `MUNTIN_KAFKA_<FIELD>`."""

    servers: str
    security_protocol: str = "PLAINTEXT"
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    sasl_mechanism: str = "PLAIN"
    sasl_username: str = ""
    sasl_password: str = field(default="", repr=False)

    @classmethod
    def from_env(cls, servers: str) -> Self:
        given = {each.name: os.environ.get(_variable(each.name)) for each in fields(cls)[1:]}
        return cls(servers, **{name: value for name, value in given.items() if value})

    def __post_init__(self) -> None:
        conceal(self.sasl_password)
        for name, valid in (("security_protocol", _PROTOCOLS), ("sasl_mechanism", _MECHANISMS)):
            if (value := getattr(self, name)) not in valid:
                raise MuntinError(f"{_variable(name)} cannot be {value!r}: {nearest(value, valid)}")
        protocol = f"{_variable('security_protocol')} is {self.security_protocol}"
        # Settings that the protocol would ignore are refused: the user believes that the connection is protected.
        if (self.ca_file or self.cert_file or self.key_file) and not self.uses_tls:
            raise MuntinError(f"TLS files are given, but {protocol}: set it to SSL or SASL_SSL")
        if (self.sasl_username or self.sasl_password) and not self.uses_sasl:
            raise MuntinError(f"SASL credentials are given, but {protocol}: set it to SASL_SSL")
        if self.uses_sasl and not (self.sasl_username and self.sasl_password):
            raise MuntinError(f"{protocol}: set {_variable('sasl_username')} and {_variable('sasl_password')}")
        self.tls_context()

    @property
    def addresses(self) -> list[str]:
        return [server.strip() for server in self.servers.split(",")]

    @property
    def uses_tls(self) -> bool:
        return self.security_protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.security_protocol.startswith("SASL")

    def tls_context(self) -> ssl.SSLContext | None:
        """The TLS settings as Python's own clients take them."""
        if not self.uses_tls:
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file or None)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file or None)
        except OSError as error:
            files = ", ".join(filter(None, (self.ca_file, self.cert_file, self.key_file)))
            raise MuntinError(f"cannot load Kafka's TLS files ({files}): {error}") from error
        return context

    def aiokafka_options(self) -> dict[str, Any]:
        return {
            "bootstrap_servers": self.addresses,
            "client_id": "muntin",
            "security_protocol": self.security_protocol,
            "ssl_context": self.tls_context(),
            "sasl_mechanism": self.sasl_mechanism,
            "sasl_plain_username": self.sasl_username,
            "sasl_plain_password": self.sasl_password,
        }

    def admin(self, **options: Any) -> AdminClient:
        return AdminClient(self._config({"allow.auto.create.topics": False} | options))

    def producer(self, **options: Any) -> Producer:
        """A producer that keeps order, writes nothing twice and creates no topic by accident."""
        defaults = {
            "enable.idempotence": True,
            "allow.auto.create.topics": False,
            "linger.ms": 2,
            "message.max.bytes": LARGEST_MESSAGE,
            "queue.buffering.max.kbytes": LARGEST_MESSAGE >> 10,
        }
        return Producer(self._config(defaults | options))

    def consumer(self, group: str = "", **options: Any) -> Consumer:
        """A consumer of committed messages, for `assign`. An offset that Kafka no longer has is an error."""
        defaults = {
            "group.id": group or "muntin.reader",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "auto.offset.reset": "error",
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 5,
        }
        return Consumer(self._config(defaults | options))

    def _config(self, options: dict[str, Any]) -> dict[str, Any]:
        config = {
            "bootstrap.servers": self.servers,
            "client.id": "muntin",
            "security.protocol": self.security_protocol,
            "ssl.ca.location": self.ca_file,
            "ssl.certificate.location": self.cert_file,
            "ssl.key.location": self.key_file,
            "enable.metrics.push": False,
            "socket.nagle.disable": True,
            "reconnect.backoff.max.ms": 1000,
            "logger": log,
            "log_level": 2,
            "error_cb": _note,
        }
        if self.uses_sasl:
            config["sasl.mechanism"] = self.sasl_mechanism
            config |= {"sasl.username": self.sasl_username, "sasl.password": self.sasl_password}
        return {name: value for name, value in config.items() if value != ""} | options


def _note(error: KafkaError) -> None:
    """The client retries these by itself, and a call that gives up raises."""
    log.info("%s", error.str())
