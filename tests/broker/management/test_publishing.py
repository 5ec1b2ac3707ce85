from urllib.parse import quote

import pika
import pytest

from tests.broker.management.client import path


def publish(api, vhost, exchange, key, **properties):
    body = {"routing_key": key, "payload": "tea", "properties": properties}
    return api.request("POST", path("exchanges", vhost, exchange, "publish"), body)


def test_a_misspelt_property_is_refused(api, vhost, channel):
    channel.queue_declare("q", durable=True)
    reply = publish(api, vhost, "amq.default", "q", contenttype="text/plain")
    assert reply.status == 400 and "'contenttype'" in reply.json["reason"]
    assert channel.queue_declare("q", passive=True).method.message_count == 0


def test_a_confirm_says_when_a_repeat_was_not_stored(api, vhost, channel):
    channel.queue_declare("q", durable=True, arguments={"x-message-deduplication": True})
    assert publish(api, vhost, "amq.default", "q", message_id="7").json == {"routed": True}
    [remark] = publish(api, vhost, "amq.default", "q", message_id="7").json["remarks"]
    assert remark.startswith("q did not store the message")
    batch = [{"routing_key": "q", "payload": "", "properties": {"message_id": id}} for id in "7889"]
    [remark] = api.post(path("exchanges", vhost, "amq.default", "publish-batch"), {"messages": batch})["remarks"]
    assert remark.startswith("q did not store 2 of the messages")
    assert channel.queue_declare("q", passive=True).method.message_count == 3


def test_a_confirm_says_when_a_delayed_message_matches_no_binding(api, vhost, channel):
    channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "direct"})
    channel.queue_declare("q", durable=True)
    channel.queue_bind("q", "later", "bound")
    assert publish(api, vhost, "later", "bound", headers={"x-delay": 9000}).json == {"routed": True}
    assert "is dropped" in publish(api, vhost, "later", "loose", headers={"x-delay": 9000}).json["remarks"][0]


def test_a_trial_names_the_bindings_that_match(api, vhost, channel):
    channel.queue_declare("q", durable=True)
    for key in "order.*", "user.*", "#.paid":
        channel.queue_bind("q", "amq.topic", key)
    found = api.post(path("exchanges", vhost, "amq.topic", "route"), {"routing_key": "order.paid"})
    assert [each["routing_key"] for each in found["bindings"]] == ["order.*", "#.paid"]


@pytest.mark.parametrize(
    ("text", "is_found"),
    [
        ("4711", True),
        ('"id": 7', True),
        ('{ "id": 7, "note": "a, b"', True),
        ('b", "tags": [', True),
        ('"zone":5', True),
        ("4712", False),
        ('"id": 8', False),
        ('"note": "a,b"', False),
    ],
)
def test_a_search_finds_what_is_shown(api, vhost, channel, text, is_found):
    channel.queue_declare("q", durable=True)
    properties = pika.BasicProperties(headers={"order": 4711, "place": {"zone": 5}})
    channel.basic_publish("", "q", '{"id":7,"note":"a, b","tags":[]}', properties)
    assert len(api.get(path("queues", vhost, "q", "messages") + "?contains=" + quote(text))["items"]) == is_found


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"x-max-length": -1}, "-1 is negative"),
        ({"x-max-length": "9"}, "it cannot be text"),
        ({"x-dead-letter-exchange": 4}, "a whole number will not do"),
        ({"x-dead-letter-routing-key": "k"}, "needs x-dead-letter-exchange"),
        ({"x-max-length": 2**70}, "too large"),
    ],
)
def test_a_refusal_names_its_argument_in_plain_words(api, vhost, arguments, words):
    reason = api.request("PUT", path("queues", vhost, "q"), {"arguments": arguments}).json["reason"]
    assert words in reason and min(arguments) in reason
