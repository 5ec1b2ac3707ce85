"""Lists of clients, which each node searches, sorts and pages for itself."""

from contextlib import ExitStack, closing
from itertools import cycle

import pytest
from pika.exceptions import ChannelClosedByBroker

from tests.broker.management.client import Api, holds, path
from tests.broker.protocols.mqtt.wire_client import MqttClient
from tests.support import connect

CLIENTS = 7
SORTS = {
    "connections": ["user", "vhost", "node", "protocol", "state", "channels", "messages_unacknowledged", "peer_port"],
    "channels": ["name", "node", "state", "consumer_count", "messages_unacknowledged", "messages_unconfirmed"],
    "consumers": ["queue.name", "consumer_tag", "messages_unacknowledged", "activity_status"],
}


def open_clients(stack, cluster, vhost):
    """The nth has n + 1 unacked messages, and the odd ones have a second channel."""
    for n in range(CLIENTS):
        properties = {"connection_name": f"Packer-{n}"}
        connection = stack.enter_context(connect(cluster[n % 3], virtual_host=vhost, client_properties=properties))
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare(f"q{n}", exclusive=True)
        channel.basic_consume(f"q{n}", lambda *_: None, consumer_tag=f"tag-{CLIENTS - n}")
        for _ in range(n + 1):
            channel.basic_publish("", f"q{n}", b"")
        if n % 2:
            connection.channel()


def list_of(kind, vhost):
    return path("consumers", vhost) if kind == "consumers" else path("vhosts", vhost, kind)


def pages(api, target, size=3):
    count = api.get(f"{target}&page=1&page_size={size}")["page_count"]
    return [item for n in range(count + 1) for item in api.get(f"{target}&page={n + 1}&page_size={size}")["items"]]


def test_pages_make_up_the_whole_list_in_its_order(api, shared_cluster, vhost):
    with ExitStack() as stack:
        open_clients(stack, shared_cluster, vhost)
        for kind, sorts in SORTS.items():
            for sort, reverse in zip(sorts, cycle(("true", "false"))):
                target = f"{list_of(kind, vhost)}?sort={sort}&sort_reverse={reverse}&columns="
                assert pages(api, target + sort) == api.get(target + sort), target
            identity = "consumer_tag" if kind == "consumers" else "name"
            tied = pages(api, f"{list_of(kind, vhost)}?sort=arguments&columns={identity}")
            assert len({each[identity] for each in tied}) == len(tied) == len(api.get(list_of(kind, vhost)))


def test_a_search_counts_what_it_leaves_out(api, shared_cluster, vhost):
    with ExitStack() as stack:
        open_clients(stack, shared_cluster, vhost)
        for kind, text, found, total in [
            ("connections", "pACKER-3", 1, CLIENTS),
            ("channels", "packer-3", 2, CLIENTS + CLIENTS // 2),
            ("consumers", "packer-3", 1, CLIENTS),
            ("consumers", "tag-", CLIENTS, CLIENTS),
            ("consumers", "q5", 1, CLIENTS),
        ]:
            target = f"{list_of(kind, vhost)}?search={text}"
            holds(api.get(f"{target}&page=1"), item_count=found, filtered_count=found, total_count=total)
            assert len(api.get(target)) == found
        assert api.status("GET", list_of("connections", vhost) + "?page=1&name=(&use_regex=true") == 400
        assert api.get(list_of("connections", vhost) + f"?page={10**18}")["items"] == []


def test_devices_are_found_by_protocol_and_client_id(api, shared_cluster, vhost, channel):
    with ExitStack() as stack:
        for n in range(3):
            device = stack.enter_context(closing(MqttClient(shared_cluster[n].listeners["mqtt"].number)))
            device.connect(f"sensor-{n}", user=f"{vhost}:guest")
        for target in list_of("connections", vhost) + "?protocol=MQTT", path("mqtt", vhost, "sessions") + "?":
            listed = pages(api, f"{target}&sort=client_id&sort_reverse=true&columns=client_id", 2)
            assert listed == [{"client_id": f"sensor-{n}"} for n in (2, 1, 0)]
            holds(api.get(f"{target}&search=SENSOR-1&page=1"), item_count=1, total_count=3)


def test_a_queue_lists_only_as_many_consumers_as_asked_whatever_their_tags(api, shared_cluster, vhost):
    with connect(shared_cluster[1], virtual_host=vhost) as connection:
        channel = connection.channel()
        channel.queue_declare("q", exclusive=True)
        for tag in b"\xff", "b", "c":
            channel.basic_consume("q", print, consumer_tag=tag)
        for most, listed in (2, 2), (9, 3):
            assert len(api.get(path("queues", vhost, "q") + f"?max_consumers={most}")["consumer_details"]) == listed
        with pytest.raises(ChannelClosedByBroker):  # Since pika cannot cancel such a tag.
            channel.queue_declare("absent", passive=True)


@pytest.mark.slow
def test_a_cluster_that_is_being_upgraded_pages_on_the_node_that_is_asked(start_cluster):
    cluster = start_cluster(options=["--max-feature-level", "1"])
    with ExitStack() as stack:
        open_clients(stack, cluster, "/")
        listed = pages(Api(cluster[0]), "/api/consumers?search=packer&sort=queue.name&sort_reverse=true")
        assert [each["queue"]["name"] for each in listed] == [f"q{n}" for n in reversed(range(CLIENTS))]
