"""Direct reply-to: replies go straight to the asking channel, on any node, and are stored nowhere."""

from asyncio import gather
from collections.abc import Awaitable, Callable, Sequence
from typing import Final

from leveret.broker.client.batch_builder import Receipt
from leveret.broker.cluster.node import Node
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.deaths import pack_keys, unpack_keys
from leveret.broker.message.tables import is_short, to_bytes, to_text
from leveret.broker.message.traits import DIRECT_REPLY_TO
from leveret.broker.session.names import generated_name

REPLY_PREFIX: Final = DIRECT_REPLY_TO + "."
ANSWER_SECONDS: Final = 5  # For the asker's node. After that it counts as gone.


class Replies:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._askers: dict[tuple[str, str], Callable[[MessageBatch], None]] = {}  # By vhost and address.
        node.rpc.handlers["reply"] = self._received

    def register(self, vhost: str, deliver: Callable[[MessageBatch], None]) -> str:
        address = generated_name(f"{REPLY_PREFIX}{self._node.name}.")
        self._askers[vhost, address] = deliver
        return address

    def unregister(self, vhost: str, address: str) -> None:
        del self._askers[vhost, address]

    def send(self, vhost: str, addresses: Sequence[str], messages: MessageBatch, receipt: Receipt) -> None:
        """Each node gets one copy. The receipt hears once, when all have it, which paces whoever replies."""
        by_node: dict[str, list[str]] = {}
        for address in addresses:
            if is_short(address):
                by_node.setdefault(_node_of(address), []).append(address)
        self._deliver(vhost, by_node.pop(self._node.name, ()), messages)

        async def hand_over() -> None:
            # Side by side, so that no node's copy falls behind a later reply.
            await gather(*(self._ask(node, vhost, its, messages.parts) for node, its in by_node.items()))
            receipt.answered(())

        if by_node:
            self._node.background.start(hand_over())
        else:
            receipt.answered(())

    async def exists(self, vhost: str, address: str) -> bool:
        return bool(await self._ask(_node_of(address), vhost, [address], ()))

    def _ask(
        self, node: str, vhost: str, addresses: Sequence[str], parts: Sequence[bytes]
    ) -> Awaitable[Sequence[bytes] | None]:
        return self._node.rpc.ask(node, "reply", (to_bytes(vhost), pack_keys(addresses), *parts), ANSWER_SECONDS)

    def _received(self, parts: Sequence[bytes]) -> Sequence[bytes]:
        return (b"",) if self._deliver(to_text(parts[0]), unpack_keys(parts[1]), MessageBatch(parts[2:])) else ()

    def _deliver(self, vhost: str, addresses: Sequence[str], messages: MessageBatch) -> bool:
        """Says whether any of the addresses has an asker."""
        askers = [deliver for address in addresses if (deliver := self._askers.get((vhost, address)))]
        for deliver in askers if messages.count else ():
            deliver(messages)
        return bool(askers)


def _node_of(address: str) -> str:
    return address.removeprefix(REPLY_PREFIX).rpartition(".")[0]
