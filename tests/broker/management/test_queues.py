"""Queues, messages and lists, seen through one node of three."""

from base64 import b64encode

import pika
import pytest

from tests.broker.management.client import Api, holds, path
from tests.support import CLASSIC, QUORUM, STREAM, connect, wait_until

LOOK = {"count": 10, "ackmode": "ack_requeue_true", "encoding": "auto"}


def publish(api, vhost, key, payload="x", exchange="amq.default", **properties):
    body = {"routing_key": key, "payload": payload, "payload_encoding": "string", "properties": properties}
    return api.request("POST", path("exchanges", vhost, exchange, "publish"), body)


@pytest.mark.parametrize(("arguments", "replicas"), [({}, 3), (CLASSIC, 1), (QUORUM, 3), (STREAM, 3)])
def test_a_new_queue_has_all_its_fields_at_once(shared_cluster, api, vhost, arguments, replicas):
    name = "größe/{50%} ."
    assert api.status("PUT", path("queues", vhost, name), {"durable": "true", "arguments": arguments}) == 201
    other = Api(shared_cluster[2])
    for view in (other.get(path("queues", vhost, name)), *other.get(path("queues", vhost))):
        holds(view, name=name, state="running", leader="n0", messages=0, consumers=0, figures_missing=False)
        holds(view, arguments=arguments, concerns=["unreplicated"] * (replicas == 1), oldest_message_age=None)
        assert len(view["members"]) == len(view["online"]) == replicas
        assert view["message_stats"]["publish_details"] == {"rate": 0.0}
    assert api.status("PUT", path("queues", vhost, name), {"arguments": arguments}) == 204
    assert api.status("PUT", path("queues", vhost, name), {"arguments": {"x-max-length-bytes": 9}}) == 400


def test_counts_consumers_and_settings_come_from_the_whole_cluster(api, vhost, channel):
    queue = path("queues", vhost, "q")
    api.put(path("policies", vhost, "p"), {"pattern": "", "definition": {"max-length": 3, "message-ttl": 9_000_000}})
    api.put(queue, {"node": "n2", "arguments": {"x-message-ttl": 8_000_000, "x-single-active-consumer": True}})
    for _ in range(5):
        channel.basic_publish("", "q", b"four")
    channel.basic_qos(prefetch_count=1)
    for tag in ("first", "second"):
        channel.basic_consume("q", print, consumer_tag=tag)

    view = api.get(queue)

    holds(view, leader="n2", messages=3, messages_ready=2, messages_unacknowledged=1, message_bytes_ready=8)
    holds(view, messages_dropped=2, concerns=["dropped_messages"], consumers=2, single_active_consumer_tag="first")
    assert view["settings"]["max-length"] == {"value": 3, "source": "policy"}
    assert view["settings"]["message-ttl"] == {"value": 8_000_000, "source": "argument"}
    holds(view["message_stats"], publish=5, confirm=5)
    assert [each["active"] for each in api.get(path("consumers", vhost))] == [True, False]
    holds(api.get(path("vhosts", vhost)), messages=3, messages_ready=2)
    holds(api.get(path("exchanges", vhost, "amq.default"))["message_stats"], publish_in=5, publish_out=5)
    assert [each["name"] for each in api.get(path("queues", vhost) + "?concerns=true")] == ["q"]


def test_the_oldest_age_follows_the_oldest_message_of_any_priority(api, vhost, channel):
    def enqueued_at():
        return api.get(path("queues", vhost, "q"))["oldest_message_at"]

    channel.queue_declare("q", durable=True, arguments=QUORUM)
    channel.basic_publish("", "q", b"old", pika.BasicProperties(priority=1))
    first = enqueued_at()
    wait_until(lambda: api.get(path("queues", vhost, "q"))["oldest_message_age"] > 0.02)
    for priority in [1] * 10 + [9] * 10:
        channel.basic_publish("", "q", b"new", pika.BasicProperties(priority=priority))
    for _ in range(10):
        channel.basic_get("q", auto_ack=True)
    method, _, body = channel.basic_get("q")
    assert (body, enqueued_at()) == (b"old", first)
    channel.basic_ack(method.delivery_tag)
    wait_until(lambda: enqueued_at() > first)


def test_looking_never_uses_up_a_delivery_attempt(api, vhost):
    queue = path("queues", vhost, "q")
    api.put(queue, {"node": "n1", "arguments": QUORUM | {"x-delivery-limit": 1}})
    for payload in "abc":
        assert publish(api, vhost, "q", payload, headers={"n": [1]}, delivery_mode="2").json == {"routed": True}
    for mode in ["ack_requeue_true", "reject_requeue_true"] * 2:
        got = api.post(queue + "/get", LOOK | {"ackmode": mode})
        assert [(each["payload"], each["redelivered"]) for each in got] == [(payload, False) for payload in "abc"]
    assert got[0] == {
        "exchange": "",
        "routing_key": "q",
        "properties": {"headers": {"n": [1]}, "delivery_mode": 2},
        "payload": "a",
        "payload_encoding": "string",
        "payload_bytes": 1,
        "redelivered": False,
        "message_count": 2,
    }


def test_getting_takes_or_dead_letters_and_purging_and_deleting_check_their_conditions(api, vhost):
    queue, dead = path("queues", vhost, "q"), path("queues", vhost, "dead")
    api.put(dead)
    api.put(queue, {"arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}})
    for payload in "abc":
        publish(api, vhost, "q", payload)
    assert api.post(queue + "/get", {"count": "1", "ackmode": "ack_requeue_false"})[0]["payload"] == "a"
    assert api.post(queue + "/get", {"count": 1, "ackmode": "reject_requeue_false"})[0]["payload"] == "b"
    [letter] = wait_until(lambda: api.post(dead + "/get", LOOK))
    assert isinstance(letter["properties"]["headers"]["x-death"][0]["time"], int)
    assert api.status("DELETE", queue + "?if-empty=true") == 400
    api.delete(queue + "/contents")
    assert [api.status("DELETE", queue + "?if-empty=true") for _ in range(2)] == [204, 404]


def test_bytes_that_are_not_text_can_be_shown(api, vhost, channel):
    channel.queue_declare("q", durable=True)
    channel.queue_bind("q", "amq.fanout", b"\xfe")
    channel.basic_publish("amq.fanout", b"\xff", b"\xff\0", pika.BasicProperties(headers={b"\xfd": b"\xfc"}))
    channel.basic_publish("", "q", "añb".encode())
    channel.basic_consume(channel.queue_declare("", exclusive=True).method.queue, print, arguments={b"\xfb": 1})
    binary, text = api.post(path("queues", vhost, "q", "get"), LOOK | {"truncate": 2})
    holds(binary, payload=b64encode(b"\xff\0").decode(), payload_encoding="base64")
    holds(text, payload="a", payload_encoding="string", payload_bytes=4)
    assert len(api.get(path("consumers", vhost))) == 1
    assert "%FE" in [each["properties_key"] for each in api.get(path("bindings", vhost))]


def test_a_publish_is_checked_as_over_amqp(api, vhost):
    api.put(path("queues", vhost, "q"), {"arguments": {"x-max-length": 1, "x-overflow": "reject-publish"}})
    api.put(path("topic-permissions", vhost, "guest"), {"exchange": "amq.topic", "write": "^ok", "read": ""})
    assert publish(api, vhost, "nowhere").json == {"routed": False}
    assert publish(api, vhost, "q", exchange="absent").status == 404
    assert publish(api, vhost, "q", user_id="another").status == 400
    assert publish(api, vhost, "q", expiration="soon").status == 400
    assert publish(api, vhost, "q", priority=256).status == 400
    assert publish(api, vhost, "k" * 256).status == 400
    assert publish(api, vhost, "ok", exchange="amq.topic", headers={"BCC": ["secret"]}).status == 401
    assert [publish(api, vhost, "nowhere", headers={"BCC": ["q"]}).status for _ in range(2)] == [200, 400]


def test_waiting_messages_are_counted_and_their_hidden_queue_is_not_shown(api, vhost, channel):
    delayed = path("exchanges", vhost, "later")
    api.put(delayed, {"type": "x-delayed-message", "arguments": {"x-delayed-type": "fanout"}})
    api.put(path("queues", vhost, "q"), {"arguments": {"x-delayed-retry-type": "all", "x-delayed-retry-min": 10**6}})
    api.post(path("bindings", vhost, "e", "later", "q", "q"))
    message = {"routing_key": "", "properties": {"headers": {"x-delay": 10**6}}}
    holds(api.post(delayed + "/route", message), routed=True, queues=["q"], delayed_by=["later"])
    api.post(delayed + "/publish", message | {"payload": "held"})
    channel.basic_publish("", "q", b"retried")
    channel.basic_reject(channel.basic_get("q")[0].delivery_tag)

    assert api.get(delayed)["messages_delayed"] == 1
    wait_until(lambda: api.get(path("queues", vhost, "q"))["messages_waiting"] == 1)
    assert api.get(path("vhosts", vhost))["messages"] == 0
    for listing in ("queues", "bindings", "definitions"):
        assert b"amq.delayed" not in api.request("GET", path(listing, vhost)).data
    assert api.status("GET", path("queues", vhost, "amq.delayed.later")) == 404


def test_a_stream_shows_how_far_each_reader_is_behind(api, vhost, channel):
    channel.queue_declare("s", durable=True, arguments=STREAM)
    for _ in range(10):
        channel.basic_publish("", "s", b"")
    channel.basic_qos(prefetch_count=3)
    channel.basic_consume("s", print, arguments={"x-stream-offset": "first"})

    def view():
        return api.get(path("queues", vhost, "s"))

    wait_until(lambda: [each["offset_lag"] for each in view()["consumer_details"]] == [7])
    holds(view(), messages=10, consumers=1, first_offset=0, next_offset=10)
    assert view()["oldest_message_age"] is not None


@pytest.mark.parametrize("arguments", [{}, QUORUM, STREAM])
def test_replicas_report_the_same_digest_which_follows_the_state(api, vhost, channel, arguments):
    def agreed_digest():
        rows = api.get(path("queues", "quorum", vhost, "q", "status") + "?digest=true")
        assert [row["Node Name"] for row in rows] == ["n0", "n1", "n2"]
        return len({(row["Last Applied"], row["State Digest"]) for row in rows}) == 1 and rows[0]["State Digest"]

    channel.queue_declare("q", durable=True, arguments=arguments)
    empty = wait_until(agreed_digest)
    channel.basic_publish("", "q", b"")
    assert wait_until(agreed_digest) != empty


def test_lists_are_filtered_sorted_paged_and_cut(api, vhost, channel):
    api.post(path("definitions", vhost), {"queues": [{"name": name} for name in ("b1", "a2", "B3", "c4")]})
    for key in ("b1", "c4", "c4"):
        channel.basic_publish("", key, b"")

    def names(query):
        return [view["name"] for view in api.get(f"{path('queues', vhost)}?{query}")]

    assert names("") == ["B3", "a2", "b1", "c4"]
    assert names("name=b") == ["B3", "b1"]
    assert names("name=%5E%5Bac%5D&use_regex=true&sort=name&sort_reverse=true") == ["c4", "a2"]
    assert names("sort=messages") == names("sort=message_stats.publish") == ["B3", "a2", "b1", "c4"]
    query = "page=2&page_size=3&sort=messages&columns=name,message_stats.publish,absent.field"
    assert api.get(f"{path('queues', vhost)}?{query}") == {
        "items": [{"name": "c4", "message_stats": {"publish": 2}}],
        "page": 2,
        "page_size": 3,
        "page_count": 2,
        "item_count": 1,
        "filtered_count": 4,
        "total_count": 4,
    }
    query = "page=1&page_size=2&sort_reverse=true&columns=name,messages"
    by_name = api.get(f"{path('queues', vhost)}?{query}")
    assert (by_name["items"], by_name["page_count"]) == (
        [{"name": "c4", "messages": 2}, {"name": "b1", "messages": 1}],
        2,
    )
    for query in ("page=0", "page=x", "page=1&page_size=501", "name=(&use_regex=true"):
        assert api.status("GET", f"/api/queues?{query}") == 400
    assert {view["vhost"] for view in api.get("/api/queues//")} >= {vhost}


def test_rates_and_their_history_are_kept_without_being_asked_for(api, vhost, channel):
    queue = path("queues", vhost, "q")
    api.put(queue)

    def charted():
        channel.basic_publish("", "q", b"")
        # Each node samples by itself, and may do so between a publish and its confirm.
        own, overall = api.get(queue + "/history"), api.get("/api/history")
        return all(any(chart[line]) for chart in (own, overall) for line in ("publish", "confirm", "messages_ready"))

    wait_until(charted)
    view, history = api.get(queue), api.get("/api/history")
    assert view["message_stats"]["publish_details"]["rate"] > 0
    assert view["concerns"] == ["growing_without_consumer"]
    assert api.get("/api/overview")["message_stats"]["confirm_details"]["rate"] > 0
    assert len(history["timestamps"]) == len(history["ack"])


def test_a_connection_on_another_node_is_shown_and_closed_with_a_reason(shared_cluster, api, vhost):
    connection = connect(shared_cluster[2], virtual_host=vhost, client_properties={"connection_name": "till"})
    connection.channel().basic_qos(prefetch_count=7)
    [view] = api.get(path("vhosts", vhost, "connections"))
    holds(view, node="n2", user="guest", channels=1, user_provided_name="till", state="running")
    holds(api.get(path("channels", view["name"] + " (1)")), prefetch_count=7, consumer_details=[])

    assert api.status("DELETE", path("connections", view["name"]), headers={"X-Reason": "closing time"}) == 204

    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="closing time"):
        connection.channel()
    assert api.status("GET", path("connections", view["name"])) == 404


def test_a_binding_is_found_again_at_its_location(api, vhost):
    api.put(path("queues", vhost, "q"))
    between = path("bindings", vhost, "e", "amq.headers", "q", "q")
    bodies = [
        {},
        {"routing_key": "~"},
        {"routing_key": "a b"},
        {"routing_key": "a+b"},
        {"routing_key": "a/%", "arguments": {"b": 1, "a": True}},
        {"arguments": {"a": 1}},
    ]
    locations = [api.request("POST", between, body).headers["Location"] for body in bodies]
    assert locations[0] == between + "/~"
    for location, body in zip(locations, bodies, strict=True):
        holds(api.get(location), routing_key=body.get("routing_key", ""), arguments=body.get("arguments", {}))
        assert [api.status("DELETE", location) for _ in range(2)] == [204, 404]
    assert api.status("POST", path("bindings", vhost, "e", "absent", "q", "q"), {}) == 404


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        ("queues", {"arguments": QUORUM | {"x-delivery-limit": "5"}}, "x-delivery-limit"),
        ("queues", {"arguments": QUORUM | {"x-delayed-retry-type": "all"}}, "it needs x-delayed-retry-min"),
        ("policies", {"pattern": "", "definition": {"max-age": "1h", "max-length": 5}}, "would do nothing"),
    ],
)
def test_what_would_do_nothing_is_refused(api, vhost, kind, body, cause):
    reply = api.request("PUT", path(kind, vhost, "idle"), body)
    assert reply.status == 400 and cause in reply.json["reason"]
    assert api.get(path(kind, vhost)) == []
