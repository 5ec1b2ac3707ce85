"""Request and reply through direct reply-to, which needs no reply queue."""

import os

import pika

url = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")
REPLY_TO = "amq.rabbitmq.reply-to"


def serve(channel, delivery, request, body):
    reply = pika.BasicProperties(correlation_id=request.correlation_id)
    channel.basic_publish("", request.reply_to, str(int(body) ** 2), reply)
    channel.basic_ack(delivery.delivery_tag)


def show(channel, delivery, reply, body):
    print(f"{reply.correlation_id}: {body.decode()}")
    channel.stop_consuming()


with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    server = connection.channel()  # Usually another program, on any node.
    server.queue_declare("squares", auto_delete=True)
    server.basic_consume("squares", serve)

    client = connection.channel()
    client.basic_consume(REPLY_TO, show, auto_ack=True)  # Before publishing, and on the same channel.
    client.basic_publish("", "squares", "12", pika.BasicProperties(reply_to=REPLY_TO, correlation_id="request 1"))
    client.start_consuming()
