"""The PROXY protocol, in front of plain, TLS and WebSocket listeners."""

import socket
import ssl
import struct
from contextlib import closing, suppress

import pytest
import trustme
import websocket

from leveret.testing.cluster import Cluster
from tests.broker.management.client import Api
from tests.conftest import checked
from tests.support import wait_until

V1 = b"PROXY TCP4 192.0.2.7 192.0.2.1 40001 5672\r\n"
V2_START = b"\r\n\r\n\0\r\nQUIT\n"
V2_ADDRESSES = b"".join(socket.inet_pton(socket.AF_INET6, each) for each in ("2001:db8::7", "2001:db8::1"))
V2 = V2_START + struct.pack("!BBH", 0x21, 0x21, 36) + V2_ADDRESSES + struct.pack("!HH", 40002, 5671)
HEALTH_CHECK = V2_START + struct.pack("!BBH", 0x20, 0, 0)
CONNECT = b"CONNECT\naccept-version:1.2\nhost:/\nlogin:%b\npasscode:%b\n\n\0"
AUTHORITY = trustme.CA()


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    root = tmp_path_factory.mktemp("proxy")
    AUTHORITY.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(root / "node.pem")
    options = ["--tls-cert", str(root / "node.pem"), "--proxy-protocol", "stomp,stomps,stomp-ws"]
    with checked(Cluster(root, 1, options=options, listeners=("stomp", "stomps", "stomp-ws"))) as cluster:
        api = Api(cluster[0])
        api.put("/api/users/till", {"password": "secret", "tags": ""})
        api.put("/api/permissions/%2F/till", {"configure": ".*", "write": ".*", "read": ".*"})
        yield cluster[0]


def dial(node, listener, header):
    connection = socket.create_connection(("127.0.0.1", node.listeners[listener].number), timeout=30)
    connection.sendall(header)
    return closing(connection)


def is_listed(node, name):
    return wait_until(lambda: name in [each["name"] for each in Api(node).get("/api/connections")])


def test_a_client_is_known_by_the_address_in_the_header(node):
    with dial(node, "stomp", V1 + CONNECT % (b"till", b"secret")) as plain:
        assert plain.recv(4096).startswith(b"CONNECTED")
        assert is_listed(node, "192.0.2.7:40001 -> 192.0.2.1:5672")

    context = ssl.create_default_context()
    AUTHORITY.configure_trust(context)
    with dial(node, "stomps", V2) as below, context.wrap_socket(below, server_hostname="127.0.0.1") as secure:
        secure.sendall(CONNECT % (b"till", b"secret"))
        assert secure.recv(4096).startswith(b"CONNECTED")
        assert is_listed(node, "2001:db8::7:40002 -> 2001:db8::1:5671")

    with dial(node, "stomp-ws", V1.replace(b"40001", b"40003")) as below:
        page = websocket.create_connection(f"ws://{node.listeners['stomp-ws']}/ws", socket=below)
        page.send(CONNECT % (b"till", b"secret"))
        assert is_listed(node, "192.0.2.7:40003 -> 192.0.2.1:5672")


@pytest.mark.parametrize(("header", "answer"), [(V1, b"ERROR"), (HEALTH_CHECK, b"CONNECTED")])
def test_guest_does_not_become_local_through_a_proxy(node, header, answer):
    with dial(node, "stomp", header + CONNECT % (b"guest", b"guest")) as client:
        assert client.recv(4096).startswith(answer)


@pytest.mark.parametrize(
    "header",
    [
        b"",
        b"PROXY TCP4 a b c d\r\n",
        b"PROXY " + b"x" * 5000,
        V2_START + b"\x21\x11\xff\xff",
        V2_START + b"\x21\x11\0\1x",
    ],
)
def test_a_client_without_a_valid_header_is_refused(node, header):
    with dial(node, "stomp", header + CONNECT % (b"till", b"secret")) as client, suppress(ConnectionResetError):
        assert client.recv(4096) == b""
    assert "no valid PROXY header" in node.log
