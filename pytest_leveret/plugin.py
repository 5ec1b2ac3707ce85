"""Fixtures for other projects' tests.

pytest loads this module in every project that has Leveret installed, so the rest is imported when a fixture is used.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from leveret.testing.cluster import Cluster, Node


@pytest.fixture(scope="session")
def leveret_node(tmp_path_factory: pytest.TempPathFactory) -> Iterator["Node"]:
    """The one node behind `leveret_url`, started when a test first needs it."""
    from leveret.testing.scratch import scratch_cluster

    with scratch_cluster(tmp_path_factory.mktemp("leveret"), size=1) as cluster:
        yield cluster[0]


@pytest.fixture
def leveret_url(leveret_node: "Node") -> Iterator[str]:
    """The AMQP URL of an empty vhost, which is deleted after the test."""
    from leveret.testing.scratch import scratch_vhost

    with scratch_vhost(leveret_node) as url:
        yield url


@pytest.fixture
def leveret_cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator["Cluster"]:
    """Three nodes of the test's own. Each has a `url`, and can `kill()`, `stop()`, `start()` and `restart()`."""
    from leveret.testing.scratch import scratch_cluster

    with scratch_cluster(tmp_path_factory.mktemp("leveret"), size=3) as cluster:
        yield cluster
