"""A change is answered only once no node can go by the catalog as it was."""

from leveret.broker.catalog import changes
from leveret.broker.replica.catalog_replica import CATALOG_GROUP
from leveret.broker.replica.change_spread import LEASE_SECONDS
from tests.broker.cluster import test_scripted

script = test_scripted.script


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
