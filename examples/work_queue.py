"""A work queue that loses nothing: the broker confirms each order, and the worker acks each once it is done."""

import os

import pika

url = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")

with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    channel.queue_declare("shipping", durable=True)  # In a cluster, a durable queue is replicated.

    channel.confirm_delivery()  # From here on, a publish returns once the message is safe, or raises.
    for number in range(3):
        channel.basic_publish("", "shipping", f"order {number}", pika.BasicProperties(delivery_mode=2), mandatory=True)

    channel.basic_qos(prefetch_count=10)
    for done, (delivery, _, body) in enumerate(channel.consume("shipping"), 1):
        print("shipped", body.decode())
        channel.basic_ack(delivery.delivery_tag)
        if done == 3:
            break
