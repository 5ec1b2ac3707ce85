import resource
import shutil
import signal
import uuid
from contextlib import ExitStack, contextmanager

import pytest

from leveret.testing.cluster import Cluster
from tests.simulator.script import Script
from tests.support import assert_no_internal_errors

collect_ignore = [
    "compatibility",
    "console",
    "upgrade",
]  # They need other programs, and have make targets of their own.
LISTENERS = ("mqtt", "mqtt-ws", "stomp", "stomp-ws", "stream")
SOCKETS = 13_000

# A shell's background job ignores Ctrl-C, and would pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def checked(cluster):
    with cluster:
        yield cluster
    for node in cluster.nodes:
        shutil.rmtree(node.data_dir, ignore_errors=True)
    assert_no_internal_errors(cluster)


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    """Three nodes for tests that neither stop them nor change what other tests rely on."""
    with checked(Cluster(tmp_path_factory.mktemp("shared"), listeners=LISTENERS)) as cluster:
        yield cluster


@pytest.fixture
def start_cluster(tmp_path_factory):
    """Starts a cluster of the test's own; takes the arguments of `Cluster` after its root."""
    with ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(
            checked(Cluster(tmp_path_factory.mktemp("cluster"), *args, **kwargs))
        )


@pytest.fixture
def name():
    """A name for a queue or an exchange that no other test uses."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def script():
    """Three simulated nodes."""
    with Script(0).running({}) as script:
        script.evicts_the_unreachable = True
        script.add_machines("n0", "n1", "n2")
        script.await_whole()
        yield script


@pytest.fixture
def many_sockets():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < SOCKETS:
        pytest.skip(f"needs {SOCKETS} open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, SOCKETS), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
