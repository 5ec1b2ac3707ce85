"""The feature level, on a simulated cluster."""

import pytest

from leveret.broker.catalog import changes
from leveret.broker.message.errors import BrokerError
from leveret.broker.replica.catalog_replica import CATALOG_GROUP
from leveret.broker.schema.catalog_pb2 import Change
from leveret.broker.schema.queue_pb2 import Batch, Command, Configure
from leveret.broker.schema.settings_pb2 import Settings
from leveret.raft.levels import FIRST_LEVEL, LATEST_LEVEL
from leveret.raft.parts import Packed
from tests.simulator.script import Script

UNKNOWN_FIELD = b"\xf8\xff\x03\x01"  # Number 8191, set to 1.


@pytest.fixture
def older():
    with Script(0).running({}) as script:
        script.release_level = FIRST_LEVEL
        script.add_machines("n0", "n1", "n2")
        script.await_whole()
        script.declare("work")
        yield script


def change_release(script, name, level):
    script.machines[name].release_level = level
    script.restart(name)
    script.clock.run_for(3)


def levels(script):
    """Of the directories, the catalogs and the queues' replicas."""
    groups = [group for process in script.serving for group in process.host.groups.values()]
    return {*(each.directory_level for each in script.machines.values()), *(g.service.level for g in groups)}


def refusal(script, name):
    with pytest.raises(BrokerError) as caught:
        script.node(name).catalog_replica.require_level(LATEST_LEVEL, "this")
    return caught.value.detail


def test_a_new_cluster_and_its_queues_begin_at_the_latest_level(script):
    script.declare("work")
    assert script.queue("n0", "work").founding_settings.level == LATEST_LEVEL
    assert levels(script) == {LATEST_LEVEL}
    script.node("n1").catalog_replica.require_level(LATEST_LEVEL, "this")


def test_the_level_rises_with_the_last_node_and_until_then_names_it(older):
    for name in ("n0", "n1"):
        change_release(older, name, LATEST_LEVEL)
    assert (
        refusal(older, "n0") == "this needs feature level 2, and the cluster is at 1 while n2 runs only up to level 1"
    )
    older.machines["n2"].stop()
    older.clock.run_for(3)
    assert refusal(older, "n1").endswith("while n2 is out of reach")
    assert levels(older) == {FIRST_LEVEL}

    change_release(older, "n2", LATEST_LEVEL)
    assert levels(older) == {LATEST_LEVEL}


def test_removing_the_last_older_node_raises_the_level(older):
    for name in ("n0", "n1"):
        change_release(older, name, LATEST_LEVEL)
    older.discard("n2")
    older.call("n0", older.node("n0").catalog_replica.change(changes.remove_node("n2")))
    older.run_until(lambda: levels(older) == {LATEST_LEVEL})


def test_a_node_that_was_rolled_back_holds_the_level_again(older):
    for name, level in ("n0", LATEST_LEVEL), ("n1", LATEST_LEVEL), ("n0", FIRST_LEVEL), ("n2", LATEST_LEVEL):
        change_release(older, name, level)
    assert levels(older) == {FIRST_LEVEL}
    assert older.publish("n0", "work", b"order") is None


def test_an_older_release_cannot_join_on_an_empty_directory(script):
    script.release_level = FIRST_LEVEL
    script.add_machines("n3")
    script.clock.run_for(3)
    assert not script.node("n3").host.linked and "n3" not in script.catalog.nodes

    change_release(script, "n3", LATEST_LEVEL)
    script.await_whole()
    assert levels(script) == {LATEST_LEVEL}


NEWER_SETTINGS = Configure(settings=Settings(level=LATEST_LEVEL + 1), version=1 << 40)


@pytest.mark.parametrize("command", [Command.FromString(UNKNOWN_FIELD), Command(configure=NEWER_SETTINGS)])
@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_a_replica_stops_at_an_unknown_command_and_keeps_its_log(script, monkeypatch, kind, command):
    said = []
    monkeypatch.setattr("leveret.raft.replica_set.logger.error", lambda line, *parts: said.append(line % parts))
    script.declare("work", {"x-queue-type": kind})
    script.declare("other")
    queue_id = script.queue("n0", "work").id
    script.leader(queue_id).service.propose(command)
    script.run_until(lambda: queue_id in script.node("n0").host.replica_set.halted)
    script.clock.run_for(3)

    assert "queue 'work'" in said[0] and "this release does not know: upgrade it" in said[0]
    assert not script.leader(queue_id)
    for process in script.processes:
        assert queue_id in process.store.logs and not process.store.set_aside_groups
    assert script.publish("n0", "other", b"order") is None


@pytest.mark.parametrize("change", [Change.FromString(UNKNOWN_FIELD), changes.raise_level(LATEST_LEVEL + 1)])
def test_a_node_stops_trusting_its_catalog_at_an_unknown_change(script, change):
    leader = script.node(script.leader(CATALOG_GROUP).leader)
    outcome = leader.catalog_replica.submit(change)
    script.run_until(lambda: CATALOG_GROUP in leader.host.replica_set.halted)
    script.clock.run_for(3)
    assert not outcome.done() and not leader.catalog_replica.is_current
    assert leader.catalog.level == LATEST_LEVEL


def test_a_leader_that_has_yet_to_take_up_the_level_stores_only_what_the_first_release_can_read():
    with Script(0).running({}) as script:
        script.release_level, script.disk_seconds, script.network.latency = 1, 0.0005, 0.003
        script.add_machines("n0", "n1", "n2")
        script.await_whole()
        script.declare("work")
        for name in ("n0", "n1"):
            script.machines[name].release_level = 2
            script.restart(name)
            script.clock.run_for(3)
        group = script.leader(script.queue("n0", "work").id)
        [publisher] = {"n0", "n1"} - {group.leader}
        script.machines["n2"].release_level = 2
        script.restart("n2")
        script.network.block([(group.leader, "n2"), ("n2", group.leader)])
        script.network.ports[publisher].ends[group.leader].heartbeats._busy_until = script.clock.now + 0.4
        script.run_until(lambda: script.machines[publisher].directory_level == 2)
        assert script.publish(publisher, "work", b"tea") is None
        assert script.machines[group.leader].directory_level == 1
        entry = group.log.entry(group.raft_log.last_index)
        assert Batch.FromString(Packed(entry.data).part(0)).node == publisher
