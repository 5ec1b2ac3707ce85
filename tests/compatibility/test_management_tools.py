"""RabbitMQ's own `rabbitmqadmin` (Debian's rabbitmq-server has it) and Prometheus's `promtool`, from the PATH."""

import json
import subprocess

import pytest

from tests.broker.management.client import Api


def test_rabbitmqadmin_declares_lists_publishes_gets_exports_and_imports(start_cluster, tmp_path):
    cluster = start_cluster()

    def admin(line, *more, node=0):
        command = ["rabbitmqadmin", "-H", "127.0.0.1", "-P", str(cluster[node].http.number), *line.split(), *more]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    admin("declare vhost name=shop")
    admin("declare user name=till password=pw tags=management")
    admin("declare permission vhost=shop user=till configure=.* write=.* read=.*")
    admin("-V shop declare exchange name=orders type=topic durable=true")
    admin("-V shop declare queue name=new durable=true queue_type=quorum")
    admin("-V shop declare binding source=orders destination=new routing_key=order.#")
    admin("-V shop declare policy name=cap pattern=^new", 'definition={"max-length":10}')
    admin("-V shop declare operator_policy name=ttl pattern=^new", 'definition={"message-ttl":600000}')
    admin("declare vhost_limit vhost=shop name=max-queues value=10")
    assert "published" in admin("-V shop -u till -p pw publish exchange=orders routing_key=order.1 payload=tea", node=1)
    assert "NOT routed" in admin("-V shop publish exchange=orders routing_key=other payload=x")
    assert "tea" in admin("-V shop get queue=new", node=2)
    assert admin("-f tsv list queues vhost name messages").split() == ["vhost", "name", "messages", "shop", "new", "1"]
    for kind, name in {
        "vhosts": "shop",
        "users": "till",
        "permissions": "till",
        "exchanges": "orders",
        "bindings": "order.#",
        "policies": "cap",
        "operator_policies": "ttl",
        "vhost_limits": "max-queues",
        "nodes": "n2",
        **dict.fromkeys(["connections", "channels", "consumers", "parameters"], "No items"),
    }.items():
        assert name in admin(f"list {kind}")
    assert "leveret" in admin("show overview")

    first, second = tmp_path / "first.json", tmp_path / "second.json"
    admin("export", str(first))
    admin("-V shop purge queue name=new")
    admin("-V shop delete binding source=orders destination=new destination_type=queue properties_key=order.%23")
    admin("-V shop delete queue name=new")
    admin("delete vhost name=shop")
    admin("import", str(first), node=1)
    admin("export", str(second), node=2)
    assert json.loads(first.read_text()) == json.loads(second.read_text())


@pytest.mark.parametrize("target", ["/metrics", "/metrics/per-object"])
def test_promtool_accepts_the_metrics(shared_cluster, name, target):
    api = Api(shared_cluster[0])
    api.put(f"/api/queues/%2F/{name}%22%5C%F0%9F%90%87")
    metrics = api.request("GET", target).data
    result = subprocess.run(["promtool", "check", "metrics"], input=metrics, capture_output=True, check=False)
    # It dislikes one of RabbitMQ's names, which alerts rely on.
    complaints = [
        line for line in result.stderr.splitlines() if b"rabbitmq_unreachable_cluster_peers_count" not in line
    ]
    assert (complaints, result.returncode in (0, 3)) == ([], True)
