from contextlib import closing

import pytest
from proton.utils import BlockingConnection

from tests.broker.protocols.amqp10.conftest import channel, declare

__all__ = ["channel", "declare"]


@pytest.fixture
def proton(shared_cluster):
    with closing(BlockingConnection(shared_cluster[1].url.rpartition("/")[0], timeout=30, allowed_mechs="PLAIN")) as it:
        yield it
