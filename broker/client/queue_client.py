"""A node's line to one queue, wherever its leader is."""

from abc import abstractmethod
from asyncio import Future, TimerHandle
from collections import deque
from functools import partial
from typing import Final

from mypy_extensions import trait

from leveret.broker.catalog.model import Queue
from leveret.broker.client.batch_builder import BatchBuilder, MessageMetadata, OnReply, Receipt
from leveret.broker.internode.answer import FORGOTTEN, Answer
from leveret.broker.internode.counters import Traffic
from leveret.broker.internode.delivery_batch import DeliveryBatch
from leveret.broker.internode.futures import resolve
from leveret.broker.internode.kinds import PROPOSAL
from leveret.broker.internode.messenger import Messenger
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.chunks import Chunk
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.properties import encode_route
from leveret.broker.queues.outcome import Outcome
from leveret.broker.queues.stored import StoredBatch
from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.broker.schema.queue_pb2 import Command, Reply
from leveret.raft.names import node_of

BATCH_BYTES = 256 << 10  # A batch is sealed once it is this large, so that one message pins little else.
ROUND_WEIGHT_BYTES = 1 << 20  # Work that dwarfs the cost of a round of replication, and so gets its own.
REMEMBERED_REPLIES_MAX: Final = 100  # A queue keeps its replies until the next batch. For more, one is sent at once.
LOCATE_SECONDS_MIN: Final = 0.01
LOCATE_SECONDS_MAX: Final = 0.32
# A voter learns of a leader unasked, unless it was removed. Thousands that kept asking would starve the elections.
VOTER_LOCATE_SECONDS: Final = 1.5
HOME_TIMEOUT_SECONDS: Final = 2.0  # An unreplicated queue's node may be silent this long before it counts as down.
# A transient queue is deleted with its node. Until then it may come back, so its publishes cannot be confirmed.
TRANSIENT_HOME_TIMEOUT_SECONDS: Final = 15.0
LEADER_TIMEOUT_SECONDS: Final = 30.0
SESSION_BITS: Final = 24  # A session id is the node's boot number, followed by a counter this wide.


@trait
class Subscriber:
    @abstractmethod
    def reattach(self) -> None:
        """Where deliveries come from may have changed."""

    @abstractmethod
    def delivered(self, node: str, deliveries: DeliveryBatch) -> None: ...

    @abstractmethod
    def receive(self, node: str, message: PeerMessage) -> None:
        """Any other news of its feed."""

    def got(self, acquired: int, failed: int, message: MessageBatch) -> None:
        """The message for its basic.get has come with the answer."""

    @abstractmethod
    def lost(self, error: BrokerError) -> None: ...


class QueueClient:
    """Numbers its batches, and sends the unanswered ones again to each new leader, which drops repeats.

    Until a batch is sent it shares its bodies with the other queues that they go to. Sealing may copy them, so
    that waits for the node's budget.
    """

    def __init__(self, queue: Queue, messenger: Messenger, session: int) -> None:
        self.queue = queue
        self.messenger = messenger
        self.traffic = Traffic()
        self.leader: str | None = None
        self.attachment = 0  # Counts the times that a leader was found.
        self.subscribers: dict[int, Subscriber] = {}
        self.evicted: set[int] = set()  # Consumers of this session whose settlements came too late.
        self.sequence = 0  # Of the last batch sealed.
        self._term = 0
        self.session = session
        self._builder: BatchBuilder | None = None
        self._unanswered: deque[BatchBuilder] = deque()
        self._unsent: deque[BatchBuilder] = deque()  # Not yet numbered. They wait for a leader, a round or the budget.
        self._held: list[BatchBuilder] = []  # Messages that wait for the disks. Acks and commands pass them.
        self._budget = messenger.budget
        self._unanswered_bytes = self._budgeted_bytes = 0
        self._unflushed: deque[tuple[BatchBuilder, Outcome | None]] = deque()
        self._is_gathering = False
        self._sent = self._answered = 0
        self._may_rewind = False  # The queue answered before flushing, so it may forget that if it restarts.
        self._owes_greeting = False  # The queue still holds consumers of an earlier session.
        self._gone: BrokerError | None = None
        self._may_be_replaced = False
        self._waiting_since: float | None = None
        self._locating: TimerHandle | None = None
        self._home = queue.founders[0].node  # Where it was last led.
        self._home_is_down = False
        self.follow_local_replica()

    # Sending

    def publish(
        self, messages: MessageBatch, metadata: MessageMetadata, receipt: Receipt, is_shared: bool = False
    ) -> None:
        builder = self._builder
        if builder and builder.count and not _may_join(builder, metadata):
            self._close_builder()
            builder = None
        if builder is None or not builder.count or self._is_gathering:
            builder = self._open_builder()
        self.traffic.publish += messages.count
        builder.is_shared |= is_shared
        builder.add_messages(messages, metadata, receipt, self.queue.settings.deduplicate)

    def publish_chunk(self, chunk: Chunk, receipt: Receipt) -> None:
        """To a stream. Needs feature level 2."""
        builder, queue = self._builder, self.queue
        if builder and builder.count and (builder.chunks is None or builder.size >= BATCH_BYTES):
            self._close_builder()
        self.traffic.publish += chunk.count
        self._open_builder().add_chunk(chunk, encode_route("", queue.name), receipt, queue.settings.deduplicate)

    def restore(self, section: StoredBatch, receipt: Receipt) -> None:
        """Of a backup. Needs feature level 2."""
        self._close_builder()
        self.traffic.publish += max(1, section.count)
        self._open_builder().add_section(section, receipt)
        self._close_builder()

    def settle(self, consumer: int, settlement: int, first: int, last: int, urgent: bool) -> None:
        builder = self._open_builder() if urgent else self._builder
        if builder is None and self.queue.settings.order_key:  # The key's next message waits for it.
            builder = self._open_builder()
        elif builder is None:
            builder = self._builder = BatchBuilder()
            self.messenger.acks.add(self._stop_waiting)
        builder.add_settle(consumer, settlement, first, last)

    def command(self, command: Command, on_reply: OnReply | None = None) -> None:
        self.blank_command(on_reply).CopyFrom(command)

    def blank_command(self, on_reply: OnReply | None) -> Command:
        """For the caller to fill in at once, which costs half as much as building one and copying it."""
        return self._open_builder().add_command(on_reply)

    async def ask(self, command: Command, at_once: OnReply | None = None) -> Reply:
        """`at_once` gets the reply in the turn that brings it, which is before the caller does."""
        future: Future[Reply | BrokerError] = self.messenger.loop.create_future()

        def replied(reply: Reply | BrokerError) -> None:
            resolve(future, reply)
            if at_once:
                at_once(reply)

        self.command(command, replied)
        reply = await future
        if isinstance(reply, BrokerError):
            raise reply
        return reply

    @property
    def is_busy(self) -> bool:
        return bool(self._builder or self._unsent or self._unanswered)

    @property
    def is_held_up(self) -> bool:
        """Whether batches are waiting for a leader."""
        return self.leader is None and bool(self._unsent or self._unanswered)

    async def handed_over(self) -> None:
        """Waits until the queue has applied all that was sent so far, or cannot. Not for what a full disk holds up."""
        earlier = self._unsent or self._unanswered
        builder = self._open_builder() if self._builder else earlier[-1] if earlier else None
        if builder:
            future: Future[None] = self.messenger.loop.create_future()
            builder.on_applied.append(partial(resolve, future, None))
            await future

    def _open_builder(self) -> BatchBuilder:
        self.messenger.turn.gather.add(self._send_if_due)
        builder = self._builder = self._builder or BatchBuilder()
        return builder

    def _stop_waiting(self) -> None:
        """Sent at once, an ack that has only just come would make the next publish wait for its round."""
        builder = self._builder
        if builder and builder.has_waited:
            self._open_builder()
        elif builder:
            builder.has_waited = True
            self.messenger.acks.add(self._stop_waiting)

    def _send_if_due(self) -> None:
        """Batches wait for the round before them. Rounds cost far more than messages, so all then arrive sooner."""
        has_round = self.leader is not None and self._sent > self._answered
        self._is_gathering = has_round and self._unsent_weight < ROUND_WEIGHT_BYTES
        if not self._is_gathering:
            self._send()

    def _send(self) -> None:
        if self._send_unsent():  # Or the open batch may as well go on gathering.
            self._close_builder()
            self._send_unsent()
        if self._unsent and self.leader is None:
            self._locate_soon()

    def _send_unsent(self) -> bool:
        """False if the rest has to wait for the budget."""
        unsent, messenger = self._unsent, self.messenger
        while unsent and self.leader:
            builder = unsent[0]
            if builder.count and not self._budget.disks_take(builder.is_forwarded):
                self._hold(unsent.popleft())
            elif not builder.count or self._take_budget(builder.stored_bytes):
                self.sequence += 1
                tails = messenger.tails if messenger.level >= 2 else None
                builder.seal(messenger.name, self.session, self.sequence, self._answered, self.queue.level, tails)
                self._unanswered.append(unsent.popleft())
                messenger.awaited[self.queue.id] = None
                self._propose(self.leader, builder)
            else:
                return False
        return True

    def _take_budget(self, size: int) -> bool:
        """One queue leaves half for the others. It goes on with its next answer."""
        pool = self._budget.in_flight
        if 2 * self._unanswered_bytes >= pool.limit or not pool.take(size, self._send):
            return False
        self._unanswered_bytes += size
        self._budgeted_bytes += size
        return True

    def _square_budget(self) -> None:
        """A queue without a leader must not hold up the others."""
        size = self._unanswered_bytes if self.leader else 0
        self._budget.in_flight.add(size - self._budgeted_bytes)
        self._budgeted_bytes = size

    def _hold(self, builder: BatchBuilder) -> None:
        if not builder.is_held or builder.on_applied:
            self._unsent.appendleft(builder.hold())
        self._held.append(builder)
        self._budget.when_disks_take_more(self._release_held)

    def _release_held(self) -> None:
        self._unsent.extendleft(reversed(self._held))
        self._held.clear()
        self.messenger.awaited[self.queue.id] = None
        self.messenger.turn.gather.add(self._send)

    @property
    def _unsent_weight(self) -> float:
        return sum([builder.weight for builder in self._unsent], self._builder.weight if self._builder else 0.0)

    def _close_builder(self) -> None:
        builder, self._builder = self._builder, None
        if builder is None:
            return
        if self._gone:
            builder.fail(self._gone, messages_too=self._may_be_replaced)
        elif self._home_is_down:
            builder.fail(self._home_down_error(), messages_too=True)
            self.messenger.broadcast(self.queue.id, PeerMessage(kind=PeerMessage.LOCATE))
        else:
            self._unsent.append(builder)
            self.messenger.awaited[self.queue.id] = None

    def _propose(self, leader: str, builder: BatchBuilder) -> None:
        self._sent = builder.sequence
        self.messenger.send(leader, self.queue.id, PROPOSAL, builder.pieces)

    # Receiving

    def receive(self, node: str, message: PeerMessage) -> None:
        kind = message.kind
        if kind == PeerMessage.CANCELLED or kind == PeerMessage.ROLE:
            if subscriber := self.subscribers.get(message.consumer):
                subscriber.receive(node, message)
        elif kind == PeerMessage.FLUSHED:
            if message.session == self.session:
                self._confirm_flushed(message.sequence)
        elif kind == PeerMessage.LEADING:
            if self.leader is None or message.term > self._term:
                self._attach(node, message.term)
        elif kind == PeerMessage.NOT_LEADING:
            self.node_changed(node)

    def _hand_out(self, got: list[int], messages: MessageBatch) -> None:
        for place in range(messages.count):
            consumer, acquired, failed = got[3 * place : 3 * place + 3]
            if subscriber := self.subscribers.get(consumer):
                subscriber.got(acquired, failed, messages.slice(place, place + 1))

    def answered(self, answer: Answer) -> None:
        if answer.session != self.session:
            return
        if answer.sequence == FORGOTTEN:
            detail = f"{self.queue.subject} has been restored from a copy, which lacks what was sent to it last"
            self._start_over(BrokerError(ErrorKind.NOT_FOUND, detail))
            self.node_changed(self._home)
            return
        self._hand_out(answer.got, answer.messages)
        unanswered, sequence, is_unflushed = self._unanswered, answer.sequence, answer.unflushed
        outcomes = {outcome.sequence: outcome for outcome in answer.outcomes}
        if sequence >= self._answered:  # Less comes from a queue that restarted, and has forgotten the rest.
            self._may_rewind, self._waiting_since = is_unflushed, None
        if self._unflushed and not is_unflushed:
            self._confirm_flushed(sequence)
        while unanswered and unanswered[0].sequence <= sequence:
            builder = unanswered.popleft()
            self._answered = builder.sequence
            self._unanswered_bytes -= builder.stored_bytes
            self.traffic.confirm += builder.count
            outcome = outcomes.get(builder.sequence)
            if is_unflushed and builder.wants_flush and self.queue.durable:
                self._unflushed.append((builder, outcome))
            else:
                builder.confirm(outcome)
            if outcome and outcome.evicted:
                self.evicted.update(outcome.evicted)
            builder.applied(outcome)
            if outcome and len(outcome.replies) > REMEMBERED_REPLIES_MAX:
                self._open_builder()
        if self._budgeted_bytes:
            self._square_budget()
        if self._is_gathering or self._unsent:
            self.messenger.turn.gather.add(self._send_if_due)

    def _confirm_flushed(self, sequence: int) -> None:
        while self._unflushed and self._unflushed[0][0].sequence <= sequence:
            builder, outcome = self._unflushed.popleft()
            builder.confirm(outcome)

    # Finding the leader

    def follow_local_replica(self) -> None:
        group = self.messenger.host.groups.get(self.queue.id)
        if group and group.leader and (group.leader, group.replica.term) != (self.leader, self._term):
            self._attach(group.leader, group.replica.term)
        else:
            self._reattach_subscribers()

    def node_changed(self, node: str) -> None:
        """Whatever was on its way to or from that node may be lost."""
        if node == self.leader:
            self.leader = None
            self._square_budget()
            self.messenger.awaited[self.queue.id] = None
            self._reattach_subscribers()
            self._locate_soon(at_once=False)
        elif self._home_is_down and self.messenger.reaches(node):
            self._home_is_down = False
            self._waiting_since = None
        if self.leader is None and node == self._home and self._may_have_restarted:
            self._locate_soon(at_once=False)

    @property
    def _may_have_restarted(self) -> bool:
        """If so the session ends, and that had better be found out before the next client would fail with it."""
        return self._may_rewind and self.messenger.reaches(self._home)

    def _attach(self, leader: str, term: int) -> None:
        # An unreplicated queue may have delivered a batch and forgotten it. A second copy would pass for a new one.
        is_in_doubt = self.queue.settings.unreplicated and leader == self._home and self._sent > self._answered
        if (self._may_rewind or is_in_doubt) and term != self._term:
            self._start_over(self._home_down_error())
        self.leader, self._home, self._term = leader, leader, term
        self.attachment += 1
        self._home_is_down, self._waiting_since = False, None
        if self._unflushed:
            self._open_builder().wants_flush = True  # Word of the flush may have been lost with the link.
        if self._owes_greeting:
            self._owes_greeting = False
            self._open_builder()
        self._square_budget()
        for builder in list(self._unanswered):
            self._propose(leader, builder)
        if self._unsent:
            self.messenger.turn.gather.add(self._send)
        self._reattach_subscribers()

    def _reattach_subscribers(self) -> None:
        for subscriber in list(self.subscribers.values()):
            subscriber.reattach()

    def _locate_soon(self, at_once: bool = True) -> None:
        self._locate_in(0 if at_once else LOCATE_SECONDS_MIN, LOCATE_SECONDS_MIN, has_waited=False)

    def _locate_in(self, seconds: float, next_pause: float, has_waited: bool) -> None:
        if self._locating is None and not self._gone:
            self._locating = self.messenger.loop.call_later(seconds, self._locate, next_pause, has_waited)

    def _locate(self, pause: float, has_waited: bool) -> None:
        self._locating = None
        if self.leader is None:
            self.follow_local_replica()
        if self.leader is not None or not (self._is_waiting or self._may_have_restarted):
            return
        group = self.messenger.host.groups.get(self.queue.id)
        hears_anyway = group is not None and group.replica.is_voter
        if not hears_anyway or has_waited:
            self.messenger.broadcast(self.queue.id, PeerMessage(kind=PeerMessage.LOCATE))
        pause = VOTER_LOCATE_SECONDS if hears_anyway else pause
        self._locate_in(pause, min(2 * pause, LOCATE_SECONDS_MAX), has_waited=True)

    # Giving up

    @property
    def _is_waiting(self) -> bool:
        return bool(self._unsent or self._unanswered or self._unflushed or self.subscribers or self._owes_greeting)

    def check_timeouts(self, now: float) -> None:
        """Called a few times a second, for as long as it notes its queue as awaited again."""
        if not (self._unanswered or self._unflushed or (self.leader is None and (self._unsent or self.subscribers))):
            self._waiting_since = None
            return
        self.messenger.awaited[self.queue.id] = None
        if self._waiting_since is None:
            self._waiting_since = now
        elif self.leader is None and self.queue.settings.unreplicated:
            timeout = HOME_TIMEOUT_SECONDS if self.queue.durable else TRANSIENT_HOME_TIMEOUT_SECONDS
            if now - self._waiting_since > timeout:
                self._home_is_down = not self.messenger.reaches(self._home)
                if self._home_is_down or now - self._waiting_since > timeout + HOME_TIMEOUT_SECONDS:
                    self._start_over(self._home_down_error())
        elif now - self._waiting_since > LEADER_TIMEOUT_SECONDS:
            detail = f"{self.queue.subject} has had no reachable leader for {LEADER_TIMEOUT_SECONDS:.0f} s"
            self._start_over(BrokerError(ErrorKind.UNAVAILABLE, detail))
            self.node_changed(self._home)

    def _home_down_error(self) -> BrokerError:
        subject = f"durable {self.queue.subject}" if self.queue.durable else self.queue.subject
        return BrokerError(
            ErrorKind.NOT_FOUND, f"home node '{node_of(self._home)}' of {subject} is down or inaccessible"
        )

    def _start_over(self, error: BrokerError) -> None:
        """Begins a new session. Its first batch makes the queue cancel the consumers of the old one."""
        self.session += 1
        self.evicted.clear()
        self.sequence = self._sent = self._answered = 0
        self._may_rewind, self._waiting_since = False, None
        self._fail_all(error, messages_too=True)
        self._owes_greeting = True  # Even with no subscribers: what was got, or kept past a cancel, is checked out.

    def queue_deleted(self, may_be_replaced: bool) -> None:
        """What was published to it counts as taken, and deleted with it, unless it may be meant for a successor."""
        self._may_be_replaced = may_be_replaced
        self._gone = BrokerError(ErrorKind.NOT_FOUND, f"no {self.queue.subject}")
        self.leader, self._owes_greeting = None, False
        self._fail_all(self._gone, messages_too=may_be_replaced)

    def _fail_all(self, error: BrokerError, messages_too: bool) -> None:
        builders = [*(builder for builder, _ in self._unflushed), *self._unanswered, *self._held, *self._unsent]
        builders += filter(None, [self._builder])
        subscribers, self.subscribers = self.subscribers, {}
        self._unflushed.clear()
        self._unanswered.clear()
        self._held.clear()
        self._unsent.clear()
        self._builder, self._unanswered_bytes = None, 0
        self._square_budget()
        for subscriber in subscribers.values():
            subscriber.lost(error)
        for builder in builders:
            builder.fail(error, messages_too)


def _may_join(builder: BatchBuilder, metadata: MessageMetadata) -> bool:
    is_alike = builder.immediate == metadata.immediate and builder.is_forwarded == (metadata.origin is not None)
    return is_alike and builder.size < BATCH_BYTES and builder.chunks is None
