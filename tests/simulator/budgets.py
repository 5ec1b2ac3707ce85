"""Watches that no node takes more memory or disk than it has, by counting what it holds and not by asking it."""

from contextlib import contextmanager
from unittest.mock import patch

from leveret.broker.client.batch_builder import BatchBuilder
from leveret.broker.client.subscription import Subscription
from leveret.broker.cluster.alarms import CATCH_UP_DISK_SHARE, CRITICAL_DISK_SHARE
from leveret.broker.replica.transmitter import Transmitter
from leveret.raft import catch_up_gate
from leveret.raft.core.replica import Replica
from leveret.raft.message import Message
from leveret.raft.parts import total_size
from tests.simulator.loop import require

OVERDRAFT = 1.5  # Of a pool's limit, for small amounts.


def _preceded(owner, name, check):
    method = getattr(owner, name)

    def checked(*arguments):
        check(*arguments)
        return method(*arguments)

    return patch.object(owner, name, checked)


class Budgets:
    """Each check comes just before a node takes more."""

    def __init__(self, cluster):
        self._machines = cluster.machines
        self._is_reserved = False

    @contextmanager
    def watching(self):
        with (
            _preceded(BatchBuilder, "seal", self._sending),
            _preceded(Subscription, "_admit", self._note_inboxes),
            _preceded(Subscription, "_fill_inbox", self._delivering),
            _preceded(Transmitter, "send", self._forwarding),
            _preceded(Replica, "receive", self._replicating),
        ):
            yield

    def _node(self, name):
        return self._machines[name].process.node

    def _sending(self, builder, name, *_):
        if builder.count:
            node = self._node(name)
            share = CRITICAL_DISK_SHARE if builder.is_forwarded else 1
            require(not _is_disk_below(node, share), "messages were sent to a full disk", name)
            led = [client for client in node.queue_clients.by_id.values() if client.leader]
            held = sum(each.stored_bytes for client in led for each in client._unanswered)
            require(held <= OVERDRAFT * node.messenger.budget.in_flight.limit, "too much is in flight", name, held)

    def _note_inboxes(self, subscription, size):
        self._is_reserved = bool(subscription._reserved_bytes)

    def _delivering(self, subscription, runs, messages):
        node = self._node(subscription.queue_client.messenger.name)
        if messages.size and not self._is_reserved:
            subscribers = [each for client in node.queue_clients.by_id.values() for each in client.subscribers.values()]
            inboxes = [each.inbox for each in subscribers if isinstance(each, Subscription)]
            held = sum(delivery.messages.size for inbox in inboxes for delivery in inbox)
            limit = OVERDRAFT * node.messenger.budget.deliveries.limit
            require(held <= limit, "too much waits for consumers", node.name, held)

    def _forwarding(self, transmitter, forward, envelope, targets):
        if targets:
            messenger = transmitter._messenger
            held = sum(each.size for each in transmitter._in_flight)
            require(held < messenger.budget.forwarding.limit, "too much is being forwarded", messenger.name, held)

    def _replicating(self, replica, leader, message, parts):
        is_catching_up = message.kind == Message.SNAPSHOT_ENTRIES or (
            message.kind == Message.APPEND and message.index < message.commit
        )
        if is_catching_up and total_size(parts) >= catch_up_gate.BULK_BYTES_MIN:
            node = self._node(replica._node.name)
            require(not _is_disk_below(node, CATCH_UP_DISK_SHARE), "a replica caught up on a full disk", node.name)


def _is_disk_below(node, share):
    reading = node.alarms.reading
    return reading.disk_room < reading.disk_free_limit * share
