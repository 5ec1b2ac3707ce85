from collections import Counter

from leveret.broker.catalog import changes
from leveret.broker.cluster.maintenance import Maintenance


def test_a_rebalance_gives_a_new_node_leaders_whose_replicas_had_not_reached_it_yet(script):
    script.discard("n2")
    script.call("n0", script.node("n0").catalog_replica.change(changes.remove_node("n2")))
    for number in range(18):
        script.declare(f"q{number}")
    script.add_machines("n3")
    asked, *_ = [Maintenance(process.node) for process in script.processes]
    script.run_until(lambda: len(script.serving) == 3)

    script.call("n0", asked.rebalance())
    while any(each.waiting_moves or each.waiting_hand_overs for each in script.call("n0", asked.duties()).values()):
        script.clock.run_for(0.1)
        assert script.clock.now < 60
    leaders = Counter(script.leader(queue_id).leader for queue_id in script.catalog.queues_by_id)
    assert leaders == {"n0": 6, "n1": 6, "n3": 6}
