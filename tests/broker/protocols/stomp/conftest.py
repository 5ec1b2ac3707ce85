from contextlib import ExitStack, closing

import pytest

from tests.broker.management.conftest import api, channel, vhost  # noqa: F401
from tests.broker.protocols.stomp.wire_client import StompClient


@pytest.fixture
def connect(shared_cluster, vhost):  # noqa: F811
    """Gives clients of the test's vhost, which close before it is deleted."""
    with ExitStack() as stack:

        def connect(node=0, **headers):
            client = stack.enter_context(closing(StompClient(shared_cluster[node])))
            client.connected = client.log_in(**{"host": vhost, **headers})
            return client

        yield connect
