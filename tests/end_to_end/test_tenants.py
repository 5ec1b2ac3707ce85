"""A vhost's limits on bytes and on its rate, felt on every node and in every protocol."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from pika.exceptions import ChannelClosedByBroker, NackError

from leveret.broker.protocols.amqp10.codec import performatives as p
from tests.broker.cli.conftest import Leveret
from tests.broker.management.client import Api, path
from tests.broker.protocols.amqp10.wire_client import WireClient, data
from tests.broker.protocols.mqtt.wire_client import MqttClient
from tests.broker.protocols.stomp.wire_client import StompClient
from tests.broker.protocols.stream.wire_client import StreamClient, publish_frame, sized
from tests.support import connect, wait_until

QUOTA_EXCEEDED = 0x97


class Vhost:
    """It has the queue `q`, which gets all that is sent to `amq.topic` too."""

    def __init__(self, cluster, name):
        self.nodes, self.name, self.api, self.leveret = cluster.nodes, name, Api(cluster[0]), Leveret(cluster[1], name)
        self.api.put(path("vhosts", name))
        self.api.put(path("queues", name, "q"), {"arguments": {"x-queue-type": "quorum"}})
        self.api.post(path("bindings", name, "e", "amq.topic", "q", "q"), {"routing_key": "#"})

    def limit(self, *limits):
        self.leveret("vhosts", "set-limits", self.name, *limits)

    def usage(self, limit):
        return next(row for row in self.leveret.json("vhosts", "usage", self.name) if row["limit"] == limit)

    def connect(self, place):
        return connect(self.nodes[place], virtual_host=self.name)

    def count(self):
        with self.connect(0) as connection:
            return connection.channel().queue_declare("q", passive=True).method.message_count

    # Each sends that many without waiting, and says whether all were taken.

    def by_amqp(self, count, body=b"", place=0):
        with self.connect(place) as connection:
            channel = connection.channel()
            for _ in range(count - 1):
                channel.basic_publish("", "q", body)
            channel.confirm_delivery()
            try:
                channel.basic_publish("", "q", body)
            except NackError:
                return False
            return True

    def by_transaction(self, count):
        with self.connect(1) as connection:
            channel = connection.channel()
            channel.tx_select()
            for _ in range(count):
                channel.basic_publish("", "q", b"")
            try:
                channel.tx_commit()
            except ChannelClosedByBroker:
                return False
            return True

    def by_amqp10(self, count):
        with closing(WireClient(self.nodes[1]).open(vhost=self.name)) as client:
            client.attach(0, "/queues/q", False)
            client.publish(0, *[data(b"")] * count)
            return client.outcomes(count) == [p.ACCEPTED] * count

    def by_mqtt(self, count):
        with closing(MqttClient(self.nodes[2].listeners["mqtt"].number)) as client:
            client.connect(user=f"{self.name}:guest")
            client.send(b"".join(client.packets.publish("a", b"", 1, id=1 + each) for each in range(count)))
            return bytes([QUOTA_EXCEEDED]) not in [client.expect(0x40)[2:3] for _ in range(count)]

    def by_stomp(self, count):
        with closing(StompClient(self.nodes[2])) as client:
            client.log_in(host=self.name)
            for each in range(count):
                client.send("SEND", destination="/amq/queue/q", receipt=str(each))
            return all(client.read().command == "RECEIPT" for _ in range(count))

    def by_http(self, count):
        body = {"routing_key": "q", "payload": "", "payload_encoding": "string", "properties": {}}
        target = path("exchanges", self.name, "amq.default", "publish")
        return all(self.api.status("POST", target, body) == 200 for _ in range(count))

    @property
    def ways(self):
        return self.by_amqp, self.by_transaction, self.by_amqp10, self.by_mqtt, self.by_stomp, self.by_http


@pytest.fixture
def vhosts(shared_cluster, name):
    both = Vhost(shared_cluster, name), Vhost(shared_cluster, name + "-neighbour")
    yield both
    for vhost in both:
        vhost.api.delete(path("vhosts", vhost.name))


def test_a_full_vhost_refuses_every_protocol_until_it_is_drained(vhosts):
    vhost, neighbour = vhosts
    vhost.limit("max-bytes=1MB", "max-queues=5", "max-connections=50")
    with ThreadPoolExecutor() as pool:
        assert not any(pool.map(lambda place: vhost.by_amqp(200, bytes(10_000), place), range(3)))
    held, usage = vhost.count(), vhost.usage("max-bytes")
    assert 98 <= held <= 104
    assert (usage["value"], usage["used"], usage["reached"]) == (1_000_000, held * 10_256, True)
    assert usage["refused"] == 600 - held
    assert not any(way(1) for way in vhost.ways)
    assert all(way(1) for way in neighbour.ways)
    assert "has reached its max-bytes" in vhost.leveret("publish", "q", "more", code=1).output

    with vhost.connect(2) as connection:
        channel = connection.channel()
        deliveries = channel.consume("q")
        last = [next(deliveries)[0] for _ in range(held)][-1]
        assert held * 10_000 <= vhost.usage("max-bytes")["used"]
        assert vhost.usage("max-connections")["used"] >= 1
        channel.basic_ack(last.delivery_tag, multiple=True)
    for way in vhost.ways:
        wait_until(lambda way=way: way(1))
    assert not vhost.usage("max-bytes")["reached"]

    assert not vhost.by_amqp(3, bytes(1_000_000))
    vhost.leveret("queues", "purge", "q", "--yes")
    wait_until(lambda: vhost.by_amqp(1))


def test_publishers_of_all_protocols_and_nodes_share_one_rate_and_lose_nothing(vhosts):
    vhost, _ = vhosts
    vhost.limit("max-publish-rate=120")
    began = time.monotonic()
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda way: way(60), vhost.ways))
    # Load can only make it take longer. A second's worth may come at once, and shares take a moment to settle.
    assert time.monotonic() - began > 360 / 120 - 1.5
    assert vhost.count() == 360


def test_a_slowed_publisher_holds_up_no_other_vhost_and_goes_on_when_the_limit_is_lifted(vhosts):
    vhost, neighbour = vhosts
    assert "at least 1" in vhost.leveret("vhosts", "set-limits", vhost.name, "max-publish-rate=0", code=1).output
    vhost.limit("max-publish-rate=1")
    with ThreadPoolExecutor(6) as pool:
        slowed = [pool.submit(way, 200) for way in vhost.ways[:-1]]
        wait_until(lambda: vhost.usage("max-publish-rate")["reached"])
        assert all(way(20) for way in neighbour.ways)
        assert not any(each.done() for each in slowed) and vhost.count() < 100
        vhost.limit("max-publish-rate=-1")
        assert all(each.result() for each in slowed)
    assert vhost.count() == 1000


def test_the_stream_protocol_is_slowed_and_refused_too(vhosts):
    vhost, _ = vhosts
    with closing(StreamClient(vhost.nodes[0])) as client:
        client.log_in(vhost.name)
        client.create("s")
        client.declare("s")
        vhost.limit("max-publish-rate=100", "max-bytes=100kB")
        began = time.monotonic()
        client.publish([data(bytes(500))] * 150)
        client.publish([data(bytes(50_000))], first_id=151)
        assert time.monotonic() - began > 0.4  # The first chunk had to be paid off.
        client.send(publish_frame([(152, sized(data(b"")))]))
        assert [number for number, _ in client.errors()] == [152]
    assert not vhost.by_amqp(1)


@pytest.mark.slow
def test_a_vhost_stays_full_while_the_leader_of_its_queue_is_replaced(start_cluster):
    vhost = Vhost(start_cluster(), "shop")
    vhost.limit("max-bytes=100kB")
    assert not vhost.by_amqp(20, bytes(10_000), place=1)
    held = vhost.count()
    vhost.nodes[0].kill()
    assert not any(vhost.by_amqp(1, place=place) for place in (1, 2) * 10)
    vhost.nodes[0].start()
    assert vhost.count() == held
