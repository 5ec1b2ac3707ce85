"""One node that was configured as RabbitMQ is, and the commands of the image. The wording is that of RabbitMQ 4.3."""

import json
import shlex
import socket
import ssl

import pika
import pytest
import requests
import trustme
from pika.exceptions import AMQPConnectionError

from leveret.broker.cli.rabbitmq.main import main
from leveret.testing.cluster import Cluster, Port
from tests.conftest import checked
from tests.support import wait_until

AUTHORITY = trustme.CA()
LOGIN = pika.PlainCredentials("app", "secret")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    root = tmp_path_factory.mktemp("rabbitmq")
    variables = {
        "LEVERET_RABBITMQ_CONFIG": str(root),
        "LEVERET_CONTROL_FILE": str(root / "control"),
        "RABBITMQ_NODENAME": "rabbit@here",
        "RABBITMQ_DEFAULT_USER": "app",
        "RABBITMQ_DEFAULT_PASS": "secret",
        "RABBITMQ_DEFAULT_VHOST": "main",
    }
    cluster = Cluster(root, 1, variables)
    node = cluster[0]
    node.metrics, node.mqtt, node.amqps = Port(), Port(), Port()
    AUTHORITY.cert_pem.write_to_path(root / "ca.pem")
    AUTHORITY.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(root / "node.pem")
    (root / "rabbitmq.conf").write_text(f"""
        heartbeat = 17
        prometheus.tcp.listener = {node.metrics}
        mqtt.listeners.tcp.default = {node.mqtt}
        listeners.ssl.default = {node.amqps}
        ssl_options.certfile = node.pem
        ssl_options.cacertfile = ca.pem
        ssl_options.verify = verify_peer
        ssl_options.versions.1 = tlsv1.3
    """)
    with checked(cluster), pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        assert main("rabbitmqctl", ["await_startup", "--timeout", "30"]) == 0
        yield node


@pytest.fixture
def ctl(node, capsys):
    def ctl(line, code=0):
        actual, output = main("rabbitmqctl", shlex.split(line)), capsys.readouterr()
        assert actual == code, output
        return (output.err if code else output.out).splitlines()

    return ctl


def connect(port, credentials=LOGIN, **more):
    return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port.number, "main", credentials, **more))


def test_health_checks_pass_and_fail_with_rabbitmqs_codes(node, ctl, monkeypatch):
    assert ctl("-q ping") == ["Ping succeeded"]
    assert ctl("check_running -n rabbit@localhost")[1] == "RabbitMQ on node rabbit@here is fully booted and running"
    for check in ("port_connectivity", "local_alarms", "alarms", "virtual_hosts", "certificate_expiration"):
        ctl(f"check_{check}")
    ctl(f"check_port_listener {node.amqp.number}")
    ctl("check_port_listener 1", 69)
    ctl("check_protocol_listener stomp", 69)
    ctl("await_online_nodes 2 --timeout 0.1", 75)
    ctl("-n rabbit@elsewhere ping", 69)
    assert f"OS PID: {node.process.pid}" in ctl("status")
    assert json.loads(*ctl("cluster_status --formatter json"))["running_nodes"] == ["rabbit@here"]
    assert "Running Nodes" in ctl("cluster_status")
    assert "`leveret nodes remove`" in ctl("forget_cluster_node rabbit@old", 64)[1]
    assert "add_user NAME [PASSWORD]" in ctl("add_user", 64)[1]
    ctl("list_users --if-empty", 64)
    monkeypatch.setenv("LEVERET_CONTROL_FILE", str(node.data_dir / "absent"))
    assert "not running" in ctl("ping", 69)[1]


def test_an_init_script_makes_users_vhosts_and_policies(ctl, tmp_path):
    assert ctl("add_user ann first")[0] == 'Adding user "ann" ...'
    assert ctl("add_user ann other", 70) == ["Error:", 'User "ann" already exists']
    ctl("change_password ann -- -second")
    ctl("set_user_tags ann administrator monitoring")
    ctl("set_user_tags bob administrator", 67)
    assert ctl("-q authenticate_user ann -- -second") == ["Success"]
    ctl("authenticate_user ann first", 65)
    assert ctl("list_users") == [
        "Listing users ...",
        "user\ttags",
        "ann\t[administrator, monitoring]",
        "app\t[administrator]",
    ]
    ctl("add_vhost shop --description 'the shop' --tags a,b")
    assert "shop\tthe shop\t[a, b]" in ctl("list_vhosts name description tags")
    ctl("set_permissions -p shop ann '.*' ^a ''")
    ctl("set_permissions -p absent ann '.*' '.*' '.*'", 69)
    assert ctl("-s list_permissions -p shop") == ["ann\t.*\t^a\t"]
    ctl("set_topic_permissions -p shop ann amq.topic ^a ^b")
    assert ctl("-q list_user_topic_permissions ann") == ["shop\tamq.topic\t^a\t^b"]
    ctl("""set_policy -p shop ttl ^o '{"message-ttl":600000}' --priority 2 --apply-to queues""")
    ctl("set_policy bad '' {", 69)
    ctl("""set_vhost_limits -p shop '{"max-queues":10}'""")
    ctl("""set_vhost_limits -p shop '{"max-connections":5}'""")
    assert ctl("-q list_vhost_limits -p shop") == ['{"max-connections":5}']
    ctl("""set_parameter -p shop federation-upstream-set none '[]'""")
    assert ctl("-s list_parameters -p shop") == ["federation-upstream-set\tnone\t[]"]

    ctl(f"export_definitions {tmp_path}/all.json")
    ctl("delete_vhost shop")
    ctl("delete_vhost shop", 65)
    ctl(f"import_definitions {tmp_path}/all.json")
    assert ctl("-s list_policies -p shop") == ['shop\tttl\t^o\tqueues\t{"message-ttl":600000}\t2']
    ctl("clear_policy -p shop ttl")
    ctl("clear_policy -p shop ttl", 69)
    for _ in range(2):
        ctl("clear_permissions -p shop ann")
    assert ctl("-q list_user_permissions ann") == []
    for _ in range(2):
        ctl("delete_user ann")


def test_queues_and_clients_are_listed_purged_and_closed(node, ctl):
    channel = connect(node.amqp).channel()
    channel.confirm_delivery()
    channel.queue_declare("orders", durable=True, arguments={"x-max-length": 50})
    channel.queue_declare("two\twords", durable=True)
    channel.basic_consume("two\twords", print, consumer_tag="tag")
    for _ in range(3):
        channel.basic_publish("", "orders", b"order")
    wait_until(lambda: ctl("-q list_queues -p main") == ["name\tmessages", "orders\t3", "two\\twords\t0"])
    assert ctl("-s list_queues -p main name,durable arguments")[0].startswith('orders\ttrue\t[{"x-max-length",50}')
    assert json.loads("".join(ctl("list_queues -p main --formatter json")))[0] == {"name": "orders", "messages": 3}
    assert ctl("list_queues -p main --formatter csv")[:2] == ['"name","messages"', '"orders","3"']
    ctl("list_queues nonsense", 64)
    assert "\texchange\torders\tqueue\torders\t[]" in ctl("list_bindings -p main")
    assert "amq.topic\ttopic" in ctl("list_exchanges")
    assert ctl("-s list_connections user timeout") == ["app\t17"]
    assert ctl("-s list_channels consumer_count") == ["1"]
    assert ctl("-s list_consumers -p main consumer_tag active") == ["tag\ttrue"]
    ctl("delete_queue -p main orders --if-empty", 69)
    ctl("purge_queue -p main orders")
    ctl("purge_queue orders", 65)
    ctl("delete_queue -p main orders --if-empty")
    ctl("delete_queue -p main orders", 64)
    assert ctl("-q close_all_connections -p main why") == ["Closed 1 connections"]


def test_a_plugin_listens_as_soon_as_it_is_enabled(node, ctl):
    ctl("is_enabled rabbitmq_mqtt", 69)
    assert "does not have rabbitmq_sharding" in ctl("enable rabbitmq_mqtt rabbitmq_sharding", 69)[1]
    assert ctl("enable rabbitmq_mqtt")[-1] == "started 1 plugins."
    socket.create_connection(("127.0.0.1", node.mqtt.number)).close()
    ctl("check_protocol_listener mqtt")
    assert ctl("-q list -E -m") == ["rabbitmq_management", "rabbitmq_mqtt", "rabbitmq_prometheus"]
    assert "restart" in ctl("disable rabbitmq_mqtt")[-1]


def test_the_metrics_port_and_the_control_port_give_nothing_else_away(node):
    assert "rabbitmq_" in requests.get(f"http://{node.metrics}/metrics/per-object").text
    for target in ("/", "/api/overview"):
        assert requests.get(f"http://{node.metrics}{target}", auth=("app", "secret")).status_code == 404
    file = node.data_dir.parent / "control"
    control = json.loads(file.read_text())
    assert file.stat().st_mode & 0o777 == 0o600
    assert requests.get(control["url"] + "/api/users", auth=("app", "secret")).status_code == 401
    token = {"Authorization": f"Bearer {control['token']}"}
    assert requests.get(node.http_url + "/api/users", headers=token).status_code == 401


def test_tls_is_as_strict_as_the_file_says(node):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    AUTHORITY.configure_trust(context)
    AUTHORITY.issue_cert("client.example", common_name="app").configure_cert(context)
    options = pika.SSLOptions(context, "127.0.0.1")
    connect(node.amqps, ssl_options=options).close()
    with pytest.raises(AMQPConnectionError, match="EXTERNAL"):
        connect(node.amqps, pika.credentials.ExternalCredentials(), ssl_options=options)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises((AMQPConnectionError, OSError)):
        connect(node.amqps, ssl_options=options)
