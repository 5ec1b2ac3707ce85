"""When a node that has started says that another may stop."""

import pytest

from leveret.broker.cluster.readiness import LEADERLESS_SECONDS, Readiness
from tests.simulator import thresholds
from tests.simulator.script import CLASSIC


def readiness_once_serving(script, name):
    script.machines[name].start()
    script.run_until(lambda: script.machines[name].process.is_serving)
    return Readiness(script.node(name).host, script.node(name).catalog)


@pytest.mark.parametrize("wiped", [True, False], ids=["wiped", "behind"])
def test_a_node_is_ready_only_when_it_has_what_the_others_have(script, wiped):
    script.declare("work")
    script.declare("own", CLASSIC)
    script.machines["n2"].stop()
    if wiped:
        script.machines["n2"].wipe()
    for _ in range(300):
        assert script.publish("n0", "work", b"order") is None
    queue_id = script.queue("n0", "work").id
    with thresholds.applied(thresholds.ENTRY_BY_ENTRY):
        readiness = readiness_once_serving(script, "n2")
        assert readiness.replicas_behind()
        script.run_until(lambda: not readiness.replicas_behind(), 60)
    replica = script.replicas(queue_id)["n2"]
    assert replica.replica.is_voter and replica.raft_log.last_index >= 300

    script.machines["n0"].stop()
    assert script.publish("n1", "work", b"order") is None


def test_a_queue_that_has_no_majority_does_not_keep_a_node_out_of_service(script):
    script.declare("pair", {"x-queue-type": "quorum", "x-quorum-initial-group-size": 2})
    restarted, down = script.queue("n0", "pair").layout.holders
    script.machines[down].stop()
    script.machines[restarted].stop()
    readiness = readiness_once_serving(script, restarted)
    assert readiness.replicas_behind()
    script.run_until(lambda: not readiness.replicas_behind(), LEADERLESS_SECONDS + 1)
