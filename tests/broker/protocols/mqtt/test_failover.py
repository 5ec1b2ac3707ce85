import select
import socket
from contextlib import ExitStack, closing

import pytest

from tests.broker.management.client import Api
from tests.broker.protocols.mqtt.wire_client import DAY, MqttClient, packet
from tests.support import wait_until


def test_sessions_wills_and_retained_messages_outlive_their_node_a_drain_and_a_restart(start_cluster):
    cluster = start_cluster(listeners=["mqtt"], options=["--disconnected-timeout=1"])
    with ExitStack() as stack:

        def connect(node, client_id, **options):
            client = stack.enter_context(closing(MqttClient(node.listeners["mqtt"].number)))
            return client.connect(client_id, False, SessionExpiryInterval=DAY, **options)

        connect(cluster[0], "first")
        leader = Api(cluster[0]).get("/api/mqtt/%2F")["leader"]
        doomed, drained, last = sorted(cluster.nodes, key=lambda node: node.name != leader)
        device, watcher = connect(doomed, "device", will=("gone", b"will", 1, False, {})), connect(drained, "watcher")
        device.subscribe({"command": 1})
        watcher.subscribe({"gone": 1})
        watcher.publish("command", b"before", retain=True)
        [before] = device.take(1)

        doomed.kill()
        watcher.publish("command", b"after")
        assert watcher.bodies(1) == [b"will"]

        doomed.start()
        Api(last).put(f"/api/nodes/{drained.name}/drain")
        assert watcher.refusal() == 0x8B
        with socket.socket() as probe:
            assert wait_until(lambda: probe.connect_ex(("127.0.0.1", drained.listeners["mqtt"].number)))

        cluster.kill()
        for node in doomed, last:
            node.start(wait=False)
        last.wait_until_ready()
        device = connect(last, "device")
        again, after = device.take(2)
        assert (again, after.body) == (before._replace(duplicate=True), b"after")
        device.subscribe({"+": 0})
        assert device.bodies(1) == [b"before"]


@pytest.mark.slow
def test_a_disconnect_is_closed_only_once_the_other_nodes_could_know_of_it(start_cluster):
    cluster = start_cluster(listeners=["mqtt"], options=["--workers=1", "--peer-timeout=10"])
    port = cluster[0].listeners["mqtt"].number
    with closing(MqttClient(port)) as device, closing(MqttClient(port)) as other:
        device.connect("device", False, SessionExpiryInterval=DAY)
        other.connect("other")
        for node in cluster.nodes[1:]:
            node.pause()
        device.send(packet(0xE0, b""))
        for _ in range(20):  # Each is a turn of the node.
            other.send(packet(0xC0, b""))
            other.expect(0xD0)
        is_closed = bool(select.select([device.socket], [], [], 0)[0])
        for node in cluster.nodes[1:]:
            node.resume()
        assert not is_closed
        assert device.read() is None
