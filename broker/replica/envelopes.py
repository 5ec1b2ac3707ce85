"""What a message that leaves a queue looks like by then, and which queues it is for."""

from typing import NamedTuple

from leveret.broker.catalog.model import Queue, VHost
from leveret.broker.client.batch_builder import MessageMetadata
from leveret.broker.client.delivery_counts import shows_counts, with_delivery_count, without_delivery_count
from leveret.broker.client.queue_client import QueueClient
from leveret.broker.client.queue_clients import QueueClients
from leveret.broker.message.batch import Message
from leveret.broker.message.deaths import cycle_in, dead_letter, keys_in, unpack_keys
from leveret.broker.message.properties import Properties, decode_properties, decode_route, header_value, with_headers
from leveret.broker.queues.queue import QueueMachine
from leveret.broker.queues.run import Run
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.replica.mover import Mover
from leveret.broker.routing.exchange import DELAY_MS_MAX, delay_of
from leveret.broker.schema.queue_pb2 import Forwarded
from leveret.broker.schema.queue_state_pb2 import DELIVERY_LIMIT, MOVED
from leveret.raft.parts import total_size


class Envelope(NamedTuple):
    message: Message
    metadata: MessageMetadata
    kind: Forwarded.Kind
    targets: list[QueueClient]
    why_unrouted: str = ""
    awaits_binding: bool = False  # Without a target it is kept.
    awaits_room: bool = False  # If a target refuses it, it is kept.

    @property
    def size(self) -> int:
        return total_size(self.message)


class Addresser:
    """The catalog must be current: stale bindings could send a message nowhere."""

    def __init__(
        self, queue: Queue, machine: QueueMachine, catalog: CatalogReplica, queue_clients: QueueClients, mover: Mover
    ) -> None:
        self._queue = queue
        self._machine = machine
        self._catalog = catalog
        self._queue_clients = queue_clients
        self._mover = mover

    @property
    def _vhost(self) -> VHost:
        return self._catalog.machine.vhosts[self._queue.vhost]

    def address(self, run: Run, offset: int, now_ms: int) -> Envelope:
        settings, batch = self._machine.settings, self._machine.batch_cache[run.index]
        message = self._machine.messages(run.index, (offset,)).message()
        hidden_keys = batch.header.hidden_keys[offset] if batch.header.hidden_keys else b""
        if run.reason == MOVED:
            return self._moved(message, hidden_keys)
        if settings.HasField("delays_for_exchange"):
            return self._due(message, hidden_keys)
        if settings.HasField("dead_letter_exchange"):
            return self._dead(run, message, hidden_keys, now_ms)
        return Envelope(
            message, MessageMetadata(), Forwarded.DEAD_LETTER, [], "the queue has no dead-letter exchange now"
        )

    def _moved(self, message: Message, hidden_keys: bytes) -> Envelope:
        route, properties, body = message
        target, route = self._mover.destination(route, properties)
        metadata = _restarted(decode_properties(properties), hidden_keys)
        targets = [self._queue_clients.of(target)] if target else []
        return Envelope(Message(route, without_delivery_count(properties), body), metadata, Forwarded.MOVED, targets)

    def _due(self, message: Message, hidden_keys: bytes) -> Envelope:
        route, properties, body = message
        decoded, insists = decode_properties(properties), self._machine.level >= 2
        headers, exchange = decoded.headers or {}, self._machine.settings.delays_for_exchange
        keys = [decode_route(route)[1], *keys_in(headers.get("CC")), *unpack_keys(hidden_keys)]
        properties = with_headers(properties, {"x-delay": -delay_of(properties)})
        targets = self._queue_clients.route(self._vhost, exchange, keys, properties, released=True)
        kind = _letter_kind(insists) if "x-death" in headers else Forwarded.DUE
        why = "" if targets else self._why_unrouted(exchange, keys[0])
        return Envelope(
            Message(route, properties, body), _restarted(decoded, hidden_keys), kind, targets, why, False, insists
        )

    def _dead(self, run: Run, message: Message, hidden_keys: bytes, now_ms: int) -> Envelope:
        route, properties, body = message
        settings = self._machine.settings
        if run.failed and shows_counts(settings):
            properties = with_delivery_count(properties, run.failed)
        letter = dead_letter(route, properties, hidden_keys, self._queue.name, settings, run.reason, now_ms)
        routed, properties = self._route_with_delay(settings.dead_letter_exchange, letter.keys, letter.properties)
        cycle = cycle_in(letter.history, self._has_default_limit)
        targets = [target for target in routed if target.queue.name not in cycle]
        is_kept = settings.dead_letter_at_least_once
        is_kept |= run.reason == DELIVERY_LIMIT and settings.delivery_limit_is_default
        why = ""
        if not routed:
            why = self._why_unrouted(settings.dead_letter_exchange, letter.keys[0])
        elif not targets:
            why, is_kept = f"it would go round a cycle, through queue {routed[0].queue.name!a}", False
        metadata = MessageMetadata(True, letter.priority, None, letter.hidden_keys)
        kind = _letter_kind(is_kept and self._machine.level >= 2)
        return Envelope(Message(letter.route, properties, body), metadata, kind, targets, why, is_kept, is_kept)

    def _route_with_delay(self, exchange: str, keys: list[str], properties: bytes) -> tuple[list[QueueClient], bytes]:
        """A delay that has been served is negative. A delayed exchange that takes dead letters imposes it again."""
        delay = header_value(properties, "x-delay")
        if type(delay) is int and -DELAY_MS_MAX <= delay < 0:
            delayed = with_headers(properties, {"x-delay": -delay})
            routed = self._queue_clients.route(self._vhost, exchange, keys, delayed)
            if any(target.queue.delays_for is not None for target in routed):
                return routed, delayed
        return self._queue_clients.route(self._vhost, exchange, keys, properties), properties

    def _has_default_limit(self, queue_name: str) -> bool:
        queue = self._vhost.queues.get(queue_name)
        return queue is not None and queue.settings.delivery_limit_is_default

    def _why_unrouted(self, exchange: str, key: str) -> str:
        if not exchange:
            return f"there is no queue {key!a}"
        if exchange not in self._vhost.router.exchanges:
            return f"there is no exchange {exchange!a}"
        return f"no queue is bound to exchange {exchange!a} for the key {key!a}"


def _letter_kind(insists: bool) -> Forwarded.Kind:
    return Forwarded.INSISTENT if insists else Forwarded.DEAD_LETTER


def _restarted(decoded: Properties, hidden_keys: bytes) -> MessageMetadata:
    """For a message that keeps its properties, and whose expiration starts afresh."""
    ttl_ms = None if decoded.expiration is None else int(decoded.expiration)
    return MessageMetadata(True, decoded.priority, ttl_ms, hidden_keys)
