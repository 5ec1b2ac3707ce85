"""Through RabbitMQ's client for Python."""

import asyncio

import pika
import pytest
import rstream
from rstream import AMQPMessage, ConsumerOffsetSpecification, OffsetSpecification, OffsetType, amqp_decoder

from tests.broker.protocols.stream.test_stream import read_by_amqp
from tests.support import run_example

FIRST = ConsumerOffsetSpecification(OffsetType.FIRST, None)


@pytest.fixture
def login(shared_cluster, vhost):
    port = shared_cluster[0].listeners["stream"].number
    return {"host": "127.0.0.1", "port": port, "vhost": vhost, "username": "guest", "password": "guest"}


def run(work):
    return asyncio.run(asyncio.wait_for(work, 60))


def test_messages_cross_between_protocols(login, channel):
    async def work():
        received = asyncio.Queue()
        async with rstream.Producer(**login) as producer, rstream.Consumer(**login) as consumer:
            await producer.create_stream("s")
            properties = pika.BasicProperties(message_id="old", headers={"n": 1}, delivery_mode=2)
            channel.basic_publish("", "s", b"from amqp", properties)
            own = rstream.Properties(message_id="new", content_type="text/plain")
            await producer.send_wait("s", AMQPMessage(body=b"plain", properties=own, application_properties={"n": 2}))
            batch = [AMQPMessage(body=b"zipped"), AMQPMessage(body=b"too")]
            await producer.send_sub_entry("s", batch, rstream.CompressionType.Gzip)
            await consumer.subscribe(
                "s", lambda message, _: received.put_nowait(message), decoder=amqp_decoder, offset_specification=FIRST
            )
            return [await received.get() for _ in range(4)]

    bodies, messages = [b"from amqp", b"plain", b"zipped", b"too"], run(work())
    assert [message.body for message in messages] == bodies
    assert (messages[0].properties.message_id, messages[0].application_properties) == (b"old", {b"n": 1})
    assert messages[0].message_annotations[b"x-routing-key"] == b"s"
    found = read_by_amqp(channel, 4)
    assert [body for *_, body in found] == bodies
    method, properties, _ = found[1]
    assert (method.routing_key, properties.message_id, properties.content_type) == ("s", "new", "text/plain")
    assert properties.headers == {"n": 2, "x-stream-offset": 1}


def test_filters(login):
    async def region(message):
        return message.application_properties["region"]

    async def work():
        received = asyncio.Queue()
        async with (
            rstream.Producer(**login, filter_value_extractor=region) as producer,
            rstream.Consumer(**login) as consumer,
        ):
            await producer.create_stream("s")
            for each in "eu", "us", "eu":
                await producer.send_wait("s", AMQPMessage(body=b"", application_properties={"region": each}))
            await consumer.subscribe(
                "s",
                lambda _, context: received.put_nowait(context.offset),
                offset_specification=FIRST,
                filter_input=rstream.FilterConfiguration(["eu"], lambda _: True),
            )
            return [await received.get() for _ in range(2)]

    assert run(work()) == [0, 2]


def test_a_group_shares_a_super_stream(login):
    login |= {"super_stream": "all"}
    creation = rstream.SuperStreamCreationOption(n_partitions=4)
    active, received = {}, asyncio.Queue()

    async def key(message):
        return message.body.decode()

    async def join(consumer, member):
        async def update(is_active, context):
            active[member, context.stream] = is_active
            return OffsetSpecification(OffsetType.FIRST, 0)

        await consumer.subscribe(
            lambda message, _: received.put_nowait((member, message.body)),
            decoder=amqp_decoder,
            properties={"single-active-consumer": "true", "name": "group", "super-stream": "all"},
            consumer_update_listener=update,
        )

    async def work():
        producer = rstream.SuperStreamProducer(**login, routing_extractor=key, super_stream_creation_option=creation)
        async with producer, rstream.SuperStreamConsumer(**login) as one, rstream.SuperStreamConsumer(**login) as two:
            await join(one, 0)
            await join(two, 1)
            while {each for each in active if active[each]} != {(number % 2, f"all-{number}") for number in range(4)}:
                await asyncio.sleep(0.01)
            for number in range(40):
                await producer.send(AMQPMessage(body=b"%d" % number))
            return [await received.get() for _ in range(40)]

    members, bodies = zip(*run(work()), strict=True)
    assert set(members) == {0, 1} and sorted(map(int, bodies)) == list(range(40))


def test_the_example(shared_cluster, vhost):
    lines = run_example("stream_protocol.py", STREAM_ADDRESS=str(shared_cluster[1].listeners["stream"]), VHOST=vhost)
    assert lines == ["billed tea", "billed milk", "billed honey"]
