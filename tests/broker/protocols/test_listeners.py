"""What all of MQTT's and STOMP's listeners share: TLS, WebSockets and anonymous logins."""

import queue
import socket
import ssl
from contextlib import closing

import pytest
import trustme
import websocket
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5

from leveret.broker.protocols.websocket import is_allowed
from leveret.testing.cluster import Cluster
from tests.broker.management.client import Api
from tests.broker.protocols.stomp.wire_client import frame
from tests.conftest import checked

LISTENERS = ("mqtt", "mqtts", "mqtt-ws", "mqtt-wss", "stomp", "stomps", "stomp-ws", "stomp-wss")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    root, authority = tmp_path_factory.mktemp("listeners"), trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(root / "node.pem")
    options = [f"--tls-cert={root / 'node.pem'}", "--anonymous-user=guest", "--websocket-origins=https://app.example"]
    with checked(Cluster(root, 1, options=options, listeners=LISTENERS)) as cluster:
        cluster[0].tls = ssl.create_default_context()
        authority.configure_trust(cluster[0].tls)
        yield cluster[0]


@pytest.mark.parametrize("listener", LISTENERS[:4])
def test_paho_gets_its_own_large_messages_with_qos_2(node, listener):
    got, transport = queue.Queue(), "websockets" if "ws" in listener else "tcp"
    client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5, transport=transport)
    client.on_message = lambda *args: got.put(args[-1].payload)
    if listener in ("mqtts", "mqtt-wss"):
        client.tls_set_context(node.tls)
    client.connect("127.0.0.1", node.listeners[listener].number)
    client.loop_start()
    client.subscribe(listener, qos=2)
    bodies = [b"small", b"\xff" * 600_000, b"last"]
    for body in bodies:
        client.publish(listener, body, qos=2)
    assert [got.get(timeout=30) for _ in bodies] == bodies
    client.disconnect()
    client.loop_stop()


def open_stomp(node, origin, path="/ws"):
    port = node.listeners["stomp-wss"]
    tls = node.tls.wrap_socket(socket.create_connection(("127.0.0.1", port.number), 30), server_hostname="127.0.0.1")
    return closing(websocket.create_connection(f"wss://{port}{path}", origin=origin, socket=tls))


def test_stomp_frames_may_span_websocket_messages_and_go_out_as_text_if_they_can(node):
    with open_stomp(node, "https://app.example") as client:
        for piece in "CONN", "ECT\n\n\0", frame("SUBSCRIBE", destination="/topic/t").decode():
            client.send(piece)
        assert client.recv().startswith("CONNECTED")
        client.send_binary(frame("SEND", b"\xff", destination="/topic/t"))
        assert client.recv().endswith(b"\xff\0\n")
        assert "Web STOMP 1.0" in [each["protocol"] for each in Api(node).get("/api/connections")]
        client.send("NONSENSE\n\n\0")
        assert client.recv().startswith("ERROR") and client.recv() == ""


@pytest.mark.parametrize(("origin", "path", "status"), [("https://evil.example", "/ws", 403), (None, "/", 404)])
def test_other_origins_and_paths_are_refused(node, origin, path, status):
    with pytest.raises(websocket.WebSocketBadStatusException) as refusal:
        open_stomp(node, origin, path)
    assert refusal.value.status_code == status


def test_what_is_not_http_gets_400(node):
    with socket.create_connection(("127.0.0.1", node.listeners["mqtt-ws"].number), 30) as client:
        client.sendall(b"\x10\x0c\0\4MQTT\4\2\0\0\0\0")
        assert b" 400 " in client.recv(100)


@pytest.mark.parametrize(
    ("origin", "listed", "verdict"),
    [
        (None, (), True),
        ("https://broker", (), True),
        ("http://BROKER:8080", (), True),
        ("https://broker.evil.example", (), False),
        ("null", (), False),
        ("http://[", (), False),
        ("https://app", ("https://app:443",), True),
        ("http://app", ("https://app",), False),
        ("https://broker", ("https://app",), False),
        ("http://broker:15675", ("https://app",), True),
        ("null", ("*",), True),
    ],
)
def test_which_origins_are_allowed(origin, listed, verdict):
    assert is_allowed(origin, "broker:15675", listed) is verdict


def test_the_api_lists_them_by_rabbitmqs_names(node):
    listed = {each["protocol"]: each["port"] for each in Api(node).get("/api/overview")["listeners"]}
    forms = ("", ""), ("", "/ssl"), ("http/web-", ""), ("https/web-", "")
    names = [f"{start}{protocol}{end}" for protocol in ("mqtt", "stomp") for start, end in forms]
    assert [listed[name] for name in names] == [node.listeners[each].number for each in LISTENERS]
