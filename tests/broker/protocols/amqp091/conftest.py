from contextlib import ExitStack, closing

import pytest

from tests.broker.protocols.amqp091.wire_client import WireClient
from tests.support import CLASSIC, QUORUM


@pytest.fixture
def dial():
    """Opens a socket to a node, and closes it after the test."""
    with ExitStack() as stack:
        yield lambda node: stack.enter_context(closing(WireClient(node)))


@pytest.fixture
def here(shared_cluster, dial):
    return dial(shared_cluster[0]).open()


@pytest.fixture
def there(shared_cluster, dial):
    return dial(shared_cluster[1]).open()


@pytest.fixture(params=[CLASSIC, QUORUM], ids=["classic", "quorum"])
def kind(request):
    return request.param


@pytest.fixture
def queue(here, name, kind):
    """An empty queue of each type, led by the node of `here`."""
    return here.declare(name, kind)
