"""A named publisher and a resumed reader. Start a node with --stream 127.0.0.1:5552, and `pip install rstream`."""

import asyncio
import os
import time

from rstream import AMQPMessage, Consumer, ConsumerOffsetSpecification, OffsetType, Producer, RawMessage, amqp_decoder
from rstream.exceptions import OffsetNotFound

host, port = os.environ.get("STREAM_ADDRESS", "127.0.0.1:5552").split(":")
login = {
    "host": host,
    "port": int(port),
    "vhost": os.environ.get("VHOST", "/"),
    "username": "guest",
    "password": "guest",
}


async def publish(purchases):
    """The stream drops what it has had from this name already, so a purchase may safely be sent again."""
    async with Producer(**login) as producer:
        await producer.create_stream("purchases", {"max-age": "7D"}, exists_ok=True)
        for number, item in purchases.items():
            message = RawMessage(bytes(AMQPMessage(body=item.encode())), publishing_id=number)
            await producer.send_wait("purchases", message, publisher_name="shop")  # It is on a majority's disks.


async def bill(count):
    """Goes on from where it stopped last time."""
    async with Consumer(**login) as consumer:
        try:
            start = await consumer.query_offset("purchases", "billing") + 1
        except OffsetNotFound:
            start = 0
        received = asyncio.Queue()
        await consumer.subscribe(
            "purchases",
            lambda message, context: received.put_nowait((context.offset, message)),
            decoder=amqp_decoder,
            offset_specification=ConsumerOffsetSpecification(OffsetType.OFFSET, start),
        )
        for _ in range(count):
            offset, message = await received.get()
            print("billed", message.body.decode())
            await consumer.store_offset("purchases", "billing", offset)


async def main():
    first = int(time.time() * 1000)  # Ids must rise, also from one run to the next.
    await publish({first: "tea", first + 1: "milk"})
    await bill(2)
    await publish({first + 1: "milk", first + 2: "honey"})
    await bill(1)


asyncio.run(main())
