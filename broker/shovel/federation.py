"""Links that bring an upstream's messages to an exchange or a queue here."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Final

from leveret.broker.catalog.shovels import Upstream, local_uri
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.properties import (
    decode_properties,
    encode_properties,
    header_value,
    with_headers,
)
from leveret.broker.message.tables import FieldValue, Table, encode_table
from leveret.broker.message.traits import Shapes
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.session.session import Sessions
from leveret.broker.shovel.buffer import BindingKey, ExchangeBuffer
from leveret.broker.shovel.endpoint import Endpoint
from leveret.broker.shovel.link import POLL_SECONDS, Link
from leveret.broker.shovel.local import LocalEndpoint
from leveret.broker.shovel.pump import Pump
from leveret.broker.shovel.shovel import rerouting

RECEIVED_FROM: Final = "x-received-from"
BOUND_FROM: Final = "x-bound-from"
DEMAND_TOPIC: Final = "queues_in_demand"
BINDINGS_POLL_SECONDS: Final = 0.2
PULLING_POLL_SECONDS: Final = 0.05
TRAIL_MAX: Final = 16  # A message may move between federated queues any number of times.


def consumer_tag(upstream_name: str, upstream: Upstream) -> str:
    return upstream.consumer_tag or f"federation-link-{upstream_name}"[:60]


def _trail(value: FieldValue) -> list[Table]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _step(at: Endpoint) -> Table:
    step: Table = {"cluster-name": at.cluster_name, "vhost": at.vhost}
    return step | {"cluster-id": at.cluster_id} if at.cluster_id else step


def _is_at(step: Table, endpoint: Endpoint) -> bool:
    """RabbitMQ's steps have only a name."""
    if "cluster-id" in step:
        return (step["cluster-id"], step.get("vhost")) == (endpoint.cluster_id, endpoint.vhost)
    return (step.get("cluster-name"), step.get("vhost")) == (endpoint.cluster_name, endpoint.vhost)


class FederationLink(Link):
    def __init__(self, sessions: Sessions, vhost: str, name: str, upstream_name: str, upstream: Upstream) -> None:
        title = f"Federation of {name} in vhost {vhost} from {upstream_name}"
        super().__init__(sessions, title, upstream.uri, local_uri(vhost), upstream.reconnect_delay)
        self.vhost, self.name, self.upstream = vhost, name, upstream
        self.tag = consumer_tag(upstream_name, upstream)
        self._shapes = Shapes()

    def stamped(self, step: Table, messages: MessageBatch) -> MessageBatch:
        return messages.with_properties([self._stamped(step, each) for each in messages.all_properties()])

    def _stamped(self, step: Table, properties: bytes) -> bytes:
        if not self.upstream.trust_user_id and self._shapes.traits_of(properties).user_id is not None:
            properties = encode_properties(replace(decode_properties(properties), user_id=None))
        earlier = _trail(header_value(properties, RECEIVED_FROM))[: max(TRAIL_MAX, self.upstream.max_hops) - 1]
        return with_headers(properties, {RECEIVED_FROM: [step, *earlier]})


class ExchangeLink(FederationLink):
    """Repeats the exchange's bindings upstream, so that only what is wanted here travels."""

    def _buffer(self) -> ExchangeBuffer:
        theirs = self.upstream.exchange or self.name
        return ExchangeBuffer(theirs, f"federation: {theirs} -> {self.node.view.cluster_id}:{self.vhost}:{self.name}")

    async def work(self, source: Endpoint, destination: Endpoint, pump: Pump) -> None:
        upstream, buffer, catalog = self.upstream, self._buffer(), self.node.catalog
        theirs, own = upstream.exchange or self.name, catalog.vhost(self.vhost).exchange(self.name)
        if not await source.exists(m.ExchangeDeclare(theirs, own.type, passive=True)):
            await source.declare(m.ExchangeDeclare(theirs, own.type, durable=own.durable, arguments=own.arguments))
        given = {"x-expires": upstream.expires, "x-message-ttl": upstream.message_ttl}
        arguments: Table = {key: value for key, value in given.items() if value is not None}
        if upstream.queue_type:
            arguments["x-queue-type"] = upstream.queue_type
        index = catalog.index
        bindings = set(self._bindings(source, destination))
        await buffer.declare(source, arguments | {"x-internal-purpose": "federation"}, bindings)
        step, route = _step(source) | {"uri": source.uri, "exchange": theirs}, rerouting(self.name, None)
        pump.keeps = partial(self._goes_on, destination)
        pump.transform = lambda each: self.stamped(step, each).with_routes(list(map(route, each.all_routes())))
        await source.consume(buffer.queue, self.tag, upstream.prefetch_count, {})
        self.set_running()
        while True:
            await asyncio.sleep(BINDINGS_POLL_SECONDS)
            if index != catalog.index:
                index = catalog.index
                await buffer.bind(source, set(self._bindings(source, destination)))

    def _bindings(self, source: Endpoint, destination: Endpoint) -> Iterator[BindingKey]:
        """A downstream's binding says how many more hops it may go, and where it has been."""
        own = _step(destination) | {"exchange": self.name}
        for binding in self.node.catalog.vhost(self.vhost).exchange(self.name).bindings:
            arguments, hops = binding.arguments, self.upstream.max_hops
            trail = _trail(arguments.get(BOUND_FROM))
            if trail and isinstance(left := trail[0].get("hops"), int):
                hops = min(hops, left - 1)
            if hops > 0 and not any(_is_at(step, source) for step in trail):
                yield binding.key, encode_table(arguments | {BOUND_FROM: [own | {"hops": hops}, *trail]})

    def _goes_on(self, destination: Endpoint, properties: bytes) -> bool:
        trail = _trail(header_value(properties, RECEIVED_FROM))
        has_been_here = any(_is_at(step, destination) and step.get("exchange") == self.name for step in trail)
        return len(trail) < self.upstream.max_hops and not has_been_here

    async def clean_up(self, source: Endpoint) -> None:
        if self.upstream.resource_cleanup_mode != "never":
            await self._buffer().delete(source)


class Demand:
    """Which queues have consumers anywhere in the cluster, other than federation's, whose priority is negative."""

    def __init__(self, sessions: Sessions, links: Callable[[], Iterable[Link]]) -> None:
        self._sessions = sessions
        self._links = links
        self._node = sessions.node
        self._queue_ids: set[int] = set()
        self._asked_at = float("-inf")
        self._node.rpc.answer_in_json(DEMAND_TOPIC, lambda _: list(self._here()))

    def _here(self) -> set[int]:
        channels = [channel for session in self._sessions.open_sessions for channel in session.channels.values()]
        channels += [link.source.channel for link in self._links() if isinstance(link.source, LocalEndpoint)]
        return {
            consumer.subscription.queue_client.queue.id
            for channel in channels
            for consumer in channel.consumers.by_tag.values()
            if not isinstance(priority := (consumer.arguments or {}).get("x-priority"), int) or priority >= 0
        }

    async def includes(self, queue_id: int) -> bool:
        node = self._node
        if node.loop.time() - self._asked_at > POLL_SECONDS:
            self._asked_at = node.loop.time()
            answers = await node.rpc.ask_in_json(node.catalog.nodes.keys() - {node.name}, DEMAND_TOPIC, None)
            self._queue_ids = self._here().union(*answers.values())
        return queue_id in self._queue_ids


class QueueLink(FederationLink):
    """Takes what the upstream's own consumers leave, while consumers here have nothing to do."""

    def __init__(
        self, sessions: Sessions, vhost: str, name: str, upstream_name: str, upstream: Upstream, demand: Demand
    ) -> None:
        super().__init__(sessions, vhost, name, upstream_name, upstream)
        self._demand = demand

    async def work(self, source: Endpoint, destination: Endpoint, pump: Pump) -> None:
        assert isinstance(destination, LocalEndpoint)
        theirs, own = self.upstream.queue or self.name, self.node.catalog.vhost(self.vhost).queue(self.name)
        await source.ensure_queue(theirs, own.arguments)
        destination.only_queue = self.name
        pump.transform = partial(self.stamped, _step(source) | {"uri": source.uri, "queue": theirs})
        self.set_running()
        is_pulling = False
        while True:
            is_wanted = await self._demand.includes(own.id)
            if is_wanted and not await destination.ready_count(self.name):
                if not is_pulling:
                    await source.consume(theirs, self.tag, self.upstream.prefetch_count, {"x-priority": -1})
                is_pulling = True
            elif is_pulling:
                await source.cancel()
                is_pulling = False
            before = pump.forwarded
            await asyncio.sleep(PULLING_POLL_SECONDS)
            if pump.forwarded == before and (is_pulling or not is_wanted):
                await asyncio.sleep(POLL_SECONDS)

    async def discard(self) -> None:
        """It makes nothing of its own upstream."""
