"""Direct reply-to: replies go straight to the asking channel, on any node, and are stored nowhere."""

from collections.abc import Callable, Sequence
from typing import Final

from broker.amqp.client import generated_name
from broker.cluster.node import Node
from broker.protocol.tables import to_bytes, to_text
from broker.protocol.traits import DIRECT_REPLY_TO

REPLY_PREFIX: Final = DIRECT_REPLY_TO + "."
LOOKUP_SECONDS: Final = 5


class Replies:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._askers: dict[tuple[str, str], Callable[[Sequence[bytes]], None]] = {}  # By vhost and address.
        node.calls.handlers["reply"] = self._received

    def register(self, vhost: str, deliver: Callable[[Sequence[bytes]], None]) -> str:
        address = generated_name(f"{REPLY_PREFIX}{self._node.name}.")
        self._askers[vhost, address] = deliver
        return address

    def unregister(self, vhost: str, address: str) -> None:
        del self._askers[vhost, address]

    def send(self, vhost: str, address: str, parts: Sequence[bytes]) -> None:
        self._node.calls.tell(_node_of(address), "reply", (to_bytes(vhost), to_bytes(address), *parts))

    async def exists(self, vhost: str, address: str) -> bool:
        question = to_bytes(vhost), to_bytes(address)
        return bool(await self._node.calls.ask(_node_of(address), "reply", question, LOOKUP_SECONDS))

    def _received(self, parts: Sequence[bytes]) -> Sequence[bytes]:
        deliver = self._askers.get((to_text(parts[0]), to_text(parts[1])))
        if deliver and parts[2:]:
            deliver(parts[2:])
        return (b"",) if deliver else ()


def _node_of(address: str) -> str:
    return address.removeprefix(REPLY_PREFIX).rpartition(".")[0]
