"""The commands that manage things."""

import shlex
import subprocess
import sys
from contextlib import closing

import click
import pytest
import trustme

from leveret.broker.cli.client.command import ClientCommand
from leveret.broker.cli.main import main
from leveret.testing.cluster import Port
from tests.broker.protocols.mqtt.wire_client import MqttClient
from tests.support import connect, wait_until


def client_commands(group=main, words=()):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if isinstance(command, click.Group):
            yield from client_commands(command, (*words, name))
        elif isinstance(command, ClientCommand):
            yield (*words, name), command


def test_every_example_is_valid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "backup.json").touch()
    (tmp_path / "cluster.backup").touch()
    for words, command in client_commands():
        examples = command.epilog.splitlines()[2:]
        assert examples, words
        for example in examples:
            given = shlex.split(example.split("leveret ")[1])
            given = given[: next((at for at, word in enumerate(given) if word in ("|", "<", ">", "&&")), None)]
            command.make_context("leveret", given[len([word for word in words if word in given]) :]).close()


def test_client_commands_import_nothing_of_the_server():
    nouns = sorted({words[0] for words, _ in client_commands()})
    code = f"from leveret.broker.cli.main import main; [main.get_command(None, noun) for noun in {nouns}]"
    code += "; import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "leveret.broker.cli.client.status" in modules
    heavy = ("leveret.broker.", "leveret.raft", "aiohttp", "grpc", "asyncio", "rich", "lmdb")
    light = ("leveret.broker.cli", "leveret.broker.backup", "leveret.broker.sizes")
    loaded = {name for name in modules if name.startswith(heavy) and not name.startswith(light)}
    assert loaded == {"leveret.raft", "leveret.raft.storage", "leveret.raft.storage.files"}  # For flushing a file.


@pytest.mark.parametrize(
    "noun", ["queues", "exchanges", "bindings", "connections", "users", "vhosts", "policies", "nodes"]
)
def test_a_bare_noun_lists(leveret, noun):
    assert len(leveret(noun).stdout.splitlines()) == 1 + len(leveret.json(noun))


def test_mistakes_have_their_exit_codes(leveret):
    leveret("queues", "show", "absent", code=4)
    leveret("queues", "show", "", code=2)
    leveret("queues", "declare", "q", "--type", "stream", code=1)
    leveret("queues", "declare", "q", "--arg", "nonsense", code=2)
    leveret("queues", "--password", "wrong", code=5)
    leveret("queues", "--user", "somebody", code=2)
    assert "%2F" in leveret("queues", "--url", "http://a:se@127.0.0.1:1/cret@127.0.0.1", code=2).stderr
    assert "secret" not in leveret("queues", "--url", "amqp://a:secret@127.0.0.1/", code=2).stderr
    port = Port()
    assert "secret" not in leveret("status", "--url", f"http://a:secret@{port}", code=3).stderr
    port.release()


def test_nothing_is_destroyed_without_consent(leveret, name):
    leveret("publish", "q", "a", "b")
    first = leveret.json("queues", "browse", "q")[0]["id"]
    for words in ("queues purge q", "queues delete q", f"queues remove-message q {first}", f"vhosts delete {name}"):
        assert "--yes" in leveret(*words.split(), input="y\n", code=2).stderr
    leveret("queues", "delete", "q", "--if-empty", code=1)
    leveret("queues", "remove-message", "q", first, "-y")
    assert leveret.bodies("q") == ["b"]
    leveret("queues", "purge", "q", "-y")
    assert leveret.bodies("q") == []
    leveret("queues", "delete", "q", "-y")
    assert leveret.json("queues") == []


@pytest.mark.parametrize("queue", ["..", "a/b?c#d%2F é"])
def test_any_name_reaches_its_queue(leveret, queue):
    leveret("queues", "declare", queue)
    assert leveret.json("queues", "show", queue)["name"] == queue


def test_dead_letters_are_redriven_and_moved(leveret):
    dying = "x-message-ttl=0", "x-dead-letter-exchange=", "x-dead-letter-routing-key=q"
    leveret("queues", "declare", "work", *(f"--arg={each}" for each in dying))
    leveret("publish", "work", "tea", "jam")
    wait_until(lambda: len(leveret.bodies("q")) == 2)
    leveret("queues", "change", "work", "--arg", "x-message-ttl=null")
    wait_until(lambda: leveret("queues", "redrive", "q", "--contains", "jam") and leveret.bodies("work") == ["jam"])
    leveret("queues", "move", "q", "work", "--contains", "", code=2)
    assert leveret.json("queues", "move", "q", "work")["moved"] == 1
    assert leveret.bodies("work") == ["jam", "tea"]
    assert "state\tdone" in leveret("queues", "show-move", "q").stdout


def test_routing_and_policies_survive_export_and_import(leveret, tmp_path):
    leveret("exchanges", "declare", "events", "--type", "topic")
    leveret("bindings", "add", "events", "q", "order.#")
    leveret("policies", "set", "cap", "^q$", "max-length=5")
    leveret("policies", "set", "most", ".", "max-length=9", "--operator")
    assert "max-length\t5 (from policy)" in leveret("queues", "show", "q").stdout
    file = tmp_path / "definitions.json"
    leveret("definitions", "export", str(file), "--only-vhost")
    assert file.stat().st_mode & 0o077 == 0

    leveret("bindings", "delete", "events", "q", "other", code=4)
    leveret("bindings", "delete", "events", "q", "order.#")
    assert leveret.json("exchanges", "route", "events", "order.paid")["queues"] == []
    leveret("exchanges", "delete", "events", "-y")
    leveret("policies", "delete", "cap")
    leveret("definitions", "import", str(file), "--only-vhost")
    assert leveret.json("exchanges", "route", "events", "order.paid")["queues"] == ["q"]
    assert [each["definition"] for each in leveret.json("policies")] == [{"max-length": 5}]


def test_a_user_s_life(leveret, name):
    leveret("users", "add", name, code=2)
    leveret("users", "add", name, "--tag", "management", input="sésame\n")
    leveret("users", "add", name, input="again\n", code=1)
    login = {"LEVERET_USER": name, "LEVERET_PASSWORD": "sésame"}
    leveret("users", "grant", name, "--read", "^q$")
    leveret("consume", "q", env=login)
    leveret("publish", "q", "x", env=login, code=5)
    leveret("users", "grant", name, "--topic", "amq.topic", "--write", "^a")
    assert [each["write"] for each in leveret.json("users", "permissions", name)] == ["", "^a"]
    leveret("users", "revoke", name)
    leveret("consume", "q", env=login, code=4)
    leveret("users", "set-limits", name, "max-connections=3")
    leveret("users", "set-tags", name, "monitoring")
    leveret("users", "set-password", name, input="new\n")
    assert {"name": name, "tags": ["monitoring"], "limits": {"max-connections": 3}} in leveret.json("users")
    leveret("nodes", env=login, code=5)
    leveret("nodes", env=login | {"LEVERET_PASSWORD": "new"})
    leveret("users", "delete", name, "-y")
    leveret("vhosts", "set-limits", name, "max-queues=1")
    assert f"{name}\tmax-queues=1" in leveret("vhosts", "limits").stdout


def test_a_device_is_listed_by_its_client_id(leveret, shared_cluster, name):
    with closing(MqttClient(shared_cluster[0].listeners["mqtt"].number)) as device:
        device.connect("lamp-1", user=f"{name}:guest")
        assert leveret("connections").stdout.endswith("\tlamp-1\tMQTT 5-0\n")


def test_a_connection_is_closed(leveret, shared_cluster, name):
    connection = connect(shared_cluster[0], virtual_host=name)
    [view] = leveret.json("connections")
    assert "user\tguest" in leveret("connections", "show", view["name"]).stdout
    leveret("connections", "close", view["name"], "--reason", "Adiós")
    with pytest.raises(Exception, match="Adiós"):
        connection.sleep(30)


def test_a_cluster_is_maintained(start_cluster, leveret_at):
    cluster = start_cluster()
    leveret = leveret_at(cluster[0])
    leveret("queues", "declare", "q")
    leveret("publish", "q", "kept")
    assert "is healthy" in leveret("status").stdout
    assert sorted(leveret.json("queues", "remove-replica", "q", "n1")["members"]) == ["n0", "n2"]
    assert "n1" in leveret.json("queues", "add-replica", "q", "n1")["members"]
    assert leveret.json("nodes", "drain", "n0")["leaders"] == 0
    leveret("nodes", "resume", "n0")
    assert [node["state"] for node in leveret.json("queues", "rebalance")] == ["in_service"] * 3

    cluster[2].stop()
    assert "n2 is down" in leveret("status", code=6).stdout
    wait_until(lambda: leveret.json("status", code=6)["queues_at_risk"])
    cluster[2].start()
    wait_until(lambda: all(node["running"] for node in leveret.json("nodes")))
    leveret("nodes", "remove", "n0", "-y", code=2)
    leveret("nodes", "remove", "n2", "-y")
    assert [node["name"] for node in leveret.json("nodes")] == ["n0", "n1"]
    assert leveret("consume", "q").stdout == "kept\n"


def test_tls_is_verified_both_ways(start_cluster, leveret_at, tmp_path):
    authority, port = trustme.CA(), Port()
    ca, own, client = (str(tmp_path / name) for name in ("ca.pem", "node.pem", "client.pem"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    authority.issue_cert("operator.example").private_key_and_cert_chain_pem.write_to_path(client)
    cluster = start_cluster(1, options=[f"--https={port}", f"--tls-cert={own}", f"--tls-client-ca={ca}"])
    leveret, secure = leveret_at(cluster[0]), {"LEVERET_URL": f"https://{port}"}
    wait_until(lambda: "is ready" in cluster[0].log)
    leveret("status", "--ca-file", ca, "--cert-file", client, env=secure)
    assert "verify failed" in leveret("status", "--cert-file", client, env=secure, code=3).stderr
    leveret("status", "--ca-file", ca, env=secure, code=3)
    leveret("status", "--ca-file", ca, code=2)
    port.release()


def test_commands_say_what_they_destroy(leveret, shared_cluster, name):
    leveret("publish", "q", "a", "b", "c")
    assert "Removes 3 messages" in leveret("queues", "purge", "q", code=2).stderr
    assert "q: 1 of 3 messages" in leveret("policies", "set", "cap", "q", "max-length=2").stderr
    channel = connect(shared_cluster[0], virtual_host=name).channel()
    wait_until(lambda: leveret.bodies("q") == ["b", "c"])
    for _ in range(2):
        channel.basic_get("q")
    assert "2 unacknowledged" in leveret("queues", "delete", "q", "--if-empty", code=1).stderr
    channel.queue_declare("replies", exclusive=True)
    [connection] = leveret.json("connections")
    assert f"replies in vhost {name}" in leveret("connections", "close", connection["name"]).stderr
