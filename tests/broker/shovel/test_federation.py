"""Federated exchanges and queues, between vhosts that are reached through the nodes' AMQP ports."""

import pika

from tests.broker.management.client import holds, path
from tests.support import wait_until


def federate(site, upstream, kind, **more):
    site.define("federation-upstream", "up", uri=upstream.uri, **more)
    policy = {"pattern": "^news$", "apply-to": kind, "definition": {"federation-upstream-set": "all"}}
    site.api.put(path("policies", site.vhost, "federated"), policy)


def running_link(site):
    links = path("federation-links", site.vhost)
    return wait_until(lambda: next((each for each in site.api.get(links) if each["status"] == "running"), None))


def keys_bound_upstream(site):
    bindings = site.api.get(path("exchanges", site.vhost, "news", "bindings", "source"))
    return sorted(each["routing_key"] for each in bindings if each["destination_type"] == "exchange")


def test_a_ring_of_exchanges_gives_each_a_message_once_within_its_hops(sites):
    a, b, c = sites
    for site, upstream, hops in (b, a, 3), (c, b, 3), (a, c, 1):
        site.channel.exchange_declare("news", "topic", durable=True)
        site.declare("q")
        site.channel.queue_bind("q", "news", "#")
        federate(site, upstream, "exchanges", max_hops=hops)
    holds(running_link(b), type="exchange", exchange="news", upstream="up", uri=a.uri.replace("guest:guest@", ""))
    running_link(a), running_link(c)
    a.publish("k", b"a", exchange="news", properties=pika.BasicProperties(user_id="guest"))
    ((delivery, properties, _),) = c.take("q", 1)
    assert [step["vhost"] for step in properties.headers["x-received-from"]] == [b.vhost, a.vhost]
    assert (delivery.exchange, delivery.routing_key, properties.user_id) == ("news", "k", None)
    b.publish("k", b"b", exchange="news")  # Two hops from a, which allows one.
    assert c.bodies("q", 1) == [b"b"]
    c.publish("k", b"c", exchange="news")
    assert [site.bodies("q", count) for site, count in ((b, 3), (a, 2), (c, 1))] == [
        [b"a", b"b", b"c"],
        [b"a", b"c"],
        [b"c"],
    ]


def test_only_what_is_bound_travels_and_the_upstream_is_cleaned_up(sites):
    here, far, _ = sites
    here.channel.exchange_declare("news", "direct", durable=True)
    here.declare("q")
    federate(here, far, "exchanges")
    running_link(here)
    here.channel.queue_bind("q", "news", "wanted")
    wait_until(lambda: keys_bound_upstream(far) == ["wanted"])
    far.publish("wanted", b"x", exchange="news")
    assert here.bodies("q", 1) == [b"x"]
    here.channel.queue_unbind("q", "news", "wanted")
    wait_until(lambda: not keys_bound_upstream(far))
    here.api.delete(path("policies", here.vhost, "federated"))
    wait_until(lambda: not far.queues())


def test_a_federated_queue_pulls_only_for_its_consumers(sites):
    here, far, _ = sites
    for site in here, far:
        site.declare("news")
    far.channel.queue_bind("news", "amq.direct", "k")
    far.publish("k", b"1", b"2", exchange="amq.direct")
    federate(here, far, "queues")
    holds(running_link(here), type="queue", upstream_queue="news", consumer_tag="federation-link-up")
    assert far.count("news") == 2
    consuming = here.channel.consume("news", auto_ack=True, inactivity_timeout=30)
    messages = [next(consuming), next(consuming)]
    assert [(each.exchange, each.routing_key, body) for each, _, body in messages] == [
        ("amq.direct", "k", b"1"),
        ("amq.direct", "k", b"2"),
    ]
    here.channel.cancel()
    wait_until(lambda: not far.channel.queue_declare("news", passive=True).method.consumer_count)
