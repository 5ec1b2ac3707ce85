"""A small client of the HTTP API, which hides nothing of a response."""

import hashlib
import json
from base64 import b64encode
from email.message import Message
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import quote


class Reply(NamedTuple):
    status: int
    headers: Message
    data: bytes

    @property
    def json(self):
        return json.loads(self.data)


def path(*segments):
    return "/api/" + "/".join(quote(segment, safe="") for segment in segments)


class Api:
    """`get`, `put`, `post` and `delete` insist on success. A user of None sends no credentials."""

    def __init__(self, node, user="guest", password="guest"):
        self.node = node
        self.headers = {"Authorization": "Basic " + b64encode(f"{user}:{password}".encode()).decode()} if user else {}

    def request(self, method, target, body=None, headers=None):
        connection = HTTPConnection("127.0.0.1", self.node.http.number, timeout=60)
        try:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
            connection.request(method, target, data, self.headers | (headers or {}))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def status(self, method, target, body=None, headers=None):
        return self.request(method, target, body, headers).status

    def _succeed(self, method, target, body):
        reply = self.request(method, target, body)
        assert reply.status < 300, (method, target, reply.status, reply.data)
        return reply.json if reply.data else None

    def get(self, target):
        return self._succeed("GET", target, None)

    def put(self, target, body=None):
        return self._succeed("PUT", target, body)

    def post(self, target, body=None):
        return self._succeed("POST", target, body)

    def delete(self, target, body=None):
        return self._succeed("DELETE", target, body)


def rabbitmq_hash(password, digest="sha256"):
    salt = b"salt"
    return b64encode(salt + hashlib.new(digest, salt + password.encode()).digest()).decode()


def holds(view, **expected):
    """Compares only the fields that are named."""
    found = {name: view[name] for name in expected}
    assert found == expected, f"{found} is not {expected}"
