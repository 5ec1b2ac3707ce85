import os
import random
import shutil

import pytest
from pika.exceptions import ChannelClosedByBroker, NackError

from tests.end_to_end.orders import (
    bodies,
    contents,
    contents_as_leader,
    declare,
    failed_start,
    is_usable,
    publish,
    wait_for_log,
    wait_until_refilled,
)
from tests.support import CLASSIC, connect, wait_until

ORDERS = bodies(40, 2000)


def spoil(node, file, text):
    """Flips a bit wherever the file holds the text."""
    path = node.data_dir / "store" / file
    content = path.read_bytes()
    path.write_bytes(content.replace(text, bytes([text[0] ^ 1]) + text[1:]))
    return text in content


def wipe(node):
    node.wipe()


def spoil_one_entry(node):
    node.stop()
    assert spoil(node, "data.mdb", b"<order 7>")


def scatter_flipped_bits(node):
    node.stop()
    path, seeded = node.data_dir / "store" / "data.mdb", random.Random(1)
    content = bytearray(path.read_bytes())
    for start in range(0, len(content), 512):
        content[start + seeded.randrange(512)] ^= 1 << seeded.randrange(8)
    path.write_bytes(content)
    # The layout differs between runs, so those may have hit only entries, which would not cost the whole store.
    spoil(node, "data.mdb", b"identity")


def truncate_database(node):
    node.stop()
    os.truncate(node.data_dir / "store" / "data.mdb", 3 * 4096)


def truncate_journal(node):
    node.kill()
    os.truncate(node.data_dir / "store" / "journal-0", 5000)


def start_as_a_supervisor_would(node):
    """A spoilt page may kill the process once. The next start checks the whole database."""
    try:
        node.start()
    except RuntimeError:
        node.start()


@pytest.mark.parametrize("harm", [wipe, scatter_flipped_bits, truncate_database, truncate_journal])
def test_a_node_that_lost_its_store_is_refilled_and_can_lead(start_cluster, harm):
    cluster = start_cluster()
    declare(cluster[0], "orders")
    publish(cluster[0], "orders", ORDERS)

    harm(cluster[0])
    start_as_a_supervisor_would(cluster[0])
    wait_until_refilled(cluster[0], "orders")

    assert contents_as_leader(cluster, cluster[0], "orders") == ORDERS
    assert (cluster[0].data_dir / "damaged").exists() == (harm is not wipe)


def test_a_replica_with_a_spoilt_entry_is_refilled_and_does_not_pass_it_on(start_cluster):
    cluster = start_cluster()
    declare(cluster[0], "orders")
    cluster[1].kill()
    publish(cluster[0], "orders", ORDERS)
    cluster[2].kill()
    spoil_one_entry(cluster[0])
    cluster[0].start(wait=False)
    cluster[1].start()  # It is behind, and n0 is the only one that could send it the entry.
    wait_for_log(cluster[0], "The replica of queue 'orders' in vhost '/' is damaged")
    cluster[2].start()

    assert contents(cluster[1], "orders") == ORDERS
    wait_for_log(cluster[0], "Copied from the peers: queue 'orders'")
    assert contents_as_leader(cluster, cluster[0], "orders") == ORDERS
    assert "damaged" not in cluster[1].log + cluster[2].log


def test_flipped_bits_in_the_journal_are_repaired_from_the_peers(start_cluster):
    cluster = start_cluster()
    declare(cluster[0], "orders")
    sent = []

    def damage_was_found():
        """Only what no checkpoint has taken yet is read from the journal, so it may take several tries."""
        sent.extend(bodies(10, tag=f"round-{len(sent)}"))
        publish(cluster[0], "orders", sent[-10:])
        cluster[0].kill()
        for file in ("journal-0", "journal-1"):
            spoil(cluster[0], file, sent[-5])
        cluster[0].start()
        return "damaged" in cluster[0].log

    wait_until(damage_was_found, seconds=120)
    wait_for_log(cluster[0], "Copied from the peers: queue 'orders'")
    assert contents_as_leader(cluster, cluster[0], "orders") == sent


def test_a_wiped_node_and_one_that_is_behind_do_not_outvote_the_only_full_copy(start_cluster):
    cluster = start_cluster()
    declare(cluster[0], "orders")
    cluster[2].kill()
    publish(cluster[0], "orders", ORDERS)
    cluster[0].kill()
    cluster[1].wipe()
    for node in cluster.nodes[1:]:
        node.start(wait=False)
    wait_for_log(cluster[2], "Waiting for a majority")

    cluster.start()
    for node in cluster.nodes:
        node.wait_until_ready()
    assert contents(cluster[1], "orders") == ORDERS


def test_a_damaged_queue_with_no_other_replica_is_reported_while_the_others_go_on(start_cluster):
    (node,) = start_cluster(1).nodes
    for queue in ("order", "invoice"):
        declare(node, queue, CLASSIC)
        publish(node, queue, bodies(10, tag=queue))
    spoil_one_entry(node)
    node.start()

    with connect(node) as connection, pytest.raises(ChannelClosedByBroker, match="NOT_FOUND"):
        connection.channel().basic_get("order")
    wait_for_log(node, "No sound replica is left of queue 'order' in vhost '/'")
    assert contents(node, "invoice") == bodies(10, tag="invoice")

    with connect(node) as connection:
        connection.channel().queue_delete("order")
    declare(node, "order", CLASSIC)
    publish(node, "order", [b"new"])
    assert contents(node, "order") == [b"new"]


def test_a_lone_node_with_a_ruined_store_stops_and_keeps_its_files(start_cluster):
    (node,) = start_cluster(1).nodes
    truncate_database(node)
    assert "restore a backup" in failed_start(node)
    assert (node.data_dir / "store" / "data.mdb").exists()


def test_a_lone_node_with_spoilt_definitions_says_so_and_stops(start_cluster):
    (node,) = start_cluster(1).nodes
    declare(node, "orders")
    node.stop()
    assert spoil(node, "data.mdb", b"orders")
    node.start(wait=False)
    assert node.process.wait(60) == 1
    assert "restore a backup" in node.log.splitlines()[-1]


def test_an_unreplicated_queue_goes_on_without_its_directory_and_gets_its_messages_back_with_it(start_cluster):
    cluster = start_cluster()
    for place, queue in enumerate(("lost", "elsewhere")):
        declare(cluster[place], queue, CLASSIC)
        publish(cluster[place], queue, ORDERS)
    with connect(cluster[1]) as connection:
        connection.channel().queue_bind("lost", "amq.fanout")

    cluster[0].kill()
    own, cluster[0].data_dir = cluster[0].data_dir, cluster[0].data_dir.with_name("mistyped")
    with pytest.raises(NackError):
        publish(cluster[1], "lost", [b"refused"])
    cluster[0].start()
    wait_until(lambda: any("they return to it if the earlier directory does" in node.log for node in cluster.nodes))

    declare(cluster[2], "lost", CLASSIC)
    publish(cluster[1], "", [b"new"], exchange="amq.fanout")
    assert contents(cluster[0], "lost") == [b"new"]
    assert contents(cluster[0], "elsewhere") == ORDERS

    cluster[0].kill()
    shutil.rmtree(cluster[0].data_dir)
    cluster[0].data_dir = own
    cluster[0].start()
    wait_until(lambda: is_usable(cluster[0], "lost").method.message_count > len(ORDERS))
    assert contents(cluster[0], "lost") == [b"new", *ORDERS]
