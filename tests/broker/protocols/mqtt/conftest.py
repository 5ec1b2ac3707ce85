from contextlib import ExitStack, closing

import pytest

from tests.broker.management.conftest import api, channel, vhost  # noqa: F401
from tests.broker.protocols.mqtt.wire_client import MqttClient


@pytest.fixture
def connect(shared_cluster, vhost):  # noqa: F811
    """Gives clients of the test's vhost, which close before it is deleted."""
    with ExitStack() as stack:

        def connect(client_id="", node=0, version=5, user="guest", **options):
            client = stack.enter_context(closing(MqttClient(shared_cluster[node].listeners["mqtt"].number, version)))
            return client.connect(client_id, user=user and f"{vhost}:{user}", **options)

        yield connect
