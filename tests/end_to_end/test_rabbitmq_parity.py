"""What playing the same operations to RabbitMQ has shown Leveret to get wrong. See tests/compatibility."""

import pytest
from pika.exceptions import ChannelClosedByBroker

from tests.support import connect, wait_until


@pytest.fixture
def channel(shared_cluster):
    with connect(shared_cluster[0]) as connection:
        yield connection.channel()


@pytest.fixture
def other_channel(shared_cluster):
    with connect(shared_cluster[1]) as connection:
        yield connection.channel()


def test_unbinding_anothers_exclusive_queue_is_refused_only_if_it_is_bound(channel, other_channel, name):
    channel.queue_declare(name, exclusive=True)
    channel.queue_bind(name, "amq.direct", "bound")

    other_channel.queue_unbind(name, "amq.direct", "not bound")
    other_channel.queue_unbind(name, "no such exchange", "bound")
    with pytest.raises(ChannelClosedByBroker, match="405"):
        other_channel.queue_unbind(name, "amq.direct", "bound")


def test_a_classic_queues_next_single_active_consumer_is_the_one_of_highest_priority(channel, name):
    channel.queue_declare(name, durable=True, arguments={"x-single-active-consumer": True})
    served = []

    def take(_channel, delivery, *_):
        served.append(delivery.consumer_tag)

    def next_served():
        channel.basic_publish("", name, b"")
        wait_until(lambda: channel.connection.process_data_events() or served)
        return served.pop()

    for tag, priority in ("first", 0), ("low", 1), ("high", 2):
        channel.basic_consume(name, take, auto_ack=True, consumer_tag=tag, arguments={"x-priority": priority})
    assert next_served() == "first"
    channel.basic_cancel("first")
    assert next_served() == "high"
