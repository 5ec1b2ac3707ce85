"""This node's events: it adds them to the audit trail, logs the grave ones, and publishes all to those who listen."""

import asyncio
import logging
import re
from asyncio import Future, TimerHandle
from collections.abc import Sequence
from typing import Final

from leveret.broker.catalog.events import as_label, event
from leveret.broker.catalog.keys import DEFAULT_VHOST, EVENT_EXCHANGE
from leveret.broker.catalog.model import VHost
from leveret.broker.client.notices import Notices
from leveret.broker.client.queue_clients import QueueClients
from leveret.broker.internode.futures import resolve
from leveret.broker.internode.messenger import Messenger
from leveret.broker.message.properties import Properties, encode_properties
from leveret.broker.message.tables import FieldValue, Table, decode_table
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.schema.catalog_pb2 import Change, Proposal
from leveret.broker.schema.history_pb2 import Actor, Event, Events
from leveret.raft.names import is_first_worker, node_of

logger = logging.getLogger(__name__)

WAIT_SECONDS: Final = 1.0  # What was done is answered after this long, even if the catalog has no majority.
ROUTINE_SECONDS: Final = 0.1  # Anyone can cause a refused login, and must not keep the catalog busy with it.
UNSENT_MAX: Final = 500  # Routine events, and as many others.
DOWN_SECONDS: Final = 2.0
INTERNAL_USER: Final = "rmq-internal"  # As RabbitMQ calls itself.

_PORT_ON: Final = re.compile(r":\d+ -> .*")  # A client that tries again has another port.
_UNLOGGED: Final = (
    "queue.created",
    "exchange.created",
    "binding.created",
    "node.started",
    "worker.",
    "cluster.",
    "alarm.",
)
_NAME_HEADERS: Final = {"binding": "destination_name", "permission": "user", "topic": "user", "consumer": "queue"}


class Audit:
    def __init__(self, messenger: Messenger, catalog: CatalogReplica, queue_clients: QueueClients) -> None:
        self.notices = Notices(messenger, queue_clients)
        self._messenger = messenger
        self._catalog = catalog
        self._queue_clients = queue_clients
        self._unsent: dict[bytes, Event] = {}  # By their encoding, so that repeats are only counted.
        self._unsent_routine = self._lost = 0
        self._recorded: Future[None] = messenger.loop.create_future()  # For those that are unsent.
        self._timer: TimerHandle | None = None
        self._is_sending = False
        self._watched: Future[None] | None = None  # The last event about a node.
        catalog.machine.on_events = self._applied

    async def record(
        self, kind: str, actor: Actor | None, vhost: str = "", name: str = "", /, **details: FieldValue
    ) -> None:
        """For what is no change to the catalog. Returns once it would outlive this node, so answer the client after."""
        await self._wait(self.note(event(kind, vhost, name, False, **details), actor))

    async def refused_login(self, actor: Actor, name: str) -> None:
        await self._wait(self.note(event("user.authentication.failure", "", name, True), actor))

    async def refused_vhost(self, actor: Actor, vhost: str, reason: str) -> None:
        await self._wait(self.note(event("connection.refused", as_label(vhost), "", True, reason=reason), actor))

    async def _wait(self, recorded: Future[None]) -> None:
        if self._catalog.machine.level >= 2 and self._catalog.is_current:
            await asyncio.wait([recorded], timeout=WAIT_SECONDS)

    def note(self, happened: Event, actor: Actor | None = None) -> Future[None]:
        """The same, without waiting."""
        key, recorded = happened.SerializeToString(), self._recorded
        if actor:
            happened.actor.CopyFrom(actor)
            key += f"{actor.user} {actor.protocol} {_PORT_ON.sub('', actor.connection)}".encode()
        happened.time_ms = self._messenger.host.wall_time_ms()
        self._announce(happened)
        if key in self._unsent:
            self._unsent[key].repeats += 1
        elif (self._unsent_routine if happened.routine else len(self._unsent) - self._unsent_routine) >= UNSENT_MAX:
            self._lost += 1
        else:
            self._unsent[key] = happened
            self._unsent_routine += happened.routine
        self._send_when_due()
        return recorded

    def _send_when_due(self) -> None:
        if self._is_sending or not self._unsent or not self._queue_clients.boot or self._catalog.machine.level < 2:
            return
        if len(self._unsent) > self._unsent_routine:
            self._send()
        elif self._timer is None:
            self._timer = self._messenger.loop.call_later(ROUTINE_SECONDS, self._send)

    def _send(self) -> None:
        if self._timer:
            self._timer.cancel()
        events, recorded = Events(events=self._unsent.values()), self._recorded
        if self._lost:
            events.events.append(event("audit.overflowed", "", "", True, events_lost=self._lost))
        self._unsent, self._unsent_routine, self._lost = {}, 0, 0
        self._recorded, self._timer, self._is_sending = self._messenger.loop.create_future(), None, True

        def sent(_: object) -> None:
            self._is_sending = False
            resolve(recorded, None)
            self._send_when_due()

        self._catalog.submit(Change(record_events=events)).add_done_callback(sent)

    def _applied(self, proposal: Proposal, events: Sequence[Event]) -> None:
        """Only the process that asked for a change tells of it, and so nobody does at a replay."""
        if proposal.token == self._catalog.token and not proposal.change.HasField("record_events"):
            for each in events:
                self._announce(each)

    def _announce(self, happened: Event) -> None:
        if (not happened.routine or happened.kind == "consumer.timeout") and not happened.kind.startswith(_UNLOGGED):
            logger.info("Audit: %s", _in_words(happened))
        if vhost := self._listening:
            self._publish(vhost, happened)

    # The event exchange

    @property
    def _listening(self) -> VHost | None:
        vhost = self._catalog.machine.vhosts.get(DEFAULT_VHOST)
        exchange = vhost.router.exchanges.get(EVENT_EXCHANGE) if vhost else None
        return vhost if exchange and exchange.bindings and self._queue_clients.boot else None

    @property
    def has_listeners(self) -> bool:
        return self._listening is not None

    def publish(self, kind: str, actor: Actor, vhost: str, name: str, /, **details: FieldValue) -> None:
        """For what is too common for the trail, such as a new connection."""
        if listening := self._listening:
            happened = event(kind, vhost, name, False, **details)
            happened.actor.CopyFrom(actor)
            happened.time_ms = self._messenger.host.wall_time_ms()
            self._publish(listening, happened)

    def _publish(self, vhost: VHost, happened: Event) -> None:
        subject, actor = happened.kind.partition(".")[0], happened.actor
        headers: Table = {
            _NAME_HEADERS.get(subject, "name"): happened.name,
            "vhost": happened.vhost,
            "node": node_of(self._messenger.name),
            "connection_name": actor.connection,
            "protocol": actor.protocol,
            "source_kind": "exchange" if subject == "binding" else "",
            "user_who_performed_action": actor.user or INTERNAL_USER,
            "timestamp_in_ms": happened.time_ms,
        }
        headers = {name: value for name, value in headers.items() if value} | decode_table(happened.details)
        properties = Properties(headers=headers, delivery_mode=2, timestamp=happened.time_ms // 1000)
        self.notices.publish(vhost, EVENT_EXCHANGE, happened.kind, encode_properties(properties), b"", True)

    # Nodes

    def alarm_changed(self, resource: str, is_set: bool) -> None:
        if is_first_worker(self._messenger.name):  # All of them raise it.
            self.note(event("alarm.set" if is_set else "alarm.cleared", "", self._messenger.name, source=resource))

    def watch_nodes(self) -> None:
        """The catalog's leader records that a node is out of its reach, or back. Call it regularly."""
        messenger, catalog, group = self._messenger, self._catalog.machine, self._catalog.group
        self._send_when_due()  # What happened before this node had joined, or before the cluster was upgraded.
        if group and group.is_authoritative and catalog.level >= 2 and (self._watched is None or self._watched.done()):
            for name in catalog.node_names:
                if name not in catalog.trail.down and messenger.seconds_down(name) > DOWN_SECONDS:
                    self._watched = self.note(event("node.down", "", name))
                elif name in catalog.trail.down and messenger.reaches(name):
                    self._watched = self.note(event("node.up", "", name))


def _in_words(happened: Event) -> str:
    actor = happened.actor
    fields: Table = {"name": happened.name, "vhost": happened.vhost, "user": actor.user, "protocol": actor.protocol}
    fields = {name: value for name, value in (fields | {"from": actor.connection}).items() if value}
    pairs = [*fields.items(), *decode_table(happened.details).items()]
    return " ".join([happened.kind, *(f"{name}={value!a}" for name, value in pairs)])
