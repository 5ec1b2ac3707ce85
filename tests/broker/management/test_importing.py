"""Definitions from RabbitMQ, back into Leveret, and on to RabbitMQ."""

import json

import pytest

from leveret.testing.cluster import Cluster
from tests.broker.cli.conftest import Leveret
from tests.broker.management.client import Api, holds, path, rabbitmq_hash
from tests.conftest import checked
from tests.support import CLASSIC, QUORUM, connect

EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


@pytest.fixture
def root(lone_node):
    return Api(lone_node)


@pytest.fixture
def own(root, name):
    """A vhost of the test's own."""
    root.put(path("vhosts", name))
    yield name
    root.delete(path("vhosts", name))


def rabbitmq_4_export(vhost):
    queue = {"name": "plain", "vhost": vhost, "type": "classic", "durable": True, "auto_delete": False}
    return {
        "product_name": "RabbitMQ",
        "vhosts": [{"name": vhost, "limits": {}, "metadata": {"tags": [], "default_queue_type": "classic"}}],
        "permissions": [{"user": "guest", "vhost": vhost, **EVERYTHING}],
        "queues": [queue | {"arguments": CLASSIC}],
    }


def test_rabbitmqs_classic_queues_are_replicated_and_so_are_later_ones(shared_cluster, api, vhost):
    api.post("/api/definitions", rabbitmq_4_export(vhost))
    with connect(shared_cluster[1], virtual_host=vhost) as connection:
        channel = connection.channel()
        for queue, arguments in (("plain", None), ("plain", CLASSIC), ("later", None), ("asked", CLASSIC)):
            channel.queue_declare(queue, durable=True, arguments=arguments)
    replicas = {queue["name"]: len(queue["members"]) for queue in api.get(path("queues", vhost))}
    assert replicas == {"plain": 3, "later": 3, "asked": 1}


def test_an_option_keeps_classic_queues_at_one_replica(api, vhost):
    api.post("/api/definitions?unreplicated=true", rabbitmq_4_export(vhost))
    assert api.get(path("queues", vhost, "plain"))["target_replicas"] == 1


@pytest.mark.parametrize("later_default", ["classic", "quorum", "stream"])
def test_an_export_restores_types_replicas_and_policies_whatever_the_vhosts_default(
    shared_cluster, api, vhost, later_default
):
    declared = {"plain": {"x-message-ttl": 5}, "asked": CLASSIC, "two": {}, "turned": {"x-max-length": 1}}
    api.put(
        path("policies", vhost, "mirror"), {"pattern": "turned", "definition": {"ha-mode": "all", "expires": 10**9}}
    )
    api.post(
        "/api/definitions",
        rabbitmq_4_export(vhost) | {"queues": [{"vhost": vhost, "name": "theirs", "arguments": CLASSIC}]},
    )
    for queue, arguments in declared.items():
        api.put(path("queues", vhost, queue), {"arguments": arguments})
    leveret = Leveret(shared_cluster[0], vhost)
    leveret("queues", "change", "two", "--replicas", "2")
    leveret("queues", "change", "turned", "--type", "quorum")
    api.put(path("vhosts", vhost), {"default_queue_type": "quorum"})
    api.put(path("queues", vhost, "by-default"))
    api.put(path("vhosts", vhost), {"default_queue_type": later_default})

    def facts():
        columns = "?columns=type,arguments,policy,target_replicas,settings"
        return {queue: api.get(path("queues", vhost, queue) + columns) for queue in (*declared, "theirs", "by-default")}

    before, exported = facts(), api.get(path("definitions", vhost))
    assert [each["target_replicas"] for each in before.values()] == [3, 1, 2, 3, 3, 3]
    api.delete(path("vhosts", vhost))
    api.put(path("vhosts", vhost), {"default_queue_type": later_default})
    api.post(path("definitions", vhost), exported)
    assert facts() == before
    assert api.get(path("definitions", vhost)) == exported
    for queue, arguments in (declared | {"by-default": {}}).items():
        assert api.status("PUT", path("queues", vhost, queue), {"arguments": arguments}) == 204


def test_an_export_of_the_first_release_keeps_its_types_too(api, vhost):
    api.put(path("vhosts", vhost), {"default_queue_type": "stream"})
    queues = [{"name": "plain", "type": "classic"}, {"name": "asked", "type": "classic", "arguments": CLASSIC}]
    api.post(path("definitions", vhost), {"product_name": "Leveret", "queues": queues})
    holds(api.get(path("queues", vhost, "plain")), type="classic", target_replicas=3)
    holds(api.get(path("queues", vhost, "asked")), type="classic", target_replicas=1)


def test_an_import_says_what_it_does_to_users_and_has_a_dry_run(lone_node, root, name):
    old, new = name + "-old", name + "-new"
    root.put(path("users", old), {"password": "before", "tags": "management"})
    users = [{"name": each, "password_hash": rabbitmq_hash("after"), "tags": "monitoring"} for each in (old, new)]
    before, leveret, file = root.get("/api/definitions"), Leveret(lone_node), json.dumps({"users": users})

    report = root.post("/api/definitions?dry_run", file.encode())
    holds(report, users_added=[new], passwords_replaced=[old], tags_changed=[old], changes={"users": 2})
    assert (
        f"Would replace the passwords of {old}" in leveret("definitions", "import", "-", "--dry-run", input=file).output
    )
    assert root.status("POST", "/api/definitions?dryrun=true", file.encode()) == 400
    assert root.get("/api/definitions") == before

    said = leveret("definitions", "import", "-", input=file).output
    assert f"Added the users {new}" in said and f"Replaced the passwords of {old}" in said
    assert root.status("POST", "/api/definitions", file.encode()) == 204


@pytest.mark.parametrize(
    "limits", [[["max-queues", 7]], [{"max-queues": 7}], [{"vhost": "v", "value": {"max-queues": 7}}]]
)
def test_the_other_spellings_that_rabbitmq_takes_are_taken(lone_node, root, own, limits):
    root.post("/api/definitions", {})
    user = {"name": own, "tags": "management", "password_hash": rabbitmq_hash("pw"), "hashing_algorithm": "SHA256"}
    policy = {"vhost": own, "name": "p", "pattern": r".*(?<!\.dlq)$", "definition": {"max-length": 1}}
    queue = {"vhost": own, "name": "q", "type": "rabbit_quorum_queue"}
    vhost = {"name": own, "limits": limits}
    root.post("/api/definitions", {"users": [user], "vhosts": [vhost], "policies": [policy], "queues": [queue]})
    assert root.get(path("vhost-limits", own))[0]["value"] == {"max-queues": 7}
    assert Api(lone_node, own, "pw").get("/api/whoami")
    holds(root.get(path("queues", own, "q")), type="quorum", policy="p")


def test_what_a_client_is_refused_is_imported_and_named(root, own):
    queue = {"arguments": {"x-delivery-limit": "5"}}
    assert root.status("PUT", path("queues", own, "q"), queue) == 400
    (remark,) = root.post(path("definitions", own), {"queues": [queue | {"name": "q"}]})["not_applied"]
    assert "x-delivery-limit" in remark
    assert root.status("PUT", path("queues", own, "q"), queue) == 204


def test_the_keys_of_a_body_are_honoured_or_refused(root, own):
    root.put(path("queues", own, "q"), {"type": "quorum", "vhost": own, "requeue": True})
    root.put(path("vhosts", own), {"limits": {"max-queues": 9}})
    root.put(path("users", own), {"tags": "", "password_hash": "", "limits": {"max-channels": 8}})
    assert root.get(path("queues", own, "q"))["type"] == "quorum"
    assert root.get(path("vhost-limits", own))[0]["value"] == {"max-queues": 9}
    assert root.get(path("users", own))["limits"] == {"max-channels": 8}
    for target, body, cause in (
        (path("queues", own, "r"), {"type": "stream", "arguments": QUORUM}, "contradicts"),
        (path("queues", own, "r"), {"auto-delete": True}, "did you mean 'auto_delete'"),
        (
            path("policies", own, "p"),
            {"pattern": "", "definition": {"expires": 1}, "apply_to": "streams"},
            "'apply-to'",
        ),
    ):
        assert cause in root.request("PUT", target, body).json["reason"]


def test_an_export_warns_of_what_rabbitmq_refuses_and_can_leave_it_out(lone_node, root, own):
    definitions = {
        "policies": [{"name": "p", "pattern": "", "definition": {"ha-mode": "all", "max-length": 5, "undo-period": 0}}],
        "queues": [{"name": "q", "arguments": {"x-delivery-limit": 3, "x-message-ttl": 5}}],
        "exchanges": [{"name": "later", "type": "x-delayed-message", "arguments": {"x-delayed-type": "direct"}}],
        "bindings": [{"source": "later", "destination": "q", "destination_type": "queue"}],
    }
    root.post(path("definitions", own), definitions)
    leveret = Leveret(lone_node, own)
    assert "RabbitMQ cannot take 3 of these" in leveret("definitions", "export", "--only-vhost").stderr
    result = leveret("definitions", "export", "--only-vhost", "--for-rabbitmq")
    assert all(
        each in result.stderr for each in ("undo-period of policy 'p'", "x-delivery-limit of queue 'q'", "'later'")
    )
    portable = json.loads(result.stdout)
    assert portable["policies"][0]["definition"] == {"max-length": 5}
    assert portable["queues"][0]["arguments"] == {"x-message-ttl": 5}
    assert portable["exchanges"] == portable["bindings"] == []
    assert "the password of user 'guest'" in "".join(root.get("/api/definitions")["not_for_rabbitmq"])


def test_a_large_import_is_checked_whole_before_its_first_step(root, own):
    binding = {"source": "amq.direct", "destination": "q", "destination_type": "queue"}
    bindings = [binding | {"routing_key": str(n), "comment": "." * 4000} for n in range(3000)]
    definitions = {"queues": [{"name": "q"}], "bindings": bindings}
    reply = root.request(
        "POST", path("definitions", own), definitions | {"bindings": [*bindings, binding | {"source": "?"}]}
    )
    assert (reply.status, root.get(path("queues", own))) == (400, [])
    root.post(path("definitions", own), definitions)
    assert len(root.get(path("exchanges", own, "amq.direct", "bindings", "source"))) == 3000


def test_a_directory_is_imported_at_start_and_its_administrator_takes_the_place_of_guest(tmp_path):
    folder = tmp_path / "definitions"
    (folder / "..data").mkdir(parents=True)
    users = [{"name": "ops", "password": "secret", "tags": "administrator"}]
    (folder / "1.json").write_text(json.dumps({"queues": [{"vhost": "shop", "name": "orders"}]}))
    (folder / "2.json").write_text(json.dumps({"vhosts": [{"name": "shop"}], "users": users}))
    cluster = Cluster(tmp_path, 2, options=["--max-queues=2"])
    cluster[1].options += ["--definitions", str(folder)]
    with checked(cluster):
        for node in cluster.nodes:
            api = Api(node, "ops", "secret")
            assert [user["name"] for user in api.get("/api/users")] == ["ops"]
            assert api.get("/api/permissions") == []
            assert api.get("/api/queues/shop/orders")["target_replicas"] == 2
        reply = api.request("POST", "/api/definitions/shop", {"queues": [{"name": "a"}, {"name": "b"}]})
        assert "queue limit (2)" in reply.json["reason"]
        assert len(api.get("/api/queues")) == 1


def test_an_option_that_a_command_would_ignore_is_refused(lone_node):
    leveret = Leveret(lone_node)
    assert "--only-vhost" in leveret("definitions", "import", "-", "--vhost", "shop", input="{}", code=2).output
    assert "--write" in leveret("users", "grant", "guest", "--topic", "amq.topic", "--configure", "x", code=2).output


def test_a_cluster_that_is_being_upgraded_imports_what_its_old_nodes_can_apply(start_cluster):
    api = Api(start_cluster(1, options=["--max-feature-level=1"])[0])
    assert "feature level 2" in api.request("POST", "/api/definitions", rabbitmq_4_export("shop")).json["reason"]
    assert api.status("GET", "/api/vhosts/shop") == 404
    api.post("/api/definitions/%2F", {"queues": [{"name": "plain"}, {"name": "quorum", "arguments": QUORUM}]})
    assert len(api.get("/api/queues")) == 2


def test_a_large_vhost_loses_no_queue_while_it_is_protected_and_goes_whole_afterwards(root, name):
    vhost, queues = path("vhosts", name), [{"name": str(number)} for number in range(250)]
    later = {"name": "later", "type": "x-delayed-message", "arguments": {"x-delayed-type": "direct"}}
    root.put(vhost, {"protected_from_deletion": True})
    root.post(path("definitions", name), {"queues": queues, "exchanges": [later]})
    assert root.status("DELETE", vhost) == 400
    assert len(root.get(path("definitions", name))["queues"]) == 250
    root.delete(vhost + "/deletion/protection")
    root.delete(vhost)
    assert root.status("GET", vhost) == 404


def test_more_queues_than_the_default_limit_are_refused_whole(start_cluster):
    api = Api(start_cluster(1)[0])
    reply = api.request("POST", "/api/definitions/%2F", {"queues": [{"name": f"q{n}"} for n in range(80_000)]})
    assert reply.status == 400 and "queue limit" in reply.json["reason"]
    assert api.get("/api/queues") == []
