"""A job that is published twice, arrives once after a delay, is retried with backoff, and then dies."""

import os
from itertools import islice
from uuid import uuid4

import pika

url = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")

with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    channel.confirm_delivery()
    channel.queue_declare("jobs.dead", durable=True)
    policy = {
        "x-message-deduplication": True,
        "x-delayed-retry-type": "all",
        "x-delayed-retry-min": 50,
        "x-delayed-retry-multiplier": 2,
        "x-delivery-limit": 2,
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": "jobs.dead",
    }
    channel.queue_declare("jobs", durable=True, arguments=policy)
    channel.exchange_declare("later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "direct"})
    channel.queue_bind("jobs", "later", "jobs")

    properties = pika.BasicProperties(message_id=str(uuid4()), headers={"x-delay": 100}, delivery_mode=2)
    for _ in range(2):
        channel.basic_publish("later", "jobs", b"resize", properties)

    for delivery, properties, body in islice(channel.consume("jobs"), 3):
        print(body.decode(), "after", int(properties.headers.get("x-delivery-count", 0)), "failures")
        channel.basic_reject(delivery.delivery_tag, requeue=True)
    channel.cancel()

    _, properties, body = next(channel.consume("jobs.dead", auto_ack=True))
    print(body.decode(), "died:", properties.headers["x-death"][0]["reason"])
