"""The state machine of a vhost's topic log, which gets every message that reaches `amq.topic`."""

from collections import deque
from collections.abc import Iterable, Sequence
from heapq import heapify, heappop, heappush
from typing import Final, NamedTuple

from leveret.broker.message.topics import (
    QOS,
    RETAIN,
    RETAINED_NEVER,
    RETAINED_ONLY_IF_NEW,
    SHARED_PREFIX,
    Envelope,
    envelope_of,
)
from leveret.broker.queues.machine import BatchMachine
from leveret.broker.queues.stored import NEVER, StoredBatch
from leveret.broker.schema import topics_pb2 as pb
from leveret.broker.schema.backup_pb2 import RestoredTopics
from leveret.broker.schema.queue_pb2 import Command, Reply
from leveret.broker.schema.queue_state_pb2 import QueueState
from leveret.broker.schema.undo_pb2 import Remains
from leveret.broker.topics.blocks import Block, Blocks
from leveret.broker.topics.dealing import Dealer
from leveret.broker.topics.retained import Retained
from leveret.broker.topics.sessions import TopicSession, decode_session
from leveret.broker.topics.subscriptions import Subscriptions
from leveret.raft.levels import UnsupportedError
from leveret.raft.ranges import IndexRange

# An entry does this much of each, and the leader appends empty ones while more is due.
SCAN_STEPS_MAX = 4000
DUE_SESSIONS_MAX = 500
SWEEP_MS: Final = 60_000  # Expired retained messages are never delivered, and are let go this long afterwards.


class Scan(NamedTuple):
    """A search of the retained messages, for a new subscription or, with no client, for those that have expired."""

    client_id: bytes
    filter: bytes
    cursor: bytes


class TopicMachine(BatchMachine):
    by_client: dict[bytes, TopicSession]
    by_node: dict[str, dict[int, TopicSession]]  # And by connection. No node is there without one.
    blocks: Blocks
    dealer: Dealer
    retained: Retained
    due_wills: dict[int, None]  # The blocks of those that sessions have got, and the leader must route to queues.
    to_close: list[tuple[str, int]]  # For the leader to act on and clear: connections that have lost their sessions.
    _timers: list[tuple[int, bytes]]  # A heap, with stale items.
    _scans: deque[Scan]
    _sweep_ms: int
    _command_place: int  # In the entry that is being applied.

    # Messages

    def _offer(self, batch: StoredBatch, offsets: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
        node = batch.preamble.node
        if not node:  # Copies, which a command relocates blocks to.
            return (), ()
        self.dealer.now_ms = self.now_ms
        deadlines = batch.deadlines_of(offsets, None) if offsets else []
        connections, refused = self.by_node.get(node, {}), list[int]()
        start, route, is_foreign = 0, b"", False
        for place in range(len(offsets) + 1):
            is_end = place == len(offsets)
            if not is_end:
                next_route, next_is_foreign = batch.route_of(offsets[place]), batch.has_properties(offsets[place])
                follows = place and offsets[place] == offsets[place - 1] + 1 and deadlines[place] == deadlines[start]
                if follows and next_route == route and next_is_foreign == is_foreign:
                    continue
            if place:
                envelope = envelope_of(route, b"-" if is_foreign else b"")
                block = self._block(batch, offsets[start], place - start, deadlines[start])
                if not self._accept(envelope, block, batch, connections.get(envelope.connection)):
                    refused += offsets[start:place]
            if not is_end:
                start, route, is_foreign = place, next_route, next_is_foreign
        self.enqueued += len(offsets) - len(refused)
        return (sorted({*offsets} - {*refused}) if refused else offsets), refused

    def _block(self, batch: StoredBatch, offset: int, length: int, deadline_ms: int) -> Block:
        return Block(self.index, offset, length, batch.stored_size_of(offset, length), deadline_ms)

    def _accept(self, envelope: Envelope, block: Block, batch: StoredBatch, publisher: TopicSession | None) -> bool:
        if envelope.packet_id:
            if publisher is None:  # Its session could not tell a second copy.
                return False
            if envelope.packet_id in publisher.unreleased:
                return True
            publisher.unreleased[envelope.packet_id], publisher.encoded = None, b""
        if envelope.flags & RETAIN:
            last = block.offset + block.length - 1
            self._retain(envelope, self._block(batch, last, 1, block.deadline_ms), batch.body_sizes[last] > 0)
        return self.dealer.publish(envelope, block, publisher) or not batch.header.immediate

    def _retain(self, envelope: Envelope, block: Block, has_body: bool) -> None:
        if has_body:
            old = self.retained.put(envelope.topic, self.blocks.add(block), envelope.flags & QOS)
            self._note_expiry(block.deadline_ms)
        else:
            old = self.retained.remove(envelope.topic)
        if old:
            self.blocks.release(old)

    def _note_expiry(self, deadline_ms: int) -> None:
        self._sweep_ms = min(self._sweep_ms, deadline_ms + SWEEP_MS)

    def _take(self, batch: StoredBatch, offsets: Sequence[int]) -> None:
        assert not offsets, "messages are taken when they are offered"

    def _restore(self, batch: StoredBatch) -> bool:
        """A topic's present retained message stays, as do the subscriptions of a session that exists."""
        section, self.dealer.now_ms = batch.header.restored.topics, self.now_ms
        deadlines = batch.deadlines_of(range(batch.count), None)
        blocks = [self._block(batch, offset, 1, deadlines[offset]) for offset in range(batch.count)]
        for offset, qos in enumerate(section.retained_qos):
            topic = envelope_of(batch.route_of(offset), batch.properties_of(offset)).topic
            if not self.retained.has(topic):
                self._retain(Envelope(topic, qos), blocks[offset], has_body=True)
        at = len(section.retained_qos)
        for record in section.sessions:
            session = self.by_client.get(record.client_id) or self._restore_session(record)
            for offset, flags in enumerate(record.flags if session.user == record.user else b"", at):
                id = self.blocks.add(blocks[offset])
                self.dealer.give(session, id, 0, 1, 0, flags)
                self.blocks.release(id)
            at += len(record.flags)
        return True

    def _restore_session(self, record: RestoredTopics.Session) -> TopicSession:
        session = self.by_client[record.client_id] = TopicSession(record.client_id)
        session.user, session.expiry_seconds = record.user, record.expiry_seconds
        session.expires_ms, session.unreleased = self._after(record.expiry_seconds), dict.fromkeys(record.unreleased[:])
        for each in record.filters:
            self._subscriptions.add(session, each.filter, each.options, each.identifier)
        self._act_when_due(session)
        return session

    def _contents(self) -> Remains:
        lasting = [session for session in self.by_client.values() if session.expiry_seconds]
        count = self.retained.count + sum([session.mailbox.count for session in lasting])
        return Remains(messages=count, bytes=self.blocks.live_bytes, is_empty=not (count or lasting))

    def _settle(self, node: str, settles: list[int]) -> Sequence[int]:
        connections = self.by_node.get(node, {})
        for at in range(0, len(settles), 4):
            if session := connections.get(settles[at]):
                self.dealer.settle(session, settles[at + 2], settles[at + 3])
        return ()

    # Commands

    def _perform(self, node: str, command: Command) -> Reply:
        self._command_place += 1
        self.dealer.now_ms = self.now_ms
        return super()._perform(node, command)

    def _perform_own(self, node: str, kind: str, command: Command) -> Reply:
        if kind != "topic":
            return Reply()
        request = command.topic
        action = request.WhichOneof("kind")
        if action == "attach":
            return self._attach(node, request.connection, request.attach)
        if action == "end_session":
            return self._end_by_order(request.end_session)
        if action == "wills_sent":
            self._forget_wills(request.wills_sent.ids[:])
        elif action == "relocate":
            self._relocate(request.relocate.ids[:], request.relocate.lengths[:])
        elif action is None:
            raise UnsupportedError(f"a command in entry {self.index}")
        elif session := self.by_node.get(node, {}).get(request.connection):
            session.encoded = b""
            self._perform_for(session, action, request)
        else:
            return Reply(refusal=Reply.GONE)
        return Reply()

    def _perform_for(self, session: TopicSession, action: str, request: pb.TopicCommand) -> None:
        if action == "subscribe":
            for each in request.subscribe.filters:
                self._subscribe(session, each.filter, each.options, each.identifier)
        elif action == "unsubscribe":
            for each in request.unsubscribe.filters:
                if each.filter in session.filters:
                    self._subscriptions.remove(session, each.filter)
        elif action == "handshakes":
            mailbox = session.mailbox
            for number in request.handshakes.received:
                if mailbox.floor <= number < mailbox.next and number not in mailbox.settled:
                    mailbox.received[number] = None
            for packet_id in request.handshakes.released:
                session.unreleased.pop(packet_id, None)
        else:
            detach = request.detach
            if detach.HasField("expiry_seconds"):
                session.expiry_seconds = detach.expiry_seconds
            if not detach.keeps_will:
                self._drop_will(session)
            self._detach(session, detach.sent or session.mailbox.next)
            self._act_when_due(session)

    def _subscribe(self, session: TopicSession, topic_filter: bytes, options: int, identifier: int) -> None:
        unwanted = RETAINED_NEVER | (RETAINED_ONLY_IF_NEW if topic_filter in session.filters else 0)
        self._subscriptions.add(session, topic_filter, options, identifier)
        if topic_filter.startswith(SHARED_PREFIX):
            self.dealer.relieve_absent(self._subscriptions.groups[topic_filter])
        elif self.retained.count and not options & unwanted:
            self._scans.append(Scan(session.client_id, topic_filter, b""))

    def _forget_wills(self, ids: list[int]) -> None:
        for id in ids:
            if id in self.due_wills:
                del self.due_wills[id]
                self.blocks.release(id)

    def _relocate(self, ids: list[int], lengths: list[int]) -> None:
        offset = 0
        for id, length in zip(ids, lengths, strict=True):
            if id in self.blocks:
                self.blocks.relocate(id, self.index, offset)
            offset += length

    # Sessions

    def _attach(self, node: str, connection: int, request: pb.Attach) -> Reply:
        client_id, reply = request.client_id, Reply(index=self.index)
        if session := self.by_client.get(client_id):
            if session.user != request.user and not request.may_take_others:
                return Reply(refusal=Reply.EXCLUSIVE)
            self._disconnect(session)
            if request.clean:
                session.expires_ms = 0
            self._act_if_due(session)
        if session := self.by_client.get(client_id):
            self._drop_will(session)
            reply.resumption.CopyFrom(session.resumption())
        else:
            session = self.by_client[client_id] = TopicSession(client_id)
        session.user, session.node, session.connection = request.user, node, connection
        session.expiry_seconds, session.expires_ms, session.encoded = request.expiry_seconds, NEVER, b""
        session.feed_afresh()
        self.by_node.setdefault(node, {})[connection] = session
        if request.HasField("will"):
            will = request.will
            size = len(will.envelope) + len(will.body)
            session.will_block = self.blocks.add(Block(self.index, ~self._command_place, 1, size, NEVER))
            session.will_delay_seconds = will.delay_seconds
            session.will_ttl_ms = will.ttl_ms if will.HasField("ttl_ms") else None
        for topic_filter in session.filters:
            if group := self._subscriptions.groups.get(topic_filter):
                self.dealer.relieve_absent(group)
        return reply

    def _end_by_order(self, client_id: bytes) -> Reply:
        session = self.by_client.get(client_id)
        if session is None:
            return Reply(refusal=Reply.NO_SUCH_NAME)
        reply = Reply(messages=session.mailbox.count)
        self._disconnect(session)
        session.expires_ms = 0
        self._act_if_due(session)
        return reply

    def _evict(self, node: str) -> None:
        for session in list(self.by_node.get(node, {}).values()):
            self._disconnect(session)
            self._act_when_due(session)

    def _disconnect(self, session: TopicSession) -> None:
        """Without its connection's knowledge."""
        if session.connection:
            if self.dealer.is_watched:
                self.to_close.append((session.node, session.connection))
            self._detach(session, session.mailbox.next)

    def _detach(self, session: TopicSession, sent: int) -> None:
        connections = self.by_node[session.node]
        del connections[session.connection]
        if not connections:
            del self.by_node[session.node]
        session.node, session.connection, session.encoded = "", 0, b""
        session.mailbox.sent = max(session.mailbox.sent, sent)
        session.expires_ms = self._after(session.expiry_seconds)
        if session.will_block:
            session.will_due_ms = self._after(session.will_delay_seconds)
        if session.has_shared:
            self.dealer.share_again(session, is_ending=False)

    def _after(self, seconds: int) -> int:
        """No time at all has passed even by the clock of a later leader."""
        return self.now_ms + 1000 * seconds if seconds else 0

    def _act_when_due(self, session: TopicSession) -> None:
        heappush(self._timers, (session.due_ms, session.client_id))
        if len(self._timers) > 2 * len(self.by_client) + DUE_SESSIONS_MAX:
            self._set_timers()

    def _set_timers(self) -> None:
        self._timers = [(each.due_ms, each.client_id) for each in self.by_client.values() if not each.connection]
        heapify(self._timers)

    def _act_if_due(self, session: TopicSession) -> None:
        if session.will_block and session.due_ms <= self.now_ms:
            self._publish_will(session)
        if session.expires_ms <= self.now_ms:
            for topic_filter in list(session.filters):
                self._subscriptions.remove(session, topic_filter)
            self.dealer.share_again(session, is_ending=True)
            self.dealer.discard_all(session)
            del self.by_client[session.client_id]

    def _publish_will(self, session: TopicSession) -> None:
        """Sessions get it within this entry, and so before anything that a returning client publishes."""
        kept, ttl_ms = self.blocks[session.will_block], session.will_ttl_ms
        block = Block(kept.entry, kept.offset, 1, kept.size, NEVER if ttl_ms is None else self.now_ms + ttl_ms)
        route, properties, body = self.blocks.read(block, 0, 1).message()
        envelope = envelope_of(route, properties)
        if envelope.flags & RETAIN:
            self._retain(envelope, block, bool(body))
        self.dealer.publish(envelope, block, session)
        self.due_wills[self.blocks.add(block)] = None
        self._drop_will(session)

    def _drop_will(self, session: TopicSession) -> None:
        if session.will_block:
            self.blocks.release(session.will_block)
            session.will_block, session.will_due_ms, session.encoded = 0, NEVER, b""

    # After each entry

    def _end(self, batch: StoredBatch) -> None:
        self._command_place, self.dealer.now_ms = -1, self.now_ms
        left = DUE_SESSIONS_MAX
        while left and self._timers and self._timers[0][0] <= self.now_ms:
            due_ms, client_id = heappop(self._timers)
            session = self.by_client.get(client_id)
            if session and session.due_ms == due_ms:  # Or the timer is stale, and replicas need not agree on those.
                left -= 1
                self._act_if_due(session)
                if client_id in self.by_client:
                    self._act_when_due(session)
        if self._sweep_ms <= self.now_ms:
            self._sweep_ms = NEVER
            self._scans.append(Scan(b"", b"", b""))
        steps = SCAN_STEPS_MAX
        while steps > 0 and self._scans:
            steps = self._scan(self._scans.popleft(), steps - 1)

    def _scan(self, scan: Scan, steps: int) -> int:
        session = self.by_client.get(scan.client_id)
        if scan.client_id and (session is None or scan.filter not in session.filters):
            return steps
        found, cursor, steps = self.retained.search(scan.filter, scan.cursor, steps)
        for topic, id, qos in found:
            deadline_ms = self.blocks[id].deadline_ms
            if deadline_ms < self.now_ms:
                self.blocks.release(self.retained.remove(topic))
            elif session:
                self.dealer.give(session, id, 0, 1, 0, min(qos, session.filters[scan.filter][0] & QOS) | RETAIN)
            else:
                self._note_expiry(deadline_ms)
        if cursor:  # Others go first, so that a search of everything holds up nobody.
            self._scans.append(Scan(scan.client_id, scan.filter, cursor))
        return steps

    def _own_deadline_ms(self) -> int:
        return 0 if self._scans else min(self._sweep_ms, self._timers[0][0] if self._timers else NEVER)

    # Snapshots

    def _own_pinned_bytes(self) -> int:
        return self.blocks.pinned_bytes

    def _own_pinned(self) -> Iterable[IndexRange]:
        return self.blocks.pinned()

    def _save(self, state: QueueState) -> None:
        topics = state.topics
        topics.sessions.extend([session.encode() for session in self.by_client.values()])
        topics.blocks.CopyFrom(self.blocks.save())
        self._subscriptions.save(topics)
        self.retained.save(topics)
        topics.sweep_ms = self._sweep_ms
        scans = [pb.ScanState(client_id=each.client_id, filter=each.filter, cursor=each.cursor) for each in self._scans]
        topics.scans.extend(scans)
        topics.due_wills.extend(list(self.due_wills))

    def _load(self, state: QueueState) -> None:
        super()._load(state)
        topics = state.topics
        sessions = [decode_session(encoded) for encoded in topics.sessions[:]]
        self.by_client, self.by_node = {session.client_id: session for session in sessions}, {}
        for session in sessions:
            if session.connection:
                self.by_node.setdefault(session.node, {})[session.connection] = session
        self.blocks = Blocks(self.batch_cache, topics.blocks)
        self._subscriptions = Subscriptions(topics, sessions)
        self.dealer = Dealer(self.blocks, self._subscriptions)
        self.retained = Retained(topics)
        self.due_wills, self.to_close = dict.fromkeys(topics.due_wills[:]), []
        self._sweep_ms = topics.sweep_ms or NEVER
        self._scans = deque([Scan(each.client_id, each.filter, each.cursor) for each in topics.scans])
        self._command_place = -1
        self._set_timers()
