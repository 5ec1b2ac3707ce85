"""Writes to a stream, reads it from an offset, and resumes a named reader where it stopped."""

import os
from itertools import islice

import pika

url = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")


def read(count: int, arguments: dict[str, object]) -> list[tuple[int, str]]:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=100)
        events = []
        for delivery, properties, body in islice(channel.consume("events", arguments=arguments), count):
            events.append((int(properties.headers["x-stream-offset"]), body.decode()))
            channel.basic_ack(delivery.delivery_tag)
        return events


with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    channel.queue_declare("events", durable=True, arguments={"x-queue-type": "stream", "x-max-age": "7D"})
    channel.confirm_delivery()
    for event in ("created", "paid", "packed", "shipped"):
        channel.basic_publish("", "events", event.encode())

print("from offset 2:", read(2, {"x-stream-offset": 2}))
print("first visit:", read(3, {"x-stream-name": "billing", "x-stream-offset": "first"}))
print("second visit:", read(1, {"x-stream-name": "billing", "x-stream-offset": "first"}))
