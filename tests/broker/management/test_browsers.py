"""Sessions, and what keeps other sites from using them."""

import socket
from contextlib import suppress

import pytest

from tests.broker.management.client import Api, path
from tests.support import wait_until


def log_in(node, name, password):
    reply = Api(node, None).request("POST", "/api/login", {"username": name, "password": password})
    assert reply.status == 200
    return reply.headers["Set-Cookie"]


def browser(node, cookie):
    api = Api(node, None)
    api.headers = {"Cookie": cookie.partition(";")[0], "X-Requested-With": "console"}
    return api


@pytest.fixture
def user(api, name):
    api.put(path("users", name), {"password": "grüner Tee", "tags": "management"})
    yield name
    api.request("DELETE", path("users", name))


def test_a_session_works_on_every_node_until_its_logout(shared_cluster, user):
    cookie, other = (log_in(shared_cluster[0], user, "grüner Tee") for _ in range(2))
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie
    assert browser(shared_cluster[1], cookie).get("/api/whoami") == {
        "name": user,
        "tags": ["management"],
        "is_internal_user": True,
    }

    browser(shared_cluster[1], cookie).delete("/api/login")

    for node in shared_cluster.nodes:
        reply = browser(node, cookie).request("GET", "/api/whoami")
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, None)
        assert browser(node, other).status("GET", "/api/whoami") == 200


@pytest.mark.parametrize(
    ("method", "body"), [("PUT", {"password": "new", "tags": "management"}), ("PUT", {"tags": ""}), ("DELETE", None)]
)
def test_a_session_ends_with_its_password_its_tag_or_its_user(shared_cluster, api, user, method, body):
    session = browser(shared_cluster[2], log_in(shared_cluster[2], user, "grüner Tee"))
    assert api.status(method, path("users", user), body) == 204
    assert session.status("GET", "/api/whoami") == 401


def test_an_altered_cookie_is_no_session(shared_cluster, user):
    name, token = log_in(shared_cluster[0], user, "grüner Tee").partition(";")[0].split("=")
    _, expiry, nonce, signature = parts = token.split(".")
    for altered in (
        [b"guest".hex(), expiry, nonce, signature],
        [parts[0], str(int(expiry) + 1), nonce, signature],
        [*parts[:3], ""],
        [*parts[:3], "\xff"],
        ["zz", "1" * 5000, "", ""],
    ):
        assert browser(shared_cluster[0], f"{name}={'.'.join(altered)}").status("GET", "/api/whoami") == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_another_site_changes_nothing_by_cookie_or_by_cached_password(api, name, headers):
    for client in (api, browser(api.node, log_in(api.node, "guest", "guest"))):
        assert client.status("POST", "/api/definitions", {"vhosts": [{"name": name}]}, headers) == 403
        assert client.status("POST", "/api/login", {"username": "guest", "password": "guest"}, headers) == 403
    assert api.status("GET", path("vhosts", name)) == 404


def test_the_consoles_own_page_may_change_things(api, vhost):
    assert api.status("PUT", path("queues", vhost, "a"), {}, {"Origin": api.node.http_url}) == 201
    behind_a_proxy = {"Origin": "https://broker.example", "Sec-Fetch-Site": "same-origin"}
    assert api.status("PUT", path("queues", vhost, "b"), {}, behind_a_proxy) == 201


def test_guest_is_refused_under_a_foreign_name_or_through_a_proxy(api, user):
    assert api.status("GET", "/api/whoami", headers={"Host": "localhost:15672"}) == 200
    for headers in ({"Host": "rebound.example:15672"}, {"X-Forwarded-For": "192.0.2.1"}):
        assert api.status("GET", "/api/whoami", headers=headers) == 401
        assert Api(api.node, user, "grüner Tee").status("GET", "/api/whoami", headers=headers) == 200


def test_every_response_carries_the_security_headers_and_tools_are_invited_to_log_in(api):
    replies = [Api(api.node, None).request("GET", target) for target in ("/ready", "/api/overview", "/absent")]
    assert [reply.status for reply in replies] == [200, 401, 404]
    assert replies[1].headers["WWW-Authenticate"].startswith("Basic")
    for reply in replies:
        assert "frame-ancestors 'none'" in reply.headers["Content-Security-Policy"]
        assert reply.headers["X-Content-Type-Options"] == "nosniff"


def test_bad_requests_get_a_reason_and_leave_no_trace_in_the_log(api, vhost):
    queue = path("queues", vhost, "q")
    deep = b'{"arguments":{"a":' + b"[" * 500 + b"]" * 500 + b"}}"
    for body in (
        b"{",
        b"[]",
        b"\xff\xff\xff",
        b"[" * 100_000,
        deep,
        b'{"durable":"maybe"}',
        b'{"arguments":{"a":NaN}}',
    ):
        reply = api.request("PUT", queue, body)
        assert (reply.status, reply.json["error"]) == (400, "bad_request"), body[:20]
    for body in ({"arguments": {"a": 2**70}}, {"arguments": {"\ud800": 1}}, {"node": "\ud800"}):
        assert api.status("PUT", queue, body) == 400
    assert api.status("PUT", "/api/users/u", {"password": "\ud800", "tags": ""}) == 400
    assert api.status("PUT", queue, b" " * (11 << 20)) == 413
    assert Api(api.node, None).status("POST", "/api/login", b" " * 20_000) == 413
    assert api.status("POST", queue) == 405
    for header in ("Basic !", "Basic " + "\xff" * 8, "Bearer x", "Basic Z3Vlc3Q="):
        assert api.status("GET", queue, headers={"Authorization": header}) == 401
    with socket.create_connection(("127.0.0.1", api.node.http.number)) as raw:
        raw.sendall(b"GET / HTTP/1.1\r\nAuthorization hunter2\r\n\r\n")
        assert b" 400 " in raw.recv(100)
    assert "hunter2" not in api.node.log and "Traceback" not in api.node.log


def test_a_stranger_who_never_finishes_a_login_is_told_so(api):
    with socket.create_connection(("127.0.0.1", api.node.http.number), timeout=60) as raw:
        raw.sendall(b"POST /api/login HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 99\r\n\r\n{")
        assert b" 408 " in raw.recv(100)


def test_a_node_that_is_starting_does_not_call_a_session_ended(start_cluster):
    cluster = start_cluster(2)
    session = browser(cluster[0], log_in(cluster[0], "guest", "guest"))
    cluster.kill()
    cluster[0].start(wait=False)

    def ask():
        with suppress(ConnectionError):
            return session.request("GET", "/api/login")

    reply = wait_until(ask)
    assert reply.status == 503 and "is starting" in reply.json["reason"]
    assert Api(cluster[0], None).get("/api/login") == {"user": None}
    cluster[1].start()
    cluster[0].wait_until_ready()
    assert session.get("/api/login")["user"]["name"] == "guest"
