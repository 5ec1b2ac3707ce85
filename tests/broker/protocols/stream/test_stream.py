import struct
import time
from contextlib import closing

import cramjam
import pika
import pytest

from tests.broker.cli.conftest import Leveret
from tests.broker.management.client import path
from tests.broker.protocols.stream.wire_client import (
    CONSUMER_UPDATE,
    DELIVER,
    FIRST,
    LAST,
    METADATA_UPDATE,
    NEXT,
    OK,
    StreamClient,
    array,
    at_offset,
    at_time,
    frame,
    parse_chunk,
    publish_frame,
    sized,
    string,
    string_map,
    sub_batch,
)
from tests.support import wait_until

NO_STREAM, EXISTS, REFUSED, INVALID, NO_OFFSET = 2, 5, 16, 17, 19
DATA = b"\0\x53\x75\xa0"
SINGLE = {"single-active-consumer": "true", "name": "group"}


def numbered(start, stop):
    return [b"m%d" % number for number in range(start, stop)]


def resolve(client, start):
    code, answer = client.ask(31, string("s") + start)
    assert (code, answer[:2]) == (OK, b"\0\4")
    return int.from_bytes(answer[2:])


def read_by_amqp(channel, count, **arguments):
    channel.basic_qos(prefetch_count=1000)
    messages = channel.consume("s", arguments={"x-stream-offset": "first", **arguments}, inactivity_timeout=30)
    found = [next(messages) for _ in range(count)]
    channel.cancel()
    return found


def test_every_kind_of_offset_is_exact_on_any_node(client, connect):
    client.publish(numbered(0, 10))
    assert client.subscribe("s") == OK
    first_time_ms = client.chunk().time_ms
    wait_until(lambda: time.time() * 1000 > first_time_ms + 1)
    client.publish(numbered(10, 20))
    reader = connect(1)
    starts = {FIRST: 0, LAST: 10, at_offset(7): 7, at_time(first_time_ms + 1): 10, at_time(-5): 0}
    for start, offset in starts.items():
        assert resolve(reader, start) == offset
        assert reader.subscribe("s", start) == OK
        assert reader.take(20 - offset) == dict(enumerate(numbered(offset, 20), offset))
        assert reader.unsubscribe() == OK
    for number, start in enumerate([NEXT, at_offset(2**64 - 1), at_time(2**62)]):
        assert reader.subscribe("s", start, subscription=number) == OK
    client.publish([b"new"])
    assert {reader.chunk()[:2] for _ in range(3)} == {(0, 20), (1, 20), (2, 20)}
    stats = client.ask(28, string("s"))[1]
    assert string("first_chunk_id") + bytes(8) in stats and string("committed_offset") + (20).to_bytes(8) in stats


def test_a_chunk_costs_a_credit_and_version_2_tells_where_the_last_begins(client):
    for body in numbered(0, 3):
        client.publish([body])
    assert client.ask(27, array([struct.pack("!HHH", DELIVER, 1, 2)]))[0] == OK
    assert client.subscribe("s", credit=1) == OK
    for offset in range(3):
        delivery = client.expect(DELIVER)
        assert (int.from_bytes(delivery[1:9]), parse_chunk(delivery[8:]).offset) == (2, offset)
        client.stored("s", "any")
        assert not client.has_had(DELIVER)
        client.credit(1)
    client.credit(1, subscription=9)
    assert client.expect(0x8009) == b"\0\4\x09"


def test_a_reader_that_stalls_gets_large_chunks_whole_and_in_order(client, connect):
    reader, bodies = connect(1), [bytes([number]) * 900_000 for number in range(20)]
    assert reader.subscribe("s") == reader.subscribe("s", subscription=1) == OK
    for body in bodies:
        client.publish([body, b"small"])
    chunks = [reader.chunk() for _ in range(40)]
    for subscription in 0, 1:
        assert [each.messages for each in chunks if each.subscription == subscription] == [
            [body, b"small"] for body in bodies
        ]


def test_a_named_publisher_is_deduplicated_through_any_node(client, connect):
    first, second = connect(1), connect(2)
    assert first.declare("s", "shop") == second.declare("s", "shop") == OK
    assert first.declare("s", "shop", publisher=1) == first.declare("s", "other") == INVALID
    first.publish(numbered(0, 5), first_id=0)
    second.publish(numbered(3, 8), first_id=3)
    entries = [(7, sub_batch([b"old"] * 2)), (20, sub_batch(numbered(8, 10))), (15, sized(b"old")), (30, sized(b"m10"))]
    first.send(publish_frame(entries))
    assert first.confirms(4) == [7, 20, 15, 30]
    client.publish([b"m11"], first_id=0)
    assert client.subscribe("s") == OK
    assert client.take(12) == dict(enumerate(numbered(0, 12)))
    assert [client.sequence("s", name) for name in ("shop", "unknown")] == [30, 0]


@pytest.mark.parametrize("kind", range(5))
def test_a_sub_batch_is_served_as_it_came_and_opened_for_others(client, channel, kind):
    codec = [cramjam.gzip, cramjam.gzip, cramjam.snappy, cramjam.lz4, cramjam.zstd][kind]
    messages = [DATA + b"\2" + body for body in numbered(0, 5)]
    batches = [sub_batch(each, kind, codec.compress) for each in (messages[:3], messages[3:])]
    client.send(publish_frame(list(enumerate(batches))))
    assert client.confirms(2) == [0, 1]
    assert client.subscribe("s", at_offset(1)) == OK
    assert client.chunk()[3:] == (messages[1:3], False)
    assert client.chunk(decompress=codec.decompress)[3:] == (messages[3:], True)
    found = [(properties.headers["x-stream-offset"], body) for _, properties, body in read_by_amqp(channel, 5)]
    assert found == list(enumerate(numbered(0, 5)))


def test_a_broken_sub_batch_is_refused_and_its_neighbours_are_kept(client):
    broken = [
        sub_batch([b"a", b"b"], count=3),
        sub_batch([b"a", b"b"], count=1),
        sub_batch([], 0),
        sub_batch([b"a"], compress=lambda _: b"no gzip"),
        sub_batch([b"a"], kind=7),
        sub_batch([bytes(100_000)], size=10),
        sub_batch([b"a"], size=2**32 - 1),
    ]
    client.send(publish_frame(list(enumerate([sized(b"m0"), *broken, sized(b"m1")]))))
    assert [client.errors() for _ in broken] == [[(number + 1, INVALID)] for number in range(len(broken))]
    assert client.confirms(2) == [0, len(broken) + 1]
    client.send(publish_frame([(5, sized(b"x"))], publisher=9))
    assert client.errors() == [(5, 18)]
    assert client.subscribe("s") == OK
    assert client.take(2) == {0: b"m0", 1: b"m1"}


def test_filters_trim_chunks_and_hold_across_protocols(client, channel):
    client.publish(numbered(0, 5), filters=["b", "a", "b", "a", None])
    client.publish(numbered(5, 7), filters=["b", "b"])
    client.publish(numbered(7, 8))
    channel.basic_publish("", "s", b"amqp", pika.BasicProperties(headers={"x-stream-filter-value": "a"}))
    assert client.subscribe("s", properties={"filter.0": "a"}) == OK
    assert list(client.take(4)) == [1, 2, 3, 8]
    assert client.unsubscribe() == OK
    assert client.subscribe("s", properties={"filter.0": "c", "match-unfiltered": "true"}) == OK
    assert list(client.take(2)) == [4, 7]
    assert [body for *_, body in read_by_amqp(channel, 3, **{"x-stream-filter": "a"})] == [b"m1", b"m3", b"amqp"]


def test_stored_offsets_are_those_of_named_readers(client, connect, channel, api, vhost):
    client.publish(numbered(0, 10))
    assert client.stored("s", "billing") == -NO_OFFSET
    for offset in 8, 0, 4:
        client.store("s", "billing", offset)
        assert client.stored("s", "billing") == offset
    assert connect(2).stored("s", "billing") == 4
    assert api.get(path("queues", vhost, "s"))["stored_offsets"] == [{"name": "billing", "offset": 5, "lag": 5}]
    assert api.get(path("stream", vhost, "s", "tracking")) == {"offsets": {"billing": 4}, "writers": {}}
    assert read_by_amqp(channel, 1, **{"x-stream-name": "billing"})[0][2] == b"m5"
    client.store("gone", "billing", 1)
    assert client.stored("gone", "billing") == -NO_STREAM


def test_deduplication_by_key_and_browsing_see_into_chunks(connect, api, vhost):
    def identified(name):
        return b"\0\x53\x73\xc0\4\1\xa1\1" + name + DATA + b"\1" + name

    client = connect()
    assert client.create("s", message_deduplication="true", unknown="ignored") == client.declare("s") == OK
    client.send(publish_frame([(1, sized(identified(b"a"))), (2, sub_batch(list(map(identified, [b"a", b"b"]))))]))
    client.confirms(2)
    client.publish([identified(b"b"), b"raw"])
    assert client.subscribe("s") == OK
    assert list(client.take(3).values()) == [identified(b"a"), identified(b"b"), b"raw"]
    listed = api.get(path("queues", vhost, "s", "messages"))
    assert [each["payload"] for each in listed["items"]] == ["a", "b", "raw"]


def test_a_backup_keeps_chunks_ids_and_offsets(client, shared_cluster, vhost, tmp_path):
    leveret, file = Leveret(shared_cluster[1], vhost), str(tmp_path / "backup")
    assert client.declare("s", "shop", publisher=1) == OK
    client.publish(numbered(0, 3), first_id=0, publisher=1)
    client.publish(numbered(1, 5), first_id=1, publisher=1, filters=["a", "a", "b", "a"])
    client.send(publish_frame([(1, sub_batch(numbered(5, 7)))]))
    client.confirms(1)
    client.store("s", "billing", 3)
    assert client.stored("s", "billing") == 3
    leveret("backup", file, "--vhost", vhost)
    assert client.ask(14, string("s"))[0] == OK
    leveret("restore", file, "--yes")
    assert (client.sequence("s", "shop"), client.stored("s", "billing")) == (4, 3)
    assert client.subscribe("s") == OK
    assert client.take(7) == dict(enumerate(numbered(0, 7)))
    assert client.subscribe("s", subscription=1, properties={"filter.0": "a"}) == OK
    assert client.take(1) == {4: b"m4"}


def test_the_oldest_member_of_a_group_reads_alone(client, connect, api, vhost):
    client.publish(numbered(0, 4))
    first, second = connect(1), connect(2)
    assert first.subscribe("s", properties={"single-active-consumer": "true"}) == INVALID
    assert first.subscribe("s", properties=SINGLE) == second.subscribe("s", properties=SINGLE) == OK
    asked, is_active = first.update()
    first.answer_update(asked)
    assert is_active and list(first.take(4)) == [0, 1, 2, 3]
    listed = api.get(path("stream", "consumers", vhost, "s"))
    states = {(each["activity_status"], each["offset"], each["offset_lag"], each["consumed"]) for each in listed}
    assert states == {("single_active", 3, 0, 4), ("waiting", None, None, 0)}
    second.stored("s", "any")
    assert not second.has_had(CONSUMER_UPDATE) and not second.has_had(DELIVER)
    first.close()
    asked, is_active = second.update()
    second.answer_update(asked, at_offset(2))
    assert is_active and list(second.take(2)) == [2, 3]


def test_a_partition_moves_only_once_its_holder_has_stepped_down(connect, api, vhost):
    first, second = connect(1), connect(2)
    api.put(path("stream", "super-streams", vhost, "all"), {"binding-keys": "eu, us", "arguments": {"max-age": "1D"}})
    assert first.ask(25, string("all")) == (OK, array([string("all-eu"), string("all-us")]))
    assert first.ask(24, string("us") + string("all")) == (OK, array([string("all-us")]))
    assert api.get(path("queues", vhost, "all-us"))["arguments"]["x-max-age"] == "1D"
    properties = SINGLE | {"super-stream": "all"}
    assert first.subscribe("all-us", properties=properties) == OK
    activated, _ = first.update()
    assert second.subscribe("all-us", properties=SINGLE) == INVALID
    assert second.subscribe("all-us", properties=properties) == OK
    first.answer_update(activated, FIRST)
    deactivated, is_active = first.update()
    second.stored("all-us", "any")
    assert not is_active and not second.has_had(CONSUMER_UPDATE)
    first.store("all-us", "group", 41)
    first.answer_update(deactivated)
    assert second.update()[1] and second.stored("all-us", "group") == 41
    assert second.unsubscribe() == OK
    assert first.update()[1]


def test_a_super_stream_is_made_whole_or_not_at_all(client, api, vhost):
    def create(name, partitions, **settings):
        lists = [array([string(each) for each in partitions])] * 2
        return client.ask(29, string(name) + b"".join(lists) + string_map(settings))[0]

    assert create("all", ["p0", "s"]) == EXISTS
    assert create("all", ["p0", "p0"]) == create("all", ["p0"], **{"max-age": "soon"}) == create("all", []) == INVALID
    assert client.ask(25, string("all")) == (NO_STREAM, bytes(4))
    assert [create("all", ["p0", "p1"]), create("all", ["p2"])] == [OK, EXISTS]
    assert [client.ask(30, string("all"))[0] for _ in range(2)] == [OK, NO_STREAM]
    assert [each["name"] for each in api.get(path("queues", vhost))] == ["s"]


def test_metadata_names_the_leader_and_a_deletion_is_announced(client, connect, shared_cluster, api, vhost):
    other = connect(1)
    assert [other.create("s"), other.create("s", max_age="1D"), other.create("amq.s")] == [EXISTS, INVALID, INVALID]
    assert other.create("t", max_lenght_bytes="1000") == other.create("t", message_ttl="1000") == INVALID
    assert other.create("tutorial", MaxLengthBytes="5000000000") == OK
    other.send(frame(15, bytes(4) + array([string("s"), string("none")])))
    answer = other.expect(0x800F)
    brokers = [string("127.0.0.1") + node.listeners["stream"].number.to_bytes(4) for node in shared_cluster.nodes]
    assert answer.startswith(bytes(4) + b"\0\0\0\3\0\0" + brokers[0]) and all(each in answer for each in brokers)
    rows = string("s") + b"\0\1\0\0" + array([b"\0\1", b"\0\2"]), string("none") + b"\0\2\xff\xff" + bytes(4)
    assert answer.endswith(array(rows))
    client.publish([b"m"])
    [publisher] = api.get(path("stream", "publishers", vhost, "s"))
    assert (publisher["published"], publisher["confirmed"], publisher["errored"]) == (1, 1, 0)
    connection = path("stream", "connections", vhost, publisher["connection_details"]["name"])
    assert api.get(connection)["user_provided_name"] == "test" and api.get(connection + "/consumers") == []
    assert other.subscribe("s") == OK
    assert [connect(2).ask(14, string("s"))[0] for _ in range(2)] == [OK, NO_STREAM]
    assert client.expect(METADATA_UPDATE) == other.expect(METADATA_UPDATE) == b"\0\6" + string("s")
    assert client.declare("s") == other.subscribe("s") == NO_STREAM
    api.delete(connection)
    assert client.read() is None


def test_permissions_are_checked_and_checked_again(client, connect, api, vhost, name):
    api.put(path("users", name), {"password": "secret", "tags": ""})
    api.put(path("permissions", vhost, name), {"configure": "", "write": "^s$", "read": "^s$"})
    user = connect(user=name, password="secret")
    assert user.create("t") == user.declare("t") == user.subscribe("t") == user.ask(14, string("s"))[0] == REFUSED
    assert user.declare("s") == user.authenticate(name, "secret") == OK
    api.put(path("permissions", vhost, name), {"configure": "", "write": "", "read": "^s$"})
    user.expect(METADATA_UPDATE)
    assert user.subscribe("s") == OK
    api.put(path("permissions", vhost, name), {"configure": "", "write": "", "read": ""})
    user.expect(METADATA_UPDATE)
    user.store("s", "billing", 1)
    assert user.read() is None
    assert client.authenticate(name, "secret") == 21
    api.delete(path("users", name))


def test_a_bad_handshake_or_frame_ends_only_its_connection(client, connect, shared_cluster):
    for attempt, code in [
        (lambda each: each.authenticate(password="wrong"), 8),
        (lambda each: each.authenticate(mechanism="EXTERNAL"), 7),
        (lambda each: each.log_in("no such vhost"), 12),
        (lambda each: each.send(frame(21, bytes(4) + string("/"))) or each.closing_code(), 13),
        (lambda each: each.send(b"GET / HTTP/1.1\r\n\r\n") or each.closing_code(), 14),
    ]:
        with closing(StreamClient(shared_cluster[0])) as stranger:
            assert attempt(stranger) == code and stranger.read() is None
    for data, code in [
        (frame(99), 13),
        (frame(9, b"\0"), 13),
        (frame(13, bytes(4) + b"\0\5s"), 13),
        (frame(2, b"\0" + (2**32 - 1).to_bytes(4)), 13),
        (publish_frame([(1, sized(bytes(5000)))]), 14),
    ]:
        sender = connect(frame_max=4096)
        sender.send(data)
        assert sender.closing_code() == code and sender.read() is None
    client.send(publish_frame([(1, sized(b"last"))]) + frame(22, bytes(4) + b"\0\1" + string("bye")))
    assert client.confirms(1) == [1] and client.expect(0x8016)
