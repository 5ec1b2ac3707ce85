"""What a node remembers of messages that left other than by an ack.

Each replica notes what it applies, so a replicated queue's fates are as replicated as its messages, and cost no round.
What only one node sees, it sends to two others.
"""

from asyncio import TimerHandle
from collections.abc import Callable, Sequence
from typing import Final

from leveret.broker.catalog.bounded_log import BoundedLog, Scope, keys_of
from leveret.broker.catalog.model import Queue, VHost
from leveret.broker.catalog.state import State
from leveret.broker.internode.messenger import Messenger
from leveret.broker.internode.rpc import RPC_LANE
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.properties import identifier_of
from leveret.broker.queues.departures import LISTED_BYTES_MAX, Departure, Identifiers
from leveret.broker.queues.queue import QueueMachine
from leveret.broker.replica.local_replica import LocalReplica
from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.broker.schema.history_pb2 import Fate, Fates
from leveret.raft.names import node_of

TOPIC: Final = "fates"
FATES_BYTES: Final = 16 << 20
COPIES: Final = 2  # On other nodes.
SHARE_SECONDS: Final = 0.01  # Between messages to those nodes. The first after a pause goes at once.
DELETED_READ_BYTES_MAX: Final = 16 << 20  # Between two ticks, however many queues are deleted.


class FateLog:
    def __init__(self, messenger: Messenger, catalog: State) -> None:
        self.log = BoundedLog(FATES_BYTES, compresses=False)
        self.log.began_ms = messenger.host.wall_time_ms()
        self.on_added: Callable[[bytes], None] | None = None  # Given encoded `Fates`, to store them.
        self._messenger = messenger
        self._catalog = catalog
        self._unshared: list[bytes] = []
        self._timer: TimerHandle | None = None
        self._deleted_bytes = 0
        self._number = 0
        self._vhosts_may_be_gone = False

    def departed(self, replica: LocalReplica) -> None:
        machine = replica.machine
        departures, machine.departures = machine.departures, []
        is_alone = False
        if leadership := replica.group.leadership:
            leadership.send_every_entry()  # A snapshot would tell a follower nothing of these.
            is_missed = any(follower.is_held_back for follower in leadership.followers.values())
            # Followers apply at leisure, and may not get to it before a queue that is going is erased.
            is_alone = is_missed or machine.deleted or replica.group.members.majority < 2
        if queue := self._catalog.queue_of_group(replica.group.id):
            for departure in departures:
                self._read(queue, replica, departure, is_alone)

    def deleted(self, queue: Queue, replica: LocalReplica) -> None:
        """Only its leader knows what was left in it."""
        machine = replica.machine
        if not (replica.is_leading and isinstance(machine, QueueMachine)):
            return
        departure = Departure(Fate.DELETED, machine.settings.revivals, self._messenger.host.wall_time_ms(), None)
        machine.list_contents(departure, unacked_too=True, reads=self._deleted_bytes < DELETED_READ_BYTES_MAX)
        if departure.count:
            self._deleted_bytes += min(machine.pinned_bytes, LISTED_BYTES_MAX)
            self._read(queue, replica, departure, is_alone=True)
            machine.batch_cache.clear()

    def _read(self, queue: Queue, replica: LocalReplica, departure: Departure, is_alone: bool) -> None:
        vhost, fate = self._catalog.vhosts.get(queue.vhost), departure.read(replica.machine.batch_cache)
        if vhost and fate:
            fate.vhost_id, fate.vhost = vhost.id, vhost.name
            fate.queue_id, fate.queue = queue.id, queue.delays_for or queue.name
            fate.in_exchange = queue.delays_for is not None
            self._keep(fate, is_alone)

    def turned_away(self, kind: int, vhost: VHost, messages: MessageBatch, places: Sequence[int]) -> None:
        """For publishes that reached no queue."""
        ids = Identifiers()
        for place in places:
            identifier = identifier_of(messages.properties(place))
            if identifier:
                ids.add(identifier, messages.route(place))
        if ids.ids:
            fate = ids.as_fate(kind, self._messenger.host.wall_time_ms())
            self._number += 1
            fate.vhost_id, fate.vhost, fate.entry, fate.node = vhost.id, vhost.name, self._number, self._messenger.name
            self._keep(fate, is_alone=True)

    def _keep(self, fate: Fate, is_alone: bool) -> None:
        encoded = self._add(fate)
        if self.on_added:
            self.on_added(encoded)
        if is_alone:
            self._unshared.append(encoded)
            if self._timer is None:
                self._share()

    def _add(self, fate: Fate) -> bytes:
        """A search for an id passes over pages that lack it, so what concerns every search is kept apart."""
        encoded = Fates(fates=(fate,)).SerializeToString()
        with_ids, without = keys_of(Scope(fate.vhost_id, fate.vhost))
        if fate.ids:
            self.log.add(with_ids, encoded, fate.time_ms)
        if fate.unread or not fate.ids:
            del fate.ids[:], fate.routes[:]
            self.log.add(without, Fates(fates=(fate,)).SerializeToString(), fate.time_ms)
        return encoded

    def add_encoded(self, encoded: bytes) -> None:
        for fate in Fates.FromString(encoded).fates:
            self._add(fate)
        if self.on_added:
            self.on_added(encoded)

    # Other nodes

    def _share(self) -> None:
        messenger, self._timer = self._messenger, None
        if self._unshared:
            encoded, self._unshared = b"".join(self._unshared), []
            self._timer = messenger.loop.call_later(SHARE_SECONDS, self._share)
            own, peers = node_of(messenger.name), {node_of(name): name for name in sorted(messenger.host.linked)}
            following = [name for name in peers if name > own] + [name for name in peers if name < own]
            for name in following[:COPIES]:
                if messenger.may_deliver(peers[name], _nothing):
                    call = PeerMessage(kind=PeerMessage.CALL, topic=TOPIC).SerializeToString()
                    messenger.send_counted(peers[name], RPC_LANE, call, MessageBatch((encoded,)))

    def receive(self, parts: Sequence[bytes]) -> Sequence[bytes]:
        self.add_encoded(parts[0])
        return ()

    def tick(self) -> None:
        self._deleted_bytes = 0
        if self.log.partitions and self._vhosts_may_be_gone and self._catalog.seeded:
            self._vhosts_may_be_gone = False
            scopes = {vhost.scope for vhost in self._catalog.vhosts.values()}
            known_id = max([scope.id for scope in scopes], default=0)  # One that it has yet to hear of has a later id.
            for key in [key for key in self.log.partitions if key.scope not in scopes and key.scope.id <= known_id]:
                self.log.drop(key)

    def access_changed(self) -> None:
        self._vhosts_may_be_gone = True


def _nothing() -> None:
    pass
