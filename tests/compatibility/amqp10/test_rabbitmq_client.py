"""RabbitMQ's own client for AMQP 1.0, with its checks of the broker on."""

from contextlib import suppress

import pika
import pytest
import rabbitmq_amqp_python_client as rabbit
from proton import Message as ProtonMessage
from rabbitmq_amqp_python_client import AddressHelper, Message, ValidationCodeException
from rabbitmq_amqp_python_client.qpid.proton.utils import SendException

from tests.support import STREAM, run_example, wait_until


@pytest.fixture
def client(shared_cluster):
    with rabbit.Environment(shared_cluster[1].url.rpartition("/")[0] + "/") as environment:
        connection = environment.connection()
        connection.dial()
        yield connection


class Taken(Exception):
    pass


class Taker(rabbit.AMQPMessagingHandler):
    def __init__(self):
        super().__init__()
        self.body = None

    def on_amqp_message(self, event):
        self.body = bytes(event.message.body)
        raise Taken

    def take(self, consumer):
        with suppress(Taken):
            consumer.run()
        return self.body


def test_topology_is_declared_used_and_removed(client, name):
    management, queue, key = client.management(), f"{name}/a b", "paid;%"
    management.declare_exchange(rabbit.ExchangeSpecification(name))
    management.declare_queue(rabbit.QuorumQueueSpecification(queue, max_len=2, overflow_behaviour="reject-publish"))
    binding = management.bind(rabbit.ExchangeToQueueBindingSpecification(name, queue, key))
    publisher = client.publisher(AddressHelper.exchange_address(name, key))
    for _ in range(2):
        publisher.publish(Message(body=b"paid"))
    with pytest.raises(rabbit.AmqpMessageRejectedException, match="exceeded maximum length"):
        publisher.publish(Message(body=b"paid"))

    info = management.queue_info(queue)
    assert (info.name, info.queue_type, info.message_count) == (queue, rabbit.QueueType.quorum, 2)
    assert info.arguments["x-max-length"] == 2
    assert info.leader in info.members.elements and len(info.members.elements) == 3
    with pytest.raises(ValidationCodeException, match="PreconditionFailed"):
        management.declare_queue(rabbit.QuorumQueueSpecification(queue))
    assert management.purge_queue(queue) == 2

    management.unbind(binding)
    with pytest.raises(SendException, match=r"RELEASED|38"):
        publisher.publish(Message(body=b"paid"))
    management.delete_exchange(name)
    management.delete_queue(queue)
    with pytest.raises(ValidationCodeException, match="404"):
        management.queue_info(queue)


def test_a_binding_with_arguments_is_found_and_removed_by_its_location(client, declare, name):
    declare()
    request, listing = client.management().request, f"/bindings?src=amq.headers&dstq={name}&key="
    for region in ("north", "south"):
        binding = {"source": "amq.headers", "destination_queue": name, "binding_key": "", "arguments": {"r": region}}
        request(binding, "/bindings", "POST", [204])
    locations = {each["arguments"]["r"]: each["location"] for each in request(None, listing, "GET", [200]).body}
    request(None, locations["north"], "DELETE", [204])
    assert [each["arguments"] for each in request(None, listing, "GET", [200]).body] == [{"r": "south"}]
    assert "unknown field 'durabel'" in request({"durabel": True}, f"/queues/{name}", "PUT", [400]).body


def test_a_stream_is_filtered_by_sql(client, declare):
    address, taker = declare(STREAM), Taker()
    publisher = client.publisher(address)
    for total in (5, 500):
        publisher.publish(Message(body=b"%d" % total, application_properties={"total": total}))
    options = rabbit.StreamConsumerOptions(
        rabbit.OffsetSpecification.first, rabbit.StreamFilterOptions(sql="total > 9")
    )
    assert taker.take(client.consumer(address, taker, options)) == b"500"


def test_a_direct_reply_comes_from_amqp_0_9_1(client, channel, declare, name):
    address, taker = declare(), Taker()
    options = rabbit.ConsumerOptions(rabbit.ConsumerSettleStrategy.DirectReplyTo)
    replies = client.consumer(None, taker, options)
    client.publisher(address).publish(Message(body=b"ping", reply_to=replies.address))
    channel.basic_publish("", channel.basic_get(name, auto_ack=True)[1].reply_to, b"pong")
    assert taker.take(replies) == b"pong"


def test_a_direct_reply_reaches_an_amqp_0_9_1_asker(proton, channel, declare, name):
    receiver, replies = proton.create_receiver(declare()), []
    channel.basic_consume("amq.rabbitmq.reply-to", lambda *reply: replies.append(reply[3]), auto_ack=True)
    channel.basic_publish("", name, b"ping", pika.BasicProperties(reply_to="amq.rabbitmq.reply-to"))
    proton.create_sender(receiver.receive().reply_to).send(ProtonMessage(body=b"pong", inferred=True))
    assert wait_until(lambda: channel.connection.process_data_events() or replies) == [b"pong"]


def test_the_example(shared_cluster):
    output = run_example("amqp10.py", AMQP_URL=shared_cluster[1].url)
    assert output == ["sent invoice 0", "sent invoice 1 although the printer was busy"]
