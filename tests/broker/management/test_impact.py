"""What the node says that an action would do is what the action then does."""

import pika
import pytest

from tests.broker.management.client import Api, path
from tests.support import QUORUM, connect, wait_until

RETRY = {"x-delayed-retry-type": "all", "x-delayed-retry-min": 600_000}
DELAYED = {"exchange_type": "x-delayed-message", "durable": True, "arguments": {"x-delayed-type": "direct"}}
LATER = pika.BasicProperties(headers={"x-delay": 600_000})
DEAD_LETTERS = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}


def told(api, *segments, body=None, kind=None):
    target = path("impact", *segments)
    effects = (api.get(target) if body is None else api.post(target, body))["effects"]
    return [line for each in effects if kind in (None, each["kind"]) for line in (each["text"], *each["items"])]


def fill(channel, queue, count, **declaration):
    channel.queue_declare(queue, **({"durable": True} | declaration))
    for number in range(count):
        channel.basic_publish("", queue, f"{queue} {number}")


def items(api, vhost, queue, query=""):
    return api.get(path("queues", vhost, queue, "messages") + query)["items"]


def test_a_purge_counts_what_waits_for_a_retry_and_names_consumers(api, vhost, channel):
    fill(channel, "q", 11, arguments=QUORUM | RETRY)
    for _ in range(8):
        channel.basic_reject(channel.basic_get("q")[0].delivery_tag)
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume("q", lambda *_: None, consumer_tag="packer")
    lines = told(api, "queues", vhost, "q", "contents")
    assert lines[0].startswith("Removes 10 messages") and lines[1:3] == [
        "2 ready",
        "8 held for a retry or a dead letter",
    ]
    assert lines[3] == "It is in use, by 1 consumer." and lines[4].startswith("packer")
    assert told(api, "queues", vhost, "q")[0].startswith("Removes 11 messages")
    assert told(api, "vhosts", vhost)[0] == "Deletes 1 queue, with 11 messages."
    assert channel.queue_purge("q").method.message_count == 10


@pytest.mark.parametrize("action", ["unbind", "delete the queue", "delete the exchange"])
def test_auto_delete_exchanges_that_follow_are_named_with_their_messages(api, vhost, channel, action):
    channel.queue_declare("q", durable=True)
    channel.exchange_declare("later", auto_delete=True, **DELAYED)
    for name in "inner", "shared":
        channel.exchange_declare(name, auto_delete=True)
    channel.exchange_bind("inner", "later", "k")
    channel.exchange_bind("inner", "shared", "k")
    channel.exchange_bind("amq.direct", "shared", "k")
    channel.queue_bind("q", "inner", "k")
    for _ in range(3):
        channel.basic_publish("later", "k", b"", LATER)
    segments = {
        "unbind": ("bindings", vhost, "e", "inner", "q", "q", "k"),
        "delete the queue": ("queues", vhost, "q"),
        "delete the exchange": ("exchanges", vhost, "inner"),
    }[action]
    lines = told(api, *segments, kind="loss")
    assert "Deletes 1 delayed exchange, with 3 messages." in lines
    named = {name for name in ("later", "inner", "shared") if f"{name} in vhost {vhost}" in lines}
    api.delete(path(*segments))
    gone = {"later", "inner", "shared"} - {each["name"] for each in api.get(path("exchanges", vhost))}
    assert named == gone - {segments[-1]} and "later" in named


def test_closing_a_connection_names_the_queues_that_go_with_it(api, shared_cluster, vhost, channel):
    user = vhost
    api.put(path("users", user), {"password": "secret", "tags": ""})
    api.put(path("permissions", vhost, user), {"configure": ".*", "write": ".*", "read": ".*"})
    own = connect(shared_cluster[2], virtual_host=vhost, credentials=pika.PlainCredentials(user, "secret")).channel()
    own.confirm_delivery()
    fill(own, "private", 2, exclusive=True)
    for name in "alone", "together":
        fill(own, name, 3, auto_delete=True)
        own.basic_consume(name, lambda *_: None)
    channel.basic_consume("together", lambda *_: None)
    [name] = [each["name"] for each in api.get(path("connections", "username", user))]
    losses = [
        "Deletes 1 exclusive queue, with 2 messages.",
        f"private in vhost {vhost}: 2 messages",
        "Deletes 1 auto-delete queue, with 3 messages.",
        f"alone in vhost {vhost}: 3 messages",
    ]
    for action in ("connections", name), ("users", user), ("permissions", vhost, user), ("nodes", "n2", "drain"):
        assert told(api, *action, kind="loss") == losses, action
    api.delete(path("users", user))
    wait_until(lambda: [each["name"] for each in api.get(path("queues", vhost))] == ["together"])


def test_a_policy_says_what_it_matches_drops_and_displaces(api, vhost, channel):
    for name, count in ("orders", 7), ("orders.eu", 1), ("mail", 9), ("dead", 0):
        fill(channel, name, count)
    keeping = {"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
    api.put(path("policies", vhost, "keep"), {"pattern": "^orders", "definition": keeping})
    api.put(path("policies", vhost, "top"), {"pattern": "eu$", "priority": 9, "definition": {"max-length": 50}})
    rule = {"pattern": "^orders", "priority": 1, "definition": {"max-length": 5}}
    assert told(api, "policies", vhost, "cap", body=rule) == [
        "Destroys messages:",
        "orders: 2 of 7 messages, by length",
        "These lose settings that they have now:",
        "orders: dead-letter-exchange, dead-letter-routing-key",
        "It applies to 1 name:",
        "orders",
        "It matches these too, but another policy comes first:",
        "orders.eu: top",
    ]
    in_file = {"policies": [rule | {"name": "cap", "vhost": vhost}]}
    assert told(api, "definitions", body=in_file, kind="loss")[1:] == ["orders: 2 of 7 messages, by length"]
    change = {"arguments": {"x-max-length": 5}}
    assert told(api, "queues", vhost, "orders", body=change)[0] == "Dead-letters waiting messages:"
    for definition in {"message-ttl": 1}, {"expires": 60_000}, {"max-length-bytes": 1}:
        assert told(api, "policies", vhost, "m", body={"pattern": "mail", "definition": definition}, kind="loss")
    refusing = {"pattern": "mail", "definition": {"max-length": 1, "overflow": "reject-publish"}}
    assert told(api, "policies", vhost, "m", body=refusing, kind="loss") == []
    assert "orders: dead-letter-exchange, dead-letter-routing-key" in told(api, "policies", vhost, "keep")
    uses = {each["name"]: each["queues"] for each in api.get("/api/policy-uses/policies") if each["vhost"] == vhost}
    assert uses == {"keep": ["orders"], "top": ["orders.eu"]}
    api.put(path("policies", vhost, "cap"), rule)
    wait_until(lambda: len(items(api, vhost, "orders")) == 5)


def test_a_redrive_and_a_move_are_counted(api, vhost, channel):
    fill(channel, "dead", 1)
    for name, count in ("jobs", 3), ("mail", 2):
        fill(channel, name, count, arguments=DEAD_LETTERS)
        for _ in range(count):
            channel.basic_reject(channel.basic_get(name)[0].delivery_tag, requeue=False)
    wait_until(lambda: len(items(api, vhost, "dead")) == 6)
    redrive, move = (("queues", vhost, "dead", verb) for verb in ("redrive", "move"))
    everything = ["These stay:", "1 that never died", "Redrives 5 messages.", "3 to jobs", "2 to mail"]
    assert told(api, *redrive, body={}) == everything
    assert told(api, *redrive, body={"died_in": "mail"}) == ["Redrives 2 messages.", "2 to mail"]
    for body, count in ({}, 6), ({"limit": 4}, 4), ({"contains": "jobs "}, 3), ({"state": "retrying"}, 0):
        assert told(api, *move, body={"to": "mail"} | body) == [f"Moves {count} messages to mail."]


def test_a_move_takes_only_the_state_that_is_asked_for(api, vhost, channel):
    fill(channel, "q", 3, arguments=QUORUM | RETRY)
    fill(channel, "parked", 0)
    channel.basic_reject(channel.basic_get("q")[0].delivery_tag)
    wait_until(lambda: items(api, vhost, "q", "?state=retrying"))
    api.post(path("queues", vhost, "q", "move"), {"to": "parked", "state": "retrying"})
    wait_until(lambda: api.get(path("queues", vhost, "q", "move"))["state"] == "done")
    assert [each["payload"] for each in items(api, vhost, "parked")] == ["q 0"]


def test_an_id_from_a_deleted_queue_names_nothing_in_its_successor(api, vhost, channel):
    fill(channel, "parked", 0)
    fill(channel, "q", 1)
    [old] = items(api, vhost, "q")
    channel.queue_delete("q")
    fill(channel, "q", 1)
    [new] = items(api, vhost, "q")
    for id in old["id"], f"{new['id'].rpartition('-')[0]}-{old['id'].rpartition('-')[2]}":
        reply = api.request("DELETE", path("queues", vhost, "q", "messages", id))
        assert reply.status == 404 and "gone" in reply.json["reason"]
        assert api.status("POST", path("queues", vhost, "q", "move"), {"to": "parked", "ids": [id]}) == 404
    assert items(api, vhost, "q") == [new]


def test_a_drain_says_when_the_node_is_the_last_or_is_needed(start_cluster):
    cluster = start_cluster()
    api = Api(cluster[0])
    api.put(path("queues", "/", "orders"))
    wait_until(lambda: [each["kind"] for each in api.get("/api/impact/nodes/n1/drain")["effects"]] == ["note"] * 2)
    cluster[2].kill()
    wait_until(lambda: "orders in vhost /" in told(api, "nodes", "n1", "drain", kind="risk"))
    assert "The cluster's majority needs this node. Do not stop it." in told(api, "nodes", "n1", "drain")
    api.put("/api/nodes/n1/drain")
    assert told(api, "nodes", "n0", "drain")[0].startswith("No other node is in service")
    assert api.get("/api/connections?page=1")["unreachable_nodes"] == ["n2"]
    assert api.status("GET", "/api/connections/elsewhere") == 503
