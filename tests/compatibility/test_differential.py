from dataclasses import replace

import pytest
from pika.spec import Basic

from benchmarks.rabbitmq import RabbitCluster
from tests.compatibility.differential import Comparison
from tests.compatibility.player import Player

# Threads that spin before they sleep would only put off the moment when RabbitMQ is seen to rest.
NO_SPINNING = "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none"

pytestmark = pytest.mark.timeout(600)  # Long enough for a failure to be shrunk and printed.


@pytest.fixture(scope="module")
def rabbit_node(tmp_path_factory):
    root = tmp_path_factory.mktemp("rabbit")
    with RabbitCluster(root, 1, ["rabbitmq_consistent_hash_exchange"], NO_SPINNING) as cluster:
        yield cluster[0]


@pytest.fixture
def ports(shared_cluster):
    return [node.amqp.number for node in shared_cluster.nodes]


def test_leveret_does_what_rabbitmq_does(rabbit_node, ports, seed):
    Comparison(rabbit_node, ports).check(seed)


class NeverRequeues(Player):
    """Makes Leveret look like a broker that loses nacked messages."""

    def play(self, step):
        if isinstance(nack := step.method, Basic.Nack):
            step = replace(step, method=Basic.Nack(nack.delivery_tag, nack.multiple, requeue=False))
        super().play(step)


def test_a_broker_that_loses_messages_is_caught_and_the_steps_are_shrunk(rabbit_node, ports):
    comparison = Comparison(rabbit_node, ports, NeverRequeues)
    seed, found = next((seed, found) for seed in range(50) if (found := comparison.run(seed)))

    shrunk = comparison.shrink(seed, found)

    assert len(shrunk.played) < len(found.played)
    last_step = shrunk.report.splitlines()[len(shrunk.played) - 1]
    assert "Basic.Nack" in last_step
    assert "requeue=True" in last_step
