"""Changes are made through one node, and felt on another."""

import secrets
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle

import pika
import pytest
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker, ConnectionClosedByBroker, NackError

from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.writer import PROTOCOL_HEADER
from tests.broker.management.client import Api, path
from tests.support import connect, wait_until

EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


class Tenant:
    """A user and a vhost of the same name."""

    def __init__(self, cluster, name):
        self.name, self.password, self.nodes, self.api = name, secrets.token_hex(8), cluster.nodes, Api(cluster[0])
        self.opened = []
        self.api.put(path("vhosts", name))
        self.api.put(path("users", name), {"password": self.password, "tags": ""})
        self.permit()

    def permit(self, **patterns):
        self.api.put(path("permissions", self.name, self.name), EVERYTHING | patterns)

    def connect(self, place=1, password=None):
        credentials = pika.PlainCredentials(self.name, password or self.password)
        self.opened.append(connect(self.nodes[place], virtual_host=self.name, credentials=credentials))
        return self.opened[-1]

    def channel(self, place=1):
        channel = self.connect(place).channel()
        channel.confirm_delivery()
        return channel

    def try_connect(self, place):
        try:
            return self.connect(place % 3)
        except AMQPConnectionError as error:
            return str(error)


@pytest.fixture
def tenant(shared_cluster, name):
    tenant = Tenant(shared_cluster, name)
    yield tenant
    for connection in tenant.opened:
        if connection.is_open:
            connection.close()
    for kind in ("vhosts", "users"):
        tenant.api.request("DELETE", path(kind, name))


def test_a_revoked_permission_stops_a_publisher_and_a_consumer(tenant):
    publisher, consumer = tenant.channel(1), tenant.channel(2)
    publisher.queue_declare("orders")
    publisher.basic_publish("", "orders", b"first")
    deliveries = consumer.consume("orders", auto_ack=True, inactivity_timeout=30)
    assert next(deliveries)[2] == b"first"

    tenant.permit(read="")
    publisher.basic_publish("", "orders", b"second")
    with pytest.raises((ChannelClosedByBroker, StopIteration)):
        next(deliveries)
    wait_until(lambda: publisher.queue_declare("orders", passive=True).method.message_count == 1)

    tenant.permit(write="^other$")
    with pytest.raises(ChannelClosedByBroker, match=r"403.*write access"):
        publisher.basic_publish("", "orders", b"third")


@pytest.mark.parametrize(
    ("kind", "reason"), [("users", "user .* is deleted"), ("vhosts", "vhost .* is deleted"), ("permissions", "revoked")]
)
def test_a_deletion_closes_open_connections(tenant, kind, reason):
    connections = [tenant.connect(place) for place in range(3)]
    tenant.api.delete(path(kind, *[tenant.name] * (2 if kind == "permissions" else 1)))
    for connection in connections:
        with pytest.raises(ConnectionClosedByBroker, match=f"320.*{reason}"):
            connection.sleep(30)
    with pytest.raises(AMQPConnectionError):
        tenant.connect()


def test_topic_permissions_apply_to_open_channels(tenant):
    channel, own = tenant.channel(), f"{tenant.name}.paid"
    channel.queue_declare("orders")
    channel.basic_publish("amq.topic", "other.paid", b"")
    patterns = {"exchange": "amq.topic", "write": r"^{username}\.", "read": r"^{vhost}\."}
    tenant.api.put(path("topic-permissions", tenant.name, tenant.name), patterns)

    channel.queue_bind("orders", "amq.topic", own)
    channel.basic_publish("amq.topic", own, b"", mandatory=True)
    with pytest.raises(ChannelClosedByBroker, match="403"):
        channel.basic_publish("amq.topic", "other.paid", b"")
    with pytest.raises(ChannelClosedByBroker, match="403"):
        tenant.channel().basic_publish("amq.topic", own, b"", pika.BasicProperties(headers={"BCC": ["other.paid"]}))
    with pytest.raises(ChannelClosedByBroker, match="403"):
        tenant.channel().queue_bind("orders", "amq.topic", "#")


def test_policies_and_operator_policies_apply_live(tenant):
    channel = tenant.channel()
    channel.queue_declare("orders", durable=True)

    def capacity():
        channel.queue_purge("orders")
        for count in range(8):
            try:
                channel.basic_publish("", "orders", b"")
            except NackError:
                return count
        return "unlimited"

    policy, cap = path("policies", tenant.name, "short"), path("operator-policies", tenant.name, "cap")
    tenant.api.put(policy, {"pattern": "^ord", "definition": {"max-length": 5, "overflow": "reject-publish"}})
    wait_until(lambda: capacity() == 5)
    tenant.api.put(cap, {"pattern": ".*", "apply-to": "queues", "definition": {"max-length": 2}})
    wait_until(lambda: capacity() == 2)
    tenant.api.delete(cap)
    wait_until(lambda: capacity() == 5)
    tenant.api.delete(policy)
    wait_until(lambda: capacity() == "unlimited")


@pytest.mark.parametrize("kind", ["vhost-limits", "user-limits"])
def test_a_connection_limit_holds_across_nodes_even_in_a_rush(tenant, kind):
    first = tenant.connect(0)
    tenant.api.put(path(kind, tenant.name, "max-connections"), {"value": 4})
    with ThreadPoolExecutor(12) as threads:
        outcomes = list(threads.map(tenant.try_connect, range(12)))
    assert sum(isinstance(outcome, str) and "connection limit (4) is reached" in outcome for outcome in outcomes) == 9
    first.close()
    tenant.connect(2)
    assert "connection limit" in tenant.try_connect(1)
    tenant.api.delete(path(kind, tenant.name, "max-connections"))
    tenant.connect(1)


def test_a_channel_limit_holds_across_nodes(tenant):
    first = tenant.channel(0)
    tenant.api.put(path("user-limits", tenant.name, "max-channels"), {"value": 2})
    tenant.channel(1)
    with pytest.raises(ConnectionClosedByBroker, match=r"530.*limit of \(2\)"):
        tenant.channel(2)
    first.close()
    assert tenant.channel(2).is_open


def test_an_imported_hash_works_and_replaces_a_remembered_password(tenant):
    tenant.connect()
    imported = "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"
    user = {"password_hash": imported, "hashing_algorithm": "rabbit_password_hashing_sha256", "tags": ""}
    tenant.api.put(path("users", tenant.name), user)
    assert tenant.connect(password="test12").is_open
    with pytest.raises(AMQPConnectionError, match="403"):
        tenant.connect()


def send_header(node, source="127.0.0.1"):
    client = socket.create_connection(("127.0.0.1", node.amqp.number), timeout=60, source_address=(source, 0))
    client.sendall(PROTOCOL_HEADER)
    return client


def login_frame(user, password):
    return m.method_frame(0, m.ConnectionStartOk({}, "PLAIN", f"\0{user}\0{password}".encode(), "en_US"))


def send_login(node, user, password, source="127.0.0.1"):
    """Returns the socket, on which the verdict is still to come."""
    client = send_header(node, source)
    assert client.recv(1 << 16)
    client.sendall(login_frame(user, password))
    return client


def test_parallel_guesses_do_not_lock_out_the_right_password(tenant):
    node = tenant.nodes[2]
    with ExitStack() as stack:
        guesses = [stack.enter_context(send_login(node, tenant.name, f"guess {n}")) for n in range(12)]
        same_source = stack.enter_context(send_login(node, tenant.name, tenant.password))
        elsewhere = stack.enter_context(send_login(node, tenant.name, tenant.password, source="127.0.0.2"))
        assert elsewhere.recv(1) and same_source.recv(1)
        assert not any(guess.recv(1) for guess in guesses)


@pytest.mark.slow
@pytest.mark.usefixtures("many_sockets")
def test_a_crowd_from_one_address_gets_in_after_a_restart(start_cluster):
    node, users = start_cluster(1)[0], [f"app-{number}" for number in range(10)]
    for user in users:
        Api(node).put(path("users", user), {"password": "right", "tags": ""})
    node.restart()
    with ExitStack() as stack:
        crowd = [stack.enter_context(send_header(node)) for _ in range(5000)]
        assert all(client.recv(1 << 16) for client in crowd)
        node.pause()  # So that all ask before the first has its verdict.
        for client, user in zip(crowd, cycle(users)):
            client.sendall(login_frame(user, "right"))
        node.resume()
        assert sum(bool(client.recv(1)) for client in crowd) == len(crowd)


def test_no_secret_reaches_the_log(start_cluster):
    hidden = {name: secrets.token_hex(12) for name in ("cluster", "default", "chosen", "wrong", "hashed")}
    env = {"LEVERET_CLUSTER_SECRET": hidden["cluster"], "LEVERET_DEFAULT_PASSWORD": hidden["default"]}
    cluster = start_cluster(2, env=env, options=["--log-level=debug"])
    api = Api(cluster[0], password=hidden["default"])
    api.put(path("users", "billing"), {"password": hidden["chosen"], "tags": ""})
    hidden["hash"] = api.get(path("users", "billing"))["password_hash"]
    api.get(path("auth", "hash_password", hidden["hashed"]))
    assert api.status("PUT", path("users", "billing"), f'{{"password": "{hidden["chosen"]}'.encode()) == 400
    with send_login(cluster[1], "billing", hidden["wrong"]) as wrong:
        assert Api(cluster[1], "billing", hidden["wrong"]).status("GET", "/api/whoami") == 401
        assert not wrong.recv(1)
    with send_login(cluster[1], "billing", hidden["chosen"] + "\0") as malformed:
        assert malformed.recv(1)
    for node in cluster.nodes:
        node.stop()
    logs = "".join(node.log for node in cluster.nodes)
    assert "Refused the login of user 'billing'" in logs
    assert [name for name, secret in hidden.items() if secret in logs] == []
