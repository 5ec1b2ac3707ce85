import queue

import pika
import pytest
import stomp

from tests.broker.management.client import path
from tests.broker.protocols.stomp.wire_client import frame
from tests.support import STREAM, run_example, wait_until


def waiting(channel, name):
    return [body for _, _, body in iter(lambda: channel.basic_get(name, auto_ack=True), (None, None, None))]


@pytest.mark.parametrize("version", [stomp.Connection10, stomp.Connection11, stomp.Connection12])
def test_a_real_client_of_each_version_sends_receives_and_acks(shared_cluster, vhost, channel, version):
    frames, listener = queue.Queue(), stomp.ConnectionListener()
    listener.on_message = listener.on_receipt = frames.put
    options = {} if version is stomp.Connection10 else {"vhost": vhost}
    client = version([("127.0.0.1", shared_cluster[1].listeners["stomp"].number)], **options)
    client.set_listener("", listener)
    client.connect("guest", "guest", wait=True, headers={"host": vhost})
    client.subscribe("/queue/q", id="s", ack="client")
    client.send("/queue/q", "żółw\0", headers={"note": "a:b"})
    message = frames.get(timeout=30)
    assert (message.body, message.headers["note"]) == ("żółw\0", "a:b")
    ids = [message.headers["message-id"], *["s"] * (version is stomp.Connection11)]
    client.ack(*ids, receipt="acked")
    assert frames.get(timeout=30).headers["receipt-id"] == "acked"
    client.disconnect()
    assert waiting(channel, "q") == []


def test_headers_and_properties_cross_to_amqp_and_back(connect, channel):
    client = connect()
    sent = {"persistent": "true", "priority": "3", "content-type": "a/b", "amqp-message-id": "m", "own": "a\\cb\\n"}
    client.do("SEND", b"hi", destination="/queue/a%2Fb", **sent)
    _, properties, body = channel.basic_get("a/b", auto_ack=True)
    assert (properties.delivery_mode, properties.priority, properties.message_id) == (2, 3, "m")
    assert (properties.content_type, properties.headers, body) == ("a/b", {"own": "a:b\n"}, b"hi")
    properties.headers |= {"count": 5, "table": {}, "subscription": "forged", "nul": "a\0b"}
    channel.basic_publish("", "a/b", b"back", properties)
    client.do("SUBSCRIBE", id="s", destination="/amq/queue/a%2Fb")
    [message] = client.take(1)
    assert message.headers.pop("message-id")
    framing = {"subscription": "s", "destination": "/queue/a%2Fb", "redelivered": "false", "content-length": "4"}
    assert message.headers == sent | framing | {"count": "5", "nul": "a\N{REPLACEMENT CHARACTER}b"}


def test_a_cumulative_ack_covers_only_its_own_subscription(connect, channel):
    client = connect(1)
    for name in "ab":
        client.do("SUBSCRIBE", id=name, destination=f"/queue/{name}", ack="client")
    messages = []
    for body in b"a1", b"b1", b"a2", b"a3":
        client.send("SEND", body, destination=f"/queue/{body[:1].decode()}")
        messages += client.take(1)
    client.do("ACK", id=messages[2].headers["ack"])
    client.do("DISCONNECT")
    assert (waiting(channel, "a"), waiting(channel, "b")) == ([b"a3"], [b"b1"])


def test_individual_acks_nacks_and_prefetch(connect, channel):
    client = connect(2)
    client.socket.sendall(b"".join(frame("SEND", b"%d" % n, destination="/queue/q", receipt=n) for n in range(5)))
    assert [client.answer().headers["receipt-id"] for _ in range(5)] == list("01234")
    client.do("SUBSCRIBE", id=0, destination="/queue/q", ack="client-individual", prefetch_count=3)
    first, second, third = (message.headers["ack"] for message in client.take(3))
    assert waiting(channel, "q") == [b"3", b"4"]
    client.send("ACK", id=third)
    client.send("NACK", id=second, requeue="false")
    client.send("NACK", id=first)
    [again] = client.take(1)
    assert (again.body, again.headers["redelivered"]) == (b"0", "true")
    client.do("DISCONNECT")
    assert waiting(channel, "q") == [b"0"]


def test_transactions_are_independent_and_hold_back_sends_and_acks(connect, channel):
    client = connect()
    client.do("SEND", b"in", destination="/queue/in")
    client.do("SUBSCRIBE", id=0, destination="/queue/in", ack="client-individual")
    ack = client.take(1)[0].headers["ack"]
    for name in "kept", "dropped":
        client.send("BEGIN", transaction=name)
        client.send("ACK", id=ack, transaction=name)
        client.do("SEND", name.encode(), destination="/queue/out", transaction=name)
    assert waiting(channel, "out") == []
    client.do("ABORT", transaction="dropped")
    client.do("COMMIT", transaction="kept")
    client.do("DISCONNECT")
    assert (waiting(channel, "in"), waiting(channel, "out")) == ([], [b"kept"])


def test_a_durable_subscription_keeps_what_comes_meanwhile_until_it_is_ended(connect, api, vhost):
    durable = {"id": "d", "destination": "/topic/a.*", "durable": "true", "auto-delete": "false"}
    first, passing = connect(), connect(1)
    first.do("SUBSCRIBE", **durable)
    first.do("DISCONNECT")
    passing.do("SUBSCRIBE", id=0, destination="/exchange/amq.topic/a.#")
    passing.do("SEND", b"meanwhile", destination="/topic/a.b")
    assert passing.take(1)[0].headers["destination"] == "/topic/a.b"
    passing.do("DISCONNECT")
    second = connect(2)
    second.do("SUBSCRIBE", **durable)
    assert second.bodies(1) == [b"meanwhile"]
    second.do("UNSUBSCRIBE", **durable)
    assert api.get(path("queues", vhost)) == []


def test_a_reply_comes_back_through_a_temporary_queue(connect):
    asker, server = connect(), connect(1)
    server.do("SUBSCRIBE", id=0, destination="/queue/work")
    asker.send("SEND", b"question", destination="/queue/work", reply_to="/temp-queue/mine")
    server.send("SEND", b"answer", destination=server.take(1)[0].headers["reply-to"])
    [reply] = asker.take(1)
    assert (reply.body, reply.headers["subscription"]) == (b"answer", "/temp-queue/mine")


def test_a_stream_is_read_from_an_offset(connect, channel):
    channel.queue_declare("s", durable=True, arguments=STREAM)
    client = connect()
    for body in b"0", b"1", b"2":
        client.do("SEND", body, destination="/queue/s")
    client.do("SUBSCRIBE", id=0, destination="/amq/queue/s", ack="client", prefetch_count=9, x_stream_offset="offset=1")
    assert [(each.body, each.headers["x-stream-offset"]) for each in client.take(2)] == [(b"1", "1"), (b"2", "2")]


def test_a_message_that_a_queue_refuses_gets_an_error_in_place_of_its_receipt(connect):
    client, full = connect(), {"destination": "/queue/q", "x-max-length": 1, "x-overflow": "reject-publish"}
    client.socket.sendall(frame("SEND", b"a", receipt=1, **full) + frame("SEND", b"b", receipt=2, **full))
    assert client.answer()[:2] == ("RECEIPT", {"receipt-id": "1"})
    error = client.answer()
    assert (error.command, error.headers["receipt-id"]) == ("ERROR", "2")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (frame("FOO"), "could not interpret"),
        (frame("SEND"), "must include the header 'destination'"),
        (frame("SEND", destination="/temp-queue/a"), "is not /queue/NAME"),
        (frame("SEND", destination="/exchange/none/a"), "no exchange 'none'"),
        (frame("SEND", destination="/queue/q", priority=300), "out of range"),
        (frame("SEND", destination="/queue/q", user_id="other"), "authenticated user"),
        (frame("SEND", b"abc", destination="/queue/q", content_length=1), "longer than"),
        (frame("SEND", destination="/queue/q", content_length=1 << 30), "larger than"),
        (frame("SUBSCRIBE", id=0, destination="/amq/queue/none"), "no queue 'none'"),
        (frame("SUBSCRIBE", id=0, destination="/topic/a") * 2, "already exists"),
        (frame("ACK", id="I1"), "not the id"),
        (frame("COMMIT", transaction="t"), "no transaction"),
    ],
)
def test_bad_input_gets_an_error_and_loses_nothing_sent_before(connect, channel, bad, cause):
    client = connect()
    client.socket.sendall(frame("SEND", b"before", destination="/queue/q") + bad)
    assert cause in client.error()
    assert wait_until(lambda: waiting(channel, "q")) == [b"before"]


def test_an_empty_queue_name_counts_as_none(connect):
    client = connect()
    client.socket.sendall(frame("SUBSCRIBE", id=0, destination="/topic/a", x_queue_name=""))
    client.socket.sendall(frame("SEND", b"news", destination="/topic/a"))
    assert client.read().body == b"news"


def test_logins_permissions_and_the_list_of_connections(connect, api, vhost, name, channel):
    assert b"must include a login" in connect(login=None).connected.body
    assert b"not found" in connect(host="nowhere").connected.body
    assert b"1.0, 1.1 and 1.2" in connect(accept_version="2.0").connected.body
    api.put(path("users", name), {"password": "secret", "tags": ""})
    api.put(path("permissions", vhost, name), {"configure": ".*", "write": ".*", "read": ".*"})
    api.put(path("topic-permissions", vhost, name), {"exchange": "amq.topic", "write": "^mine", "read": "^mine"})
    client = connect(login=name, passcode="secret")
    client.do("SUBSCRIBE", id=0, destination="/topic/mine.#")
    channel.basic_publish("amq.topic", "mine.1", b"x", pika.BasicProperties(reply_to="r"))
    assert client.take(1)[0].headers["reply-to"] == "/reply-queue/r"
    assert [each["protocol"] for each in api.get(path("connections", "username", name))] == ["STOMP 1.2"]
    client.send("SUBSCRIBE", id=1, destination="/topic/#")
    assert "read access to topic '#'" in client.error()
    api.delete(path("users", name))


def test_heartbeats_are_sent_and_a_silent_client_is_dropped(connect):
    client = connect(heart_beat="1,1")
    assert client.connected.headers["heart-beat"] == "1000,1000"
    assert client.file.read(3) == b"\n\n\n"
    assert client.read() is None


def test_the_example_prints_what_it_should(shared_cluster, vhost):
    lines = run_example("stomp_queue.py", STOMP_ADDRESS=str(shared_cluster[0].listeners["stomp"]), VHOST=vhost)
    assert lines == ["stored order 0", "stored order 1", "billed order 0", "billed order 1"]
