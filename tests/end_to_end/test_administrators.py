"""Sessions end for good, and somebody can always administer."""

import json

from tests.broker.management.client import Api, rabbitmq_hash
from tests.broker.management.test_browsers import browser, log_in
from tests.end_to_end.orders import leveret
from tests.support import wait_until


def test_definitions_that_bring_an_administrator_leave_no_guest(start_cluster, tmp_path):
    file = tmp_path / "definitions.json"
    file.write_text(json.dumps({"users": [{"name": "ops", "password": "pw", "tags": "administrator"}]}))
    node = start_cluster(1, options=["--definitions", str(file)])[0]
    assert [user["name"] for user in Api(node, "ops", "pw").get("/api/users")] == ["ops"]


def test_an_ended_session_survives_neither_a_restart_nor_an_older_export(start_cluster):
    node = start_cluster(1)[0]
    root, users = Api(node), ("left", "deleted", "changed", "stayed")
    root.post("/api/definitions", {"users": [{"name": name, "password": "pw", "tags": "management"} for name in users]})
    exported = root.get("/api/definitions")
    sessions = {name: browser(node, log_in(node, name, "pw")) for name in users}

    sessions["left"].delete("/api/login")
    root.delete("/api/users/deleted")
    root.put("/api/users/changed", {"password": "new", "tags": "management"})
    root.post("/api/definitions", exported)
    node.restart()

    assert [session.status("GET", "/api/whoami") for session in sessions.values()] == [401, 401, 401, 200]


def test_the_last_administrator_stays_and_the_directorys_owner_gets_back_in(start_cluster):
    node = start_cluster(1)[0]
    root = Api(node)
    root.put("/api/users/no-password", {"password": "", "tags": "administrator"})
    for method, target, body in (
        ("DELETE", "/api/users/guest", None),
        ("PUT", "/api/users/guest", {"tags": "management"}),
        ("PUT", "/api/users/guest", {"tags": "administrator", "password": ""}),
        ("POST", "/api/users/bulk-delete", {"users": ["no-password", "guest"]}),
        ("POST", "/api/definitions", {"users": [{"name": "guest", "tags": ""}]}),
    ):
        assert "last administrator" in root.request(method, target, body).json["reason"]
    assert len(root.get("/api/users")) == 2

    heir = {"name": "ops", "password_hash": rabbitmq_hash("forgotten"), "tags": "administrator"}
    root.post("/api/definitions", {"users": [{"name": "guest", "tags": ""}, heir]})
    assert "is an administrator" in leveret("reset-admin", "ops", "--data-dir", node.data_dir, input="new\n").stdout
    assert Api(node, "ops", "new").get("/api/users")

    node.stop()
    leveret("reset-admin", "other", "--data-dir", node.data_dir, "--no-wait", input="pw\n")
    node.start()
    wait_until(lambda: "other" in [user["name"] for user in Api(node, "ops", "new").get("/api/users")])
    assert Api(node, "other", "pw").get("/api/users")
    assert "holds no node's data" in leveret("reset-admin", "x", "--data-dir", node.data_dir.parent, input="pw").stdout
