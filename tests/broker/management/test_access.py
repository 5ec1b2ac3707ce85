"""Every route and every AMQP operation, tried by every kind of user."""

import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

import pika
import pytest
from pika.exceptions import AMQPError, ChannelClosedByBroker, ProbableAccessDeniedError, ProbableAuthenticationError

from leveret.broker.management.registry import ROUTES
from leveret.broker.protocols.amqp091.codec import methods as m
from tests.broker.management.access_table import (
    ADMINISTRATOR,
    ANYONE,
    MANAGEMENT,
    MONITORING,
    POLICY,
    POLICYMAKER,
    ROWS,
)
from tests.broker.management.client import Api, path, rabbitmq_hash
from tests.support import STREAM, connect

PASSWORD = "open sesame"
ACTIONS = ("configure", "write", "read")
TAGS = ("", "impersonator", MANAGEMENT, POLICYMAKER, MONITORING, ADMINISTRATOR)
GRANTS = {
    MANAGEMENT: {MANAGEMENT},
    POLICYMAKER: {MANAGEMENT, POLICYMAKER},
    MONITORING: {MANAGEMENT, MONITORING},
    ADMINISTRATOR: {MANAGEMENT, POLICYMAKER, MONITORING, ADMINISTRATOR},
}


class Person(NamedTuple):
    tag: str
    vhost: str = "home"
    pattern: str = ".*"

    @property
    def name(self):
        return f"{self.tag or 'untagged'}-{self.vhost[0]}-{len(self.pattern)}"


PEOPLE = [
    *(Person(tag) for tag in TAGS),
    *(Person(tag, "away") for tag in GRANTS),
    Person(MANAGEMENT, pattern=""),
    Person(ADMINISTRATOR, pattern=""),
]


def user(name, tag=""):
    return {"name": name, "tags": tag, "password_hash": rabbitmq_hash(PASSWORD)}


def permission(name, vhost, pattern):
    return {"user": name, "vhost": vhost, **dict.fromkeys(ACTIONS, pattern)}


def at_home(*items):
    return [item | {"vhost": "home"} for item in items]


WORLD = {
    "users": [user("spare"), *(user(each.name, each.tag) for each in PEOPLE)],
    "vhosts": [{"name": "home", "protected_from_deletion": False}, {"name": "away"}],
    "permissions": [permission("spare", "home", ".*"), *(permission(p.name, p.vhost, p.pattern) for p in PEOPLE)],
    "topic_permissions": at_home({"user": "spare", "exchange": "source", "write": "", "read": ""}),
    "policies": at_home({"name": "rule", **POLICY}),
    "parameters": at_home(
        {"component": "operator_policy", "name": "rule", "value": POLICY},
        {"component": "notes", "name": "rule", "value": 1},
    ),
    "global_parameters": [{"name": "rule", "value": 1}],
    "exchanges": at_home(
        {"name": "source", "type": "topic"},
        {"name": "onward", "type": "fanout"},
        {"name": "later", "type": "x-delayed-message", "arguments": {"x-delayed-type": "direct"}},
    ),
    "queues": at_home({"name": "orders"}, {"name": "log", "arguments": STREAM}),
    "bindings": at_home(
        {"source": "source", "destination": "orders", "destination_type": "queue", "routing_key": "k"},
        {"source": "source", "destination": "onward", "destination_type": "exchange", "routing_key": "k"},
    ),
}
VALUES = {
    "vhost": "home",
    "queue": "orders",
    "exchange": "source",
    "destination": "onward",
    "key": "k",
    "user": "spare",
    "name": "rule",
    "component": "notes",
    "limit": "max-connections",
    "node": "n0",
    "protocols": "amqp",
    "pattern": "o",
    "password": "x",
    "id": "1-0",
    "within": "1",
    "unit": "days",
}


@pytest.fixture
def root(lone_node):
    api = Api(lone_node)
    api.post("/api/definitions", WORLD)
    return api


def log_in(node, name, vhost="home", password=PASSWORD):
    return connect(node, virtual_host=vhost, credentials=pika.PlainCredentials(name, password))


def test_every_route_has_a_row():
    assert {(row.method, row.path) for row in ROWS} == {(route.method, route.path) for route in ROUTES}


def refusal(row, person):
    """The status that the person must get, or None if they are let in."""
    if row.tag == ANYONE:
        return None
    if person is None or row.tag not in GRANTS.get(person.tag, ()):
        return 401
    sees_all = person.tag == ADMINISTRATOR or (person.tag == MONITORING and row.method == "GET")
    names_something_at_home = "{vhost}" in row.path or row.path.endswith(("{connection}", "{channel}"))
    if person.vhost == "away" and names_something_at_home and not sees_all:
        return 404
    return 401 if row.permission and (person.vhost, person.pattern) != ("home", ".*") else None


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.method} {row.path}")
def test_a_route_lets_in_whom_it_should(lone_node, root, row):
    for person in (None, *PEOPLE):
        values, connection = VALUES | {"port": str(lone_node.amqp.number)} | (row.values or {}), None
        if "{connection}" in row.path or "{channel}" in row.path:
            connection = log_in(lone_node, person.name if person and person.vhost == "home" else "spare")
            connection.channel()
            port = connection._impl._transport._sock.getsockname()[1]
            values["connection"] = f"127.0.0.1:{port} -> {lone_node.amqp}"
            values["channel"] = values["connection"] + " (1)"
        target = re.sub(r"\{(\w+)\}", lambda found, values=values: quote(values[found[1]], safe=""), row.path)
        changes, expected = row.method != "GET", refusal(row, person)
        before = changes and root.get("/api/definitions")

        reply = Api(lone_node, person and person.name, PASSWORD).request(row.method, target + row.query, row.body)

        if expected or row.status:
            assert reply.status == (expected or row.status), (person, reply.data)
            assert not changes or root.get("/api/definitions") == before
        else:
            assert 200 <= reply.status < 300, (person, reply.data)
        if not expected and person and person.vhost == "away" and person.tag in (MANAGEMENT, POLICYMAKER):
            assert b'"home"' not in reply.data
        if connection:
            with suppress(AMQPError):
                connection.close()
        if changes and not expected:
            root.post("/api/definitions", WORLD)


def test_only_an_administrator_closes_the_connections_of_others(lone_node, root):
    connection = log_in(lone_node, "spare")
    for tag in (MANAGEMENT, POLICYMAKER, MONITORING):
        Api(lone_node, Person(tag).name, PASSWORD).delete("/api/connections/username/spare")
        connection.channel()
    Api(lone_node, Person(ADMINISTRATOR).name, PASSWORD).delete("/api/connections/username/spare")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
        connection.channel()


def test_monitoring_does_not_widen_what_a_policymaker_sees(lone_node, root):
    root.put("/api/users/both", user("both", "monitoring,policymaker"))
    both = Api(lone_node, "both", PASSWORD)
    assert both.get("/api/parameters") == both.get("/api/policies") == []
    assert both.status("GET", "/api/parameters/notes/home/rule") == 404


# AMQP

DEAD_LETTERS = {"x-dead-letter-exchange": "onward"}
ALTERNATE = {"alternate-exchange": "onward"}
# The method, the permissions that it needs, and a way to send it.
OPERATIONS = [
    (m.ExchangeDeclare, {"configure": "source"}, lambda c: c.exchange_declare("source", "topic", durable=True)),
    (
        m.ExchangeDeclare,
        {"configure": "fresh", "write": "onward", "read": "fresh"},
        lambda c: c.exchange_declare("fresh", arguments=ALTERNATE),
    ),
    (m.ExchangeDeclare, {"read": "source"}, lambda c: c.exchange_declare("source", passive=True)),
    (m.ExchangeDelete, {"configure": "source"}, lambda c: c.exchange_delete("source")),
    (m.ExchangeBind, {"write": "onward", "read": "source"}, lambda c: c.exchange_bind("onward", "source", "x")),
    (m.ExchangeUnbind, {"write": "onward", "read": "source"}, lambda c: c.exchange_unbind("onward", "source", "k")),
    (m.QueueDeclare, {"configure": "orders"}, lambda c: c.queue_declare("orders", durable=True)),
    (m.QueueDeclare, {"configure": "amq.gen-.*"}, lambda c: c.queue_declare("", exclusive=True)),
    (
        m.QueueDeclare,
        {"configure": "fresh", "write": "onward", "read": "fresh"},
        lambda c: c.queue_declare("fresh", arguments=DEAD_LETTERS),
    ),
    (m.QueueDeclare, {"write": "orders"}, lambda c: c.queue_declare("orders", passive=True)),
    (m.QueueDelete, {"configure": "orders"}, lambda c: c.queue_delete("orders")),
    (m.QueueBind, {"write": "orders", "read": "source"}, lambda c: c.queue_bind("orders", "source", "x")),
    (m.QueueUnbind, {"write": "orders", "read": "source"}, lambda c: c.queue_unbind("orders", "source", "k")),
    (m.QueuePurge, {"read": "orders"}, lambda c: c.queue_purge("orders")),
    (m.BasicPublish, {"write": "source"}, lambda c: c.basic_publish("source", "k", b"")),
    (m.BasicPublish, {"write": "amq.default"}, lambda c: c.basic_publish("", "orders", b"")),
    (m.BasicGet, {"read": "orders"}, lambda c: c.basic_get("orders")),
    (m.BasicConsume, {"read": "orders"}, lambda c: c.basic_consume("orders", print)),
]
# These name no queue or exchange, or only the broker sends them.
UNGOVERNED = re.compile(
    r"(Connection|Channel|Tx|Confirm|Access).*|.*Ok"
    r"|Basic(Qos|Cancel|Ack|Nack|Reject|Recover|RecoverAsync|Return|Deliver|GetEmpty)"
)


def test_every_amqp_method_has_a_row():
    methods = {name for name, each in vars(m).items() if isinstance(each, type) and m.Method in each.__mro__[1:]}
    governed = {name for name in methods if not UNGOVERNED.fullmatch(name)}
    assert governed == {method.__name__ for method, _, _ in OPERATIONS}


@pytest.mark.parametrize(
    ("needs", "operate"), [row[1:] for row in OPERATIONS], ids=[row[0].__name__ for row in OPERATIONS]
)
def test_an_amqp_operation_takes_its_permissions_whatever_the_tags(lone_node, root, needs, operate):
    def attempt(tag, granted):
        root.put("/api/users/worker", user("worker", tag))
        patterns = {action: f"^{granted[action]}$" if action in granted else "" for action in ACTIONS}
        root.put(path("permissions", "home", "worker"), patterns)
        root.put(path("permissions", "away", "worker"), dict.fromkeys(ACTIONS, ".*"))
        with log_in(lone_node, "worker") as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            operate(channel)

    lacking_one = [("", {action: needs[action] for action in needs if action != lacking}) for lacking in needs]
    for tag, granted in [*lacking_one, *((tag, {}) for tag in TAGS)]:
        with pytest.raises(ChannelClosedByBroker) as refused:
            attempt(tag, granted)
        assert refused.value.reply_code == 403
    attempt("", needs)


def test_no_amqp_operation_is_open_to_strangers_or_to_other_vhosts(lone_node, root):
    with pytest.raises(ProbableAuthenticationError):
        log_in(lone_node, "anonymous", password="")
    for tag in GRANTS:
        with pytest.raises(ProbableAccessDeniedError):
            log_in(lone_node, Person(tag, "away").name, "home")
        connection = log_in(lone_node, Person(tag, "away").name, "away")
        with connection, pytest.raises(ChannelClosedByBroker, match="404"):
            connection.channel().basic_get("orders")


def test_only_monitoring_shows_the_consumers_of_others(lone_node, root):
    own = Person(MANAGEMENT).name
    with log_in(lone_node, "spare") as other, log_in(lone_node, own) as mine:
        for connection in (other, mine):
            connection.channel().basic_consume("orders", lambda *_: None)
        for name, expected in ((own, {own}), (Person(MONITORING).name, {own, "spare"})):
            api = Api(lone_node, name, PASSWORD)
            queue = api.get("/api/queues/home/orders")
            assert queue["consumers"] == 2
            for consumers in (api.get("/api/consumers"), api.get("/api/consumers/home"), queue["consumer_details"]):
                assert {each["channel_details"]["user"] for each in consumers} == expected
