"""Both versions of RabbitMQ's `rabbitmqadmin`, and Prometheus's `promtool`. The environment may name their commands."""

import json
import os
import re
import shlex
import subprocess
from functools import partial
from pathlib import Path

import pytest

from tests.broker.management.client import Api
from tests.support import CLASSIC, connect, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
ADMIN_1, ADMIN_2, PROMTOOL = (
    shlex.split(os.environ.get(variable, default))
    for variable, default in (
        ("RABBITMQADMIN_1", "rabbitmqadmin"),
        ("RABBITMQADMIN_2", "rabbitmqadmin-ng"),
        ("PROMTOOL", "promtool"),
    )
)


def run_admin(program, cluster, line, *more, node=0, succeeds=True):
    command = [*program, "-H", "127.0.0.1", "-P", str(cluster[node].http.number), *line.split(), *more]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode == 0) == succeeds, (line, result.stdout + result.stderr)
    return result.stdout + result.stderr


def test_rabbitmqadmin_2_lists_and_changes_everything_also_with_a_node_down(start_cluster, tmp_path):
    cluster = start_cluster()
    admin = partial(run_admin, ADMIN_2, cluster)
    admin("declare vhost --name shop")
    admin("declare user --name till --password pw --tags management")
    admin("-V shop declare permissions --user till --configure .* --write .* --read .*")
    admin("declare exchange --name orders --type topic")
    admin("declare queue --name new --type quorum")
    admin("declare stream --name log --expiration 1D")
    admin("declare binding --source orders --destination-type queue --destination new --routing-key order.#")
    admin('declare policy --name cap --pattern ^new --apply-to queues --definition {"max-length":10}')
    admin('declare operator_policy --name ttl --pattern ^new --apply-to queues --definition {"message-ttl":600000}')
    admin("declare vhost_limit --name max-queues --value 10")
    admin("declare user_limit --user till --name max-channels --value 10")
    assert "routed" in admin("publish message --routing-key new --payload tea")
    assert "tea" in admin("get messages --queue new")
    with connect(cluster[2]) as far:
        far.channel().queue_declare("lonely", durable=True, arguments=CLASSIC)
    with connect(cluster[1]) as connection:
        connection.channel().basic_consume("new", print, consumer_tag="worker")
        for kind, name in {
            "nodes": "n2",
            "users": "till",
            "vhosts": "shop",
            "permissions": "till",
            "connections": "guest",
            "channels": "127.0.0.1",
            "queues": "lonely",
            "exchanges": "orders",
            "bindings": "order.#",
            "consumers": "worker",
            "policies": "cap",
            "operator_policies": "ttl",
            "vhost_limits": "max-queues",
            "user_limits": "max-channels",
            "feature_flags": "stream_queue",
            "deprecated_features": "",
        }.items():
            assert name in admin(f"list {kind}")
    for line in "show overview", "show churn", "plugins list_all", "shovels list_all", "federation list_all_links":
        admin(line)
    for unit in "bytes", "percent":
        assert "Stream coordinator" in admin(f"show memory_breakdown_in_{unit} --node n1")
    for check in "local_alarms", "cluster_wide_alarms", f"port_listener --port {cluster[0].amqp.number}":
        admin(f"health_check {check}")
    assert "No active listener" in admin("health_check port_listener --port 1", succeeds=False)
    assert "No active listener" in admin("health_check protocol_listener --protocol mqtt", succeeds=False)
    admin(f"definitions export --file {tmp_path / 'all.json'}")
    admin(f"definitions import --file {tmp_path / 'all.json'}")
    admin("delete binding --source orders --destination-type queue --destination new --routing-key order.#")
    assert "order.#" not in admin("list bindings")

    cluster[2].kill()
    wait_until(lambda: Api(cluster[0]).get("/api/queues/%2F/lonely")["state"] == "down")
    assert "lonely" in admin("list queues")


def test_rabbitmqadmin_1_declares_lists_publishes_gets_exports_and_imports(start_cluster, tmp_path):
    cluster = start_cluster()
    admin = partial(run_admin, ADMIN_1, cluster)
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
    with connect(cluster[1]) as connection:
        channel = connection.channel()
        channel.basic_consume(channel.queue_declare("", exclusive=True).method.queue, print, consumer_tag="worker")
        for kind in "connections", "channels", "consumers", "queues", "exchanges", "bindings", "nodes", "vhosts":
            assert "No items" not in admin(f"list {kind}")

    first, second = tmp_path / "first.json", tmp_path / "second.json"
    admin("export", str(first))
    admin("-V shop purge queue name=new")
    admin("-V shop delete binding source=orders destination=new destination_type=queue properties_key=order.%23")
    admin("-V shop delete queue name=new")
    admin("delete vhost name=shop")
    admin("import", str(first), node=1)
    admin("export", str(second), node=2)
    assert json.loads(first.read_text()) == json.loads(second.read_text())


@pytest.mark.parametrize("target", ["/metrics", "/metrics/per-object", "/metrics/detailed?family=ra_metrics"])
def test_promtool_accepts_the_metrics(shared_cluster, name, target):
    api = Api(shared_cluster[0])
    api.put(f"/api/queues/%2F/{name}%22%5C%F0%9F%90%87")
    metrics = api.request("GET", target).data
    result = subprocess.run([*PROMTOOL, "check", "metrics"], input=metrics, capture_output=True, check=False)
    # It dislikes one of RabbitMQ's names, which alerts rely on.
    complaints = [
        line for line in result.stderr.splitlines() if b"rabbitmq_unreachable_cluster_peers_count" not in line
    ]
    assert (complaints, result.returncode in (0, 3)) == ([], True)


def test_the_alert_rules_fire_when_they_should():
    tests = Path(__file__).with_name("alerts.test.yml")
    for arguments in ("check", "rules", DEPLOY / "alerts.yml"), ("test", "rules", tests):
        result = subprocess.run([*PROMTOOL, *arguments], capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr


def test_the_alerts_and_the_dashboard_ask_only_for_metrics_that_exist(shared_cluster, name, tmp_path):
    api = Api(shared_cluster[0])
    api.put(f"/api/queues/%2F/{name}")
    families = "queue_coarse_metrics", "queue_metrics", "queue_delivery_metrics", "queue_exchange_metrics"
    targets = "/metrics", "/metrics/detailed?" + "&".join(f"family={family}" for family in families)
    served = set(
        re.findall(r"^(?:# TYPE )?(\w+)", "".join(api.request("GET", each).data.decode() for each in targets), re.M)
    )
    panels = json.loads((DEPLOY / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    text = " ".join([*queries, (DEPLOY / "alerts.yml").read_text()])
    assert set(re.findall(r"\b(?:rabbitmq|leveret|process)_\w+", text)) - served == set()

    rules = [{"record": "panel", "expr": query.replace("$__rate_interval", "1m")} for query in queries]
    (tmp_path / "panels.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    subprocess.run([*PROMTOOL, "check", "rules", "--lint=none", tmp_path / "panels.yml"], check=True)
