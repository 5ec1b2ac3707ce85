"""The same random MQTT operations on Leveret and on Mosquitto, for all that RabbitMQ cannot be asked about."""

import os
import shutil
import socket
import subprocess
from contextlib import closing
from random import Random

import pytest

from leveret.testing.cluster import Cluster, Port
from tests.broker.protocols.mqtt.wire_client import DAY, MqttClient
from tests.conftest import checked
from tests.support import wait_until

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
TOPICS = ("a", "a/b", "a/b/c", "a.b/c", "a/", "/b", "ż")
FILTERS = ("#", "+", "+/+", "a/#", "a/+/c", "+/b/#", "a.b/+", "a/", "ż")
PROPERTIES = {
    "ContentType": "a/b",
    "PayloadFormatIndicator": 1,
    "ResponseTopic": "re.ply",
    "CorrelationData": b"\xff",
    "UserProperty": [("z", "1"), ("a", "2"), ("z", "3")],
}


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    assert MOSQUITTO, "install Mosquitto first (on Debian: apt-get install mosquitto)"
    root, port = tmp_path_factory.mktemp("brokers"), Port()
    (root / "mosquitto.conf").write_text(
        f"listener {port.number} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
    )
    with subprocess.Popen([MOSQUITTO, "-c", root / "mosquitto.conf"], stderr=subprocess.DEVNULL) as mosquitto:
        try:
            with checked(Cluster(root, 1, listeners=["mqtt"])) as cluster, socket.socket() as probe:
                wait_until(lambda: not probe.connect_ex(("127.0.0.1", port.number)))
                yield cluster[0].listeners["mqtt"].number, port.number
        finally:
            mosquitto.terminate()
            port.release()


class Script:
    """A client has one filter at a time, since brokers may choose how many copies overlapping ones bring."""

    def __init__(self, port, number):
        self.transcript = []
        self._port, self._random, self._root = port, Random(number), f"run{number}"
        self._clients, self._filters = {}, {}

    def play(self):
        with closing(MqttClient(self._port).connect()) as marker:
            for step in range(80):
                self._act(f"{self._root}-{self._random.randrange(3)}", b"%d" % step)
                marker.publish(f"mark/{self._root}")
                for name, client in sorted(self._clients.items()):
                    self.transcript.append((step, name, self._until_mark(client)))
        for client in self._clients.values():
            client.close()
        return self.transcript

    def _act(self, name, body):
        random, client = self._random, self._clients.get(name)
        topic, qos, retain = f"{self._root}/{random.choice(TOPICS)}", random.randrange(3), random.random() < 0.4
        properties = dict(random.sample(sorted(PROPERTIES.items()), random.randrange(3)))
        action = random.choice(["subscribe", "leave", *["publish"] * 3]) if client else "connect"
        if action == "connect":
            self._connect(name, random.choice([None, (topic, body, qos, retain, properties)]))
        elif action == "publish":
            client.publish(topic, random.choice([body, body, b""]), qos, retain=retain, **properties)
            client.subscribe({f"mark/{self._root}": 1})  # Even with QoS 0, it is then ahead of the mark.
        elif action == "subscribe":
            self._subscribe(name, client, f"{self._root}/{random.choice(FILTERS)}")
        else:
            client.unsubscribe(f"mark/{self._root}")
            self._clients.pop(name).disconnect(random.choice([b"", b"\4"]) if client.packets.version == 5 else b"")

    def _connect(self, name, will):
        version, is_clean = 4 if name.endswith("0") else 5, self._random.random() < 0.2
        expiry = self._random.choice((0, DAY, DAY))
        client = MqttClient(self._port, version).connect(name, is_clean, will=will, SessionExpiryInterval=expiry)
        client.subscribe({f"mark/{self._root}": 1})
        self._clients[name] = client
        self.transcript.append((name, client.is_resumed))

    def _subscribe(self, name, client, new):
        options, old = self._random.randrange(3), self._filters.get(name)
        if client.packets.version == 5:
            # No Local and Retain As Published stay the same for a filter, as Mosquitto 2.0 does not replace them.
            options |= Random(name + new).randrange(4) << 2 | self._random.randrange(3) << 4
        if old not in (None, new):
            self.transcript.append(client.unsubscribe(old))
        self._filters[name] = new
        self.transcript.append(client.subscribe({new: options}, SubscriptionIdentifier=options + 1))

    def _until_mark(self, client):
        """In no order, as that of retained messages is free."""
        messages = []
        while not (messages and messages[-1].topic.startswith("mark/")):
            messages += client.take(1)
        for message in messages:
            if message.qos:
                client.acknowledge(0x40 if message.qos == 1 else 0x50, message.id)
            if message.qos == 2:
                client.acknowledge(0x70, int.from_bytes(client.expect(0x62)[:2]))
        return sorted(repr(each._replace(id=0, properties=sorted(each.properties.items()))) for each in messages[:-1])


@pytest.mark.parametrize("number", range(30))
def test_clients_see_what_they_see_on_mosquitto(ports, number):
    ours, theirs = (Script(port, number).play() for port in ports)
    for our_step, their_step in zip(ours, theirs, strict=True):
        assert our_step == their_step
    assert "Message(" in repr(theirs)
