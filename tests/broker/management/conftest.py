import pytest

from leveret.testing.cluster import Cluster
from tests.broker.management.client import Api, path
from tests.conftest import checked
from tests.support import connect


@pytest.fixture(scope="module")
def lone_node(tmp_path_factory):
    """For a module that changes users and other things that the whole cluster shares."""
    with checked(Cluster(tmp_path_factory.mktemp("lone"), 1)) as cluster:
        yield cluster[0]


@pytest.fixture
def api(shared_cluster):
    return Api(shared_cluster[0])


@pytest.fixture
def vhost(api, name):
    """One of the test's own, in the shared cluster."""
    api.put(path("vhosts", name))
    yield name
    api.delete(path("vhosts", name))


@pytest.fixture
def channel(shared_cluster, vhost):
    """In that vhost, with confirms, on another node than `api`."""
    with connect(shared_cluster[1], virtual_host=vhost) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel
