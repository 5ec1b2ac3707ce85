"""A running RabbitMQ 4.3 to compare with, which the environment names."""

import os
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest


def running_rabbitmq():
    """As much of a test cluster's node as `Api` and pika need."""
    try:
        http_url, amqp_url = os.environ["RABBITMQ_HTTP_URL"], os.environ["RABBITMQ_AMQP_URL"]
    except KeyError as error:
        pytest.fail(f"start a RabbitMQ 4.3 on 127.0.0.1 with its management plugin, and set {error}")
    return SimpleNamespace(http=SimpleNamespace(number=urlsplit(http_url).port), url=amqp_url)
