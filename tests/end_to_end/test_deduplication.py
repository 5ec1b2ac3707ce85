from concurrent.futures import ThreadPoolExecutor

import pika
import pytest
from pika.exceptions import AMQPError, NackError

from tests.broker.management.client import Api, path
from tests.support import CLASSIC, QUORUM, STREAM, connect, receive, wait_until

DEDUPLICATED = {"x-message-deduplication": True}


def declare(node, name, arguments):
    channel = connect(node).channel()
    channel.queue_declare(name, durable=True, arguments=DEDUPLICATED | arguments)
    channel.confirm_delivery()
    return channel


def send(channel, name, message_id, body=None, exchange="", **headers):
    headers = {key.replace("_", "-"): value for key, value in headers.items()}
    properties = pika.BasicProperties(message_id=message_id, headers=headers, delivery_mode=2)
    channel.basic_publish(exchange, name, body or message_id.encode(), properties)


def length(channel, name):
    return channel.queue_declare(name, passive=True).method.message_count


@pytest.mark.parametrize("kind", [CLASSIC, QUORUM, STREAM], ids=["classic", "quorum", "stream"])
def test_a_repeat_is_confirmed_and_not_stored(shared_cluster, name, kind):
    first, second = (declare(node, name, kind) for node in shared_cluster.nodes[:2])
    send(first, name, "a")
    send(second, name, "a", b"repeat")
    send(second, name, "a", b"by header", x_deduplication_header=7)
    send(first, name, "b", b"repeat", x_deduplication_header=7)
    unconfirmed = first.connection.channel()  # So that these share a batch.
    for message_id, body in [("c", b"c"), ("c", b"repeat"), (None, b"no key"), ("a", b"repeat"), (None, b"no key")]:
        send(unconfirmed, name, message_id, body)
    assert length(unconfirmed, name) == 5
    arguments = {"x-stream-offset": "first"} if kind == STREAM else None
    messages = list(receive(shared_cluster[2], name, 5, arguments))
    assert [body for _, _, body in messages] == [b"a", b"by header", b"c", b"no key", b"no key"]
    if kind == STREAM:
        assert [properties.headers["x-stream-offset"] for _, properties, _ in messages] == [0, 1, 2, 3, 4]


def test_an_empty_key_is_no_key(shared_cluster, name):
    channel = declare(shared_cluster[0], name, {})
    for message_id in ["", "", "a", "a"]:
        send(channel, name, message_id, b"body", x_deduplication_header="")
    assert length(channel, name) == 3


def test_a_key_outlives_its_message_until_newer_keys_push_it_out(shared_cluster, name):
    channel = declare(shared_cluster[0], name, {"x-cache-size": 2})
    send(channel, name, "a")
    channel.basic_get(name, auto_ack=True)
    for message_id in "abca":
        send(channel, name, message_id)
    assert [body for _, _, body in receive(shared_cluster[1], name, 3)] == [b"b", b"c", b"a"]


def test_a_key_is_forgotten_after_its_time(shared_cluster, name):
    channel = declare(shared_cluster[0], name, {"x-cache-ttl": 100})
    wait_until(lambda: send(channel, name, "a") or length(channel, name) == 2)


@pytest.mark.slow
def test_keys_last_their_time_however_many_come(shared_cluster, name):
    declare(shared_cluster[0], name, {"x-cache-ttl": 600_000})
    channel, count = connect(shared_cluster[0]).channel(), 110_000
    for number in [*range(count), *range(count)]:
        send(channel, name, str(number))
    assert length(channel, name) == count
    assert Api(shared_cluster[1]).get(path("queues", "/", name))["deduplication_keys"] == count
    channel.queue_delete(name)


def test_keys_are_let_go_while_nothing_is_published(shared_cluster, name):
    send(declare(shared_cluster[0], name, {"x-cache-ttl": 100}), name, "a")
    wait_until(lambda: Api(shared_cluster[1]).get(path("queues", "/", name))["deduplication_keys"] == 0)


def test_a_refused_message_may_be_sent_again(shared_cluster, name):
    channel = declare(shared_cluster[0], name, {"x-max-length": 1, "x-overflow": "reject-publish"})
    send(channel, name, "a")
    with pytest.raises(NackError):
        send(channel, name, "b")
    send(channel, name, "a")
    assert channel.basic_get(name, auto_ack=True)[2] == b"a"
    send(channel, name, "b")
    assert channel.basic_get(name, auto_ack=True)[2] == b"b"


def test_a_dead_letter_that_comes_back_for_a_retry_is_no_repeat(shared_cluster, name):
    channel = declare(
        shared_cluster[0], name, {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": f"{name}.wait"}
    )
    back = {"x-message-ttl": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": name}
    channel.queue_declare(f"{name}.wait", durable=True, arguments=back)
    send(channel, name, "a")
    channel.basic_reject(channel.basic_get(name)[0].delivery_tag, requeue=False)
    assert [body for _, _, body in receive(shared_cluster[1], name, 1)] == [b"a"]


def test_a_repeat_through_a_delayed_exchange_is_dropped_too(shared_cluster, name):
    channel = declare(shared_cluster[0], name, {})
    channel.exchange_declare(name, "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    channel.queue_bind(name, name)
    for message_id in "aab":
        send(channel, name, message_id, exchange=name, x_delay=10)
    assert [body for _, _, body in receive(shared_cluster[1], name, 2)] == [b"a", b"b"]


def test_a_publisher_that_resends_after_losing_its_node_enqueues_exactly_once(start_cluster):
    cluster = start_cluster()
    channel, ids = declare(cluster[0], "orders", QUORUM), [str(number) for number in range(200)]
    with ThreadPoolExecutor() as meanwhile, pytest.raises(AMQPError):
        for message_id in ids * 1000:
            if message_id == "100":
                meanwhile.submit(cluster[0].kill)
            send(channel, "orders", message_id)
    channel = declare(cluster[1], "orders", QUORUM)
    for message_id in ids:
        send(channel, "orders", message_id)
    assert length(channel, "orders") == 200
    assert [body.decode() for _, _, body in receive(cluster[2], "orders", 200)] == ids
