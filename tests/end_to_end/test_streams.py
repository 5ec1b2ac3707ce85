import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import islice

import pika
import pytest
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker

from tests.broker.management.client import Api, path
from tests.support import STREAM, connect, wait_until


def declare(node, name, **arguments):
    channel = connect(node).channel()
    named = {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}
    channel.queue_declare(name, durable=True, arguments=STREAM | named)
    return channel


def length(channel, name):
    return channel.queue_declare(name, passive=True).method.message_count


def write(channel, name, numbers, padding=0, filter_of=lambda number: None):
    """Each body is its number, which in these tests is also its offset."""
    for number in numbers:
        headers = {"x-stream-filter-value": value} if (value := filter_of(number)) else None
        channel.basic_publish("", name, b"%d" % number + b" " * padding, pika.BasicProperties(headers=headers))
    length(channel, name)


class Reader:
    def __init__(self, node, stream, prefetch=100, **arguments):
        self.channel = connect(node).channel()
        self.channel.basic_qos(prefetch_count=prefetch)
        self.tags = {}
        self._arrived = []
        named = {f"x-stream-{key.replace('_', '-')}": value for key, value in arguments.items()}
        self.channel.basic_consume(stream, lambda _, *message: self._arrived.append(message), arguments=named)

    def offsets(self, ack=True):
        while True:
            wait_until(lambda: self._arrived or self.channel.connection.process_data_events(0.05) or self._arrived)
            delivery, properties, body = self._arrived.pop(0)
            assert (properties.headers["x-stream-offset"], delivery.redelivered) == (int(body), False)
            self.tags[int(body)] = delivery.delivery_tag
            if ack:
                self.channel.basic_ack(delivery.delivery_tag)
            yield int(body)

    def read(self, count, ack=True):
        return list(islice(self.offsets(ack), count))

    def close(self):
        self.channel.connection.close()


@pytest.mark.parametrize(
    ("start", "first"), [("first", 0), ("last", 299), ("next", 300), (None, 300), (137, 137), (-5, 0), (10**12, 300)]
)
def test_a_reader_starts_exactly_where_it_asks(shared_cluster, name, start, first):
    channel = declare(shared_cluster[0], name)
    write(channel, name, range(300))
    reader = Reader(shared_cluster[1], name, **({} if start is None else {"offset": start}))
    write(channel, name, range(300, 310))
    assert reader.read(310 - first) == list(range(first, 310))


def test_a_reader_starts_exactly_at_a_time_or_an_age(shared_cluster, name):
    channel = declare(shared_cluster[0], name)
    write(channel, name, range(20))
    second = int(time.time()) + 1
    wait_until(lambda: time.time() > second)
    write(channel, name, range(20, 30))
    starts = {datetime.fromtimestamp(at, UTC): first for at, first in [(second, 20), (0, 0), (second + 9999, 30)]}
    readers = {Reader(shared_cluster[2], name, offset=start): first for start, first in (starts | {"1h": 0}).items()}
    written = time.time()
    wait_until(lambda: time.time() > written + 1)
    readers[Reader(shared_cluster[1], name, offset="1s")] = 30
    write(channel, name, [30])
    for reader, first in readers.items():
        assert reader.read(31 - first) == list(range(first, 31))


def test_every_node_serves_a_stream_that_only_one_holds(shared_cluster, name):
    channel = declare(shared_cluster[0], name, initial_cluster_size=1)
    write(channel, name, range(600), padding=10_000)  # Several segments, and more than a reader's window.
    readers = [Reader(node, name, offset="first") for node in shared_cluster.nodes]
    write(connect(shared_cluster[2]).channel(), name, range(600, 620))
    assert [reader.read(620) for reader in readers] == [list(range(620))] * 3


def test_a_delivery_keeps_its_route_and_every_kind_of_header(shared_cluster, name):
    channel = declare(shared_cluster[0], name)
    channel.queue_bind(name, "amq.topic", f"{name}.*")
    headers = {"table": {"a": [1, "b"]}, "x-stream-offset": "forged"}
    channel.basic_publish("amq.topic", f"{name}.paid", b"", pika.BasicProperties(headers=headers, message_id="m"))
    channel.basic_qos(prefetch_count=1)
    delivery, properties, _ = next(channel.consume(name, arguments={"x-stream-offset": 0}, inactivity_timeout=30))
    assert (delivery.exchange, delivery.routing_key, properties.message_id) == ("amq.topic", f"{name}.paid", "m")
    assert properties.headers == headers | {"x-stream-offset": 0}


@pytest.mark.parametrize(
    ("arguments", "remainders"),
    [
        ({"filter": "red"}, {0}),
        ({"filter": ["red", "blue"]}, {0, 2}),
        ({"filter": "blue", "match_unfiltered": True}, {2, 3}),
    ],
)
def test_filters_are_exact(shared_cluster, name, arguments, remainders):
    channel = declare(shared_cluster[0], name)
    write(channel, name, range(400), filter_of=lambda number: ["red", "green", "blue", None][number % 4])
    wanted = [number for number in range(5, 400) if number % 4 in remainders]
    assert Reader(shared_cluster[1], name, prefetch=7, offset=5, **arguments).read(len(wanted)) == wanted


def test_a_named_reader_resumes_on_any_node_at_its_first_unacked_message(shared_cluster, name):
    write(declare(shared_cluster[0], name), name, range(50))
    reader = Reader(shared_cluster[0], name, name="billing", offset=10)
    assert reader.read(6, ack=False) == list(range(10, 16))
    for offset in (10, 12, 14):
        reader.channel.basic_ack(reader.tags[offset])
    reader.channel.basic_reject(reader.tags[11], requeue=False)
    reader.close()

    reader = Reader(shared_cluster[1], name, name="billing", offset="last")
    assert reader.read(2) + reader.read(1, ack=False) == [13, 14, 15]
    reader.channel.basic_nack(reader.tags[15], requeue=True)
    assert reader.read(3) == [16, 17, 18]
    reader.close()

    assert Reader(shared_cluster[2], name, name="billing").read(1) == [15]
    assert Reader(shared_cluster[2], name, name="audit", offset="first").read(1) == [0]


def test_a_forgotten_name_starts_where_it_asks_again(shared_cluster, name):
    write(declare(shared_cluster[0], name), name, range(5))
    Reader(shared_cluster[0], name, name="billing", offset="last").close()
    forget = path("queues", "/", name, "readers", "billing")
    assert [Api(shared_cluster[1]).status("DELETE", forget) for _ in range(2)] == [204, 404]
    assert Reader(shared_cluster[2], name, name="billing", offset=1).read(1) == [1]


def test_a_named_reader_s_position_passes_what_its_filter_leaves_out(shared_cluster, name):
    write(declare(shared_cluster[0], name), name, range(30), filter_of=lambda n: "red" if n in (5, 15) else "blue")
    reader = Reader(shared_cluster[1], name, name="paint", offset="first", filter="red")
    assert reader.read(1) + reader.read(1, ack=False) == [5, 15]
    reader.close()
    reader = Reader(shared_cluster[2], name, name="paint", filter="red")
    assert reader.read(1) == [15]
    reader.close()
    write(connect(shared_cluster[0]).channel(), name, [30])
    assert Reader(shared_cluster[0], name, name="paint").read(1) == [30]


@pytest.mark.parametrize("node", [0, 1])
def test_a_named_reader_s_position_passes_a_stream_that_has_nothing_for_it(shared_cluster, name, node):
    channel, api = declare(shared_cluster[0], name), Api(shared_cluster[0])
    write(channel, name, range(20))
    reader = Reader(shared_cluster[node], name, name="paint", offset="first", filter="red")
    wait_until(lambda: [each["lag"] for each in api.get(path("queues", "/", name))["stored_offsets"]] == [0])
    reader.close()
    write(channel, name, [20])
    assert Reader(shared_cluster[0], name, name="paint").read(1) == [20]


def test_old_messages_go_while_nothing_is_published(shared_cluster, name):
    channel = declare(shared_cluster[0], name, max_age="1s")
    write(channel, name, range(10))
    wait_until(lambda: length(channel, name) == 0)
    reader = Reader(shared_cluster[0], name, offset="first")  # The leader feeds it before the message can grow old.
    write(channel, name, [10])
    assert reader.read(1) == [10]


def test_a_size_limit_counts_headers_too(shared_cluster, name):
    channel = declare(shared_cluster[0], name, max_length_bytes=10_000)
    channel.confirm_delivery()
    for _ in range(30):
        channel.basic_publish("", name, b"", pika.BasicProperties(headers={"padding": "x" * 1000}))
    assert 5 <= length(channel, name) <= 10


def test_retention_overtakes_a_stalled_reader_and_its_space_is_reused(start_cluster):
    node = start_cluster(size=1)[0]
    channel = declare(node, "log", max_length_bytes=2 << 20)
    reader = Reader(node, "log", prefetch=1)
    write(channel, "log", [0])
    seen = reader.read(1)
    for first in range(0, 1600, 100):
        write(channel, "log", range(first or 1, first + 100), padding=128 << 10)
    oldest = 1600 - length(channel, "log")
    for offset in reader.offsets():
        seen.append(offset)
        if offset == 1599:
            break
    assert seen == sorted(set(seen)) and len(seen) < 100
    assert seen[oldest - 1600 :] == list(range(oldest, 1600))
    assert "Retention overtook a reader of" in node.log
    assert re.search(rb"\nleveret_stream_readers_overtaken_total\S* [1-9]", Api(node).request("GET", "/metrics").data)
    database = next(node.data_dir.rglob("*.mdb"))
    assert database.stat().st_blocks * 512 < 64 << 20  # Of the 200 MiB written.


@pytest.mark.parametrize(
    ("code", "text", "attempt"),
    [
        (540, "basic.get not supported", lambda channel, name: channel.basic_get(name)),
        (540, "queue.purge not supported", lambda channel, name: channel.queue_purge(name)),
        (540, "automatic ack", lambda channel, name: channel.basic_consume(name, print, auto_ack=True)),
        (406, "prefetch count is not set", lambda channel, name: channel.basic_consume(name, print)),
        (406, "x-stream-offset", lambda c, name: c.basic_consume(name, print, arguments={"x-stream-offset": "soon"})),
        (406, "x-stream-filter", lambda c, name: c.basic_consume(name, print, arguments={"x-stream-filter": 1})),
        (
            406,
            "x-message-ttl",
            lambda c, name: c.queue_declare(name + "2", durable=True, arguments=STREAM | {"x-message-ttl": 1}),
        ),
        (
            406,
            "x-dead-letter",
            lambda c, name: c.queue_declare(
                name + "2", durable=True, arguments=STREAM | {"x-dead-letter-exchange": ""}
            ),
        ),
    ],
)
def test_what_a_stream_cannot_do_is_refused(shared_cluster, name, code, text, attempt):
    with pytest.raises((ChannelClosedByBroker, ConnectionClosedByBroker), match=text) as refusal:
        attempt(declare(shared_cluster[0], name), name)
    assert refusal.value.reply_code == code


def test_offsets_times_and_positions_outlive_the_leader_and_then_the_whole_cluster(start_cluster):
    cluster = start_cluster()
    declare(cluster[0], "log")
    readers = [Reader(cluster[1], "log", offset="first"), Reader(cluster[2], "log", offset="first", name="audit")]
    seen = [[], []]
    threads = [threading.Thread(target=lambda n=n: seen[n].extend(readers[n].read(400))) for n in (0, 1)]
    for thread in threads:
        thread.start()
    writer = connect(cluster[1]).channel()
    writer.confirm_delivery()
    with ThreadPoolExecutor() as meanwhile:
        for number in range(400):
            if number == 200:
                meanwhile.submit(cluster[0].kill)
            writer.basic_publish("", "log", b"%d" % number)
    for thread in threads:
        thread.join()
    assert seen == [list(range(400))] * 2
    readers[1].close()
    second = int(time.time()) + 1
    wait_until(lambda: time.time() > second)
    write(writer, "log", range(400, 410))

    cluster.kill()
    cluster.start()
    for node in cluster.nodes:
        assert Reader(node, "log", offset=123).read(287) == list(range(123, 410))
        assert Reader(node, "log", offset=datetime.fromtimestamp(second, UTC)).read(1) == [400]
    assert Reader(cluster[0], "log", name="audit").read(1) == [400]
