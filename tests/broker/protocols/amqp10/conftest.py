from contextlib import ExitStack, closing

import pytest

from tests.broker.protocols.amqp10.wire_client import WireClient
from tests.support import QUORUM, connect


@pytest.fixture
def dial():
    """Opens a socket to a node, and closes it after the test."""
    with ExitStack() as stack:
        yield lambda node: stack.enter_context(closing(WireClient(node)))


@pytest.fixture
def wire(shared_cluster, dial):
    return dial(shared_cluster[1]).open()


@pytest.fixture
def channel(shared_cluster):
    """Over AMQP 0-9-1, on another node."""
    with connect(shared_cluster[0]) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


@pytest.fixture
def declare(channel, name):
    """Declares a queue, by default the one called `name`, and gives its address."""

    def declare(arguments=QUORUM, suffix=""):
        channel.queue_declare(name + suffix, durable=True, arguments=arguments)
        return f"/queues/{name}{suffix}"

    return declare
