"""Data directories that are empty, stale, copied or doubled."""

import shutil
from contextlib import suppress

import pytest
from pika.exceptions import NackError

from tests.end_to_end.copies import copy_of, copy_while_running, restore, roll_back, twin_of
from tests.end_to_end.orders import bodies, contents, declare, leveret, publish, wait_for_log
from tests.support import CLASSIC, wait_until

ORDERS = bodies(10)
LATER = bodies(8, tag="later")


def test_a_second_node_of_a_name_is_refused_and_the_first_goes_on(start_cluster):
    cluster = start_cluster()
    for node in cluster.nodes[1:]:  # One of them dials a peer, and the other only knocks.
        declare(node, node.name, CLASSIC)
        publish(node, node.name, ORDERS)

    with twin_of(cluster[1]) as empty, twin_of(cluster[2]) as copy:
        copy_while_running(cluster[2], copy.data_dir)
        for twin in (empty, copy):
            twin.start(wait=False)
        for twin in (empty, copy):
            assert twin.process.wait(60) == 1
            assert f"Stopping, as another node named {twin.name} is running" in twin.log

    for node in cluster.nodes[1:]:
        assert contents(node, node.name) == ORDERS


@pytest.mark.parametrize("go_back", [restore, pytest.param(roll_back, marks=pytest.mark.slow)])
def test_a_restored_node_waits_for_the_one_that_has_what_it_confirmed(start_cluster, go_back):
    cluster = start_cluster()
    holder, behind, restored = cluster.nodes
    declare(holder, "orders")
    restored.stop()
    copy = copy_of(restored)
    restored.start()
    behind.stop()
    publish(holder, "orders", ORDERS)
    cluster.kill()

    go_back(restored, copy)
    for node in (behind, restored):
        node.start(wait=False)
    wait_for_log(restored, "so the node waits for n0")
    cluster.start()
    behind.wait_until_ready()
    publish(behind, "orders", LATER)
    assert contents(behind, "orders") == ORDERS + LATER


def test_all_nodes_are_restored_from_copies_taken_in_turn(start_cluster):
    cluster = start_cluster()
    copies = {}
    for node in cluster.nodes:
        declare(node, f"before-{node.name}")
        publish(node, f"before-{node.name}", bodies(3, tag=node.name))
        copies[node] = copy_while_running(node, node.data_dir.with_name(f"{node.name}-copy"))
    cluster.kill()

    for node in cluster.nodes:
        restore(node, copies[node])
    for node in cluster.nodes[:2]:
        node.start(wait=False)
    for node in cluster.nodes[:2]:
        wait_for_log(node, "so the node waits for n2")
    cluster.start()
    cluster[0].wait_until_ready()
    declare(cluster[0], "after")
    publish(cluster[0], "after", LATER)
    assert contents(cluster[2], "after") == LATER
    for node in cluster.nodes:
        assert contents(cluster[2], f"before-{node.name}") == bodies(3, tag=node.name)


def is_confirmed(node, queue, body):
    """With no answer at all, the node ends the connection, which raises."""
    with suppress(NackError):
        publish(node, queue, [body])
        return True


def test_a_publish_to_a_one_replica_queue_that_was_restored_is_answered(start_cluster):
    cluster = start_cluster()
    home, other = cluster[0], cluster[1]
    declare(home, "here", CLASSIC)
    publish(other, "here", ORDERS)
    home.stop()
    copy = copy_of(home)
    home.start()
    wait_until(lambda: is_confirmed(other, "here", b"forgotten"))
    home.stop()
    restore(home, copy)
    home.start()

    wait_until(lambda: is_confirmed(other, "here", b"new"))
    assert contents(other, "here") == [*ORDERS, b"new"]


def move_to_a_new_disk(node):
    node.stop()
    old, node.data_dir = node.data_dir, node.data_dir.with_name(f"{node.data_dir.name}-moved")
    shutil.copytree(old, node.data_dir)
    shutil.rmtree(old)


@pytest.mark.slow
def test_a_moved_directory_goes_on_with_all_its_peers_or_once_it_is_trusted(start_cluster):
    cluster = start_cluster()
    moved = cluster[1]
    for queue, arguments in (("orders", None), ("here", CLASSIC)):
        declare(moved, queue, arguments)
        publish(moved, queue, ORDERS)
    move_to_a_new_disk(moved)
    moved.start()
    assert contents(moved, "here") == ORDERS
    assert "Copied from the peers" not in moved.log

    cluster[2].kill()
    move_to_a_new_disk(moved)
    moved.start(wait=False)
    wait_for_log(moved, "so the node waits for n2. To go on without, see `leveret trust --help`")
    moved.stop()
    assert leveret("trust", "--data-dir", moved.data_dir, "--yes").returncode == 0
    moved.start()
    assert contents(moved, "orders") == ORDERS


@pytest.mark.slow
def test_a_rollback_that_nobody_could_notice_leaves_two_histories_apart_and_whole(start_cluster):
    cluster = start_cluster()
    holder, behind, restored = cluster.nodes
    declare(holder, "orders")
    behind.stop()
    restored.stop()
    copy = copy_of(restored)
    restored.start()
    publish(holder, "orders", ORDERS)
    cluster.kill()

    roll_back(restored, copy)
    behind.start(wait=False)
    restored.start()
    publish(restored, "orders", LATER)
    holder.start(wait=False)
    wait_for_log(holder, "hold different histories, since n2 has gone on from an older copy")
    wait_for_log(holder, "Waiting for a majority")
    assert contents(restored, "orders") == LATER

    holder.stop()
    assert leveret("recover", "--data-dir", holder.data_dir, "--yes").returncode == 0
    holder.start()
    assert contents(holder, "orders") == ORDERS
    assert contents(restored, "orders") == LATER
