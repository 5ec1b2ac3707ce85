from prometheus_client.parser import text_string_to_metric_families

from tests.management.client import Api


def scrape(api, target):
    families = text_string_to_metric_families(api.request("GET", target).data.decode())
    return [sample for family in families for sample in family.samples]


def test_metrics_count_what_happened_and_name_queues_only_after_a_login(shared_cluster, vhost, channel):
    name, node = 'say "hi"\\', shared_cluster[1]
    before = {sample.name: sample.value for sample in scrape(Api(node, None), "/metrics")}
    channel.queue_declare(name, durable=True)
    for key in (name, name, "nowhere"):
        channel.basic_publish("", key, b"")
    channel.basic_get(name)

    samples = scrape(Api(node, None), "/metrics")

    growth = {sample.name: sample.value - before[sample.name] for sample in samples}
    for kind, count in {"received": 3, "routed": 2, "confirmed": 3, "unroutable_dropped": 1, "delivered": 1}.items():
        assert growth[f"rabbitmq_global_messages_{kind}_total"] == count
    assert growth["leveret_raft_flush_seconds_count"] > 0 < growth["leveret_raft_flush_seconds_sum"]
    assert not any({"vhost", "queue"} & sample.labels.keys() for sample in samples)
    labels = {"vhost": vhost, "queue": name}
    own = {sample.name: sample.value for sample in scrape(Api(node), "/metrics/per-object") if sample.labels == labels}
    assert own["rabbitmq_queue_messages_ready"] == own["rabbitmq_queue_messages_unacked"] == 1
    assert own["rabbitmq_queue_messages_published_total"] == 2
