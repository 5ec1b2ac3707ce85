from types import SimpleNamespace

import pytest

from benchmarks.rabbitmq import RabbitCluster
from leveret.testing.cluster import HOST, Port

PLUGINS = ["shovel_management", "federation_management", "stream_management"]


@pytest.fixture(scope="session")
def rabbit(tmp_path_factory):
    """A node of RabbitMQ 4.3, with as much of a test cluster's node as its clients need."""
    cluster = RabbitCluster(tmp_path_factory.mktemp("rabbit"), 1, [f"rabbitmq_{name}" for name in PLUGINS])
    http, stream = Port(), Port()
    cluster[0].settings |= {
        "management.tcp.ip": HOST,
        "management.tcp.port": http.number,
        "stream.listeners.tcp.1": stream,
    }
    with cluster:
        yield SimpleNamespace(
            amqp=cluster[0].amqp, url=cluster[0].url, http=http, http_url=f"http://{http}", listeners={"stream": stream}
        )


def pytest_addoption(parser):
    parser.addoption("--seeds", default="0:100", help="the differential test's seeds, as FIRST:END or one number")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first, _, end = metafunc.config.getoption("--seeds").partition(":")
        metafunc.parametrize("seed", range(int(first), int(end or int(first) + 1)))
