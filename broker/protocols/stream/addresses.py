"""Where clients are told to connect for a stream."""

from collections.abc import Iterable
from typing import Final, NamedTuple

import msgspec

from leveret.broker.catalog.model import Queue
from leveret.broker.cluster.node import Node

TOPIC: Final = "stream-addresses"
ANSWER_SECONDS: Final = 0.5  # A node without a stream listener never answers.


class Endpoint(NamedTuple):
    host: str
    port: int


class Advertised(NamedTuple):
    """None for a listener that is off, or whose node cannot know by which address it is reached."""

    plain: Endpoint | None
    tls: Endpoint | None

    def of(self, is_tls: bool) -> Endpoint | None:
        return self.tls if is_tls else self.plain


class Addresses:
    """Any node serves any stream. Naming its leader and its replicas only spares messages a hop."""

    def __init__(self, node: Node, own: Advertised) -> None:
        self.own = own
        self._node = node
        self._known: dict[str, tuple[int, Advertised]] = {}  # By node, with the boot that it holds for.
        node.rpc.handlers[TOPIC] = lambda _: [msgspec.json.encode(own)]

    def holders(self, stream: Queue) -> list[str]:
        """The leader comes first, as far as this node knows it."""
        group, queue_client = self._node.view.groups.get(stream.id), self._node.queue_clients.by_id.get(stream.id)
        leader = group.leader if group else queue_client.leader if queue_client else None
        return list(dict.fromkeys([*filter(None, [leader]), *stream.layout.assigned_nodes]))

    async def endpoints(self, names: Iterable[str], is_tls: bool) -> dict[str, Endpoint]:
        """Of those nodes that take clients now, and have an address."""
        nodes, view = self._node.catalog.nodes, self._node.view
        boots = {
            name: nodes[name].boot
            for name in names
            if name in nodes and view.reaches(name) and not nodes[name].draining
        }
        unknown = [name for name, boot in boots.items() if name not in self._known or self._known[name][0] != boot]
        for name in unknown:
            self._known.pop(name, None)
        for name, answer in (await self._node.rpc.ask_all(unknown, TOPIC, b"", ANSWER_SECONDS)).items():
            self._known[name] = boots[name], msgspec.json.decode(answer, type=Advertised)
        found = {name: self._known[name][1].of(is_tls) for name in boots if name in self._known}
        return {name: endpoint for name, endpoint in found.items() if endpoint}
