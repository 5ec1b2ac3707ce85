"""Each customer's events in order, over three workers. One event fails once, and holds back only its customer."""

import os
from collections import defaultdict

import pika

url = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")
events = [(customer, step) for step in ("created", "paid", "shipped") for customer in ("ada", "bob", "cy")]
handled = defaultdict(list)


def work(channel, delivery, properties, body):
    customer, step = properties.headers["customer"], body.decode()
    if (customer, step) == ("bob", "paid") and not delivery.redelivered:
        channel.basic_reject(delivery.delivery_tag, requeue=True)
    else:
        handled[customer].append(step)
        channel.basic_ack(delivery.delivery_tag)


with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    arguments = {"x-order-key": "customer", "x-delayed-retry-type": "all", "x-delayed-retry-min": 100}
    channel.queue_declare("customer-events", durable=True, arguments=arguments)
    for customer, step in events:
        channel.basic_publish("", "customer-events", step, pika.BasicProperties(headers={"customer": customer}))

    for _ in range(3):
        connection.channel().basic_consume("customer-events", work)
    while sum(map(len, handled.values())) < len(events):
        connection.process_data_events(time_limit=1)

for customer, steps in sorted(handled.items()):
    print(f"{customer}:", *steps)
