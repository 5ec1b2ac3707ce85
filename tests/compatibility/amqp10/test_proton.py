"""Qpid Proton as the client, with AMQP 0-9-1 and HTTP at the other end."""

from contextlib import closing

import pika
import pytest
from proton import Delivery, Described, Message, symbol, timestamp
from proton.reactor import Filter
from proton.utils import LinkDetached

from tests.broker.management.client import Api, path
from tests.broker.protocols.mqtt.wire_client import MqttClient
from tests.support import QUORUM, STREAM, wait_until


def dying_into(name):
    return QUORUM | {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": f"{name}.dead"}


def modify(receiver, failed=False, undeliverable=False, **annotations):
    state = receiver.fetcher.unsettled[0].local
    state.failed, state.undeliverable = failed, undeliverable
    state.annotations = {symbol(f"x-opt-{key}"): value for key, value in annotations.items()}
    receiver.settle(Delivery.MODIFIED)


def reader(proton, address, **filters):
    filters = {"rabbitmq:stream-offset-spec": "first"} | filters
    return proton.create_receiver(
        address,
        name=str(filters),
        options=Filter({symbol(key): Described(symbol(key), value) for key, value in filters.items()}),
    )


@pytest.mark.parametrize("origin", ["1.0", "0-9-1"])
def test_the_outcomes_count_annotate_and_dead_letter(proton, channel, declare, name, origin):
    dead, address = declare(suffix=".dead"), declare(dying_into(name))
    if origin == "1.0":
        proton.create_sender(address).send(Message(body=b"paid", inferred=True, annotations={symbol("x-opt-a"): 0}))
    else:
        channel.basic_publish("", name, b"paid", pika.BasicProperties(headers={"x-opt-a": 0}))
    receiver = proton.create_receiver(address, credit=0)

    def seen(receiver=receiver):
        message = receiver.receive()
        assert message.body == b"paid"
        added = {key[6:]: value for key, value in message.annotations.items() if len(key) == 7}
        return message.first_acquirer, message.delivery_count, added

    assert seen() == (True, 0, {"a": 0})
    receiver.release(delivered=False)
    assert seen() == (False, 0, {"a": 0})
    modify(receiver, failed=True, a=1, b="busy")
    assert seen() == (False, 1, {"a": 1, "b": "busy"})
    modify(receiver, a=2)
    assert seen() == (False, 1, {"a": 2, "b": "busy"})
    modify(receiver, undeliverable=True, c=[1])
    mourner = proton.create_receiver(dead, credit=0)
    assert seen(mourner)[2] == {"a": 2, "b": "busy", "c": [1]}
    mourner.close()
    headers = channel.basic_get(f"{name}.dead")[1].headers
    assert (headers["x-opt-a"], headers["x-opt-c"], headers["x-death"][0]["reason"]) == (2, [1], "rejected")


def test_a_large_message_crosses_both_ways(proton, channel, declare, name):
    address, body = declare(), bytes(range(256)) * 4000
    proton.create_sender(address).send(Message(body=body, inferred=True, durable=True, id=7))
    _, properties, got = channel.basic_get(name, auto_ack=True)
    assert (got, properties.message_id, properties.delivery_mode) == (body, "7", 2)
    channel.basic_publish("", name, got, properties)
    message = proton.create_receiver(address).receive()
    assert (message.body, message.id, message.durable) == (body, "7", True)


def test_a_device_and_a_service_answer_each_other(shared_cluster, proton, channel, declare, name):
    receiver = proton.create_receiver(declare())
    channel.queue_bind(name, "amq.topic", f"{name}.service")
    with closing(MqttClient(shared_cluster[0].listeners["mqtt"].number).connect()) as device:
        device.subscribe({f"{name}/my lamp": 1})
        device.publish(f"{name}/service", ResponseTopic=f"{name}/my lamp", CorrelationData=b"\xff")
        request = receiver.receive()
        assert request.reply_to == f"/exchanges/amq.topic/{name}.my%20lamp"
        address = f"/exchanges/amq.topic/{name}.service"
        response = Message(body="on", correlation_id=bytes(request.correlation_id), reply_to=address)
        response.annotations = {symbol("x-trace"): "t"}
        proton.create_sender(request.reply_to).send(response)
        assert device.take(1)[0].properties == {
            "ContentType": "message/vnd.rabbitmq.amqp",
            "ResponseTopic": f"{name}/service",
            "CorrelationData": b"\xff",
            "UserProperty": [("x-trace", "t")],
        }


def test_ttl_priority_and_deduplication(proton, channel, declare, name):
    dead = declare(suffix=".dead")
    sender = proton.create_sender(declare(dying_into(name) | {"x-message-deduplication": True}))
    for body, fields in [("low", {"priority": 1}), ("high", {"priority": 9}), ("low", {}), ("brief", {"ttl": 0.001})]:
        sender.send(Message(body=body, id=body, **fields))
    letter = proton.create_receiver(dead).receive()
    assert (letter.body, letter.ttl, letter.annotations["x-last-death-reason"]) == ("brief", 0, "expired")
    assert [properties.message_id for _, properties, _ in (channel.basic_get(name) for _ in range(2))] == [
        "high",
        "low",
    ]
    assert channel.basic_get(name)[0] is None


def test_routing_by_headers_with_a_delay_and_by_more_keys(proton, channel, declare, name):
    address, other = declare(), declare(suffix=".other")
    channel.exchange_declare(name, "x-delayed-message", arguments={"x-delayed-type": "headers"})
    channel.queue_bind(name, name, arguments={"region": "north"})
    sender = proton.create_sender(f"/exchanges/{name}")
    for region in ("south", "north"):
        sender.send(Message(body=region, properties={"region": region}, annotations={symbol("x-delay"): 20}))
    receiver = proton.create_receiver(address)
    message = receiver.receive()
    assert (message.body, message.annotations["x-delay"], message.annotations["x-exchange"]) == ("north", -20, name)
    proton.create_sender(other).send(Message(body="copy", annotations={symbol("x-cc"): [name]}))
    assert receiver.receive().body == "copy"


def test_the_http_api_shows_the_client_and_its_messages(shared_cluster, proton, declare, name):
    address, api = declare(), Api(shared_cluster[0])
    proton.create_sender(address).send(Message(body=b"paid", inferred=True, properties={"shop": "north"}))
    [listed] = api.get(path("queues", "/", name, "messages") + "?truncate=2")["items"]
    assert (listed["payload"], listed["payload_bytes"]) == ("pa", 4)
    [got] = api.post(path("queues", "/", name, "get"), {"count": 1, "ackmode": "ack_requeue_true"})
    assert (got["payload"], got["properties"]) == ("paid", {"headers": {"shop": "north"}})
    proton.create_receiver(address, name=name).receive()
    [consumer] = [each for each in api.get("/api/consumers") if each["consumer_tag"] == name]
    assert (consumer["queue"]["name"], consumer["messages_unacknowledged"]) == (name, 1)
    details = consumer["channel_details"]
    assert api.get(path("connections", details["connection_name"]))["protocol"] == "AMQP 1-0"
    counts = api.get(path("channels", details["name"]))["message_stats"]
    assert (counts["publish"], counts["confirm"], counts["deliver"]) == (1, 1, 1)


def test_a_dynamic_queue_ends_with_its_link(shared_cluster, proton):
    receiver = proton.create_receiver(None, dynamic=True)
    address = receiver.link.remote_source.address
    proton.create_sender(address).send(Message(body="hello"))
    assert receiver.receive().body == "hello"
    receiver.close()
    queue = path("queues", "/", address.removeprefix("/queues/"))
    wait_until(lambda: Api(shared_cluster[1]).status("GET", queue) == 404)


def test_stream_offsets_and_filters_whichever_protocol_published(proton, channel, declare, name):
    address = declare(STREAM)
    sender = proton.create_sender(address)
    for number in range(0, 6, 2):
        shop = {symbol("x-stream-filter-value"): f"shop-{number}"}
        sender.send(Message(body="", subject=f"order.{number}", properties={"n": number}, annotations=shop))
        channel.basic_publish("", name, b"", pika.BasicProperties(headers={"n": number + 1}))

    def offsets(count, **filters):
        receiver = reader(proton, address, **filters)
        return [receiver.receive().annotations["x-stream-offset"] for _ in range(count)]

    assert offsets(2, **{"rabbitmq:stream-offset-spec": 3}) == [3, 4]
    assert offsets(1, **{"rabbitmq:stream-offset-spec": timestamp(1)}) == [0]
    assert offsets(2, **{"rabbitmq:stream-filter": ["shop-2", "shop-4"]}) == [2, 4]
    assert offsets(1, **{"amqp:properties-filter": {symbol("subject"): "&s:.4"}}) == [4]
    assert offsets(1, **{"amqp:application-properties-filter": {"n": 5}}) == [5]
    assert offsets(3, **{"amqp:sql-filter": "n % 2 = 1 AND n > 1 OR p.subject LIKE 'order.2'"}) == [2, 3, 5]
    with pytest.raises(LinkDetached, match="invalid SQL filter"):
        reader(proton, address, **{"amqp:sql-filter": "n >"})
    with pytest.raises(LinkDetached, match="only a stream"):
        proton.create_receiver(
            declare(suffix=".queue"), options=Filter({symbol("f"): Described(symbol("amqp:sql-filter"), "TRUE")})
        )
