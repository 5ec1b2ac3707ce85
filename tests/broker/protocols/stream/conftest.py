from contextlib import ExitStack, closing

import pytest

from tests.broker.management.conftest import api, channel, vhost  # noqa: F401
from tests.broker.protocols.stream.wire_client import OK, StreamClient


@pytest.fixture
def connect(shared_cluster, vhost):  # noqa: F811
    """Gives clients of the test's vhost, which close before it is deleted."""
    with ExitStack() as stack:

        def connect(node=0, **options):
            client = stack.enter_context(closing(StreamClient(shared_cluster[node])))
            assert client.log_in(vhost, **options) == OK
            return client

        yield connect


@pytest.fixture
def client(connect):
    """It has made the stream `s`, and has a publisher for it."""
    client = connect()
    assert client.create("s") == client.declare("s") == OK
    return client
