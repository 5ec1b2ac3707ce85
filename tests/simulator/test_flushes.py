"""On a slow disk, a flush that no client waits for would hold up one that a client does."""

import pytest

from leveret.broker.catalog import changes
from leveret.raft.host import UNAWAITED_WRITE_SECONDS
from tests.simulator.script import Script


@pytest.fixture
def script():
    with Script(0).running({}) as script:
        script.network.latency = 0.0001
        script.add_machines("n0", "n1", "n2")
        script.await_whole()
        script.declare("work", {"x-queue-leader-locator": "client-local"})
        for machine in script.machines.values():
            machine.disk_seconds = 0.002
        script.clock.run_for(1)
        yield script


def flushes(script):
    return {name: machine.process.store.flushes for name, machine in script.machines.items()}


def test_a_leader_flushes_once_for_each_message_that_is_published_alone(script):
    script.publish("n0", "work", b"first")
    script.publish("n0", "work", b"second")
    before, began = flushes(script)["n0"], script.clock.now
    for _ in range(500):
        assert script.publish("n0", "work", b"tea") is None
    assert script.clock.now - began > 1
    assert flushes(script)["n0"] - before <= 502


def test_a_follower_flushes_once_for_each_queue_that_is_declared_and_soon_holds_the_last(script):
    before = flushes(script)
    for number in range(50):
        change = changes.declare_queue(
            "/", f"q{number}", arguments={"x-queue-leader-locator": "client-local"}, node="n0"
        )
        script.call("n0", script.node("n0").catalog_replica.change(change))
    assert all(flushes(script)[name] - before[name] <= 52 for name in ("n1", "n2"))
    script.clock.run_for(2 * UNAWAITED_WRITE_SECONDS + 0.01)
    assert not any(machine.process.store.has_unsent for machine in script.machines.values())
