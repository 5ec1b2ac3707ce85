"""A node's line to one queue, wherever its leader is."""

from asyncio import Future, TimerHandle
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Final, Protocol

from broker.catalog.model import Queue
from broker.cluster.answer import Answer
from broker.cluster.counters import Traffic
from broker.cluster.draft import Draft, Marks, OnReply, Receipt
from broker.cluster.futures import resolve
from broker.cluster.post import Post
from broker.protocol.errors import AmqpError, ReplyCode
from broker.queues.outcome import Outcome
from broker.schema.cluster_pb2 import Note
from broker.schema.queue_pb2 import Command, Reply

BATCH_BYTES = 256 << 10  # A batch is sealed once it is this large, so that one message pins little else.
ROUND_WEIGHT_BYTES = 1 << 20  # Work that dwarfs the cost of a round of replication, and so gets its own.
SETTLE_PATIENCE_SECONDS: Final = 0.01  # How long acks that nobody waits for may wait to share a publish's flush.
LOCATE_SECONDS_MIN: Final = 0.01
LOCATE_SECONDS_MAX: Final = 0.32
# A voter learns of a leader unasked, unless it was removed. Thousands that kept asking would starve the elections.
VOTER_LOCATE_SECONDS: Final = 1.5
HOME_PATIENCE_SECONDS: Final = 2.0  # An unreplicated queue's node may be silent this long before it counts as down.
# A transient queue is deleted with its node. Until then it may come back, so its publishes cannot be confirmed.
TRANSIENT_HOME_PATIENCE_SECONDS: Final = 15.0
LEADER_PATIENCE_SECONDS: Final = 30.0
SESSION_BITS: Final = 24  # A session id is the node's boot number, followed by a counter this wide.


class Subscriber(Protocol):
    def reattach(self) -> None:
        """Where deliveries come from may have changed."""

    def receive(self, node: str, note: Note, parts: Sequence[bytes]) -> None: ...

    def got(self, acquired: int, failed: int, parts: Sequence[bytes]) -> None:
        """The message for its basic.get has come with the answer."""

    def lost(self, error: AmqpError) -> None: ...


class Sender:
    """Numbers its batches, and sends the unanswered ones again to each new leader, which drops repeats."""

    def __init__(self, queue: Queue, post: Post, session: int) -> None:
        self.queue = queue
        self.post = post
        self.traffic = Traffic()
        self.leader: str | None = None
        self.attachment = 0  # Counts the times that a leader was found.
        self.subscribers: dict[int, Subscriber] = {}
        self.sequence = 0  # Of the last batch sealed.
        self._term = 0
        self._session = session
        self._draft: Draft | None = None
        self._unanswered: deque[Draft] = deque()
        self._unsent: deque[Draft] = deque()  # The last of the unanswered, while they wait for their round.
        self._unflushed: deque[tuple[Draft, Outcome | None]] = deque()
        self._is_gathering = False
        self._sent = self._answered = 0
        self._may_rewind = False  # The queue answered before flushing, so it may forget that if it restarts.
        self._owes_greeting = False  # The queue still holds consumers of an earlier session.
        self._gone: AmqpError | None = None
        self._may_be_replaced = False
        self._waiting_since: float | None = None
        self._locating: TimerHandle | None = None
        self._patience: TimerHandle | None = None
        self._home = queue.founders[0].node  # Where it was last led.
        self._home_is_down = False
        self.follow_local_replica()

    # Sending

    def publish(self, parts: Sequence[bytes], size: int, marks: Marks, receipt: Receipt) -> None:
        draft = self._draft
        if draft and (draft.size >= BATCH_BYTES or (draft.count and draft.immediate != marks.immediate)):
            self._seal()
            draft = None
        if draft is None or not draft.count or self._is_gathering:
            draft = self._open_draft()
        self.traffic.publish += len(parts) // 3
        draft.add_messages(parts, size, marks, receipt, self.queue.settings.deduplicate)

    def settle(self, consumer: int, settlement: int, first: int, last: int, urgent: bool) -> None:
        draft = self._open_draft() if urgent else self._draft
        if draft is None:
            draft = self._draft = Draft()
            self._patience = self._patience or self.post.loop.call_later(SETTLE_PATIENCE_SECONDS, self._stop_waiting)
        draft.add_settle(consumer, settlement, first, last)

    def command(self, command: Command, on_reply: OnReply | None = None) -> None:
        self.blank_command(on_reply).CopyFrom(command)

    def blank_command(self, on_reply: OnReply | None) -> Command:
        """For the caller to fill in at once, which costs half as much as building one and copying it."""
        return self._open_draft().add_command(on_reply)

    async def ask(self, command: Command, at_once: OnReply | None = None) -> Reply:
        """`at_once` gets the reply in the turn that brings it, which is before the caller does."""
        future: Future[Reply | AmqpError] = self.post.loop.create_future()

        def replied(reply: Reply | AmqpError) -> None:
            resolve(future, reply)
            if at_once:
                at_once(reply)

        self.command(command, replied)
        reply = await future
        if isinstance(reply, AmqpError):
            raise reply
        return reply

    @property
    def is_busy(self) -> bool:
        return bool(self._draft or self._unanswered)

    async def handed_over(self) -> None:
        """Waits until the queue has applied all that was sent so far, or cannot."""
        draft = self._open_draft() if self._draft else self._unanswered[-1] if self._unanswered else None
        if draft:
            future: Future[None] = self.post.loop.create_future()
            draft.on_applied.append(partial(resolve, future, None))
            await future

    def _open_draft(self) -> Draft:
        self.post.turn.gather.add(self._send_if_due)
        draft = self._draft = self._draft or Draft()
        return draft

    def _stop_waiting(self) -> None:
        self._patience = None
        if self._draft:
            self._open_draft()

    def _send_if_due(self) -> None:
        """Batches wait for the round before them. Rounds cost far more than messages, so all then arrive sooner."""
        has_round = self.leader is not None and self._sent > self._answered
        self._is_gathering = has_round and self._unsent_weight < ROUND_WEIGHT_BYTES
        if not self._is_gathering:
            self._seal()
            while self._unsent and self.leader:
                self._propose(self.leader, self._unsent.popleft())
            if self._unsent:
                self._locate_soon()

    @property
    def _unsent_weight(self) -> float:
        return sum([draft.weight for draft in self._unsent], self._draft.weight if self._draft else 0.0)

    def _seal(self) -> None:
        draft, self._draft = self._draft, None
        if draft is None:
            return
        if self._gone:
            draft.fail(self._gone, messages_too=self._may_be_replaced)
        elif self._home_is_down:
            draft.fail(self._home_down_error(), messages_too=True)
            self.post.broadcast(self.queue.id, Note(kind=Note.LOCATE))
        else:
            self.sequence += 1
            draft.seal(self.post.name, self._session, self.sequence, self._answered)
            self._unanswered.append(draft)
            self._unsent.append(draft)
            self.post.awaited[self.queue.id] = None

    def _propose(self, leader: str, draft: Draft) -> None:
        self._sent = draft.sequence
        self.post.send(leader, self.queue.id, _PROPOSE, (draft.data,))

    # Receiving

    def receive(self, node: str, note: Note, parts: Sequence[bytes]) -> None:
        kind = note.kind
        if kind == Note.ANSWER:
            self.answered(Answer.decode(note, parts))
        elif kind in (Note.DELIVER, Note.CANCELLED):
            if subscriber := self.subscribers.get(note.consumer):
                subscriber.receive(node, note, parts)
        elif kind == Note.FLUSHED:
            if note.session == self._session:
                self._confirm_flushed(note.sequence)
        elif kind == Note.LEADING:
            if self.leader is None or note.term > self._term:
                self._attach(node, note.term)
        elif kind == Note.NOT_LEADING:
            self.node_changed(node)

    def _hand_out(self, got: list[int], parts: list[bytes]) -> None:
        for at in range(0, len(got), 3):
            if subscriber := self.subscribers.get(got[at]):
                subscriber.got(got[at + 1], got[at + 2], parts[at : at + 3])

    def answered(self, answer: Answer) -> None:
        if answer.session != self._session:
            return
        self._hand_out(answer.got, answer.parts)
        unanswered, sequence, is_unflushed = self._unanswered, answer.sequence, answer.unflushed
        outcomes = {outcome.sequence: outcome for outcome in answer.outcomes}
        if sequence >= self._answered:  # Less comes from a queue that restarted, and has forgotten the rest.
            self._may_rewind, self._waiting_since = is_unflushed, None
        if self._unflushed and not is_unflushed:
            self._confirm_flushed(sequence)
        while unanswered and unanswered[0].sequence <= sequence:
            draft = unanswered.popleft()
            self._answered = draft.sequence
            self.traffic.confirm += draft.count
            outcome = outcomes.get(draft.sequence)
            if is_unflushed and draft.wants_flush and self.queue.durable:
                self._unflushed.append((draft, outcome))
            else:
                draft.confirm(outcome)
            draft.applied(outcome)
        if self._is_gathering:
            self.post.turn.gather.add(self._send_if_due)

    def _confirm_flushed(self, sequence: int) -> None:
        while self._unflushed and self._unflushed[0][0].sequence <= sequence:
            draft, outcome = self._unflushed.popleft()
            draft.confirm(outcome)

    # Finding the leader

    def follow_local_replica(self) -> None:
        group = self.post.host.groups.get(self.queue.id)
        if group and group.leader and (group.leader, group.replica.term) != (self.leader, self._term):
            self._attach(group.leader, group.replica.term)
        else:
            self._reattach_subscribers()

    def node_changed(self, node: str) -> None:
        """Whatever was on its way to or from that node may be lost."""
        if node == self.leader:
            self.leader = None
            self.post.awaited[self.queue.id] = None
            self._reattach_subscribers()
            self._locate_soon(at_once=False)
        elif self._home_is_down and self.post.reaches(node):
            self._home_is_down = False
            self._waiting_since = None

    def _attach(self, leader: str, term: int) -> None:
        # An unreplicated queue may have delivered a batch and forgotten it. A second copy would pass for a new one.
        is_in_doubt = self.queue.settings.unreplicated and leader == self._home and self._sent > self._answered
        if (self._may_rewind or is_in_doubt) and term != self._term:
            self._start_over(self._home_down_error())
        self.leader, self._home, self._term = leader, leader, term
        self.attachment += 1
        self._home_is_down, self._waiting_since = False, None
        if self._unflushed:
            self._open_draft().wants_flush = True  # Word of the flush may have been lost with the link.
        if self._owes_greeting:
            self._owes_greeting = False
            self._open_draft()
        self._unsent.clear()
        for draft in list(self._unanswered):
            self._propose(leader, draft)
        self._reattach_subscribers()

    def _reattach_subscribers(self) -> None:
        for subscriber in list(self.subscribers.values()):
            subscriber.reattach()

    def _locate_soon(self, at_once: bool = True) -> None:
        self._locate_in(0 if at_once else LOCATE_SECONDS_MIN, LOCATE_SECONDS_MIN, has_waited=False)

    def _locate_in(self, seconds: float, next_pause: float, has_waited: bool) -> None:
        if self._locating is None and not self._gone:
            self._locating = self.post.loop.call_later(seconds, self._locate, next_pause, has_waited)

    def _locate(self, pause: float, has_waited: bool) -> None:
        self._locating = None
        if self.leader is None:
            self.follow_local_replica()
        if self.leader is not None or not self._is_waiting:
            return
        group = self.post.host.groups.get(self.queue.id)
        hears_anyway = group is not None and group.replica.is_voter
        if not hears_anyway or has_waited:
            self.post.broadcast(self.queue.id, Note(kind=Note.LOCATE))
        pause = VOTER_LOCATE_SECONDS if hears_anyway else pause
        self._locate_in(pause, min(2 * pause, LOCATE_SECONDS_MAX), has_waited=True)

    # Giving up

    @property
    def _is_waiting(self) -> bool:
        return bool(self._unanswered or self._unflushed or self.subscribers or self._owes_greeting)

    def check_patience(self, now: float) -> None:
        """Called a few times a second, for as long as it notes its queue as awaited again."""
        if not (self._unanswered or self._unflushed or (self.leader is None and self.subscribers)):
            self._waiting_since = None
            return
        self.post.awaited[self.queue.id] = None
        if self._waiting_since is None:
            self._waiting_since = now
        elif self.leader is None and self.queue.settings.unreplicated:
            patience = HOME_PATIENCE_SECONDS if self.queue.durable else TRANSIENT_HOME_PATIENCE_SECONDS
            if now - self._waiting_since > patience:
                self._home_is_down = not self.post.reaches(self._home)
                if self._home_is_down or now - self._waiting_since > patience + HOME_PATIENCE_SECONDS:
                    self._start_over(self._home_down_error())
        elif now - self._waiting_since > LEADER_PATIENCE_SECONDS:
            detail = f"{self.queue.subject} has had no reachable leader for {LEADER_PATIENCE_SECONDS:.0f} s"
            self._start_over(AmqpError(ReplyCode.CONNECTION_FORCED, detail))
            self.node_changed(self._home)

    def _home_down_error(self) -> AmqpError:
        subject = f"durable {self.queue.subject}" if self.queue.durable else self.queue.subject
        return AmqpError(ReplyCode.NOT_FOUND, f"home node '{self._home}' of {subject} is down or inaccessible")

    def _start_over(self, error: AmqpError) -> None:
        """Begins a new session. Its first batch makes the queue cancel the consumers of the old one."""
        self._session += 1
        self.sequence = self._sent = self._answered = 0
        self._may_rewind, self._waiting_since = False, None
        self._fail_all(error, messages_too=True)
        self._owes_greeting = True  # Even with no subscribers: what was got, or kept past a cancel, is checked out.

    def queue_deleted(self, may_be_replaced: bool) -> None:
        """What was published to it counts as taken, and deleted with it, unless it may be meant for a successor."""
        self._may_be_replaced = may_be_replaced
        self._gone = AmqpError(ReplyCode.NOT_FOUND, f"no {self.queue.subject}")
        self.leader, self._owes_greeting = None, False
        self._fail_all(self._gone, messages_too=may_be_replaced)

    def _fail_all(self, error: AmqpError, messages_too: bool) -> None:
        drafts = [*(draft for draft, _ in self._unflushed), *self._unanswered, *filter(None, [self._draft])]
        subscribers, self.subscribers = self.subscribers, {}
        self._unflushed.clear()
        self._unanswered.clear()
        self._unsent.clear()
        self._draft = None
        for subscriber in subscribers.values():
            subscriber.lost(error)
        for draft in drafts:
            draft.fail(error, messages_too)


_PROPOSE: Final = Note(kind=Note.PROPOSE)
