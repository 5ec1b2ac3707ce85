"""One replica of a vhost's topic log. Its leader feeds each node's connections, all in one message a turn."""

from collections.abc import Sequence
from typing import Final

from leveret.broker.client.queue_clients import QueueClients
from leveret.broker.internode.delivery_batch import DeliveryBatch
from leveret.broker.internode.messenger import Messenger
from leveret.broker.message.batch import MessageBatch
from leveret.broker.replica.catalog_replica import CatalogReplica
from leveret.broker.replica.local_replica import TURN_BYTES_MAX, LocalReplica, ReplicaListener
from leveret.broker.replica.topic_chores import Compactor, WillSender
from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.broker.topics.machine import TopicMachine
from leveret.broker.topics.sessions import TopicSession
from leveret.raft.group import Group

RUN_WEIGHT_BYTES: Final = 256  # What feeding a run costs besides its messages.


class _Deliveries:
    """A DELIVER message. What many connections get is in it once."""

    def __init__(self) -> None:
        self.messages = MessageBatch()
        self.places: dict[tuple[int, int, int], int] = {}  # Of the stretches, by block, start and count.
        self.stretches: list[int] = []  # The count and the deadline of each.
        self.sizes: list[int] = []
        self.orders: list[int] = []  # Connection, first delivery (zero if it is passing), stretch and flags of each.

    def add(self, messages: MessageBatch, deadline_ms: int) -> int:
        self.messages.extend(messages)
        self.stretches += (messages.count, deadline_ms)
        self.sizes.append(messages.size)
        return len(self.sizes) - 1


class TopicReplica(LocalReplica):
    def __init__(
        self,
        group: Group,
        messenger: Messenger,
        listener: ReplicaListener,
        catalog: CatalogReplica,
        queue_clients: QueueClients,
    ) -> None:
        super().__init__(group, messenger, listener)
        self.topic_machine = self.machine = TopicMachine(group.log.entry)
        self._fed: dict[str, bool] = {}  # The nodes that have asked, and whether each has been told its connections.
        self._wills = WillSender(self, self.topic_machine, messenger, catalog, queue_clients)
        self._compactor = Compactor(self, self.topic_machine, messenger)

    def receive(self, node: str, message: PeerMessage, parts: Sequence[bytes]) -> None:
        if message.kind not in (PeerMessage.FEED, PeerMessage.CREDIT):
            super().receive(node, message, parts)
            return
        if not self.group.leadership:
            self._send(node, PeerMessage(kind=PeerMessage.NOT_LEADING))
        elif message.kind == PeerMessage.FEED:
            self._clients[node], self._fed[node] = None, False
        elif self._fed.get(node):
            machine, asks = self.topic_machine, message.runs[:]
            for at in range(0, len(asks), 3):
                if session := machine.by_node.get(node, {}).get(asks[at]):
                    session.feed_position, session.feed_bytes = asks[at + 1], asks[at + 2]
                    machine.dealer.to_feed[session] = None
        self.group.touch()

    def node_changed(self, node: str) -> None:
        super().node_changed(node)
        self._fed.pop(node, None)

    def leader_changed(self) -> None:
        self._fed.clear()
        self.topic_machine.dealer.is_watched = False
        self._wills.forget()
        super().leader_changed()

    def _note_who_is_due(self) -> None:
        machine, dealer = self.topic_machine, self.topic_machine.dealer
        dealer.is_watched = self.is_leading  # Not while it replays, or messages with QoS 0 would come twice.
        if self.is_leading:
            self._greet()
            self._deliver()
            self._close()
            self._wills.advance()
            self._compactor.advance()
        else:
            dealer.to_feed.clear()
        dealer.passing.clear()
        machine.to_close.clear()

    def _greet(self) -> None:
        """A node that is fed afresh may have missed anything, so it hears which connections it still has."""
        machine = self.topic_machine
        for node in [node for node, is_greeted in self._fed.items() if not is_greeted]:
            self._fed[node], sessions = True, machine.by_node.get(node, {})
            for session in sessions.values():
                session.feed_afresh()
                if session.mailbox.floor < session.mailbox.next:
                    machine.dealer.to_feed[session] = None
            self._send(node, PeerMessage(kind=PeerMessage.CANCELLED, index=machine.index, runs=list(sessions)))

    def _close(self) -> None:
        by_node: dict[str, list[int]] = {}
        for node, connection in self.topic_machine.to_close:
            by_node.setdefault(node, []).append(connection)
        for node, connections in by_node.items():
            self._send(node, PeerMessage(kind=PeerMessage.CANCELLED, runs=connections))

    def _deliver(self) -> None:
        dealer, messenger = self.topic_machine.dealer, self._messenger
        if not (dealer.passing or dealer.to_feed):
            return
        by_node = {node: _Deliveries() for node in self._fed if messenger.may_deliver(node, self.group.touch)}
        for messages, deadline_ms, recipients in dealer.passing:
            places: dict[str, int] = {}
            for session, flags in recipients:
                if deliveries := by_node.get(session.node):
                    if session.node not in places:
                        places[session.node] = deliveries.add(messages, deadline_ms)
                    deliveries.orders += (session.connection, 0, places[session.node], flags)
        room = TURN_BYTES_MAX
        for session in list(dealer.to_feed):
            if room <= 0:
                self.group.touch()
                break
            if deliveries := by_node.get(session.node):
                room -= self._feed_session(session, deliveries)
            elif session.node in self._fed:
                continue  # Until the link has room.
            del dealer.to_feed[session]
        for node, deliveries in by_node.items():
            if deliveries.orders:
                runs = [len(deliveries.sizes), *deliveries.stretches, *deliveries.orders]
                messenger.deliver(node, self.group.id, DeliveryBatch(runs, deliveries.messages))

    def _feed_session(self, session: TopicSession, deliveries: _Deliveries) -> int:
        """Answers the connection's one open request, if there is anything for it. Returns the work done."""
        mailbox, blocks = session.mailbox, self.topic_machine.blocks
        position, room, work = max(session.feed_position, mailbox.floor), session.feed_bytes, 0
        if position >= mailbox.next or not room:
            return 0
        place = mailbox.place_of(position)
        while room > 0 and position < mailbox.next:
            run = mailbox.run(place)
            block, start = blocks[run.block], run.start + position - run.first
            count = min(run.first + run.length - position, 1 + room * block.length // (block.size + 1))
            stretch = deliveries.places.get((run.block, start, count))
            if stretch is None:
                stretch = deliveries.add(blocks.read(block, start, count), block.deadline_ms)
                deliveries.places[run.block, start, count] = stretch
                work += deliveries.sizes[stretch]
            deliveries.orders += (session.connection, position, stretch, run.flags)
            position += count
            place += position == run.first + run.length
            room -= deliveries.sizes[stretch] + RUN_WEIGHT_BYTES
            work += RUN_WEIGHT_BYTES
        session.feed_bytes = 0
        return work
