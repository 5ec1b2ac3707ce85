"""One replica of a queue, as the nodes that use it see it."""

from abc import abstractmethod
from asyncio import TimerHandle
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final

from mypy_extensions import trait

from leveret.broker.internode.answer import Answer
from leveret.broker.internode.delivery_batch import DeliveryBatch
from leveret.broker.internode.kinds import PROPOSAL, PROPOSE
from leveret.broker.internode.messenger import Messenger
from leveret.broker.queues.consumers import ConsumerKey
from leveret.broker.queues.machine import BatchMachine, Session
from leveret.broker.queues.outcome import Outcome
from leveret.broker.queues.queue import QueueMachine
from leveret.broker.queues.stored import NEVER, BatchCache
from leveret.broker.queues.stream import StreamMachine
from leveret.broker.replica.feeds import Feed, StreamReading, enclose_got, queue_deliveries
from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.broker.schema.queue_pb2 import Batch, Command
from leveret.broker.schema.settings_pb2 import Settings
from leveret.raft.group import Group
from leveret.raft.parts import pack

CRASHED_KEY: Final = "crashed"  # Set in the store from a crash until every unreplicated queue has been told of it.
TURN_BYTES_MAX = 8 << 20  # Read for all consumers in one turn: a tenth of a second, if they filter.
TICK_SECONDS_MIN: Final = 0.01  # Deadlines closer together than this share an entry.
TICK_SECONDS_MAX: Final = 10.0  # The clock is read again this often, in case it was set.


@trait
class ReplicaListener:
    """What the node does for its replicas."""

    @abstractmethod
    def became_leader(self, replica: "LocalReplica") -> None: ...

    @abstractmethod
    def advanced(self, replica: "LocalReplica") -> None: ...

    @abstractmethod
    def departed(self, replica: "LocalReplica") -> None: ...

    @abstractmethod
    def replica_changed(self, group_id: int) -> None: ...

    @abstractmethod
    def cache_in_use(self, batch_cache: BatchCache) -> None: ...


class LocalReplica:
    machine: BatchMachine  # Each subclass has a name of its own for it too, since mypyc cannot narrow this one.

    def __init__(self, group: Group, messenger: Messenger, listener: ReplicaListener) -> None:
        self.group = group
        group.replica.set_watched(False)
        self.is_leading = False  # It leads, and its state is current.
        self.feeds: dict[ConsumerKey, Feed] = {}
        self.commit_seconds = 0.0  # From proposing to applying, for the last batch that was timed.
        self._timed: tuple[int, float] | None = None  # One batch at a time: its index, and when it came.
        self._messenger = messenger
        self._listener = listener
        self._clients: dict[str, None] = {}  # The nodes to tell when the leadership ends.
        self._told: dict[str, tuple[int, int]] = {}  # By node, the session and sequence up to which it has outcomes.
        self._to_feed: dict[ConsumerKey, None] = {}
        self._timer: TimerHandle | None = None
        self._timer_due_ms = NEVER
        self._tick_index = 0
        messenger.active_groups[group.id] = None
        self._heeded_settings: Settings | None = None

    def propose(self, *commands: Command) -> None:
        self.group.propose(pack([Batch(commands=commands).SerializeToString()]))

    def receive(self, node: str, message: PeerMessage, parts: Sequence[bytes]) -> None:
        kind = PROPOSE if message is PROPOSAL else message.kind
        if kind == PROPOSE:
            if self._append(parts):
                self._clients[node] = None
                self._timed = self._timed or (self.group.raft_log.last_index, self._messenger.loop.time())
            else:
                self._send(node, PeerMessage(kind=PeerMessage.NOT_LEADING))
        elif kind == PeerMessage.LOCATE:
            if self.group.leadership:
                self._clients[node] = None
                self._send(node, PeerMessage(kind=PeerMessage.LEADING, term=self.group.replica.term))
        elif kind == PeerMessage.FEED:
            if self.group.leadership or self._feeds_as_follower(node):
                self._clients[node] = None
                key = node, message.consumer
                self.feeds[key] = Feed(node, message, message.position, message.size)
                self._feed_soon(key)
            else:
                self._send(node, PeerMessage(kind=PeerMessage.NOT_LEADING))
        elif (feed := self.feeds.get(key := (node, message.consumer))) and feed.generation == message.generation:
            if kind == PeerMessage.CREDIT:
                feed.credit_bytes += message.size
                self._feed_soon(key)
            else:
                del self.feeds[key]

    def _append(self, pieces: Sequence[bytes]) -> bool:
        if len(pieces) > 1 and self._messenger.level >= 2:  # The proposer may have got there first.
            return self.group.propose(pieces[0], pieces[1])
        return self.group.propose(b"".join(pieces))

    def node_changed(self, node: str) -> None:
        self._told.pop(node, None)
        self._drop_feeds(lambda feed: feed.node == node)

    def _drop_feeds(self, is_dropped: Callable[[Feed], bool]) -> None:
        self.feeds = {key: feed for key, feed in self.feeds.items() if not is_dropped(feed)}

    def _send(self, node: str, message: PeerMessage, parts: Sequence[bytes] = ()) -> None:
        self._messenger.send(node, self.group.id, message, parts)

    # Called by the group

    def leader_changed(self) -> None:
        self._messenger.active_groups[self.group.id] = None
        self.is_leading, self._heeded_settings = False, None
        self.commit_seconds, self._timed = 0.0, None
        self._told.clear()
        self._tick_index = 0  # That entry may be overruled, and the log be shorter when this replica leads again.
        if leadership := self.group.leadership:
            # The settings are not known until the log has been replayed, so the machine decides whether this matters.
            if not leadership.followers and leadership.term > 1 and self._messenger.host.store.get(CRASHED_KEY):
                self.propose(Command(recovered=True))
        else:
            self._drop_feeds(lambda feed: not self._feeds_as_follower(feed.node))
            clients, self._clients = self._clients, {}
            for node in clients:
                self._send(node, PeerMessage(kind=PeerMessage.NOT_LEADING))
        self._listener.replica_changed(self.group.id)

    def closed(self) -> None:
        self.feeds.clear()
        self.leader_changed()
        if self._timer:
            self._timer.cancel()

    def advanced(self) -> None:
        machine = self.machine
        self._messenger.active_groups[self.group.id] = None
        if machine.departures:
            self._listener.departed(self)
        if self.group.leadership:
            if self._timed and machine.index >= self._timed[0]:
                self.commit_seconds, self._timed = self._messenger.loop.time() - self._timed[1], None
            if machine.to_answer:
                self._answer()
            if not self.is_leading and self.group.is_authoritative:
                self.is_leading = True
                self._listener.became_leader(self)
            if self.is_leading:
                if machine.settings is not self._heeded_settings:
                    self._heeded_settings = machine.settings
                    self.group.leadership.allow_unflushed_commits(machine.settings.unreplicated)
                self._listener.advanced(self)
                if (deadline_ms := machine.deadline_ms) < self._timer_due_ms and machine.index >= self._tick_index:
                    self._set_timer(deadline_ms)
        self._note_who_is_due()
        if self._to_feed:
            self._feed()
        machine.to_answer.clear()
        if machine.batch_cache.tidy():
            self._listener.cache_in_use(machine.batch_cache)

    # Answering

    def answer_again(self) -> None:
        """Tells queue clients that all is flushed now, so that they do not take a change of leader for a crash."""
        for node in self._clients:
            self.machine.to_answer.setdefault(node, False)
        self.group.touch()

    def _answer(self) -> None:
        leadership, machine = self.group.leadership, self.machine
        assert leadership is not None
        unflushed = leadership.committed_unflushed
        for node, wants_flush in list(machine.to_answer.items()):
            if session := machine.sessions.get(node):
                answer = Answer(session.id, session.sequence, unflushed, self._new_outcomes(node, session))
                if self._messenger.may_deliver(node, self.group.touch):
                    self._enclose(answer, node)
                self._messenger.answer(node, self.group.id, answer)
                if unflushed and wants_flush and not self.group.log.volatile:
                    flushed = PeerMessage(kind=PeerMessage.FLUSHED, session=session.id, sequence=session.sequence)
                    self._messenger.host.when_durable(partial(self._send, node, flushed))

    def _new_outcomes(self, node: str, session: Session) -> list[Outcome]:
        """Nothing is lost within a link, so each is sent once on it, however many batches are under way."""
        outcomes = session.outcomes
        if not outcomes:
            return outcomes
        told_session, told = self._told.get(node, (0, 0))
        self._told[node] = session.id, session.sequence
        return [each for each in outcomes if each.sequence > told] if told_session == session.id else outcomes

    def _enclose(self, answer: Answer, node: str) -> None:
        """Adds what the node's commands have fetched."""

    # Feeding

    def _feed_soon(self, key: ConsumerKey) -> None:
        self._to_feed[key] = None
        self.group.touch()

    def _feed(self) -> None:
        """Whoever is served and wants more goes to the back of the line."""
        room = TURN_BYTES_MAX
        for key in list(self._to_feed):
            if room <= 0:
                self.group.touch()
                return
            del self._to_feed[key]
            feed = self.feeds.get(key)
            if feed is None:
                continue
            if self.machine.index < feed.since_index:
                self._to_feed[key] = None  # This replica does not know of the consumer yet.
                continue
            if not self._messenger.may_deliver(feed.node, self.group.touch):
                self._to_feed[key] = None
                continue
            deliveries = self._deliveries(feed)
            if deliveries is None:
                del self.feeds[key]
                self._send(
                    feed.node, PeerMessage(kind=PeerMessage.CANCELLED, consumer=key[1], generation=feed.generation)
                )
                continue
            room -= deliveries.read_bytes or deliveries.messages.size
            if deliveries.runs or deliveries.passed:
                feed.credit_bytes -= deliveries.messages.size
                deliveries.consumer, deliveries.generation = feed.consumer, feed.generation
                self._messenger.deliver(feed.node, self.group.id, deliveries)
            if not deliveries.is_all and feed.credit_bytes > 0:
                self._feed_soon(key)

    def _feeds_as_follower(self, node: str) -> bool:
        return False

    def _note_who_is_due(self) -> None:
        raise NotImplementedError

    def _deliveries(self, feed: Feed) -> DeliveryBatch | None:
        raise NotImplementedError

    # Keeping time

    def _set_timer(self, deadline_ms: int) -> None:
        if self._timer:
            self._timer.cancel()
        seconds = (deadline_ms - self._messenger.host.wall_time_ms() + 1) / 1000
        self._timer_due_ms = deadline_ms
        self._timer = self._messenger.loop.call_later(min(max(seconds, TICK_SECONDS_MIN), TICK_SECONDS_MAX), self._tick)

    def _tick(self) -> None:
        self._timer, self._timer_due_ms = None, NEVER
        if self.is_leading and self.machine.deadline_ms <= self._messenger.host.wall_time_ms():
            self.propose()
            self._tick_index = self.group.raft_log.last_index
        self.group.touch()


class QueueReplica(LocalReplica):
    def __init__(self, group: Group, messenger: Messenger, listener: ReplicaListener) -> None:
        super().__init__(group, messenger, listener)
        self.queue_machine = self.machine = QueueMachine(group.log.entry)

    def _note_who_is_due(self) -> None:
        if self.queue_machine.to_feed:
            if self.feeds:
                self._to_feed.update(self.queue_machine.to_feed)
            self.queue_machine.to_feed.clear()
        self.queue_machine.to_enclose.clear()

    def _enclose(self, answer: Answer, node: str) -> None:
        enclose_got(answer, node, self.queue_machine)

    def _deliveries(self, feed: Feed) -> DeliveryBatch | None:
        return queue_deliveries(feed, self.queue_machine)


class StreamReplica(LocalReplica):
    def __init__(
        self, group: Group, messenger: Messenger, listener: ReplicaListener, reading: StreamReading, name: str
    ) -> None:
        super().__init__(group, messenger, listener)
        self.stream_machine = self.machine = StreamMachine(group.log.entry)
        self._reading = reading
        self._name = name
        self._fed_offset = 0

    def receive(self, node: str, message: PeerMessage, parts: Sequence[bytes]) -> None:
        super().receive(node, message, parts)
        self.group.replica.set_watched(bool(self.feeds))

    def _feeds_as_follower(self, node: str) -> bool:
        return node == self._messenger.name

    def _note_who_is_due(self) -> None:
        if self._fed_offset != self.stream_machine.next_offset:
            self._fed_offset = self.stream_machine.next_offset
            self._to_feed.update((key, None) for key, feed in self.feeds.items() if feed.credit_bytes > 0)
        if self.stream_machine.groups.have_changed:
            self.stream_machine.groups.have_changed = False
            self._to_feed.update((key, None) for key, feed in self.feeds.items() if feed.request.role)

    def _deliveries(self, feed: Feed) -> DeliveryBatch | None:
        request = feed.request
        if not request.role:
            return self._read(feed)
        role = self.stream_machine.groups.role_of((feed.node, request.consumer))
        if not role:
            return None
        if role != request.role:
            news = PeerMessage(
                kind=PeerMessage.ROLE, consumer=request.consumer, generation=request.generation, role=role
            )
            self._send(feed.node, news)
        return self._read(feed) if role == request.role and request.wants_chunks else DeliveryBatch()

    def _read(self, feed: Feed) -> DeliveryBatch:
        """A reader that is behind has each stretch fetched on a thread, so that a cold disk stalls nobody."""
        machine, log = self.stream_machine, self.group.log
        # A replica may know less than the one that fed the reader before.
        if feed.is_fetching or feed.position >= machine.next_offset:
            return DeliveryBatch()
        self._reading.catch_up(feed, machine, self._name)
        start, stop_index = machine.stretch(feed.position, feed.cursor)
        if start.index in feed.fetched:
            stop_index = feed.fetched.stop
        elif start.index < stop_index and not log.is_recent(start.index):
            feed.fetched, feed.is_fetching = range(start.index, stop_index), True
            log.warm(start.index, partial(self._fetched, feed))
            return DeliveryBatch()
        return self._reading.deliveries(
            feed, machine, self.group.id if len(self.feeds) > 1 else None, start, stop_index
        )

    def _fetched(self, feed: Feed) -> None:
        feed.is_fetching = False
        self._feed_soon((feed.node, feed.consumer))
