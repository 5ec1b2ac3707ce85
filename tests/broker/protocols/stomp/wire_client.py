"""A STOMP client that hides nothing, and shares no code with the broker. It leaves escapes as they are."""

import socket
from typing import NamedTuple


class Frame(NamedTuple):
    command: str
    headers: dict
    body: bytes


def frame(command, body=b"", **headers):
    lines = [f"{name.replace('_', '-')}:{value}\n" for name, value in headers.items() if value is not None]
    return f"{command}\n{''.join(lines)}\n".encode() + body + b"\0"


class StompClient:
    def __init__(self, node):
        self.socket = socket.create_connection(("127.0.0.1", node.listeners["stomp"].number), timeout=30)
        self.file = self.socket.makefile("rb")
        self.messages = []

    def close(self):
        self.file.close()
        self.socket.close()

    def log_in(self, **headers):
        self.send("CONNECT", **{"accept_version": "1.2", "login": "guest", "passcode": "guest", **headers})
        return self.read()

    def send(self, command, body=b"", **headers):
        self.socket.sendall(frame(command, body, **headers))

    def read(self):
        """None at the end."""
        while (command := self.file.readline()) == b"\n":
            pass
        if not command:
            return None
        headers = dict(line[:-1].decode().split(":", 1) for line in iter(self.file.readline, b"\n"))
        body = self.file.read(int(headers.get("content-length", 0)))
        assert self.file.read(1) == b"\0"
        return Frame(command.decode().strip(), headers, body)

    def answer(self):
        """The next frame that is no message."""
        while (got := self.read()) and got.command == "MESSAGE":
            self.messages.append(got)
        return got

    def do(self, command, body=b"", **headers):
        self.send(command, body, receipt="done", **headers)
        assert (got := self.answer()) == ("RECEIPT", {"receipt-id": "done"}, b""), got

    def take(self, count):
        while len(self.messages) < count:
            self.messages.append(self.read())
            assert self.messages[-1].command == "MESSAGE", self.messages[-1]
        taken, self.messages = self.messages[:count], self.messages[count:]
        return taken

    def bodies(self, count):
        return [message.body for message in self.take(count)]

    def error(self):
        """After which the broker must close."""
        got = self.answer()
        assert got.command == "ERROR" and self.read() is None
        return got.body.decode()
