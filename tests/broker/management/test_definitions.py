import json
from pathlib import Path

import pytest

from tests.broker.management.client import Api, holds, path, rabbitmq_hash

FILE = Path(__file__).with_name("definitions.json")
TEXT = FILE.read_text(encoding="utf-8")


@pytest.fixture
def root(lone_node):
    return Api(lone_node)


def test_a_file_is_imported_at_start_and_exported_unchanged(start_cluster):
    node = start_cluster(1, options=["--definitions", str(FILE)])[0]
    exported = Api(node).get("/api/definitions")
    for section, items in json.loads(TEXT).items():
        if isinstance(items, list):
            own = [item for item in exported[section] if {"guest", "/"}.isdisjoint(map(str, item.values()))]
            for item, expected in zip(own, items, strict=True):
                holds(item, **expected)
    assert Api(node, "rené", "test12").get("/api/whoami")["name"] == "rené"
    node.restart()
    assert Api(node).status("POST", "/api/definitions", exported) == 204
    assert Api(node).get("/api/definitions") == exported


def test_a_bad_file_stops_the_node_with_one_line(start_cluster, tmp_path):
    file = tmp_path / "bad.json"
    file.write_text('{"queues": [{"name": "q", "vhost": "absent"}]}')
    with pytest.raises(RuntimeError, match="was imported: queue 'q' in vhost 'absent': no vhost 'absent'"):
        start_cluster(1, options=["--definitions", str(file)])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_by_windows_tools_import(root, encoding):
    root.request("DELETE", path("vhosts", "bäckerei"))
    root.post("/api/definitions", TEXT.replace("\n", "\r\n").encode(encoding))
    assert root.get(path("queues", "bäckerei", "trays/🥐"))["policy"] == "stale"


@pytest.mark.parametrize(
    ("addition", "complaint"),
    [
        ({"queues": [{"vhost": "new", "name": "q", "arguments": {"x-max-length": -1}}]}, "queue 'q'"),
        ({"queues": [{"vhost": "new", "name": "q", "durable": "perhaps"}]}, "item 1 ('q') of queues"),
        ({"queues": [{"vhost": "elsewhere", "name": "q"}]}, "no vhost 'elsewhere'"),
        ({"queues": [{"name": "q"}]}, "name no vhost"),
        ({"queues": {"name": "q"}}, "queues: Expected `array"),
        ({"exchanges": [{"vhost": "new", "name": "x", "type": "topik"}]}, "exchange 'x'"),
        ({"policies": [{"vhost": "new", "name": "p", "pattern": "", "definition": {"ttl": 1}}]}, "policy 'p'"),
        ({"users": [{"name": "u", "tags": "", "password_hash": "short"}]}, "'u'"),
        ({"users": [{"name": "u", "tags": "", "password_hash": "", "limits": {"max-channels": "few"}}]}, "'u'"),
        ({"parameters": [{"vhost": "new", "component": "operator_policy", "name": "o", "value": {}}]}, "'o'"),
    ],
)
def test_an_invalid_file_changes_nothing_and_is_told_why(root, addition, complaint):
    before = root.get("/api/definitions")
    reply = root.request("POST", "/api/definitions", {"vhosts": [{"name": "new"}]} | addition)
    assert (reply.status, complaint in reply.json["reason"]) == (400, True), reply.json
    assert root.get("/api/definitions") == before


def test_what_cannot_apply_is_named_and_the_rest_imports(root, name):
    root.put(path("vhosts", name))
    root.put(path("queues", name, "old"), {"arguments": {"x-max-length": 1}})
    definitions = {
        "queues": [{"name": "old"}, {"name": "new"}, {"name": "amq.gen-1"}],
        "exchanges": [{"name": "dice", "type": "x-random"}],
        "bindings": [{"source": "dice", "destination": "new", "destination_type": "queue"}],
        "parameters": [{"component": "shovel", "name": "mover", "value": {"src-uri": "amqp://u:secret@h"}}],
        "policies": [{"name": "far", "pattern": "", "definition": {"shards-per-node": 2, "expires": 10**7}}],
        "queue": [{"name": "misspelt"}],
    }
    notes = "\n".join(root.post(path("definitions", name), definitions)["not_applied"])
    for subject in (
        "queue 'old'",
        "'amq.gen-1'",
        "exchange 'dice'",
        "from 'dice'",
        "shovel 'mover'",
        "'far'",
        "'queue'",
    ):
        assert subject in notes
    assert "secret" not in notes
    assert root.get(path("queues", name, "new"))["effective_policy_definition"] == {"expires": 10**7}
    assert root.get(path("queues", name, "old"))["arguments"] == {"x-max-length": 1}


def test_a_vhosts_export_goes_into_another_as_a_form_and_keeps_its_queue_types(root, name):
    root.put(path("vhosts", name), {"default_queue_type": "quorum"})
    root.put(path("queues", name, "q"))
    root.put(path("vhosts", name + "-copy"))
    exported = root.request("GET", path("definitions", name)).data
    form = b'--b\r\nContent-Disposition: form-data; name="file"; filename="d.json"\r\n\r\n%b\r\n--b--\r\n' % exported
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    assert root.status("POST", path("definitions", name + "-copy"), b"garbage", headers) == 400
    assert root.status("POST", path("definitions", name + "-copy"), form, headers) == 204
    assert root.get(path("queues", name + "-copy", "q"))["type"] == "quorum"


def test_passwords_come_in_the_clear_or_hashed_by_any_known_algorithm(root, lone_node):
    users = [{"name": digest, "password_hash": rabbitmq_hash("pw", digest)} for digest in ("md5", "sha256", "sha512")]
    users += [{"name": "clear", "password": "pw"}]
    users += [{"name": "scrypt", "password_hash": root.get("/api/auth/hash_password/pw")["ok"]}]
    definitions = {"users": [user | {"tags": "management"} for user in users]}
    root.post("/api/definitions", definitions)
    for user in users:
        assert Api(lone_node, user["name"], "pw").status("GET", "/api/whoami") == 200
    stored = root.get("/api/users/clear")
    assert stored["hashing_algorithm"] == "leveret_password_hashing_scrypt"
    root.post("/api/definitions", definitions)
    assert root.get("/api/users/clear") == stored
