from contextlib import ExitStack

import pytest

from chaos.releases import FIRST_RELEASE, program_of
from leveret.testing.cluster import Cluster
from tests.conftest import checked


@pytest.fixture
def start_older(tmp_path):
    """Starts that many nodes of the first release."""

    def start(size):
        cluster = Cluster(tmp_path, size)
        for node in cluster.nodes:
            node.program = program_of(FIRST_RELEASE)
        return stack.enter_context(checked(cluster))

    with ExitStack() as stack:
        yield start
