import pytest

from leveret.broker.catalog import changes
from leveret.broker.replica.catalog_replica import CATALOG_GROUP
from leveret.broker.schema.history_pb2 import Actor
from leveret.broker.session import operations
from tests.simulator.script import Script


@pytest.fixture
def script():
    with Script(0).running({}) as script:
        script.add_machines("n0", "n1", "n2")
        script.await_whole()
        script.home, script.asker = (name for name in script.machines if name != script.leader(CATALOG_GROUP).leader)
        yield script


def declare_with_a_message(script, **arguments):
    arguments["x-queue-leader-locator"] = "client-local"
    declaration = changes.declare_queue("/", "q", arguments=arguments, node=script.home)
    script.call(script.home, operations.declare_queue(script.node(script.home), declaration))
    assert script.publish(script.asker, "q", b"one") is None


def deleting(script, name, **conditions):
    node, actor = script.node(name), Actor(user="guest", connection=f"to {name}")
    return node.loop.create_task(operations.delete_queue(node, script.queue(name, "q"), actor=actor, **conditions))


@pytest.mark.parametrize("seconds", [0.3, 0.7])
@pytest.mark.parametrize("arguments", [{}, {"x-dead-letter-exchange": "dead"}])
def test_a_delete_gets_its_count_over_a_slow_link_from_its_leader(script, seconds, arguments):
    declare_with_a_message(script, **arguments)
    script.network.slowed[script.home, script.asker] = seconds
    delete = deleting(script, script.asker)
    script.run_until(delete.done)
    assert delete.result() == 1


@pytest.mark.parametrize("if_empty", [False, True])
def test_of_two_deletes_only_the_first_gets_the_count(script, if_empty):
    declare_with_a_message(script)
    script.network.slowed[script.asker, script.home] = 0.6
    late, first = deleting(script, script.asker, if_empty=if_empty), deleting(script, script.home)
    script.run_until(lambda: late.done() and first.done())
    assert (first.result(), late.result()) == (1, 0)


def test_a_delete_outlives_its_asker(script):
    declare_with_a_message(script)
    script.network.slowed[script.home, script.asker] = 0.3
    deleting(script, script.asker)
    script.clock.run_for(0.05)
    script.machines[script.asker].stop()
    script.run_until(lambda: "q" not in script.node(script.home).catalog.vhost("/").queues)
