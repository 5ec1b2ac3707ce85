"""What deploy/kubernetes.yml relies on, under load."""

import logging
import random
import threading
import time
from contextlib import closing, suppress
from itertools import pairwise

import pika
import pytest
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError

from tests.compatibility.image.pods import SECRET, StatefulSet
from tests.support import PERSISTENT, QUORUM, wait_until

pytestmark = pytest.mark.timeout(900)

QUEUES = [f"orders-{number}" for number in range(6)]
PADDING = bytes(2000)


def connect(pods):
    address, login = random.choice(wait_until(pods.endpoints, 120)), pika.PlainCredentials("admin", SECRET["password"])
    return pika.BlockingConnection(pika.ConnectionParameters(address, credentials=login, socket_timeout=1, heartbeat=5))


class Publisher(threading.Thread):
    """Goes through the service, and sends again what was not confirmed."""

    def __init__(self, pods, queue):
        super().__init__(daemon=True)
        self.pods, self.queue = pods, queue
        self.confirmed_at = []
        self.stopping = threading.Event()
        self.start()

    def run(self):
        while not self.stopping.wait(0.1):
            with suppress(AMQPError, AMQPConnectorException, OSError), connect(self.pods) as connection:
                channel = connection.channel()
                channel.confirm_delivery()
                channel.queue_declare(self.queue, durable=True, arguments=QUORUM)
                while not self.stopping.wait(0.01):
                    channel.basic_publish("", self.queue, b"%d " % len(self.confirmed_at) + PADDING, PERSISTENT, True)
                    self.confirmed_at.append(time.monotonic())


def await_confirms(publishers):
    counts = [len(each.confirmed_at) for each in publishers]
    wait_until(lambda: all(len(each.confirmed_at) > n + 20 for each, n in zip(publishers, counts, strict=True)), 120)


def drain(pods, queue):
    with connect(pods) as connection:
        channel = connection.channel()
        count = channel.queue_declare(queue, passive=True).method.message_count
        deliveries = channel.consume(queue, auto_ack=True, inactivity_timeout=30)
        return [int(next(deliveries)[2].split()[0]) for _ in range(count)]


def test_nothing_confirmed_is_lost_in_a_rolling_update_with_a_volume_or_to_a_frozen_node(engine, image, tmp_path):
    logging.getLogger("pika").setLevel(logging.CRITICAL)  # Broken connections are expected.
    with closing(StatefulSet(engine, image, tmp_path)) as pods:
        for name in pods.names:
            pods.create(name)
        for name in pods.names:
            pods.await_ready(name)
        publishers = [Publisher(pods, queue) for queue in QUEUES]
        await_confirms(publishers)

        began = time.monotonic()
        pods.roll()
        await_confirms(publishers)
        pause = max(b - a for each in publishers for a, b in pairwise(each.confirmed_at) if b > began)

        # The disruption budget lets the next node go as soon as this one is ready.
        pods.lose_volume("leveret-0")
        pods.await_ready("leveret-0")
        pods.delete("leveret-1")
        await_confirms(publishers)
        pods.create("leveret-1")
        pods.await_ready("leveret-1")
        assert not pods.killed_by_probes

        pods.pods["leveret-2"].container.pause()
        wait_until(lambda: pods.killed_by_probes == ["leveret-2"], 120)
        await_confirms(publishers)

        # Every address changes at once.
        for name in pods.names:
            pods.delete(name, is_graceful=False)
        for name in pods.names:
            pods.create(name)
        await_confirms(publishers)
        for publisher in publishers:
            publisher.stopping.set()
        for publisher in publishers:
            publisher.join()
            first_copies = list(dict.fromkeys(drain(pods, publisher.queue)))
            assert first_copies[: len(publisher.confirmed_at)] == list(range(len(publisher.confirmed_at)))
    assert not [log for log in pods.logs if "Traceback" in log]
    confirmed = sum(len(each.confirmed_at) for each in publishers)
    print(f"\n{confirmed} confirmed, and none lost. The longest pause in the rolling update was {pause:.1f} s")
