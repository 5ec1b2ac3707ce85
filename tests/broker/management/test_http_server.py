import socket
from contextlib import ExitStack

from tests.broker.management.client import Api


def test_idle_connections_make_room_and_a_users_request_is_spared(start_cluster):
    node = start_cluster(1, options=["--max-http-connections=5"])[0]
    api = Api(node)
    with ExitStack() as stack:

        def connect():
            return stack.enter_context(socket.create_connection(("127.0.0.1", node.http.number), timeout=30))

        api.get("/api/whoami")
        uploading = connect()
        head = f"PUT /api/vhosts/slow HTTP/1.1\r\nHost: localhost\r\nAuthorization: {api.headers['Authorization']}"
        uploading.sendall(head.encode() + b"\r\nContent-Length: 2\r\n\r\n{")
        api.get("/api/overview")

        idle = [connect() for _ in range(20)]
        assert api.status("GET", "/ready") == 200
        assert [each.recv(1) for each in idle[:16]] == [b""] * 16
        uploading.sendall(b"}")
        assert b" 201 " in uploading.recv(100)
