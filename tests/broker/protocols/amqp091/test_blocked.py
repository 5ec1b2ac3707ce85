"""Clients that an alarm has stopped."""

import pytest

from leveret.broker.protocols.amqp091.codec import methods as m
from tests.broker.management.client import Api
from tests.support import wait_until


@pytest.mark.parametrize("heartbeat", [0, 600])
def test_a_client_that_dies_during_an_alarm_gives_back_what_it_held(start_cluster, dial, heartbeat):
    (node,) = start_cluster(1).nodes
    other = dial(node).open()
    other.fill(other.declare("work"), 1)
    node.stop()
    node.options += ["--disk-free-limit", "1000000GB"]
    node.start()
    wait_until(lambda: "Blocking publishers" in node.log)

    client = dial(node).open(heartbeat=heartbeat, properties={"capabilities": {"connection.blocked": True}})
    client.declare("mine", durable=False, exclusive=True)
    assert client.get("work", no_ack=False)
    client.publish("work", b"held up")
    client.expect(m.ConnectionBlocked)
    client.close()

    other = dial(node).open()
    assert wait_until(lambda: other.get("work")).method.redelivered
    wait_until(lambda: [queue["name"] for queue in Api(node).get("/api/queues")] == ["work"])
