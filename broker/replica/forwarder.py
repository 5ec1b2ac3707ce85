"""Takes a queue's dead, due and moved messages to their targets. They leave the queue only once that is done."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Final, NamedTuple

from leveret.broker.catalog.model import Queue
from leveret.broker.client.batch_builder import MessageMetadata
from leveret.broker.client.delivery_counts import shows_counts, with_delivery_count, without_delivery_count
from leveret.broker.client.queue_client import QueueClient
from leveret.broker.client.queue_clients import QueueClients, publish
from leveret.broker.internode.counters import Counters
from leveret.broker.internode.messenger import Messenger
from leveret.broker.message.deaths import cycle_in, dead_letter, keys_in, unpack_keys
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.properties import Properties, decode_properties, decode_route, with_headers
from leveret.broker.queues.run import Run
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.replica.local_replica import QueueReplica
from leveret.broker.replica.mover import Mover
from leveret.broker.routing.exchange import delay_of
from leveret.broker.schema.queue_pb2 import Command, Forwarded, Forwarding
from leveret.broker.schema.queue_state_pb2 import DELIVERY_LIMIT, MOVED
from leveret.raft.ranges import IndexRange, merged

logger = logging.getLogger(__name__)

WINDOW_MESSAGES = 4096  # Past the oldest unsettled one. Targets remember this many numbers.
WINDOW_BYTES: Final = 8 << 20
TURN_MESSAGES_MAX = 256
LOSS_REPORT_SECONDS: Final = 60


@dataclass(slots=True)
class _PendingForward:
    on_done: Callable[["_PendingForward"], object]
    number: int
    size: int
    must_arrive: bool
    unanswered: int
    outcome: str = ""  # Why it did not reach all its targets.
    in_doubt: bool = False  # A target that was given up on may take it all the same.
    place: tuple[int, int] = (0, 0)
    reached: set[int] = field(default_factory=set)  # The ids of the targets that have it, if it has several.

    def answered(self, refused: Sequence[int]) -> None:
        if refused:
            self.outcome = "a target refused it"
        self.unanswered -= 1
        if self.unanswered <= 0:
            self.on_done(self)

    def failed(self, error: BrokerError) -> None:
        self.must_arrive, self.outcome = True, error.detail
        self.in_doubt |= error.kind == ErrorKind.UNAVAILABLE
        self.answered(())


class _Leg(NamedTuple):
    """A pending forward's way to one of its targets."""

    pending: _PendingForward
    target: int

    def answered(self, refused: Sequence[int]) -> None:
        if not refused:
            self.pending.reached.add(self.target)
        self.pending.answered(refused)

    def failed(self, error: BrokerError) -> None:
        self.pending.failed(error)


class Forwarder:
    """Lives for one term of office. The next leader sends the unsettled again, and the targets drop repeats."""

    def __init__(
        self,
        queue: Queue,
        replica: QueueReplica,
        messenger: Messenger,
        catalog: CatalogReplica,
        queue_clients: QueueClients,
        counters: Counters,
    ) -> None:
        self._queue = queue
        self._replica = replica
        self._messenger = messenger
        self._catalog = catalog
        self._queue_clients = queue_clients
        self._counters = counters
        self._mover = Mover(queue, replica, messenger, catalog, queue_clients)
        self._position = 0
        self._floor = 0  # As targets are told it: no crash can take it back.
        self._flushed_before = 0
        self._awaits_flush = False
        self._bytes_in_flight = 0
        self._done: list[IndexRange] = []
        self._kept: list[IndexRange] = []
        self._in_doubt: list[int] = []
        # By place, the targets that have a kept message. It is tried again under a new number, which they would take.
        self._reached: dict[tuple[int, int], set[int]] = {}
        self._reported_at = -float("inf")

    def advance(self) -> None:
        """Without a lease it waits: stale bindings could send a message nowhere."""
        machine, outgoing = self._replica.queue_machine, self._replica.queue_machine.outgoing
        if machine.moves.is_searching and not machine.deleted and self._catalog.is_current:
            self._mover.advance()
        if len(self._reached) > machine.waiting_count + outgoing.count:  # They were purged.
            self._reached.clear()
        if self._in_doubt and self._catalog.is_current:
            self._forward_again()
        if self._position >= outgoing.next or not self._catalog.is_current:
            return
        budget, end = TURN_MESSAGES_MAX, min(self._lasting_end(), outgoing.floor + WINDOW_MESSAGES)
        for first, last, base, run in outgoing.since(self._position):
            for number in range(first, last + 1):
                if number >= end or self._bytes_in_flight >= WINDOW_BYTES:
                    return
                if not budget:
                    self._replica.group.touch()
                    return
                budget -= 1
                self._position = number + 1
                self._forward(number, run, run.offsets[number - base])

    def _forward_again(self) -> None:
        """Under their old numbers, by which targets know a repeat. Keeping them would give them new ones."""
        numbers, self._in_doubt = sorted(self._in_doubt), []
        for number in numbers:
            for first, _, base, run in islice(self._replica.queue_machine.outgoing.since(number), 1):
                if first == number:
                    self._forward(number, run, run.offsets[number - base])

    def _lasting_end(self) -> int:
        """A number that a crash took back would be given to another message, which targets would drop as a repeat."""
        group, outgoing = self._replica.group, self._replica.queue_machine.outgoing
        if group.log.volatile or not (group.leadership and group.leadership.committed_unflushed):
            self._floor = outgoing.floor
            return outgoing.next
        if not self._awaits_flush and self._flushed_before < outgoing.next:
            self._awaits_flush = True
            self._messenger.host.when_durable(partial(self._flushed, outgoing.floor, outgoing.next))
        return self._flushed_before

    def _flushed(self, floor: int, end: int) -> None:
        self._floor, self._flushed_before, self._awaits_flush = max(floor, self._floor), end, False
        self._replica.group.touch()

    def _metadata(self, number: int, kind: Forwarded.Kind, decoded: Properties, hidden_keys: bytes) -> MessageMetadata:
        """For a message that keeps its properties, and whose expiration starts afresh."""
        ttl_ms = None if decoded.expiration is None else int(decoded.expiration)
        return MessageMetadata(
            True, decoded.priority, ttl_ms, hidden_keys, origin=(self._queue.id, self._floor, number, kind)
        )

    def _forward(self, number: int, run: Run, offset: int) -> None:
        machine, queue_clients = self._replica.queue_machine, self._queue_clients
        settings, batch = machine.settings, machine.batch_cache[run.index]
        vhost = self._catalog.machine.vhosts[self._queue.vhost]
        route, properties, body = batch.parts_of((offset,))
        hidden_keys = batch.header.hidden_keys[offset] if batch.header.hidden_keys else b""
        if run.reason == MOVED:
            pending = _PendingForward(self._note_fate, number, len(route) + len(properties) + len(body), True, 1)
            self._bytes_in_flight += pending.size
            metadata = self._metadata(number, Forwarded.MOVED, decode_properties(properties), hidden_keys)
            self._mover.send((route, without_delivery_count(properties), body), metadata, pending)
            return
        targets: list[QueueClient] = []
        metadata = MessageMetadata(persistent=True, origin=(self._queue.id, self._floor, number, Forwarded.DEAD_LETTER))
        must_arrive = is_cycle = False
        if settings.HasField("delays_for_exchange"):
            decoded = decode_properties(properties)
            keys = [decode_route(route)[1], *keys_in((decoded.headers or {}).get("CC")), *unpack_keys(hidden_keys)]
            properties = with_headers(properties, {"x-delay": -delay_of(properties)})
            targets = queue_clients.route(vhost, settings.delays_for_exchange, keys, properties, released=True)
            kind = Forwarded.DEAD_LETTER if "x-death" in (decoded.headers or {}) else Forwarded.DUE
            metadata = self._metadata(number, kind, decoded, hidden_keys)
        elif settings.HasField("dead_letter_exchange"):
            now_ms = self._messenger.host.wall_time_ms()
            if run.failed and shows_counts(settings):
                properties = with_delivery_count(properties, run.failed)
            letter = dead_letter(route, properties, hidden_keys, self._queue.name, settings, run.reason, now_ms)
            cycle = cycle_in(letter.history, self._has_default_limit)
            route, properties = letter.route, letter.properties
            routed = queue_clients.route(vhost, settings.dead_letter_exchange, letter.keys, properties)
            targets = [target for target in routed if target.queue.name not in cycle]
            metadata = metadata._replace(priority=letter.priority, hidden_keys=letter.hidden_keys)
            is_cycle = bool(routed) and not targets
            by_default = run.reason == DELIVERY_LIMIT and settings.delivery_limit_is_default
            must_arrive = (settings.dead_letter_at_least_once or by_default) and not is_cycle
        size = len(route) + len(properties) + len(body)
        pending = _PendingForward(self._finished, number, size, must_arrive, len(targets), place=(run.index, offset))
        self._bytes_in_flight += size
        if targets:
            self._send(pending, targets, (route, properties, body), metadata)
        else:
            self._reached.pop(pending.place, None)
            pending.outcome = "it would go round a cycle" if is_cycle else "no queue is bound for it"
            pending.answered(())

    def _has_default_limit(self, queue_name: str) -> bool:
        queue = self._catalog.machine.vhosts[self._queue.vhost].queues.get(queue_name)
        return queue is not None and queue.settings.delivery_limit_is_default

    def _send(
        self,
        pending: _PendingForward,
        targets: Sequence[QueueClient],
        parts: Sequence[bytes],
        metadata: MessageMetadata,
    ) -> None:
        pending.reached = self._reached.pop(pending.place, pending.reached)
        if len(targets) == 1 and not pending.reached:
            publish(targets, parts, pending.size, metadata, pending)
            return
        for target in targets:
            if target.queue.id in pending.reached:
                pending.answered(())
            else:
                publish((target,), parts, pending.size, metadata, _Leg(pending, target.queue.id))

    def _note_fate(self, pending: _PendingForward) -> bool:
        """Says whether the queue keeps it."""
        self._bytes_in_flight -= pending.size
        keep = pending.must_arrive and bool(pending.outcome)
        (self._kept if keep else self._done).append((pending.number, pending.number))
        self._messenger.turn.gather.add(self._settle)
        return keep

    def _finished(self, pending: _PendingForward) -> None:
        if pending.reached and pending.must_arrive and pending.outcome:
            self._reached[pending.place] = pending.reached
        if pending.in_doubt:
            self._bytes_in_flight -= pending.size
            self._in_doubt.append(pending.number)
            self._replica.group.touch()
            return
        keep = self._note_fate(pending)
        if not pending.outcome:
            self._counters.dead_lettered += 1
            return
        self._counters.dead_letters_dropped += not keep
        if self._messenger.host.now() - self._reported_at > LOSS_REPORT_SECONDS:
            self._reported_at = self._messenger.host.now()
            verb = "Keeping" if keep else "Dropped"
            logger.warning("%s a message that is leaving %a: %a", verb, self._queue.subject, pending.outcome)

    def _settle(self) -> None:
        done, kept = ([end for ends in merged(ranges) for end in ends] for ranges in (self._done, self._kept))
        self._done, self._kept = [], []
        self._replica.propose(Command(forwarding=Forwarding(done=done, kept=kept)))
