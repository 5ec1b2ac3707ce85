"""Retry through dead-lettering: a rejected message waits in a second queue, and returns when its TTL ends."""

import os

import pika

url = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")


def dead_letters_to(queue):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


def failures(properties):
    deaths = (properties.headers or {}).get("x-death", [])
    return sum(death["count"] for death in deaths if death["reason"] == "rejected")


with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    channel.confirm_delivery()
    channel.queue_declare("mail", durable=True, arguments=dead_letters_to("mail.wait"))
    channel.queue_declare("mail.wait", durable=True, arguments=dead_letters_to("mail") | {"x-message-ttl": 200})
    channel.basic_publish("", "mail", "welcome", pika.BasicProperties(delivery_mode=2))

    for delivery, properties, body in channel.consume("mail"):
        attempt = failures(properties) + 1
        if attempt < 3:  # Stands for a mail server that is down at first.
            print(f"attempt {attempt} failed")
            channel.basic_reject(delivery.delivery_tag, requeue=False)
        else:
            print(f"attempt {attempt} sent {body.decode()}")
            channel.basic_ack(delivery.delivery_tag)
            break
