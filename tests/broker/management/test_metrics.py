from collections import Counter
from itertools import islice

import pytest
from pika.exceptions import NackError
from prometheus_client.parser import text_string_to_metric_families

from tests.broker.management.client import Api, path
from tests.support import connect, wait_until


def scrape(api, target):
    families = text_string_to_metric_families(api.request("GET", target).data.decode())
    return [sample for family in families for sample in family.samples]


def totals(node):
    """By name, and also by name and each label's value."""
    found = Counter()
    for sample in scrape(Api(node, None), "/metrics"):
        for key in (sample.name, *((sample.name, value) for value in sample.labels.values())):
            found[key] += sample.value
    return found


def test_metrics_count_what_happened_and_name_queues_only_after_a_login(shared_cluster, vhost, channel):
    name, node = 'say "hi"\\', shared_cluster[1]
    before = totals(node)
    channel.queue_declare(name, durable=True)
    for key in (name, name, "nowhere"):
        channel.basic_publish("", key, b"")
    channel.basic_get(name)

    samples = scrape(Api(node, None), "/metrics")

    growth = totals(node) - before
    for kind, count in {"received": 3, "routed": 2, "confirmed": 3, "unroutable_dropped": 1, "delivered": 1}.items():
        assert growth[f"rabbitmq_global_messages_{kind}_total"] == count
    assert growth["leveret_raft_flush_seconds_count"] > 0 < growth["leveret_raft_flush_seconds_sum"]
    assert not any({"vhost", "queue"} & sample.labels.keys() for sample in samples)
    labels = {"vhost": vhost, "queue": name}
    own = {sample.name: sample.value for sample in scrape(Api(node), "/metrics/per-object") if sample.labels == labels}
    assert own["rabbitmq_queue_messages_ready"] == own["rabbitmq_queue_messages_unacked"] == 1
    assert own["rabbitmq_queue_messages_published_total"] == 2
    assert "rabbitmq_raft_commit_latency_seconds" in own


def test_sizes_queue_types_and_nacks_are_told_apart(shared_cluster, channel):
    channel.queue_declare("classic", durable=True, arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    channel.queue_declare("quorum", durable=True, arguments={"x-queue-type": "quorum"})
    before = totals(shared_cluster[1])
    channel.basic_publish("", "classic", bytes(100))
    with pytest.raises(NackError):
        channel.basic_publish("", "classic", bytes(101))
    unconfirmed = channel.connection.channel()
    for _ in range(3):
        unconfirmed.basic_publish("", "quorum", bytes(5000))
    channel.basic_get("classic", auto_ack=True)
    for method, _, _ in islice(channel.consume("quorum"), 3):
        channel.basic_ack(method.delivery_tag)
    channel.cancel()

    growth = totals(shared_cluster[1]) - before

    for kind, count in {"received": 5, "received_confirm": 2, "confirmed": 1}.items():
        assert growth[f"rabbitmq_global_messages_{kind}_total"] == count
    assert growth["rabbitmq_global_messages_delivered_total", "rabbit_classic_queue"] == 1
    assert growth["rabbitmq_global_messages_delivered_total", "rabbit_quorum_queue"] == 3
    assert growth["rabbitmq_global_messages_acknowledged_total", "rabbit_quorum_queue"] == 3
    assert [growth["rabbitmq_message_size_bytes_bucket", bound] for bound in ("100", "1000", "10000")] == [1, 2, 5]
    assert growth["rabbitmq_message_size_bytes_sum"] == 15_201


def test_the_nodes_together_count_a_queue_and_its_messages_over_http_once(shared_cluster, api, vhost):
    def of_all_nodes():
        return sum(map(totals, shared_cluster.nodes), Counter())

    before, queue = of_all_nodes(), path("queues", vhost, "orders")
    api.put(queue, {})
    empty = api.get(queue)["memory"]
    api.post(path("exchanges", vhost, "amq.default", "publish"), {"routing_key": "orders", "payload": "tea"})
    assert api.get(queue)["memory"] > empty > 0
    api.post(queue + "/get", {"count": 1, "ackmode": "ack_requeue_false"})
    api.delete(queue)

    growth = of_all_nodes() - before

    assert growth["rabbitmq_queues_created_total"] == 1
    assert growth["rabbitmq_queues_deleted_total"] >= 1  # An earlier test's queue may expire meanwhile.
    assert growth["rabbitmq_global_messages_acknowledged_total", "rabbit_classic_queue"] == 1
    assert growth["rabbitmq_message_size_bytes_sum"] == len("tea")


def test_detailed_metrics_have_names_of_their_own_and_outlast_a_queues_node(start_cluster):
    n0, n1, n2 = start_cluster().nodes
    target = "/metrics/detailed?family=queue_coarse_metrics&family=queue_metrics&family=queue_delivery_metrics"

    def detailed(*nodes):
        found = Counter()
        for sample in (sample for node in nodes for sample in scrape(Api(node), target)):
            found[sample.name, sample.labels.get("queue")] += sample.value
        return found

    with connect(n2) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        for name, kind in ("lonely", "classic"), ("log", "stream"):
            channel.queue_declare(name, durable=True, arguments={"x-queue-type": kind})
            for key in name, name, "nowhere":
                channel.basic_publish("", key, b"")
        channel.basic_ack(channel.basic_get("lonely")[0].delivery_tag)
    found = detailed(n0, n1, n2)
    assert found["rabbitmq_detailed_queue_messages_acked_total", "lonely"] == 1
    assert (
        found["rabbitmq_detailed_queue_messages_ready", "lonely"] == found["leveret_detailed_queue_up", "lonely"] == 1
    )
    assert found["leveret_detailed_queue_oldest_message_age_seconds", "lonely"] > 0
    assert found["leveret_detailed_queue_oldest_message_age_seconds", "log"] == 0
    assert {name for name, _ in found} & totals(n2).keys() == {"rabbitmq_identity_info"}
    assert totals(n2)["rabbitmq_channel_messages_unroutable_dropped_total"] == 2
    assert Api(n0, None).status("GET", target) == 401

    n2.kill()
    wait_until(lambda: totals(n0)["leveret_queues_without_leader"] + totals(n1)["leveret_queues_without_leader"] == 1)
    assert dict(detailed(n0, n1))["leveret_detailed_queue_up", "lonely"] == 0


def test_a_queues_history_comes_as_rabbitmqs_samples(api, vhost, channel):
    channel.queue_declare("work", durable=True)
    for _ in range(3):
        channel.basic_publish("", "work", b"")
    target = path("queues", vhost, "work") + "?lengths_age=60&lengths_incr=5&msg_rates_age=60&msg_rates_incr=5"

    def newest():
        view = api.get(target)
        details = view["messages_details"], view["message_stats"]["publish_details"]
        return [sample["sample"] for each in details for sample in each["samples"][:1]]

    wait_until(lambda: newest() == [3, 3])
