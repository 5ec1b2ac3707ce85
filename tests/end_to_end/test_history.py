"""Who did it, and where a message went: by every protocol, for each tenant alone, and after a node is killed."""

import json
import uuid
from contextlib import closing

import pika
import pytest
from pika.exceptions import ChannelClosedByBroker, NackError, ProbableAuthenticationError

from leveret.broker.message.amqp10 import encoding as e
from tests.broker.cli.conftest import Leveret
from tests.broker.management.client import Api, holds, path
from tests.broker.protocols.amqp10.wire_client import WireClient, data
from tests.broker.protocols.mqtt.wire_client import MqttClient
from tests.broker.protocols.stomp.wire_client import StompClient
from tests.broker.protocols.stream.wire_client import OK, StreamClient, publish_frame, sized, sub_batch
from tests.support import CLASSIC, STREAM, connect, wait_until


@pytest.fixture
def api(shared_cluster):
    return Api(shared_cluster[0])


@pytest.fixture
def vhost(api, name):
    api.put(path("vhosts", name))
    yield name
    api.request("DELETE", path("vhosts", name))


@pytest.fixture
def channel(shared_cluster, vhost):
    with connect(shared_cluster[1], virtual_host=vhost, client_properties={"connection_name": "billing"}) as connection:
        yield confirming(connection)


def confirming(connection):
    channel = connection.channel()
    channel.confirm_delivery()
    return channel


def send(channel, key, id, exchange="", **properties):
    channel.basic_publish(exchange, key, b"secret body", pika.BasicProperties(message_id=id, **properties))


def events(api, vhost=None, **query):
    target = path("audit", vhost) if vhost else "/api/audit"
    return api.get(target + "?" + "&".join(f"{name}={value}" for name, value in query.items()))["items"][::-1]


def story(api, vhost, id):
    """Its fates, and then where it is now."""
    view = api.get(path("why", vhost, id))
    assert "secret" not in json.dumps(view)
    past = [(each["fate"], each["queue"] or each["exchange"]) for each in view["fates"]]
    return past + [("now " + each["state"], each["queue"] or each["exchange"]) for each in view["now"]]


def await_story(api, vhost, id, *expected):
    try:
        wait_until(lambda: story(api, vhost, id) == list(expected), 15)
    except AssertionError:
        assert story(api, vhost, id) == list(expected)


def test_the_audit_names_who_did_what_by_each_protocol(shared_cluster, api, vhost, channel):
    channel.queue_declare("orders", durable=True, arguments={"x-max-length": 5})
    channel.queue_declare("orders", durable=True, arguments={"x-max-length": 5})
    channel.queue_bind("orders", "amq.topic", "paid")
    send(channel, "orders", "a")
    api.delete(path("queues", vhost, "orders", "contents"))
    send(channel, "orders", "b")
    with closing(StompClient(shared_cluster[2])) as stomp:
        stomp.log_in(host=vhost)
        stomp.do("SEND", destination="/queue/parked")
    api.post(path("queues", vhost, "parked", "move"), {"to": "orders", "limit": 1})
    await_story(api, vhost, "b", ("now ready", "orders"))
    wait_until(lambda: channel.queue_declare("orders", passive=True).method.message_count == 2)
    channel.queue_delete("orders")

    found = events(api, vhost, queue="orders")
    assert [(each["kind"], each["protocol"]) for each in found] == [
        ("queue.created", "AMQP 0-9-1"),
        ("binding.created", "AMQP 0-9-1"),
        ("queue.purged", "HTTP"),
        ("queue.moved", "HTTP"),
        ("queue.deleted", "AMQP 0-9-1"),
    ]
    holds(found[-1], user="guest", client="billing", vhost=vhost, name="orders")
    assert found[-1]["connection"].startswith("127.0.0.1:")
    assert found[0]["details"]["arguments"] == {"x-max-length": 5}
    assert (found[2]["details"]["messages"], found[-1]["details"]["messages"]) == (1, 2)
    assert events(api, vhost, queue="parked")[0]["protocol"] == "STOMP 1.2"
    assert events(api, vhost, queue="orders", count=2) == found[-2:]
    assert events(api, vhost, queue="orders", before=found[2]["id"], since="1h") == found[:2]
    assert not events(api, vhost, since=found[-1]["time"] + 60_000) and not events(api, vhost, user="nobody")
    log = "".join(node.log for node in shared_cluster.nodes)
    assert log.count(f"Audit: queue.deleted name='orders' vhost='{vhost}' user='guest'") == 1

    leveret = Leveret(shared_cluster[2], vhost)
    lines = leveret("audit", "--queue", "orders", "--user", "guest", "--kind", "queue.deleted").stdout.splitlines()
    assert len(lines) == 2 and "(billing)" in lines[1] and "messages=2" in lines[1]
    assert "whole words" in leveret("audit", "--kind", "queue.delete").stderr
    assert "age such as" in leveret("audit", "--since", "yesterday", code=1).stderr


def test_why_knows_every_way_out_of_a_queue(shared_cluster, api, vhost, channel):
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    queues = {
        "dead": {},
        "work": to_dead | {"x-delivery-limit": 0},
        "short": {"x-max-length": 1},
        "full": {"x-max-length": 0, "x-overflow": "reject-publish"},
        "once": {"x-message-deduplication": True},
        "astray": {"x-message-ttl": 0, "x-dead-letter-exchange": "absent"},
        "brief": CLASSIC,
        "log": STREAM,
    }
    for queue, arguments in queues.items():
        channel.queue_declare(queue, durable=True, arguments=arguments)
    channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "direct"})

    send(channel, "nowhere", "lost", "amq.direct")
    send(channel, "k", "early", "later", headers={"x-delay": 3_600_000})
    send(channel, "k", "late", "later", headers={"x-delay": 1})
    send(channel, "work", "stale", expiration="0")
    for id, settle in ("bad", False), ("poison", True), ("done", None):
        send(channel, "work", id)
        tag = channel.basic_get("work")[0].delivery_tag
        channel.basic_ack(tag) if settle is None else channel.basic_reject(tag, requeue=settle)
    send(channel, "work", "held")
    channel.basic_get("work")
    for queue, id in ("short", "old"), ("short", "new"), ("once", "twice"), ("once", "twice"), ("astray", "letter"):
        send(channel, queue, id)
    with pytest.raises(NackError):
        send(channel, "full", "extra")
    send(channel, "log", None, correlation_id="event")
    send(channel, "brief", "chosen")
    [chosen] = api.get(path("why", vhost, "chosen"))["now"]
    api.delete(path("queues", vhost, "brief", "messages", chosen["id"]))
    send(channel, "brief", "mover")
    api.post(path("queues", vhost, "brief", "move"), {"to": "dead"})

    for id, expected in {
        "lost": [("unroutable", "amq.direct")],
        "early": [("now delayed", "later")],
        "late": [("unroutable", "later")],
        "stale": [("expired", "work"), ("now ready", "dead")],
        "bad": [("rejected", "work"), ("now ready", "dead")],
        "poison": [("delivery_limit", "work"), ("now ready", "dead")],
        "done": [],
        "held": [("now unacked", "work")],
        "old": [("maxlen", "short")],
        "twice": [("duplicate", "once"), ("now ready", "once")],
        "letter": [("expired", "astray"), ("dropped", "astray")],
        "extra": [("refused", "full")],
        "event": [("now stored", "log")],
        "chosen": [("removed", "brief")],
        "mover": [("moved", "brief"), ("now ready", "dead")],
        "ol": [],
    }.items():
        await_story(api, vhost, id, *expected)

    leveret = Leveret(shared_cluster[2], vhost)
    assert "dead-lettered to exchange amq.default" in leveret("why", "bad").stdout
    assert "to queue dead" in leveret("why", "mover", "--queue", "brief").stdout
    assert "nowhere" in leveret("why", "lost").stdout
    assert "Fates are known back to 20" in leveret("why", "done", code=4).stderr


def test_why_follows_a_purge_and_a_delete_and_their_undoing(api, vhost, channel):
    channel.queue_declare("work", durable=True)
    bulk = channel.connection.channel()
    for number in range(20_000):
        send(bulk, "work", f"m{number}")
    wait_until(lambda: channel.queue_declare("work", passive=True).method.message_count == 20_000)
    channel.basic_get("work", auto_ack=True)
    channel.queue_purge("work")
    assert story(api, vhost, "m0") == []
    assert story(api, vhost, "m1") == [("purged", "work"), ("now purged", "work")]
    assert story(api, vhost, "m19999") == [("now purged", "work")]
    [unread] = api.get(path("why", vhost, "m19999"))["unread"]
    assert unread["fate"] == "purged" and 0 < unread["messages"] < 12_000

    def undone():
        return [each["undone"] for each in api.get(path("why", vhost, "m1"))["fates"]]

    api.post(path("queues", vhost, "work", "unpurge"), {})
    channel.queue_delete("work")
    await_story(api, vhost, "m1", ("purged", "work"), ("deleted", "work"), ("now deleted", "work"))
    assert undone() == [True, False]
    api.post(path("deleted-queues", vhost, "work", "undelete"), {"name": "back"})
    await_story(api, vhost, "m19999", ("now ready", "back"))
    wait_until(lambda: undone() == [True, True])


def test_a_consumer_timeout_is_audited(api, vhost, channel):
    channel.queue_declare("slow", durable=True)
    send(channel, "slow", "m")
    channel.basic_consume("slow", lambda *_: None, consumer_tag="sleeper", arguments={"x-consumer-timeout": 1})
    [event] = wait_until(lambda: events(api, vhost, kind="consumer.timeout"))
    holds(event, name="slow", client="billing", details={"consumer_tag": "sleeper", "timeout_ms": 1})


def test_why_and_the_firehose_follow_each_protocol(shared_cluster, api, vhost, channel):
    api.put(path("vhosts", vhost), {"tracing": True})
    assert api.get(path("vhosts", vhost))["tracing"]
    for queue, exchange, key in ("traces", "amq.rabbitmq.trace", "#"), ("work", "amq.topic", "work"):
        channel.queue_declare(queue, durable=True)
        channel.queue_bind(queue, exchange, key)
    node, own_id = shared_cluster[2], uuid.uuid4()
    with closing(MqttClient(node.listeners["mqtt"].number)) as mqtt:
        mqtt.connect("device", user=f"{vhost}:guest").subscribe({"heard": 1})
        for topic in ("unheard", "heard"):
            mqtt.publish(topic, b"reading", CorrelationData=topic.encode())
        mqtt.bodies(1)
    with closing(StompClient(node)) as stomp:
        stomp.log_in(host=vhost)
        stomp.do("SEND", destination="/exchange/amq.direct/none", amqp_message_id="stomp")
    with closing(WireClient(node).open(vhost=vhost)) as amqp10:
        amqp10.attach(0, "/exchanges/amq.direct/none", is_receiver=False)
        amqp10.publish(0, e.composite(0x73, b"\x98" + own_id.bytes) + data(b"one-oh"))
        amqp10.outcomes(1)
    message = {"properties": {"message_id": "http"}, "routing_key": "none", "payload": "", "payload_encoding": "string"}
    api.post(path("exchanges", vhost, "amq.direct", "publish"), message)
    send(channel, "work", "m", "amq.topic", headers={"CC": ["c"], "BCC": ["b"]})
    channel.basic_get("work", auto_ack=True)

    for id in ("stomp", str(own_id), "http"):
        assert story(api, vhost, id) == [("unroutable", "amq.direct")]
    assert (story(api, vhost, "unheard"), story(api, vhost, "heard")) == ([("unroutable", "amq.topic")], [])

    wait_until(lambda: channel.queue_declare("traces", passive=True).method.message_count == 8)
    traces = [channel.basic_get("traces", auto_ack=True) for _ in range(8)]
    assert sorted(method.routing_key for method, _, _ in traces) == [
        *("deliver.mqtt-subscription-deviceqos1", "deliver.work"),
        *["publish.amq.direct"] * 3,
        *["publish.amq.topic"] * 3,
    ]
    assert b"one-oh" in [body for _, _, body in traces]
    [published] = [each.headers for _, each, _ in traces if each.headers.get("routed_queues") == ["work"]]
    holds(published, exchange_name="amq.topic", routing_keys=["work", "c", "b"], user="guest", vhost=vhost, channel=1)
    assert published["properties"] == {"headers": {"CC": ["c"]}, "message_id": "m"}

    api.put(path("vhosts", vhost), {"tracing": False})
    send(channel, "work", "quiet")
    assert channel.queue_declare("traces", passive=True).method.message_count == 0


def test_why_finds_what_the_stream_protocol_stored_in_its_own_encoding(shared_cluster, api, vhost):
    own_id = uuid.uuid4()
    ids = {"zipped": e.string("zipped"), "4711": e.ulong(4711), str(own_id): b"\x98" + own_id.bytes}
    with closing(StreamClient(shared_cluster[2])) as client:
        assert client.log_in(vhost) == client.create("s") == client.declare("s") == OK
        for number, (text, encoded) in enumerate(ids.items()):
            message = e.composite(0x73, encoded) + data(b"")
            client.send(publish_frame([(number, sub_batch([message]) if text == "zipped" else sized(message))]))
            client.confirms(1)
    assert [[each["id"] for each in api.get(path("why", vhost, id))["now"]] for id in ids] == [["0"], ["1"], ["2"]]
    holds(events(api, vhost, queue="s")[0], kind="queue.created", protocol="stream", user="guest")


def test_a_tenant_sees_only_its_own_history(shared_cluster, api, vhost, channel, name):
    with connect(shared_cluster[0]) as connection:
        watcher = connection.channel()
        inbox = watcher.queue_declare("", exclusive=True).method.queue
        for key in ("queue.*", "user.#", "connection.closed"):
            watcher.queue_bind(inbox, "amq.rabbitmq.event", key)
        api.put(path("users", name), {"password": "hunter2", "tags": "policymaker"})
        everything = {"configure": ".*", "write": ".*", "read": ".*"}
        api.put(path("permissions", "/", name), everything)
        channel.queue_declare("private", durable=True, arguments={"x-max-length": 0})
        send(channel, "private", "theirs")
        with pytest.raises(ProbableAuthenticationError):
            connect(shared_cluster[2], credentials=pika.PlainCredentials(name, "hunter3"))
        heard = {}
        for method, properties, _ in watcher.consume(inbox, auto_ack=True, inactivity_timeout=30):
            if properties.headers.get("vhost", name) == name and properties.headers["name"] in (name, "private"):
                heard[method.routing_key] = properties.headers
            if heard.keys() >= {"user.created", "queue.created", "user.authentication.failure"}:
                break
    holds(heard["queue.created"], name="private", durable=True, user_who_performed_action="guest")
    kinds = [each["kind"] for each in events(api, user=name)]
    assert kinds == ["user.created", "user.tags.set", "permission.created", "user.authentication.failure"]
    assert "hunter" not in json.dumps(events(api, count=1000))

    tenant = Api(shared_cluster[2], name, "hunter2")
    assert {each["vhost"] for each in events(tenant, count=1000)} == {"/"}
    assert tenant.status("GET", path("audit", vhost)) == tenant.status("GET", path("why", vhost, "theirs")) == 404
    assert story(tenant, "/", "theirs") == []
    with connect(shared_cluster[0], credentials=pika.PlainCredentials(name, "hunter2")) as connection:
        own = connection.channel()
        with pytest.raises(ChannelClosedByBroker, match="needs the tag 'monitoring'"):
            own.queue_bind(own.queue_declare("", exclusive=True).method.queue, "amq.rabbitmq.event", "#")

    api.put(path("permissions", vhost, name), everything | {"read": "^public$"})
    assert story(tenant, vhost, "theirs") == [] and events(tenant, vhost, queue="private")
    api.put(path("permissions", vhost, name), everything)
    assert story(tenant, vhost, "theirs") == [("maxlen", "private")]
    channel.connection.close()
    api.delete(path("vhosts", vhost))
    api.put(path("vhosts", vhost))
    api.put(path("permissions", vhost, name), everything)
    assert story(tenant, vhost, "theirs") == [] and not events(tenant, vhost), "the name's earlier owner shows"
    assert events(api, vhost, queue="private")[-1]["details"]["reason"] == "its vhost was deleted"
    api.delete(path("users", name))


def test_history_outlives_the_node_that_saw_it_and_then_all_nodes(start_cluster):
    cluster = start_cluster()
    channel, api = confirming(connect(cluster[0])), Api(cluster[1])
    channel.queue_declare("lone", durable=True, arguments=CLASSIC | {"x-max-length": 0})
    send(channel, "lone", "pushed")
    send(channel, "nowhere", "lost", "amq.direct")
    api.put(path("policies", "/", "final"), {"pattern": "", "definition": {"undo-period": 0}})
    for queue in ("work", "scrap"):
        channel.queue_declare(queue, durable=True)
        send(channel, queue, queue)
    channel.queue_delete("scrap")
    channel.queue_purge("work")
    send(channel, "work", "waiting")
    cluster[0].kill()

    def check():
        await_story(api, "/", "pushed", ("maxlen", "lone"))
        await_story(api, "/", "lost", ("unroutable", "amq.direct"))
        await_story(api, "/", "waiting", ("now ready", "work"))
        assert story(api, "/", "work") + story(api, "/", "scrap") == [("purged", "work"), ("deleted", "scrap")]
        done = [(each["kind"], each["name"], each["user"]) for each in events(api, kind="queue")]
        assert done[-2:] == [("queue.deleted", "scrap", "guest"), ("queue.purged", "work", "guest")]

    wait_until(lambda: [each["name"] for each in events(api, kind="node.down")][-1:] == [cluster[0].name])
    check()
    holds(api.get(path("why", "/", "pushed")), unsearched=["lone"], silent_nodes=[cluster[0].name])
    cluster.kill()
    (cluster[2].data_dir / "fates").write_bytes(b"\0\0\0\4rotten!!")
    cluster[0].wipe()
    cluster.start()
    api = Api(cluster[0])
    check()
