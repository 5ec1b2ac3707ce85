"""A change is answered only once no node can go by the catalog as it was."""

import pytest

from leveret.broker.catalog import changes
from leveret.broker.message.batch import Burst
from leveret.broker.replica.catalog_replica import CATALOG_GROUP
from leveret.broker.replica.change_spread import LEASE_SECONDS
from tests.simulator.network import End
from tests.simulator.script import CLASSIC, Script
from tests.simulator.session_workload import Client, open_session


def roles(script):
    """The catalog's leader first."""
    return sorted(script.machines, key=lambda name: name != script.leader(CATALOG_GROUP).leader)


def cut_link(script, one, other):
    script.network.block([(one, other), (other, one)])
    script.clock.run_for(3 * LEASE_SECONDS)


def seconds_to_change(script, name, vhost):
    began = script.clock.now
    assert script.call(name, script.node(name).catalog_replica.change(changes.put_vhost(vhost)))
    for process in script.serving:
        assert vhost in process.node.catalog.vhosts or not process.node.catalog_replica.is_current, process.name
    return script.clock.now - began


def test_a_node_behind_one_cut_link_is_waited_for_and_no_longer_than_it_takes(script):
    leader, asker, behind = roles(script)
    cut_link(script, asker, behind)
    script.network.slowed[leader, behind] = 0.3
    assert seconds_to_change(script, asker, "new") < LEASE_SECONDS / 2
    assert "new" in script.node(behind).catalog.vhosts


def test_a_new_leader_waits_out_the_leases_of_the_one_before(script):
    leader, successor, behind = roles(script)
    cut_link(script, successor, behind)
    script.run_until(lambda: script.leader(CATALOG_GROUP).hand_over_to(successor))
    seconds_to_change(script, successor, "new")
    assert "new" not in script.node(behind).catalog.vhosts and "new" in script.node(leader).catalog.vhosts


def test_a_node_that_is_down_delays_nothing_until_it_is_back(script):
    leader, asker, down = roles(script)
    script.machines[down].stop()
    cut_link(script, asker, down)
    assert max(seconds_to_change(script, name, name) for name in (leader, asker)) < LEASE_SECONDS / 2

    script.machines[down].start()
    script.run_until(lambda: len(script.serving) == 3 and script.node(down).catalog_replica.is_current)
    script.network.slowed[leader, down] = 0.3
    seconds_to_change(script, asker, "new")


def test_the_lease_of_a_node_that_was_removed_while_it_ran_is_waited_out_once(script):
    leader, asker, removed = roles(script)
    script.network.block([(leader, removed), (asker, removed)])
    assert script.call(asker, script.node(asker).catalog_replica.change(changes.remove_node(removed)))
    assert not script.node(removed).catalog_replica.is_current
    assert seconds_to_change(script, leader, "new") < LEASE_SECONDS / 2


def test_removing_a_node_that_has_long_been_down_delays_nothing(script):
    leader, asker, down = roles(script)
    script.machines[down].stop()
    script.clock.run_for(3 * LEASE_SECONDS)
    began = script.clock.now
    assert script.call(asker, script.node(asker).catalog_replica.change(changes.remove_node(down)))
    seconds_to_change(script, leader, "new")
    assert script.clock.now - began < LEASE_SECONDS / 2


@pytest.mark.parametrize("arguments", [CLASSIC, {"x-queue-type": "quorum"}], ids=["own", "replicated"])
def test_a_minority_confirms_nothing_into_a_queue_that_the_others_have_deleted(script, arguments):
    script.add_machines("n3", "n4")
    script.await_whole()
    script.declare("work", arguments)
    minority = script.queue("n0", "work").layout.holders[:2]
    majority = [name for name in script.machines if name not in minority]
    client = Client(script.call("n0", open_session(script.machines["n0"].process)), 1)
    client.channel.select_confirms()

    routes = [(one, other) for one in minority for other in majority]
    script.network.block(routes)
    script.call(majority[0], script.node(majority[0]).catalog_replica.change(changes.delete_vhost("/")))
    script.node("n0").loop.call_soon(client.channel.publish, [Burst.of_one("", "work", b"\0\0", b"order")])
    script.clock.run_for(5)
    assert not client.answers


@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize("seed", range(3))
def test_a_leader_that_slept_through_its_overthrow_gets_and_gives_no_lease(seed, size, monkeypatch):
    with Script(seed).running({}) as script:
        script.add_machines(*(f"n{number}" for number in range(size)))
        script.await_whole()
        sleepers, awake = roles(script)[: size // 2], roles(script)[-1]
        for name in sleepers:
            script.node(name).loop.pause(10)
        # They hear late that their other links have ended, so the leader never finds itself without a majority.
        unheard = [
            (name, sleeper) for name in script.machines if name not in (*sleepers, awake) for sleeper in sleepers
        ]
        script.network.block(unheard)
        wakes_at = script.clock.now + 10
        assert script.call(awake, script.node(awake).catalog_replica.change(changes.put_vhost("new")))
        script.clock.run_for(wakes_at - script.clock.now)
        let_heartbeats_outrun_frames(script, monkeypatch)
        script.clock.after(2, lambda: script.network.unblock(unheard))

        nodes = [script.node(name) for name in sleepers]
        script.run_until(lambda: all(node.catalog_replica.is_current for node in nodes) or is_misled(nodes))
        assert not is_misled(nodes)


def is_misled(nodes):
    return any(node.catalog_replica.is_current and "new" not in node.catalog.vhosts for node in nodes)


def let_heartbeats_outrun_frames(script, monkeypatch):
    arrive = End.frame_arrived
    monkeypatch.setattr(
        End, "frame_arrived", lambda end, frame: script.clock.after(0.2, end.own.loop.call_soon, arrive, end, frame)
    )
