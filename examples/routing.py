"""Topic routing: each subscriber gets the events whose keys match its pattern."""

import os

import pika

url = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")

with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    channel.confirm_delivery()
    channel.exchange_declare("events", "topic", durable=True)

    queues = {}
    for pattern in ("order.#", "*.failed"):  # `*` stands for one word, and `#` for any number.
        queues[pattern] = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(queues[pattern], "events", pattern)

    for key in ("order.paid", "order.failed", "login.failed"):
        channel.basic_publish("events", key, b"{}")

    for pattern, queue in queues.items():
        while delivery := channel.basic_get(queue, auto_ack=True)[0]:
            print(pattern, "got", delivery.routing_key)
