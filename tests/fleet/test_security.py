"""TLS and SASL, given once, reach both Kafka clients. Secrets stay out of the logs."""

import subprocess

import pytest

from muntin.errors import MuntinError
from muntin.topics.settings import Broker
from scripts.local import free_port
from tests.fleet.payments import ROWS, Payments
from tests.support.programs import require

PASSWORD, TOKEN = "kafka-pass-7c1e55", "fleet-token-90b3d2"


def certificate(directory, name):
    """A self-signed certificate for 127.0.0.1, and its key."""
    cert, key = directory / f"{name}.crt", directory / f"{name}.key"
    command = [
        require("openssl"),
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-days",
        "2",
        "-subj",
        f"/CN={name}",
    ]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key


def test_a_fleet_over_tls_and_sasl_with_a_token_between_its_workers(own_broker, tmp_path):
    (cert, key), (client_cert, client_key) = certificate(tmp_path, "broker"), certificate(tmp_path, "client")
    keystore, port = tmp_path / "keystore.pem", free_port()
    keystore.write_text(key.read_text() + cert.read_text())
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_muntin="{PASSWORD}";'
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": client_cert,
        "listener.name.sasl_ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
    }
    broker = own_broker(listeners={"SASL_SSL": port}, properties=properties)
    environment = {
        "MUNTIN_TOKEN": TOKEN,
        "MUNTIN_KAFKA_SECURITY_PROTOCOL": "SASL_SSL",
        "MUNTIN_KAFKA_CA_FILE": str(cert),
        "MUNTIN_KAFKA_CERT_FILE": str(client_cert),
        "MUNTIN_KAFKA_KEY_FILE": str(client_key),
        "MUNTIN_KAFKA_SASL_USERNAME": "muntin",
        "MUNTIN_KAFKA_SASL_PASSWORD": PASSWORD,
    }
    secured = ("--broker", f"127.0.0.1:{port}", "--verbose")
    with Payments(broker.address, tmp_path, environment=environment) as fleet:
        mistyped = fleet.start(*secured, environment={"MUNTIN_KAFKA_SASL_PASSWORD": PASSWORD + "-mistyped"})
        distrustful = fleet.start(*secured, environment={"MUNTIN_KAFKA_CA_FILE": str(client_cert)})
        assert (mistyped.wait(), distrustful.wait()) == (1, 1)
        assert "Invalid username or password" in mistyped.log()
        assert "certificate verify failed" in distrustful.log()

        first, _ = fleet.start(*secured), fleet.start(*secured)
        fleet.pay()
        fleet.balanced()
        fleet.check(first)
        first.until(lambda: first.call("/v1/features", {"rows": ROWS})[0] == 200, "an answer through the other worker")
        assert first.call("/v1/lookups", b"", authorized=False)[0] == 401
        for worker in fleet.workers:
            assert PASSWORD not in worker.log()
            assert TOKEN not in worker.log()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sasl_username": "muntin", "sasl_password": PASSWORD}, "SASL credentials are given, but"),
        ({"ca_file": "ca.pem"}, "TLS files are given, but"),
        ({"security_protocol": "SASL_SSL"}, "set MUNTIN_KAFKA_SASL_USERNAME"),
        ({"security_protocol": "ssl"}, "did you mean 'SSL'"),
        ({"security_protocol": "SSL", "ca_file": "no-such-file.pem"}, "cannot load Kafka's TLS files"),
    ],
)
def test_settings_that_would_not_protect_the_connection_are_refused(settings, message):
    with pytest.raises(MuntinError, match=message) as raised:
        Broker("127.0.0.1:9092", **settings)
    assert PASSWORD not in str(raised.value)
