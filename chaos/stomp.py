"""A client of STOMP 1.2. Nothing that it sends needs escaping."""

from collections.abc import Callable
from typing import Any

from pika.spec import Basic, BasicProperties

from chaos.lone_channel import LoneChannel


def _frame(command: str, headers: dict[str, object], body: bytes = b"") -> bytes:
    lines = "".join(f"{name}:{value}\n" for name, value in (headers | {"content-length": len(body)}).items())
    return f"{command}\n{lines}\n".encode() + body + b"\0"


class StompChannel(LoneChannel):
    def _greeting(self) -> bytes:
        self._unsettled: dict[int, str] = {}
        return _frame("CONNECT", {"accept-version": "1.2", "login": "guest", "passcode": "guest"})

    def _read(self, data: bytes) -> int:
        if data.startswith(b"\n") or (head_end := data.find(b"\n\n")) < 0:
            return int(data.startswith(b"\n"))
        command, *lines = data[:head_end].decode().split("\n")
        headers = dict(line.split(":", 1) for line in lines)
        end = head_end + 2 + int(headers.get("content-length", 0))
        if end >= len(data):
            return 0
        if command == "CONNECTED":
            self._opened()
        elif command == "RECEIPT":
            self._answered(int(headers["receipt-id"]), True)
        elif command == "MESSAGE":
            self._received(headers, data[head_end + 2 : end])
        else:
            self._refused(headers["message"])
        return end + 1

    def basic_publish(self, exchange: str, routing_key: str, body: bytes, properties: BasicProperties) -> None:
        headers = {
            "destination": f"/amq/queue/{routing_key}",
            "receipt": next(self._tags),
            "persistent": "true",
            "amqp-message-id": properties.message_id,
            "correlation-id": properties.correlation_id,
            "content-type": properties.content_type,
        }
        self._socket.write(_frame("SEND", headers, body))

    def basic_qos(self, prefetch_count: int) -> None:
        self._prefetch = prefetch_count

    def basic_consume(self, queue: str, on_message: Callable[..., None], arguments: dict[str, Any]) -> None:
        self._on_message = on_message
        headers = {"id": 0, "destination": f"/amq/queue/{queue}", "ack": "client-individual"}
        self._socket.write(_frame("SUBSCRIBE", headers | {"prefetch-count": self._prefetch}))

    def _received(self, headers: dict[str, str], body: bytes) -> None:
        tag = next(self._tags)
        self._unsettled[tag] = headers["ack"]
        properties = BasicProperties(
            content_type=headers.get("content-type"),
            delivery_mode=2 if headers.get("persistent") == "true" else 1,
            message_id=headers.get("amqp-message-id"),
            correlation_id=headers.get("correlation-id"),
        )
        method = Basic.Deliver(delivery_tag=tag, redelivered=headers["redelivered"] == "true")
        self._on_message(self, method, properties, body)

    def basic_ack(self, tag: int) -> None:
        self._socket.write(_frame("ACK", {"id": self._unsettled.pop(tag)}))

    def basic_nack(self, tag: int, requeue: bool) -> None:
        self._socket.write(_frame("NACK", {"id": self._unsettled.pop(tag), "requeue": str(requeue).lower()}))
