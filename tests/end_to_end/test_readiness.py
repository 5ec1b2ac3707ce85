"""What probes and the API say of a node whose replicas are not whole."""

from tests.broker.management.client import Api, path
from tests.end_to_end.orders import bodies, declare, publish, wait_for_log
from tests.end_to_end.test_repair import ORDERS, spoil_one_entry
from tests.support import wait_until

QUEUES = [f"orders-{n}" for n in range(8)]


def test_once_a_wiped_node_is_ready_another_may_stop(start_cluster):
    n0, n1, n2 = start_cluster().nodes
    for queue in QUEUES:
        declare(n0, queue)
        publish(n0, queue, bodies(4, 2 << 20))
    n2.wipe()
    n2.log_path.unlink()
    n2.start(wait=False)
    wait_for_log(n2, "is ready")
    wait_until(lambda: Api(n2, None).status("GET", "/ready") == 200)
    assert [queue["joining"] for queue in Api(n0).get(path("queues"))] == [[]] * len(QUEUES)
    n0.kill()
    for queue in QUEUES:
        publish(n1, queue, bodies(1))


def test_a_damaged_replica_is_not_online_and_a_waiting_node_is_live(start_cluster):
    n0, n1, n2 = start_cluster().nodes
    declare(n0, "orders")
    publish(n0, "orders", ORDERS)
    n2.kill()  # So that the damaged replica's vote is needed, and it is not replaced.
    # It keeps its vote only if the damaged block is wholly below its snapshot. So much is worth one when it stops.
    publish(n0, "orders", bodies(1, 50_000))

    def both_have_applied_all():
        rows = Api(n0).get(path("queues", "quorum", "/", "orders", "status"))
        applied = [row["Last Applied"] for row in rows if "Last Applied" in row]
        return len(applied) == 2 and applied[0] == applied[1]

    wait_until(both_have_applied_all)
    spoil_one_entry(n1)
    wait_until(lambda: Api(n0, None).status("GET", "/ready") == 503)
    assert Api(n0, None).status("GET", "/live") == 200

    n1.start()
    wait_for_log(n1, "is damaged")
    queue = wait_until(lambda: (each := Api(n0).get(path("queues", "/", "orders")))["state"] == "running" and each)
    assert queue["online"] == ["n0"] and "replica_missing" in queue["concerns"]
