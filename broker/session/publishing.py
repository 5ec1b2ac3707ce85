"""A channel's publishes: checked, routed, and sent on or returned."""

from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Final

from leveret.broker.catalog.keys import DURATION_MS_MAX, TOPIC_LOG
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.refusals import invalid, missing, refused, resource
from leveret.broker.client.batch_builder import MessageMetadata, Receipt
from leveret.broker.client.queue_client import QueueClient
from leveret.broker.client.queue_clients import publish
from leveret.broker.message.batch import Burst, MessageBatch
from leveret.broker.message.chunks import Chunk
from leveret.broker.message.deaths import keys_in, pack_keys
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import headers_of, identifier_of, with_headers, with_reply_to
from leveret.broker.message.topics import RETAIN, envelope_of
from leveret.broker.message.traits import Traits
from leveret.broker.schema.history_pb2 import Fate
from leveret.broker.session.confirms import Confirms, weight_of
from leveret.broker.session.context import ChannelContext, SessionContext
from leveret.broker.session.handler import Publication, ReturnReason
from leveret.broker.session.replies import REPLY_PREFIX

IMPERSONATOR_TAG: Final = "impersonator"
TRANSACTION_BYTES_MAX: Final = 256 << 20  # For one session. They are held in memory until the commit.
SMALL_TRANSACTION_BYTES: Final = 64 << 10  # Allowed whatever other clients' transactions hold.
SLICE_COPIES_MAX = 20_000  # Messages times queues, sent in one go.
TARGET_BYTES: Final = 8  # What remembering one queue of a route costs.


class Routed:
    __slots__ = ("burst", "metadata", "reply_addresses", "targets")

    def __init__(
        self, burst: Burst, metadata: MessageMetadata, targets: Sequence[QueueClient], reply_addresses: Sequence[str]
    ) -> None:
        self.burst, self.metadata, self.targets, self.reply_addresses = burst, metadata, targets, reply_addresses

    def slice(self, start: int, stop: int) -> "Routed":
        burst = self.burst.holding(self.burst.messages.slice(start, stop))
        return Routed(burst, self.metadata, self.targets, self.reply_addresses)


class Wait:
    """Among routes: what follows must wait its turn under the vhost's limits."""


class Publisher:
    def __init__(self, channel: ChannelContext) -> None:
        self.confirms = Confirms(channel)
        self.transaction: list[Routed] | None = None
        self._transaction_bytes = 0
        self._reply_address: str | None = None
        self._channel = channel
        self._session = channel.session
        self._tenant = channel.session.tenants.of(channel.session.vhost)
        self._transaction_pool = channel.session.node.messenger.budget.transactions

    def publish(self, bursts: list[Burst]) -> Coroutine[Any, Any, None] | None:
        """Returns the rest of the work if it has to wait, for the catalog, for answers or for its vhost's limits."""
        routed = self._route_all(bursts)
        routes = self._paced(routed) if self._tenant.is_limited and self.transaction is None else routed
        # Without a current catalog, even a queue that it reaches may have been deleted.
        if self._session.node.catalog_replica.is_current and self._send_some(routes, self._send_or_keep):
            return None
        return self._send_rest(routes, self._send_or_keep, sum([burst.messages.size for burst in bursts]))

    def _route_all(self, bursts: list[Burst]) -> Iterator[Routed]:
        vhost, checked_exchange, one_by_one = self._session.vhost, None, False
        for burst in bursts:
            if burst.exchange != checked_exchange:
                self.check_exchange(burst.exchange)
                checked_exchange, one_by_one = burst.exchange, vhost.router.reads_properties(burst.exchange)
            if (one_by_one or burst.traits.has_copies) and burst.messages.count > 1:
                for at in range(burst.messages.count):
                    yield self.route(burst.holding(burst.messages.slice(at, at + 1)))
            else:
                for routed in _sliced(self.route(burst)):  # noqa: UP028
                    yield routed

    def _paced(self, routes: Iterable[Routed]) -> Iterator[Routed | Wait]:
        """Cuts them to what the vhost's limits allow at a time."""
        tenant, tenants, vhost = self._tenant, self._session.tenants, self._session.vhost
        for routed in routes:
            messages, at = routed.burst.messages, 0
            bytes_each = weight_of(messages, len(routed.targets)) // messages.count
            while at < messages.count:
                while tenant.is_limited and tenants.must_wait(vhost):
                    yield Wait()
                count = tenant.how_many(messages.count - at, bytes_each)
                yield routed.slice(at, at + count)
                at += count

    def _send_some(self, routes: Iterator[Routed | Wait], send: Callable[[Routed], object]) -> bool:
        """False if it had to stop."""
        flow = self._session.flow
        while not flow.has_sent_enough:
            routed = next(routes, None)
            if routed is None:
                return True
            if isinstance(routed, Wait):
                return False
            send(routed)
        return False

    async def _send_rest(self, routes: Iterator[Routed | Wait], send: Callable[[Routed], object], size: int) -> None:
        flow = self._session.flow
        flow.hold(size)
        try:
            while True:
                await self.wait()
                await self._session.node.catalog_replica.current()
                if self._send_some(routes, send):
                    return
        finally:
            flow.hold(-size)

    async def _take_turn(self) -> None:
        self._session.flow.count_slowed(+1)
        try:
            await self._session.tenants.turn(self._session.vhost)
        finally:
            self._session.flow.count_slowed(-1)

    def send_all(self, routed: list[Routed], sent: list[Publication] | None = None) -> Coroutine[Any, Any, None] | None:
        """Like `publish`, for what is routed already. It adds their publications to `sent`."""

        def send(each: Routed) -> None:
            publication = self.send(each)
            if sent is not None:
                sent.append(publication)

        routes = self._paced(routed) if self._tenant.is_limited else iter(routed)
        if self._send_some(routes, send):
            return None
        return self._send_rest(routes, send, sum([_weight_while_kept(each) for each in routed]))

    def check_exchange(self, name: str) -> None:
        vhost = self._session.vhost
        self._session.check("write", "exchange", name)
        exchange = vhost.router.exchanges.get(name)
        if exchange is None:
            raise missing(resource("exchange", name, vhost.name))
        if exchange.internal:
            raise refused(f"cannot publish to internal {resource('exchange', name, vhost.name)}")

    def route(self, burst: Burst) -> Routed:
        """Makes every check but that of the exchange, and sends nothing."""
        session, traits, user = self._session, burst.traits, self._session.user
        if traits.wants_direct_reply:
            if self._reply_address is None:
                raise invalid("fast reply consumer does not exist")
            addressed = [with_reply_to(each, self._reply_address) for each in burst.messages.all_properties()]
            burst.messages = burst.messages.with_properties(addressed)
        keys, metadata = address(burst)
        if session.vhost.topic_permissions or user.grants:
            session.check_topic("write", burst.exchange, keys)
        if traits.user_id is not None and traits.user_id != user.name and IMPERSONATOR_TAG not in user.tags:
            raise invalid(f"user_id property set to '{traits.user_id}' but authenticated user was '{user.name}'")
        targets = session.node.queue_clients.route(session.vhost, burst.exchange, keys, burst.messages.properties())
        addresses: Sequence[str] = ()
        if not burst.exchange and len(targets) < len(keys):
            addresses = [key for key in dict.fromkeys(keys) if key.startswith(REPLY_PREFIX)]
        return Routed(burst, metadata, targets, addresses)

    def _send_or_keep(self, routed: Routed) -> None:
        if self.transaction is None:
            self.send(routed)
            return
        weight = _weight_while_kept(routed)
        self._transaction_bytes += weight
        self._session.transaction_bytes += weight
        pool = self._transaction_pool
        pool.add(weight)
        if pool.used > pool.limit and self._session.transaction_bytes > SMALL_TRANSACTION_BYTES:
            # Waiting would be for others' commits, which may wait likewise.
            raise invalid(f"the open transactions on this node are larger than its {pool.limit} bytes for them")
        if self._session.transaction_bytes > TRANSACTION_BYTES_MAX:
            raise invalid(f"the open transactions of this connection are larger than {TRANSACTION_BYTES_MAX} bytes")
        self.transaction.append(routed)

    def send(self, routed: Routed) -> Publication:
        burst, targets, reply_addresses = routed.burst, routed.targets, routed.reply_addresses
        session, messages, traffic = self._session, burst.messages, self._channel.traffic
        count = messages.count
        if not self._admit(messages, messages.body_bytes(), burst.exchange, len(targets)):
            session.node.fates.turned_away(Fate.REFUSED, session.vhost, messages, range(count))
            return self._refuse(messages)
        publication = self.confirms.begin(messages, len(targets) + bool(reply_addresses))
        if session.vhost.tracing:
            self._channel.tracer().published(messages, targets, routed.metadata.hidden_keys)
        if reply_addresses:
            session.replies.send(session.vhost.name, reply_addresses, messages, publication)
        if targets:
            publication.immediate = burst if burst.immediate else None
            if targets[-1].queue.type == TOPIC_LOG:
                _send_with_topic_log(session, routed, publication)
            else:
                publish(targets, messages, routed.metadata, publication)
        elif not reply_addresses:
            session.node.fates.turned_away(Fate.UNROUTABLE, session.vhost, messages, range(count))
            if burst.mandatory or burst.immediate:
                reason = ReturnReason.NO_ROUTE if burst.mandatory else ReturnReason.NO_CONSUMERS
                for place in range(count):
                    self.confirms.give_back(burst, place, reason)
            else:
                traffic.drop_unroutable += count
            publication.answered(())
        return publication

    def send_chunk(self, stream: Queue, chunk: Chunk) -> Publication:
        """Straight to a stream, which the caller has checked. Call it only while `must_wait` is false."""
        if not self._admit(chunk, chunk.unpacked_bytes, "", 1):
            return self._refuse(chunk)
        publication = self.confirms.begin(chunk, 1)
        self._session.node.queue_clients.of(stream).publish_chunk(chunk, publication)
        return publication

    @property
    def must_wait(self) -> bool:
        is_slowed = self._tenant.is_limited and self._session.tenants.must_wait(self._session.vhost)
        return is_slowed or self._session.flow.has_sent_enough

    async def wait(self) -> None:
        """For answers, and for its vhost's limits."""
        await self._session.flow.answers()
        if self._tenant.is_limited:
            await self._take_turn()

    def _admit(self, messages: MessageBatch | Chunk, body_bytes: int, exchange: str, targets: int) -> bool:
        """Counts them, and says whether their vhost has room."""
        count, counters = messages.count, self._session.node.counters
        self._channel.traffic.publish += count
        counters.received_confirm += count * self.confirms.is_selected
        counters.body_sizes.add(body_bytes, count)
        counters.count_flow(self._session.vhost.name, exchange, count, targets)
        return not self._tenant.is_limited or self._tenant.spend(count, weight_of(messages, targets))

    def _refuse(self, messages: MessageBatch | Chunk) -> Publication:
        publication = self.confirms.begin(messages, 1)
        publication.reason = f"vhost '{self._session.vhost.name}' has reached its max-bytes ({self._tenant.max_bytes})"
        publication.answered(range(messages.count))
        return publication

    # Transactions

    async def commit(self) -> None:
        routed, self.confirms.refused = self.transaction or [], 0
        self.drop_transaction()
        if rest := self.send_all(routed):
            await rest
        await self.confirms.idle()
        if self.confirms.refused:
            raise invalid("partial tx completion")

    def drop_transaction(self) -> None:
        if self.transaction is not None:
            self._session.transaction_bytes -= self._transaction_bytes
            self._transaction_pool.release(self._transaction_bytes)
            self.transaction, self._transaction_bytes = [], 0

    # Direct replies

    def expect_replies(self, deliver: Callable[[MessageBatch], None]) -> None:
        """From now on its messages may ask for a direct reply."""
        self._reply_address = self._session.replies.register(self._session.vhost.name, deliver)

    def stop_replies(self) -> None:
        if self._reply_address:
            self._session.replies.unregister(self._session.vhost.name, self._reply_address)
        self._reply_address = None


def _weight_while_kept(routed: Routed) -> int:
    return weight_of(routed.burst.messages, 1) + TARGET_BYTES * len(routed.targets)


def _sliced(routed: Routed) -> Sequence[Routed]:
    messages, step = routed.burst.messages, max(1, SLICE_COPIES_MAX // (len(routed.targets) or 1))
    if messages.count <= step:
        return (routed,)
    return [routed.slice(at, at + step) for at in range(0, messages.count, step)]


def _send_with_topic_log(session: SessionContext, routed: Routed, publication: Publication) -> None:
    burst, metadata, messages = routed.burst, routed.metadata, routed.burst.messages
    publish(routed.targets[:-1], messages, metadata, publication)
    if burst.mandatory and len(routed.targets) == 1:  # Only the log knows whether any session subscribes.
        publication.immediate, metadata = burst, metadata._replace(immediate=True)
    receipt: Receipt = publication
    if len(routed.targets) == 1 and not burst.immediate and _is_worth_following(burst):
        receipt, metadata = _Unheard(session, messages, publication), metadata._replace(immediate=True)
    if burst.envelope:
        messages = messages.enveloped(burst.envelope)
    routed.targets[-1].publish(messages, metadata, receipt)


def _is_worth_following(burst: Burst) -> bool:
    """A retained message is kept whoever subscribes, and one with QoS 2 can be refused for another cause."""
    if not identifier_of(burst.messages.properties()):
        return False
    envelope = envelope_of(burst.envelope, b"") if burst.envelope else None
    return envelope is None or not (envelope.packet_id or envelope.flags & RETAIN)


class _Unheard:
    """Notes the messages that a topic log, their only target, has no subscriber for."""

    def __init__(self, session: SessionContext, messages: MessageBatch, publication: Publication) -> None:
        self._session = session
        self._messages = messages
        self._publication = publication

    def answered(self, refused: Sequence[int]) -> None:
        self._session.node.fates.turned_away(Fate.UNROUTABLE, self._session.vhost, self._messages, refused)
        self._publication.answered(refused if self._publication.immediate else ())

    def failed(self, error: BrokerError) -> None:
        self._publication.failed(error)


@lru_cache(maxsize=256)
def metadata_of(traits: Traits, immediate: bool) -> MessageMetadata:
    ttl_ms, expiration = None, traits.expiration
    if expiration is not None:
        if not (expiration.isascii() and expiration.removeprefix("+").isdigit()) or int(expiration) > DURATION_MS_MAX:
            raise invalid(f"invalid expiration '{expiration}': it must be 0 to {DURATION_MS_MAX} milliseconds")
        ttl_ms = int(expiration)
    return MessageMetadata(traits.persistent, traits.priority, ttl_ms, b"", immediate)


def address(burst: Burst) -> tuple[Sequence[str], MessageMetadata]:
    """Gives its routing keys. A message with CC or BCC comes alone, and its BCC moves into the metadata."""
    metadata = metadata_of(burst.traits, burst.immediate)
    if not burst.traits.has_copies:
        return (burst.routing_key,), metadata
    properties = burst.messages.properties()
    headers = headers_of(properties)
    for name in ("CC", "BCC"):
        if not isinstance(headers.get(name, []), list):
            raise invalid(f"invalid message: the {name} header must be an array of strings")
    shown, hidden = keys_in(headers.get("CC")), keys_in(headers.get("BCC"))
    burst.messages = burst.messages.with_properties([with_headers(properties, {}, remove=("BCC",))])
    return [burst.routing_key, *shown, *hidden], metadata._replace(hidden_keys=pack_keys(hidden))
