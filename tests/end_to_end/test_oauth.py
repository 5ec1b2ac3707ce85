"""One node that trusts an issuer on loopback, and clients of each protocol."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pika
import pytest
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker, ConnectionClosedByBroker

from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.protocols.amqp10.codec import performatives as p
from leveret.testing.cluster import Cluster
from tests.broker.auth.issuer import AUDIENCE, EVERYTHING, Issuer
from tests.broker.cli.conftest import Leveret
from tests.broker.management.client import Api, path
from tests.broker.protocols.amqp10.wire_client import WireClient
from tests.broker.protocols.mqtt.wire_client import MqttClient
from tests.broker.protocols.stomp.wire_client import StompClient
from tests.broker.protocols.stream.wire_client import OK, StreamClient
from tests.conftest import checked
from tests.support import connect, wait_until


@pytest.fixture(scope="module")
def issuer():
    with closing(Issuer()) as issuer:
        yield issuer


@pytest.fixture(scope="module")
def node(issuer, tmp_path_factory):
    options = ["--oauth-resource-server-id", AUDIENCE, "--oauth-issuer", issuer.url]
    with checked(
        Cluster(tmp_path_factory.mktemp("oauth"), 1, options=options, listeners=["mqtt", "stomp", "stream"])
    ) as cluster:
        yield cluster[0]
    assert "eyJ" not in cluster[0].log


def amqp(node, token, vhost="/"):
    return connect(node, virtual_host=vhost, credentials=pika.PlainCredentials("", token))


def amqp10(node, token):
    return WireClient(node).open(b"\0\0" + token.encode())


def mqtt(node, token):
    return MqttClient(node.listeners["mqtt"].number).connect(user="/:", password=token)


def http(node, token):
    api = Api(node, None)
    api.headers = {"Authorization": f"Bearer {token}"}
    return api


def renew_over_amqp10(client, *tokens):
    """Gives the statuses."""
    termini = e.composite(p.SOURCE, e.string("/management")), e.composite(p.TARGET, e.string("/management"))
    for handle in (0, 1):
        start = e.string("pair"), e.uint(handle), e.boolean(bool(handle)), e.NOTHING, e.NOTHING
        client.send(p.ATTACH, *start, *termini, e.NOTHING, e.NOTHING, e.uint(0))
        client.expect(p.ATTACH)
    client.flow(1, 0, 10)
    head = e.composite(0x73, e.uint(1), e.NOTHING, e.string("/auth/tokens"), e.string("PUT"))
    client.publish(0, *[head + e.described(0x77, e.binary(token.encode())) for token in tokens])
    return [
        next(code for code in (204, 403) if e.string(str(code)) in reply)
        for reply in [client.receive() for _ in tokens]
    ]


def test_every_protocol_takes_a_good_token_and_no_bad_one(node, issuer):
    def by_amqp(token):
        try:
            amqp(node, token).close()
        except AMQPConnectionError as error:
            assert "403" in str(error)
            return False
        return True

    def by_amqp10(token):
        with closing(amqp10(node, token)) as client:
            return client.expect(p.SASL_OUTCOME)[0][0] == 0

    def by_mqtt(token):
        with closing(mqtt(node, token)) as client:
            return client.code == 0

    def by_stomp(token):
        with closing(StompClient(node)) as client:
            return client.log_in(login="", passcode=token).command == "CONNECTED"

    def by_stream(token):
        with closing(StreamClient(node)) as client:
            client.ask(17, bytes(4))
            return client.authenticate("", token) == OK

    def by_http(token):
        return {200: True, 401: False}[http(node, token).status("GET", "/api/whoami")]

    ways = by_amqp, by_amqp10, by_mqtt, by_stomp, by_stream, by_http
    assert all(way(issuer.token(EVERYTHING + " tag:management")) for way in ways)
    with ThreadPoolExecutor(70) as pool:
        attempts = [pool.submit(way, token) for way in ways for token in issuer.bad_tokens().values()]
    assert not any(attempt.result() for attempt in attempts)
    assert "Audience doesn't match" in node.log
    connect(node).close()


def test_a_token_has_its_scopes_and_nothing_of_a_stored_user_of_its_name(node, issuer):
    Api(node).put(path("vhosts", "shop"))
    token = issuer.token("configure:shop/own.* read:shop/own.* write:shop/amq.*/{sub}.* tag:management", sub="guest")
    with pytest.raises(AMQPConnectionError, match="530"):
        amqp(node, token)
    with amqp(node, token, "shop") as connection:
        with pytest.raises(ChannelClosedByBroker, match="configure access to queue 'other'"):
            connection.channel().queue_declare("other")
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("own.orders")
        channel.basic_publish("", "own.orders", b"", pika.BasicProperties(user_id="guest"))
        channel.basic_publish("amq.topic", "guest.paid", b"")
        with pytest.raises(ChannelClosedByBroker, match=r"topic 'other\.paid'"):
            channel.basic_publish("amq.topic", "other.paid", b"")

    login = Api(node, None).request("POST", "/api/login", {"username": "guest", "password": token})
    browser = Api(node, None)
    browser.headers = {"Cookie": login.headers["Set-Cookie"].partition(";")[0]}
    for api in (http(node, token), browser):
        assert api.get("/api/whoami") == {"name": "guest", "tags": ["management"], "is_internal_user": False}
        assert [vhost["name"] for vhost in api.get("/api/vhosts")] == ["shop"]
        assert api.status("GET", "/api/users") == 401


def test_the_command_line_takes_a_token_and_a_move_keeps_to_its_scopes(node, issuer):
    leveret = Leveret(node, "ops")
    leveret.env["LEVERET_TOKEN"] = issuer.token(
        "configure:ops/* read:ops/* write:ops/amq.default write:ops/to tag:administrator"
    )
    leveret("vhosts", "declare", "ops")
    api = http(node, leveret.env["LEVERET_TOKEN"])
    for name in ("from", "to", "closed"):
        leveret("queues", "declare", name)
    with amqp(node, leveret.env["LEVERET_TOKEN"], "ops") as connection:
        connection.channel().basic_publish("", "from", b"moved")
    assert api.status("POST", path("queues", "ops", "from", "move"), {"to": "closed"}) == 401
    api.post(path("queues", "ops", "from", "move"), {"to": "to"})
    wait_until(lambda: leveret.bodies("to") == ["moved"])
    assert "not both" in leveret("vhosts", "--user", "guest", code=2).output


def test_expiry_closes_every_connection_that_did_not_renew(node, issuer):
    brief, lasting = issuer.token(seconds=4), issuer.token()
    with (
        amqp(node, brief) as renewed,
        closing(amqp10(node, brief)) as renewed10,
        closing(amqp10(node, brief)) as lapsed10,
        closing(mqtt(node, brief)) as device,
        closing(StompClient(node)) as stomp,
        closing(StreamClient(node)) as renewed_stream,
        closing(StreamClient(node)) as lapsed_stream,
    ):
        lapsed = amqp(node, brief)
        stomp.log_in(passcode=brief)
        assert renewed_stream.log_in(password=brief) == lapsed_stream.log_in(password=brief) == OK
        assert renewed_stream.authenticate(password=lasting) == OK
        renewed.update_secret(lasting, "renewal")
        assert renew_over_amqp10(renewed10, lasting, issuer.token(sub="other")) == [204, 403]

        assert "has expired" in lapsed10.error(p.CLOSE)[1]
        assert lapsed_stream.read() is None
        assert stomp.read().command == "ERROR"
        assert device.read()[0] == 0xE0
        with pytest.raises(ConnectionClosedByBroker, match=r"320.*has expired"):
            lapsed.sleep(30)
        renewed.channel().queue_declare("", exclusive=True)
        assert renewed_stream.create("renewed") == OK
        renewed10.attach(2, "/exchanges/amq.direct", False)


def test_a_renewal_can_narrow_the_scopes_but_not_change_the_user(node, issuer, name):
    connection, cancelled = amqp(node, issuer.token()), []
    channel = connection.channel()
    channel.queue_declare(name)
    channel.add_on_cancel_callback(cancelled.append)
    channel.basic_consume(name, print)
    connection.update_secret(issuer.token("write:*/*"), "narrower")
    wait_until(lambda: connection.sleep(0.01) or cancelled)
    with pytest.raises(ConnectionClosedByBroker, match=r"530.*for user 'other'"):
        connection.update_secret(issuer.token(sub="other"), "another user")
