"""A work queue over AMQP 1.0, with RabbitMQ's own client: pip install rabbitmq-amqp-python-client"""

import os
from contextlib import suppress

from rabbitmq_amqp_python_client import (
    AddressHelper,
    AMQPMessagingHandler,
    Environment,
    Message,
    QuorumQueueSpecification,
)

# This client would take `%2F` for a vhost's name, and wait for ever.
url = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/").removesuffix("%2F")


class Done(Exception):
    pass


class Worker(AMQPMessagingHandler):
    def on_amqp_message(self, event):
        invoice, annotations = bytes(event.message.body).decode(), event.message.annotations
        if invoice == "invoice 1" and "x-opt-problem" not in annotations:
            self.delivery_context.requeue_with_annotations(event, {"x-opt-problem": "the printer was busy"})
            return
        print("sent", invoice, *(["although", annotations["x-opt-problem"]] if "x-opt-problem" in annotations else []))
        self.delivery_context.accept(event)
        if invoice == "invoice 1":
            raise Done


with Environment(url) as environment:
    connection = environment.connection()
    connection.dial()
    connection.management().declare_queue(QuorumQueueSpecification("invoices"))
    address = AddressHelper.queue_address("invoices")

    publisher = connection.publisher(address)
    for number in range(2):
        publisher.publish(Message(body=f"invoice {number}".encode()))  # Returns once the message is safe, or raises.

    with suppress(Done):
        connection.consumer(address, message_handler=Worker()).run()
