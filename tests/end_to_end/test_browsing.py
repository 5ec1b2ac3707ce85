import base64
import time
from urllib.parse import urlencode

import pika
import pytest

from tests.broker.management.client import Api, path
from tests.support import CLASSIC, QUORUM, STREAM, connect, receive, wait_until


def fill(node, name, bodies, arguments=QUORUM):
    channel = connect(node).channel()
    channel.queue_declare(name, durable=True, arguments=arguments)
    for body in bodies:
        channel.basic_publish("", name, body)
    channel.queue_declare(name, passive=True)
    return channel


def page(node, name, kind="queues", **query):
    return Api(node).get(f"{path(kind, '/', name, 'messages')}?{urlencode(query)}")


def browse(node, name, **query):
    items, cursor = [], query.pop("cursor", "")
    while cursor is not None:
        found = page(node, name, cursor=cursor, **query)
        items, cursor = items + found["items"], found["next"]
    return items


def payloads(items):
    return [item["payload"] for item in items]


@pytest.mark.parametrize("kind", [CLASSIC, QUORUM, STREAM], ids=["classic", "quorum", "stream"])
def test_pages_show_everything_once_from_any_node_and_change_nothing(shared_cluster, name, kind):
    bodies = [f"order {number}" for number in range(2500)]
    fill(shared_cluster[0], name, bodies, kind)
    listings = [
        browse(node, name, count=count) for node, count in zip(shared_cluster.nodes, (1000, 333, 97), strict=True)
    ]
    assert listings[0] == listings[1] == listings[2]
    assert payloads(listings[0]) == bodies and len({item["id"] for item in listings[0]}) == 2500
    assert payloads(browse(shared_cluster[1], name, contains="r 249", count=4)) == [bodies[249], *bodies[2490:]]
    messages = receive(shared_cluster[2], name, 2500, {"x-stream-offset": 0} if kind == STREAM else None)
    assert [(body.decode(), how.redelivered) for how, _, body in messages] == [(body, False) for body in bodies]


def test_a_message_keeps_its_id_and_its_place_in_every_state(shared_cluster, name):
    kept = {"x-dead-letter-exchange": name, "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
    retry = {"x-delayed-retry-type": "all", "x-delayed-retry-min": 600_000}
    states = ["unacked", "retrying", "dead_lettering", "acked", "ready"]
    channel, node = fill(shared_cluster[0], name, states, QUORUM | kept | retry), shared_cluster[1]
    ids = {item["payload"]: item["id"] for item in browse(node, name)}
    tags = [channel.basic_get(name)[0].delivery_tag for _ in range(4)]
    channel.basic_reject(tags[1])
    channel.basic_reject(tags[2], requeue=False)
    channel.basic_ack(tags[3])
    channel.queue_declare(name, passive=True)
    states.remove("acked")
    items = browse(node, name, count=1)
    assert [(item["id"], item["payload"], item["state"]) for item in items] == [(ids[s], s, s) for s in states]
    assert (items[1]["delivery_count"], items[1]["due_at"] >= items[1]["arrived_at"] + 600_000) == (1, True)
    assert payloads(browse(node, name, state="ready,unacked")) == ["unacked", "ready"]


def test_properties_are_shown_and_searched_and_bodies_are_cut(shared_cluster, name):
    channel = fill(shared_cluster[0], name, [b"other"])
    properties = pika.BasicProperties(message_id="m-17", headers={"customer": "müller", "raw": b"\xff"}, priority=9)
    channel.basic_publish("", name, b"\xff" * 100, properties)
    channel.queue_declare(name, passive=True)
    [item] = browse(shared_cluster[1], name, contains="müller", truncate=3)
    assert (base64.b64decode(item["payload"]), item["payload_encoding"], item["payload_bytes"]) == (
        b"\xff" * 3,
        "base64",
        100,
    )
    assert (item["routing_key"], item["properties"]["message_id"], item["properties"]["priority"]) == (name, "m-17", 9)


def test_a_search_stops_after_bounded_work_and_says_where_to_go_on(shared_cluster, name):
    fill(shared_cluster[0], name, [b"." * (1 << 20)] * 140 + [b"needle"], CLASSIC)
    first = page(shared_cluster[0], name, contains="needle")
    assert first["items"] == [] and first["examined"] < 140
    assert payloads(page(shared_cluster[0], name, contains="needle", cursor=first["next"])["items"]) == ["needle"]
    Api(shared_cluster[0]).delete(path("queues", "/", name))


def test_a_stream_is_browsed_from_an_offset_or_a_time(shared_cluster, name):
    fill(shared_cluster[0], name, "abc", STREAM)
    node, middle = shared_cluster[2], time.time() + 0.002
    wait_until(lambda: time.time() > middle + 0.002)
    fill(shared_cluster[1], name, "de", STREAM)
    assert [(item["id"], item["payload"]) for item in browse(node, name, cursor=2)] == [
        ("2", "c"),
        ("3", "d"),
        ("4", "e"),
    ]
    assert payloads(browse(node, name, since=int(middle * 1000), count=1)) == ["d", "e"]
    assert payloads(browse(node, name, since="1h")) == list("abcde")
    assert browse(node, name, cursor=99) == []


def test_delayed_messages_are_counted_shown_and_withdrawn_at_their_exchange(shared_cluster, name):
    channel, node = connect(shared_cluster[0]).channel(), shared_cluster[1]
    channel.exchange_declare(name, "x-delayed-message", arguments={"x-delayed-type": "direct"})
    channel.confirm_delivery()
    for delay in (900_000, 600_000):
        channel.basic_publish(name, "", b"reminder", pika.BasicProperties(headers={"x-delay": delay}))
    items = browse(node, name, kind="exchanges")
    assert [(item["state"], item["due_at"] - item["arrived_at"]) for item in items] == [
        ("delayed", 900_000),
        ("delayed", 600_000),
    ]
    wait_until(lambda: Api(node).get(path("exchanges", "/", name))["messages_delayed"] == 2)
    Api(node).delete(path("exchanges", "/", name, "messages", items[0]["id"]))
    assert browse(node, name, kind="exchanges") == items[1:]


@pytest.mark.parametrize(
    "query",
    [
        "count=0",
        "count=1001",
        "cursor=7",
        "cursor=1-" + "9" * 30,
        "state=lost",
        "since=1h",
        "truncate=-1",
        "contians=x",
    ],
)
def test_a_bad_query_is_refused(shared_cluster, name, query):
    fill(shared_cluster[0], name, [])
    assert Api(shared_cluster[0]).status("GET", f"{path('queues', '/', name, 'messages')}?{query}") == 400
