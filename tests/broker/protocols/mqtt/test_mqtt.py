import pika
import pytest

from tests.broker.management.client import path
from tests.broker.protocols.mqtt.wire_client import DAY, Packets, packet, string
from tests.support import run_example, wait_until

LASTING = {"clean": False, "SessionExpiryInterval": DAY}
NO_LOCAL, RETAIN_AS_PUBLISHED = 4, 8


@pytest.mark.parametrize("version", [4, 5])
def test_each_qos_goes_between_nodes_with_its_topic_as_it_was_sent(connect, version):
    subscriber, publisher = connect(version=version), connect(node=1, version=version)
    assert subscriber.subscribe({"#": 2, "bad/#/filter": 0}) == [2, 0x8F if version == 5 else 0x80]
    topics = ["a.b/*/ż", "/", "long/" + "é" * 400]
    for qos, topic in enumerate(topics):
        publisher.publish(topic, b"%d" % qos, qos)
    assert [(each.topic, each.qos) for each in subscriber.take(3)] == list(zip(topics, range(3), strict=True))


def test_a_session_goes_on_at_another_node_with_the_same_packet_ids(connect):
    first, publisher = connect("device", **LASTING), connect(node=1)
    first.subscribe({"t": 2})
    for body, qos in (b"open", 1), (b"acked", 1), (b"received", 2), (b"unheard", 2):
        publisher.publish("t", body, qos)
    still_open, acked, received, unheard = first.take(4)
    first.acknowledge(0x40, acked.id)
    first.acknowledge(0x50, received.id)
    first.expect(0x62)
    first.disconnect()
    publisher.publish("t", b"dropped", 0)
    publisher.publish("t", b"meanwhile")
    second = connect("device", node=2, **LASTING)
    assert second.is_resumed and second.expect(0x62) == received.id.to_bytes(2)
    *again, meanwhile = second.take(3)
    assert again == [still_open._replace(duplicate=True), unheard._replace(duplicate=True)]
    assert (meanwhile.body, meanwhile.duplicate) == (b"meanwhile", False)


def test_a_qos_2_publish_that_is_repeated_at_another_node_is_delivered_once(connect):
    subscriber, first = connect(), connect("device", node=1, **LASTING)
    subscriber.subscribe({"t": 1})
    first.send(first.packets.publish("t", b"once", 2, id=7) * 2)
    assert first.expect(0x50) == first.expect(0x50) == b"\0\7"
    second = connect("device", node=2, **LASTING)
    assert first.refusal() == 0x8E
    second.publish("t", b"once", 2, id=7, duplicate=True)
    second.publish("t", b"another", 2, id=7)
    assert subscriber.bodies(2) == [b"once", b"another"]


def test_wildcards_find_retained_messages_on_any_node(connect):
    publisher, subscriber = connect(), connect(node=1)
    for topic, body in ("a/1/x", b"old"), ("a/1/x", b"new"), ("a/2/x", b"gone"), ("a/2/x", b""), ("a/3/y", b"other"):
        publisher.publish(topic, body, retain=True)
    publisher.publish("a/4/x", b"plain", 0, retain=True)
    publisher.disconnect()
    subscriber.subscribe({"a/+/x": 1})
    subscriber.publish("a/5/x", b"live", retain=True)
    got = [(each.body, each.qos, each.retain) for each in subscriber.take(3)]
    assert got == [(b"new", 1, True), (b"plain", 0, True), (b"live", 1, False)]


def test_properties_and_subscription_options(connect):
    client, other = connect(TopicAliasMaximum=1), connect(node=1)
    client.subscribe({"t/#": 0 | NO_LOCAL}, SubscriptionIdentifier=3)
    client.subscribe({"t/+": 1 | NO_LOCAL | RETAIN_AS_PUBLISHED}, SubscriptionIdentifier=400)
    client.publish("t/own")
    sent = {
        "PayloadFormatIndicator": 1,
        "ContentType": "a/b",
        "ResponseTopic": "re.ply/1",
        "CorrelationData": b"\xff\0",
        "UserProperty": [("b", "1"), ("CC", "2"), ("b", "3")],
    }
    other.publish("t/a", b"1", retain=True, TopicAlias=5, MessageExpiryInterval=DAY, **sent)
    other.publish("", b"2", TopicAlias=5)
    first, second = client.take(2)
    assert DAY - 60 < first.properties.pop("MessageExpiryInterval") <= DAY
    assert first.properties == sent | {"SubscriptionIdentifier": [3, 400], "TopicAlias": 1}
    assert (first.topic, first.qos, first.retain) == ("t/a", 1, True)
    assert (second.topic, second.properties["TopicAlias"], second.body) == ("", 1, b"2")
    assert (client.unsubscribe("t/#"), client.unsubscribe("t/#")) == (b"\0", b"\x11")


def test_a_client_gets_no_more_and_no_larger_than_it_takes(connect):
    subscriber, publisher = connect(ReceiveMaximum=2, MaximumPacketSize=100), connect(node=2)
    subscriber.subscribe({"t": 1})
    for body in b"1", b"x" * 100, b"2", b"3":
        publisher.publish("t", body)
    first, second = subscriber.take(2)
    subscriber.subscribe({"barrier": 0})
    assert (first.body, second.body, subscriber.messages) == (b"1", b"2", [])
    subscriber.acknowledge(0x40, second.id)
    assert subscriber.bodies(1) == [b"3"]


def test_a_backlog_arrives_whole_and_in_order(connect):
    device, publisher = connect("device", **LASTING), connect(node=1)
    device.subscribe({"t/+": 1})
    device.disconnect()
    bodies = [b"%d" % n * 100 for n in range(1500)] + [b"x" * (2 << 20)]
    publisher.send(b"".join(Packets().publish(f"t/{n // 100}", body, 1, id=n + 1) for n, body in enumerate(bodies)))
    assert [int.from_bytes(publisher.expect(0x40)) for _ in bodies] == list(range(1, len(bodies) + 1))
    device = connect("device", node=2, ReceiveMaximum=100, **LASTING)
    assert [body for _ in range(19) for body in device.bodies(79)] == bodies


def test_a_shared_subscription_takes_turns_and_passes_on_what_a_member_leaves(connect):
    workers, publisher = [connect(node=node) for node in range(2)], connect(node=2)
    for worker in workers:
        worker.subscribe({"$share/g/jobs/+": 1})
    for n in range(4):
        publisher.publish("jobs/a", b"%d" % n)
    left, done = [each.body for each in workers[0].take(2)], workers[1].bodies(2)
    assert sorted(left + done) == [b"0", b"1", b"2", b"3"]
    workers[0].close()
    assert workers[1].bodies(2) == left


def test_a_will_reaches_devices_and_queues_unless_the_client_says_goodbye(connect, channel):
    channel.queue_declare("wills")
    channel.queue_bind("wills", "amq.topic", "gone.*")
    watcher = connect()
    watcher.subscribe({"gone/+": 1})
    connect(node=1, will=("gone/polite", b"polite", 1, False, {})).disconnect()
    connect(node=1, keep_alive=1, will=("gone/silent", b"silent", 1, True, {"ContentType": "a/b"}))
    assert watcher.bodies(1) == [b"silent"]
    delivery, properties, _ = wait_until(lambda: (got := channel.basic_get("wills"))[0] and got)
    assert (delivery.routing_key, properties.content_type) == ("gone.silent", "a/b")
    watcher.subscribe({"gone/#": 1})
    assert watcher.take(1)[0].retain


def test_amqp_programs_and_devices_reach_each_other(connect, channel):
    channel.queue_declare("readings")
    channel.queue_bind("readings", "amq.topic", "sensor.#")
    channel.exchange_declare("commands", "fanout")
    channel.exchange_bind("amq.topic", "commands")
    device = connect()
    device.subscribe({"device/+": 1})
    device.publish("sensor/1", b"20", ResponseTopic="device/1", CorrelationData=b"c", UserProperty=[("unit", "C")])
    delivery, properties, body = channel.basic_get("readings")
    assert (delivery.routing_key, body, properties.delivery_mode) == ("sensor.1", b"20", 2)
    assert (properties.correlation_id, properties.headers) == ("c", {"unit": "C", "x-reply-to-topic": "device.1"})
    channel.basic_publish("amq.topic", "device.1", b"on", properties, mandatory=True)
    channel.basic_publish("commands", "device.#", b"all")
    direct, onward = device.take(2)
    assert (direct.topic, direct.qos, onward.topic, onward.qos) == ("device/1", 1, "device/_", 0)
    assert direct.properties == {"ResponseTopic": "device/1", "CorrelationData": b"c", "UserProperty": [("unit", "C")]}
    for exchange, key in ("amq.topic", "nobody"), ("", "amq.mqtt"):
        with pytest.raises(pika.exceptions.UnroutableError) as returned:
            channel.basic_publish(exchange, key, b"", mandatory=True)
        assert returned.value.messages[0].method.reply_text == "NO_ROUTE"


def test_a_publish_that_a_queue_refuses_is_not_acknowledged_as_taken(connect, channel):
    channel.queue_declare("full", arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    channel.queue_bind("full", "amq.topic", "t")
    new, old = connect(), connect(version=4)
    new.send(new.packets.publish("t", b"", 1, id=1) + new.packets.publish("t", b"", 1, id=2))
    assert [new.expect(0x40), new.expect(0x40)] == [b"\0\1", b"\0\2\x97"]
    old.send(old.packets.publish("t", b"", 1))
    assert old.read() is None


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (Packets().connect(), 0x82),
        (Packets().publish("a/+"), 0x90),
        (Packets().publish(b"\xff"), 0x81),
        (Packets().publish("", TopicAlias=1), 0x82),
        (Packets().publish("t", TopicAlias=999), 0x94),
        (packet(0x36, string("t") + b"\0\1\0"), 0x81),
        (b"\x30\xff\xff\xff\x7f", 0x95),
        (packet(0xE0, b"\0\5\x11\0\0\0\1"), 0x82),
    ],
)
def test_bad_input_gets_its_reason_and_loses_nothing_sent_before(connect, bad, reason):
    subscriber, client = connect(), connect(node=1)
    subscriber.subscribe({"t": 0})
    client.send(client.packets.publish("t", b"before") + bad)
    assert client.refusal() == reason
    assert subscriber.bodies(1) == [b"before"]


def test_logins_and_permissions(connect, api, vhost, name):
    assert (connect(user=None).code, connect(user=None, version=4).code) == (0x86, 4)
    assert connect(version=4, clean=False).code == 2
    api.put(path("users", name), {"password": "guest", "tags": ""})
    assert connect(user=name).code == 0x87
    own = "^amq.topic$|^mqtt-subscription-d1"
    api.put(path("permissions", vhost, name), {"configure": own, "write": own, "read": own})
    topics = {"exchange": "amq.topic", "write": "^{client_id}\\.", "read": "^(all|{client_id})\\."}
    api.put(path("topic-permissions", vhost, name), topics)
    connect("other", **LASTING)
    assert connect("other", user=name).code == 0x87
    assert connect("d1", user=name, will=("d2/gone", b"", 0, False, {})).code == 0x87
    device = connect("d1", user=name, **LASTING)
    assert device.subscribe({"d1/#": 1, "all/+": 1, "#": 1}) == [1, 1, 0x87]
    [listed] = api.get(path("connections", "username", name))
    assert (listed["protocol"], listed["client_id"]) == ("MQTT 5-0", "d1")

    api.put(path("topic-permissions", vhost, name), topics | {"read": "^{client_id}\\."})
    assert device.refusal() == 0x87
    connect().publish("all/1", b"secret")
    device = connect("d1", user=name, **LASTING)
    device.publish("d1/1", b"own")
    assert device.bodies(1) == [b"own"]
    device.send(device.packets.publish("d2/1"))
    assert device.refusal() == 0x87
    api.delete(path("users", name))


def test_the_api_lists_and_ends_sessions_and_hides_their_log(connect, api, vhost):
    device = connect("a/b", node=1, **LASTING)
    device.subscribe({"t": 1})
    device.publish("t", b"waits", retain=True)
    [session] = api.get(path("mqtt", vhost, "sessions"))
    assert (session["client_id"], session["node"], session["messages"], session["subscriptions"]) == (
        "a/b",
        "n1",
        1,
        ["t"],
    )
    assert api.get(path("mqtt", vhost, "sessions", "a/b")) == session
    assert api.get(path("queues", vhost)) == api.get(path("definitions", vhost))["queues"] == []
    api.delete(path("mqtt", vhost, "sessions", "a/b"))
    assert device.refusal() == 0x8E
    assert api.status("DELETE", path("mqtt", vhost, "sessions", "a/b")) == 404
    assert api.get(path("mqtt", vhost))["retained"] == 1
    message = {"routing_key": "t", "payload": "", "payload_encoding": "string", "properties": {}}
    assert api.post(path("exchanges", vhost, "amq.topic", "publish"), message) == {"routed": False}

    device = connect()
    assert "1 MQTT session with 0 waiting messages, and 1 retained" in str(api.get(path("impact", "vhosts", vhost)))
    api.delete(path("mqtt", vhost))
    assert device.refusal() == 0x8B
    connect().subscribe({"t": 1})
    assert api.get(path("mqtt", vhost))["retained"] == 0
    assert api.post(path("exchanges", vhost, "amq.topic", "publish"), message) == {"routed": True}


def test_the_example_prints_what_it_should(shared_cluster, vhost):
    lines = run_example("mqtt_device.py", MQTT_ADDRESS=str(shared_cluster[0].listeners["mqtt"]), VHOST=vhost)
    assert lines == ["lamp/1/command: off", "lamp/1/state: on (retained)"]
