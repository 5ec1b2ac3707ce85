"""Small things that tests with real nodes share."""

import os
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import pika

QUORUM = {"x-queue-type": "quorum"}
CLASSIC = {"x-queue-type": "classic"}
STREAM = {"x-queue-type": "stream"}
PERSISTENT = pika.BasicProperties(delivery_mode=2)


def connect(node, **parameters):
    return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", node.amqp.number, **parameters))


def receive(node, queue, count, arguments=None):
    """Yields the delivery, properties and body of that many messages as they come, and acks them."""
    with connect(node) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=min(count, 1000))
        for message in islice(channel.consume(queue, arguments=arguments, inactivity_timeout=30), count):
            assert message[0], "no message came"
            channel.basic_ack(message[0].delivery_tag)
            yield message


def wait_until(condition, seconds=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def assert_no_internal_errors(cluster):
    for node in cluster.nodes:
        if node.log_path.exists():
            assert "Traceback" not in node.log, node.log[-4000:]


def run_example(name, **variables):
    """Returns the lines that it prints."""
    command = [sys.executable, Path(__file__).parents[1] / "examples" / name]
    return subprocess.check_output(command, env=os.environ | variables, text=True, timeout=60).splitlines()
