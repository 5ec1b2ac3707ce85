"""A channel's publishes: checked, routed, and sent on or returned."""

from collections.abc import Coroutine, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Final, NamedTuple

from leveret.broker.catalog.refusals import invalid
from leveret.broker.client.batch_builder import MessageMetadata
from leveret.broker.client.queue_client import QueueClient
from leveret.broker.client.queue_clients import publish
from leveret.broker.message.properties import with_reply_to
from leveret.broker.protocols.amqp091.client import Line
from leveret.broker.protocols.amqp091.codec.errors import ReplyCode
from leveret.broker.protocols.amqp091.codec.methods import BasicReturn
from leveret.broker.protocols.amqp091.codec.reader import Burst
from leveret.broker.protocols.amqp091.codec.writer import content_frames
from leveret.broker.protocols.amqp091.confirms import MESSAGE_OVERHEAD_BYTES, Confirms
from leveret.broker.session.checks import check_exchange, check_user_id, metadata_of, with_copies
from leveret.broker.session.replies import REPLY_PREFIX, Replies

TRANSACTION_BYTES_MAX: Final = 256 << 20  # For one connection. They are held in memory until the commit.
TARGET_BYTES: Final = 8  # What remembering one queue of a route costs.


class Routed(NamedTuple):
    burst: Burst
    metadata: MessageMetadata
    targets: Sequence[QueueClient]
    reply_addresses: Sequence[str]


class Publisher:
    def __init__(self, line: Line, replies: Replies) -> None:
        self.confirms = Confirms(line)
        self.reply_address: str | None = None
        self.transaction: list[Routed] | None = None
        self._transaction_bytes = 0
        self._line = line
        self._client = line.client
        self._replies = replies

    def publish(self, bursts: list[Burst]) -> Coroutine[Any, Any, None] | None:
        """Returns the rest of the work if it has to wait for the catalog."""
        client = self._client
        is_current, queues, router = client.node.catalog_replica.is_current, client.vhost.queues, client.vhost.router
        checked_exchange, one_by_one = None, False
        for place, burst in enumerate(bursts):
            if not is_current and (burst.exchange or burst.routing_key not in queues or burst.traits.has_copies):
                return self._publish_when_current(bursts[place:])
            if burst.exchange != checked_exchange:
                check_exchange(client.node.access, client.user, client.vhost, burst.exchange)
                checked_exchange, one_by_one = burst.exchange, router.reads_properties(burst.exchange)
            if (one_by_one or burst.traits.has_copies) and len(burst.parts) > 3:
                for at in range(0, len(burst.parts), 3):
                    parts = burst.parts[at : at + 3]
                    self._route(replace(burst, parts=parts, size=sum(map(len, parts))))
            else:
                self._route(burst)
        return None

    async def _publish_when_current(self, bursts: list[Burst]) -> None:
        size = sum(burst.size for burst in bursts)
        self._client.socket.hold(size)
        try:
            await self._client.node.catalog_replica.current()
        finally:
            self._client.socket.hold(-size)
        if rest := self.publish(bursts):
            await rest

    def _route(self, burst: Burst) -> None:
        client, traits, parts = self._client, burst.traits, burst.parts
        if traits.wants_direct_reply:
            if self.reply_address is None:
                raise invalid("fast reply consumer does not exist")
            parts[1::3] = [with_reply_to(properties, self.reply_address) for properties in parts[1::3]]
        metadata = metadata_of(traits, burst.immediate)
        keys: Sequence[str] = (burst.routing_key,)
        if traits.has_copies:
            keys, parts[1], metadata = with_copies(burst.routing_key, parts[1], metadata)
        if client.vhost.topic_permissions:
            client.node.access.check_topic(client.user.name, client.vhost.name, "write", burst.exchange, keys)
        if traits.user_id is not None:
            check_user_id(client.user, traits.user_id)
        targets = client.node.queue_clients.route(client.vhost, burst.exchange, keys, parts[1])
        addresses: Sequence[str] = ()
        if not burst.exchange and len(targets) < len(keys):
            addresses = [key for key in dict.fromkeys(keys) if key.startswith(REPLY_PREFIX)]
        if self.transaction is None:
            self._send(burst, metadata, targets, addresses)
            return
        weight = burst.size + MESSAGE_OVERHEAD_BYTES * (len(parts) // 3) + TARGET_BYTES * len(targets)
        self._transaction_bytes += weight
        client.transaction_bytes += weight
        if client.transaction_bytes > TRANSACTION_BYTES_MAX:
            raise invalid(f"the open transactions of this connection are larger than {TRANSACTION_BYTES_MAX} bytes")
        self.transaction.append(Routed(burst, metadata, targets, addresses))

    def _send(
        self, burst: Burst, metadata: MessageMetadata, targets: Sequence[QueueClient], reply_addresses: Sequence[str]
    ) -> None:
        count, traffic, counters = len(burst.parts) // 3, self._line.traffic, self._client.node.counters
        traffic.publish += count
        counters.received_confirm += count * self.confirms.is_selected
        counters.count_bodies(burst.parts)
        counters.count_flow(self._client.vhost.name, burst.exchange, count, len(targets))
        publication = self.confirms.begin(count, burst.size, len(targets) + bool(reply_addresses))
        if reply_addresses:
            self._replies.send(self._client.vhost.name, reply_addresses, burst.parts, publication)
        if targets:
            if burst.immediate:
                publication.on_unwanted = partial(self._return, burst, ReplyCode.NO_CONSUMERS)
            publish(targets, burst.parts, burst.size, metadata, publication)
        if targets or reply_addresses:
            return
        if burst.mandatory or burst.immediate:
            for place in range(count):
                self._return(burst, ReplyCode.NO_ROUTE if burst.mandatory else ReplyCode.NO_CONSUMERS, place)
        else:
            traffic.drop_unroutable += count
        publication.answered(())

    def _return(self, burst: Burst, code: ReplyCode, place: int) -> None:
        _, properties, body = burst.parts[3 * place : 3 * place + 3]
        content = content_frames(self._line.number, self._client.frame_max, properties, body)
        self._line.traffic.return_unroutable += 1
        self._line.send(BasicReturn(code, code.name, burst.exchange, burst.routing_key), content)

    async def commit(self) -> None:
        routed, self.confirms.refused = self.transaction or [], 0
        self.drop_transaction()
        for each in routed:
            self._send(*each)
        await self.confirms.idle()
        if self.confirms.refused:
            raise invalid("partial tx completion")

    def drop_transaction(self) -> None:
        if self.transaction is not None:
            self._client.transaction_bytes -= self._transaction_bytes
            self.transaction, self._transaction_bytes = [], 0
