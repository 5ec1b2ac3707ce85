import json
import random
import socket
import ssl
from datetime import UTC, datetime, timedelta
from itertools import islice
from urllib.request import Request, urlopen

import pika
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from pika.credentials import ExternalCredentials
from pika.exceptions import AMQPConnectionError

from leveret.testing.cluster import Port
from tests.broker.management.client import Api, path
from tests.end_to_end.orders import failed_start, wait_for_log
from tests.support import wait_until

REFUSED = AMQPConnectionError, OSError


class Secured:
    """A node with TLS on both protocols."""

    def __init__(self, cluster, folder):
        self.authority, self.clients_authority = trustme.CA(), trustme.CA()
        self.amqps, self.https = Port(), Port()
        self.cert, self.key, self.client_ca = folder / "cert.pem", folder / "key.pem", folder / "clients.pem"
        self.clients_authority.cert_pem.write_to_path(self.client_ca)
        self.install(self.authority)
        self.node = cluster.add_node()
        self.node.options += [f"--amqps={self.amqps}", f"--https={self.https}"]
        self.node.options += [f"--tls-cert={self.cert}", f"--tls-key={self.key}"]

    def start(self, *options):
        self.node.options += options
        self.node.start()
        wait_for_log(self.node, "is ready")

    def install(self, authority, **details):
        issued = authority.issue_cert("127.0.0.1", **details)
        issued.private_key_pem.write_to_path(self.key)
        issued.cert_chain_pems[0].write_to_path(self.cert)

    def context(self, name=None, issuer=None, trusting=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        (trusting or self.authority).configure_trust(context)
        if name:
            (issuer or self.clients_authority).issue_cert("client.example", common_name=name).configure_cert(context)
        return context

    def connect(self, context, **more):
        options = pika.SSLOptions(context, "127.0.0.1")
        parameters = pika.ConnectionParameters("127.0.0.1", self.amqps.number, ssl_options=options, **more)
        return pika.BlockingConnection(parameters)

    def get(self, context, target):
        request = Request(f"https://{self.https}{target}", headers=Api(self.node).headers)
        with urlopen(request, context=context, timeout=30) as response:
            return json.load(response)

    def accepts(self, context):
        try:
            self.connect(context).close()
            return bool(self.get(context, "/api/whoami"))
        except REFUSED:
            return False


@pytest.fixture
def secured(start_cluster, tmp_path):
    secured = Secured(start_cluster(0), tmp_path)
    yield secured
    secured.amqps.release()
    secured.https.release()


def test_both_protocols_work_over_tls_and_shrug_off_plain_text(secured):
    secured.start()
    for port in (secured.amqps, secured.https):
        with socket.create_connection(("127.0.0.1", port.number), timeout=30) as plain:
            plain.sendall(b"AMQP\0\0\x09\x01")
            assert not plain.recv(100).startswith((b"\x01", b"AMQP", b"HTTP"))
    body = bytes(range(256)) * 12_000
    with secured.connect(secured.context()) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("orders")
        for _ in range(3):
            channel.basic_publish("", "orders", body)
        assert [channel.basic_get("orders")[2] == body for _ in range(3)] == [True] * 3
        assert [each["ssl"] for each in secured.get(secured.context(), "/api/connections")] == [True]
    api = Api(secured.node)
    api.get("/api/health/checks/protocol-listener/amqps,https")
    api.get("/api/health/checks/certificate-expiration/1/months")
    assert api.status("GET", "/api/health/checks/certificate-expiration/2000/years") == 503


def test_a_new_certificate_is_taken_up_and_a_bad_one_is_not(secured):
    secured.start()
    old, successor = secured.connect(secured.context()), trustme.CA()

    secured.cert.write_text("not a certificate")
    wait_for_log(secured.node, f"Keeping the old TLS certificate, as {secured.cert} holds no certificate")
    successor.issue_cert("127.0.0.1").cert_chain_pems[0].write_to_path(secured.cert)
    wait_for_log(secured.node, f"{secured.key} holds no unencrypted private key for")
    secured.install(successor, not_after=datetime.now(UTC) - timedelta(days=1))
    wait_for_log(secured.node, "is valid only from")
    assert secured.accepts(secured.context())

    secured.install(successor)
    wait_until(lambda: secured.accepts(secured.context(trusting=successor)))
    assert not secured.accepts(secured.context())
    assert old.channel().is_open
    assert "PRIVATE KEY" not in secured.node.log


def test_a_client_certificate_is_required_and_logs_its_user_in(secured):
    secured.start(f"--tls-client-ca={secured.client_ca}")
    api, stranger = Api(secured.node), trustme.CA()
    api.put(path("users", "billing"), {"tags": "", "password_hash": ""})
    api.put(path("permissions", "/", "billing"), {"configure": "", "write": "", "read": ""})

    assert not secured.accepts(secured.context())
    assert not secured.accepts(secured.context("billing", issuer=stranger))
    with secured.connect(secured.context("billing"), credentials=ExternalCredentials()):
        assert [each["user"] for each in api.get("/api/connections")] == ["billing"]
    with pytest.raises(AMQPConnectionError, match="403"):
        secured.connect(secured.context("nobody"), credentials=ExternalCredentials())

    stranger.cert_pem.write_to_path(secured.client_ca)
    wait_until(lambda: secured.accepts(secured.context("billing", issuer=stranger)))
    assert not secured.accepts(secured.context("billing"))


def test_an_optional_certificate_is_needed_only_for_external(secured):
    secured.start(f"--tls-client-ca={secured.client_ca}", "--tls-client-certs=optional")
    assert secured.accepts(secured.context())
    secured.connect(secured.context("guest"), credentials=ExternalCredentials()).close()
    with pytest.raises(AMQPConnectionError):
        secured.connect(secured.context(), credentials=ExternalCredentials())


def test_a_node_with_unusable_files_says_which_and_does_not_start(secured):
    secured.key.unlink()
    assert failed_start(secured.node) == f"Error: {secured.key} cannot be read (No such file or directory)"


def test_a_revoked_certificate_is_refused(secured):
    secured.start(f"--tls-client-ca={secured.client_ca}")
    authority, stolen, now = secured.clients_authority, secured.context(), datetime.now(UTC)
    issued = authority.issue_cert("client.example")
    issued.configure_cert(stolen)
    assert secured.accepts(stolen)

    certificate = x509.load_pem_x509_certificate(issued.cert_chain_pems[0].bytes())
    revoked = x509.RevokedCertificateBuilder(certificate.serial_number, now - timedelta(days=1)).build()
    builder = x509.CertificateRevocationListBuilder().issuer_name(certificate.issuer).add_revoked_certificate(revoked)
    builder = builder.last_update(now - timedelta(days=1)).next_update(now + timedelta(days=1))
    revocations = builder.sign(
        serialization.load_pem_private_key(authority.private_key_pem.bytes(), None), hashes.SHA256()
    )
    secured.client_ca.write_bytes(authority.cert_pem.bytes() + revocations.public_bytes(serialization.Encoding.PEM))
    wait_until(lambda: not secured.accepts(stolen))
    assert secured.accepts(secured.context("guest"))


def test_the_plain_listeners_can_be_turned_off(secured):
    secured.node.options += ["--amqp=off", "--http=off"]
    secured.node.start(wait=False)
    wait_for_log(secured.node, "is ready")
    listeners = secured.get(secured.context(), "/api/overview")["listeners"]
    assert [each["protocol"] for each in listeners] == ["amqp/ssl", "https"]
    assert secured.accepts(secured.context())
    for port in (secured.node.amqp, secured.node.http):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port.number))


def test_large_and_small_deliveries_keep_their_order_when_the_socket_backs_up(secured):
    secured.start()
    bodies = [random.Random(size).randbytes(size) for size in (9 << 20, 10, 300_000, 3 << 20, 1)]
    with secured.connect(secured.context()) as connection:
        channel = connection.channel()
        channel.queue_declare("orders", durable=True)
        for body in bodies:
            channel.basic_publish("", "orders", body)
        deliveries = islice(channel.consume("orders", inactivity_timeout=30), len(bodies))
        is_intact = [body for _, _, body in deliveries] == bodies
    assert is_intact
