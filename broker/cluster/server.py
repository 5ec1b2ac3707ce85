"""One replica of a queue, as the nodes that use it see it."""

from asyncio import TimerHandle
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final, Protocol

from broker.cluster.answer import Answer
from broker.cluster.feeds import Feed, Portion, StreamReading, enclose_got, queue_portion
from broker.cluster.post import Post
from broker.queues.consumers import ConsumerKey
from broker.queues.machine import BatchMachine
from broker.queues.queue import QueueMachine
from broker.queues.stored import NEVER, Shelf
from broker.queues.stream import StreamMachine
from broker.schema.cluster_pb2 import Note
from broker.schema.queue_pb2 import Batch, Command
from broker.schema.settings_pb2 import Settings
from raft.group import Group
from raft.parts import pack

CRASHED_KEY: Final = "crashed"  # Set in the store from a crash until every unreplicated queue has been told of it.
TURN_BYTES_MAX = 8 << 20  # Read for all consumers in one turn: a tenth of a second, if they filter.
TICK_SECONDS_MIN: Final = 0.01  # Deadlines closer together than this share an entry.
TICK_SECONDS_MAX: Final = 10.0  # The clock is read again this often, in case it was set.


class Duties(Protocol):
    """What the node does for its replicas."""

    def took_office(self, server: "Server") -> None: ...

    def advanced(self, server: "Server") -> None: ...

    def answer_own_sender(self, group_id: int, answer: Answer) -> None: ...

    def replica_changed(self, group_id: int) -> None: ...

    def shelf_in_use(self, shelf: Shelf) -> None: ...


class Server:
    machine: BatchMachine  # Each subclass has a name of its own for it too, since mypyc cannot narrow this one.

    def __init__(self, group: Group, post: Post, duties: Duties) -> None:
        self.group = group
        group.replica.set_watched(False)
        self.in_office = False  # It leads, and its state is current.
        self.feeds: dict[ConsumerKey, Feed] = {}
        self.commit_seconds = 0.0  # From proposing to applying, for the last batch that was timed.
        self._timed: tuple[int, float] | None = None  # One batch at a time: its index, and when it came.
        self._post = post
        self._duties = duties
        self._clients: dict[str, None] = {}  # The nodes to tell when the leadership ends.
        self._to_feed: dict[ConsumerKey, None] = {}
        self._timer: TimerHandle | None = None
        self._timer_due_ms = NEVER
        self._tick_index = 0
        post.stirred[group.id] = None
        self._heeded_settings: Settings | None = None

    def propose(self, *commands: Command) -> None:
        self.group.propose(pack([Batch(commands=commands).SerializeToString()]))

    def receive(self, node: str, note: Note, parts: Sequence[bytes]) -> None:
        kind, key = note.kind, (node, note.consumer)
        if kind == Note.PROPOSE:
            if self.group.propose(parts[0]):
                self._clients[node] = None
                self._timed = self._timed or (self.group.history.last_index, self._post.loop.time())
            else:
                self._send(node, Note(kind=Note.NOT_LEADING))
        elif kind == Note.LOCATE:
            if self.group.leadership:
                self._clients[node] = None
                self._send(node, Note(kind=Note.LEADING, term=self.group.replica.term))
        elif kind == Note.FEED:
            if self.group.leadership or self._feeds_as_follower(node):
                self._clients[node] = None
                self.feeds[key] = Feed(node, note, note.position, note.size)
                self._feed_soon(key)
            else:
                self._send(node, Note(kind=Note.NOT_LEADING))
        elif (feed := self.feeds.get(key)) and feed.request.generation == note.generation:
            if kind == Note.CREDIT:
                feed.credit_bytes += note.size
                self._feed_soon(key)
            else:
                del self.feeds[key]

    def node_changed(self, node: str) -> None:
        self._drop_feeds(lambda feed: feed.node == node)

    def _drop_feeds(self, is_dropped: Callable[[Feed], bool]) -> None:
        self.feeds = {key: feed for key, feed in self.feeds.items() if not is_dropped(feed)}

    def _send(self, node: str, note: Note, parts: Sequence[bytes] = ()) -> None:
        self._post.send(node, self.group.id, note, parts)

    # Called by the group

    def leader_changed(self) -> None:
        self._post.stirred[self.group.id] = None
        self.in_office, self._heeded_settings = False, None
        self.commit_seconds, self._timed = 0.0, None
        if leadership := self.group.leadership:
            # The settings are not known until the log has been replayed, so the machine decides whether this matters.
            if not leadership.followers and leadership.term > 1 and self._post.host.store.get(CRASHED_KEY):
                self.propose(Command(recovered=True))
        else:
            self._drop_feeds(lambda feed: not self._feeds_as_follower(feed.node))
            clients, self._clients = self._clients, {}
            for node in clients:
                self._send(node, Note(kind=Note.NOT_LEADING))
        self._duties.replica_changed(self.group.id)

    def closed(self) -> None:
        self.feeds.clear()
        self.leader_changed()
        if self._timer:
            self._timer.cancel()

    def advanced(self) -> None:
        machine = self.machine
        if self.group.leadership:
            self._post.stirred[self.group.id] = None
            if self._timed and machine.index >= self._timed[0]:
                self.commit_seconds, self._timed = self._post.loop.time() - self._timed[1], None
            if machine.to_answer:
                self._answer()
            if not self.in_office and self.group.is_authoritative:
                self.in_office = True
                self._duties.took_office(self)
            if self.in_office:
                if machine.settings is not self._heeded_settings:
                    self._heeded_settings = machine.settings
                    self.group.leadership.commits_unflushed = machine.settings.unreplicated
                self._duties.advanced(self)
                if (deadline_ms := machine.deadline_ms) < self._timer_due_ms and machine.index >= self._tick_index:
                    self._set_timer(deadline_ms)
        self._note_who_is_due()
        if self._to_feed:
            self._feed()
        machine.to_answer.clear()
        if machine.shelf.tidy():
            self._duties.shelf_in_use(machine.shelf)

    # Answering

    def answer_again(self) -> None:
        """Tells senders that all is flushed now, so that they do not take a change of leader for a crash."""
        for node in self._clients:
            self.machine.to_answer.setdefault(node, False)
        self.group.touch()

    def _answer(self) -> None:
        leadership, machine = self.group.leadership, self.machine
        assert leadership is not None
        unflushed = leadership.committed_unflushed
        for node, wants_flush in list(machine.to_answer.items()):
            if session := machine.sessions.get(node):
                answer = Answer(session.id, session.sequence, unflushed, session.outcomes)
                self._enclose(answer, node)
                if node == self._post.name:
                    self._duties.answer_own_sender(self.group.id, answer)
                else:
                    self._send(node, answer.encode(), answer.parts)
                if unflushed and wants_flush and not self.group.log.volatile:
                    flushed = Note(kind=Note.FLUSHED, session=session.id, sequence=session.sequence)
                    self._post.host.when_durable(partial(self._send, node, flushed))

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
            if self.machine.index < feed.request.index:
                self._to_feed[key] = None  # This replica does not know of the consumer yet.
                continue
            request, portion = feed.request, self._portion(feed)
            if portion is None:
                del self.feeds[key]
                self._send(feed.node, Note(kind=Note.CANCELLED, consumer=key[1], generation=request.generation))
                continue
            room -= portion.read_bytes or portion.size
            if portion.parts or portion.passed:
                feed.credit_bytes -= portion.size
                note = Note(kind=Note.DELIVER, consumer=key[1], generation=request.generation, runs=portion.runs)
                if portion.passed:
                    note.position = portion.passed
                self._send(feed.node, note, portion.parts)
            if not portion.is_all and feed.credit_bytes > 0:
                self._feed_soon(key)

    def _feeds_as_follower(self, node: str) -> bool:
        return False

    def _note_who_is_due(self) -> None:
        raise NotImplementedError

    def _portion(self, feed: Feed) -> Portion | None:
        raise NotImplementedError

    # Keeping time

    def _set_timer(self, deadline_ms: int) -> None:
        if self._timer:
            self._timer.cancel()
        seconds = (deadline_ms - self._post.host.wall_time_ms() + 1) / 1000
        self._timer_due_ms = deadline_ms
        self._timer = self._post.loop.call_later(min(max(seconds, TICK_SECONDS_MIN), TICK_SECONDS_MAX), self._tick)

    def _tick(self) -> None:
        self._timer, self._timer_due_ms = None, NEVER
        if self.in_office and self.machine.deadline_ms <= self._post.host.wall_time_ms():
            self.propose()
            self._tick_index = self.group.history.last_index
        self.group.touch()


class QueueServer(Server):
    def __init__(self, group: Group, post: Post, duties: Duties) -> None:
        super().__init__(group, post, duties)
        self.queue_machine = self.machine = QueueMachine(group.log.entry)

    def _note_who_is_due(self) -> None:
        if self.queue_machine.to_feed:
            if self.feeds:
                self._to_feed.update(self.queue_machine.to_feed)
            self.queue_machine.to_feed.clear()
        self.queue_machine.to_enclose.clear()

    def _enclose(self, answer: Answer, node: str) -> None:
        enclose_got(answer, node, self.queue_machine)

    def _portion(self, feed: Feed) -> Portion | None:
        return queue_portion(feed, self.queue_machine)


class StreamServer(Server):
    def __init__(self, group: Group, post: Post, duties: Duties, reading: StreamReading, name: str) -> None:
        super().__init__(group, post, duties)
        self.stream_machine = self.machine = StreamMachine(group.log.entry)
        self._reading = reading
        self._name = name
        self._fed_offset = 0

    def receive(self, node: str, note: Note, parts: Sequence[bytes]) -> None:
        super().receive(node, note, parts)
        self.group.replica.set_watched(bool(self.feeds))

    def _feeds_as_follower(self, node: str) -> bool:
        return node == self._post.name

    def _note_who_is_due(self) -> None:
        if self._fed_offset != self.stream_machine.next_offset:
            self._fed_offset = self.stream_machine.next_offset
            self._to_feed.update((key, None) for key, feed in self.feeds.items() if feed.credit_bytes > 0)

    def _portion(self, feed: Feed) -> Portion:
        """A reader that is behind has each stretch fetched on a thread, so that a cold disk stalls nobody."""
        machine, log = self.stream_machine, self.group.log
        # A replica may know less than the one that fed the reader before.
        if feed.is_fetching or feed.position >= machine.next_offset:
            return Portion()
        self._reading.catch_up(feed, machine, self._name)
        start, stop_index = machine.stretch(feed.position, feed.cursor)
        if start.index in feed.fetched:
            stop_index = feed.fetched.stop
        elif start.index < stop_index and not log.is_recent(start.index):
            feed.fetched, feed.is_fetching = range(start.index, stop_index), True
            log.warm(start.index, partial(self._fetched, feed))
            return Portion()
        return self._reading.portion(feed, machine, self.group.id if len(self.feeds) > 1 else None, start, stop_index)

    def _fetched(self, feed: Feed) -> None:
        feed.is_fetching = False
        self._feed_soon((feed.node, feed.request.consumer))
