"""The requests that create, delete and find streams and super streams.

Each gives what follows the code in its response.
"""

from collections.abc import Sequence
from typing import Final

from leveret.broker.catalog.refusals import invalid
from leveret.broker.message.errors import BrokerError
from leveret.broker.protocols.stream.addresses import Addresses, Endpoint
from leveret.broker.protocols.stream.reader import Frame
from leveret.broker.protocols.stream.wire import Code, array, code_of, string, strings, u16, u32
from leveret.broker.session.streams import Streams

NO_BROKER: Final = 0xFFFF


class Topology:
    def __init__(self, streams: Streams, addresses: Addresses, own: Endpoint, is_tls: bool) -> None:
        self._streams = streams
        self._addresses = addresses
        self._own = own
        self._is_tls = is_tls

    async def create(self, request: Frame) -> bytes:
        await self._streams.create(request.string(), request.string_map())
        return b""

    async def delete(self, request: Frame) -> bytes:
        await self._streams.delete(request.string())
        return b""

    async def create_super(self, request: Frame) -> bytes:
        name, partitions, keys, settings = request.string(), request.strings(), request.strings(), request.string_map()
        if len(partitions) != len(keys):
            raise invalid("a super stream needs one binding key for each partition")
        await self._streams.create_super(name, list(zip(partitions, keys, strict=True)), settings)
        return b""

    async def delete_super(self, request: Frame) -> bytes:
        await self._streams.delete_super(request.string())
        return b""

    async def route(self, request: Frame) -> bytes:
        key, name = request.string(), request.string()
        return self._listed(await self._streams.route(name, key))

    async def partitions(self, request: Frame) -> bytes:
        name = request.string()
        self._streams.check_any("exchange", name)
        return self._listed(await self._streams.partitions(name))

    def _listed(self, names: Sequence[str]) -> bytes:
        for name in names:
            self._streams.check_any("queue", name)
        return strings(names)

    async def metadata(self, request: Frame) -> bytes:
        """Its response has no code of its own. The node that is asked stands in for a leader that it cannot name."""
        names = list(dict.fromkeys(request.strings()))
        holders: dict[str, list[str]] = {}
        codes = dict.fromkeys(names, Code.OK)
        try:
            await self._streams.catch_up(names)
            absent = Code.NO_STREAM
        except BrokerError as error:
            absent = code_of(error)
        for name in names:
            try:
                self._streams.check_any("queue", name)
                holders[name] = self._addresses.holders(self._streams.known(name))
            except BrokerError as error:
                codes[name] = absent if code_of(error) == Code.NO_STREAM else code_of(error)
        nodes = sorted({node for each in holders.values() for node in each})
        endpoints = await self._addresses.endpoints(nodes, self._is_tls)
        numbers: dict[Endpoint, int] = {}
        rows = []
        for name, code in codes.items():
            found = [endpoints[node] for node in holders.get(name, ()) if node in endpoints]
            places = dict.fromkeys(found or [self._own]) if code == Code.OK else {}
            leader, *replicas = [numbers.setdefault(each, len(numbers)) for each in places] or [NO_BROKER]
            rows.append(string(name) + u16(code) + u16(leader) + array([u16(each) for each in replicas]))
        brokers = [u16(number) + string(host) + u32(port) for (host, port), number in numbers.items()]
        return array(brokers) + array(rows)
