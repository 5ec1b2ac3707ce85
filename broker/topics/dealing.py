"""Giving messages to the sessions that they are for."""

from typing import Final, NamedTuple

from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.topics import QOS, RETAIN, RETAIN_AS_PUBLISHED, SHARED, Envelope
from leveret.broker.queues.stored import NEVER
from leveret.broker.topics.blocks import Block, Blocks
from leveret.broker.topics.sessions import Mailbox, Run, TopicSession
from leveret.broker.topics.subscriptions import NOT_FOR_OWN, SharedGroup, Subscriptions

QOS_0_WAITING_MAX = 100_000  # Behind this many deliveries, a message with QoS 0 is dropped.
EXPIRED_RUNS_PER_DELIVERY: Final = 2  # More than one, so that they go faster than they come.


class Passing(NamedTuple):
    """Messages that go to their connections at once, and of which the state keeps nothing."""

    messages: MessageBatch
    deadline_ms: int
    recipients: list[tuple[TopicSession, int]]  # With the flags for each.


class Dealer:
    def __init__(self, blocks: Blocks, subscriptions: Subscriptions) -> None:
        self.now_ms = 0
        self._blocks = blocks
        self._subscriptions = subscriptions
        # For the leader to act on and clear; not state.
        self.is_watched = False
        self.passing: list[Passing] = []
        self.to_feed: dict[TopicSession, None] = {}

    def publish(self, envelope: Envelope, block: Block, publisher: TopicSession | None) -> bool:
        """Says whether anybody subscribes."""
        recipients, groups = self._subscriptions.match(envelope.topic)
        id, passing = 0, list[tuple[TopicSession, int]]()
        for session, options, own_options in recipients:
            if session is publisher:
                if own_options == NOT_FOR_OWN:
                    continue
                options = own_options
            flags = _flags(envelope.flags, options)
            if flags & QOS or _queues_qos_0(session):
                id = id or self._blocks.add(block)
                self.give(session, id, 0, block.length, 0, flags)
            elif self.is_watched and session.connection and session.mailbox.floor == session.mailbox.next:
                passing.append((session, flags))
        if passing:
            self.passing.append(Passing(self._blocks.read(block, 0, block.length), block.deadline_ms, passing))
        for group in groups:
            id = id or self._blocks.add(block)
            self._share(group, _candidates(group), Run(0, id, 0, block.length, group.id, envelope.flags))
        if id:
            self._blocks.release(id)
        return bool(recipients or groups)

    def give(self, session: TopicSession, block: int, start: int, length: int, group: int, flags: int) -> None:
        self._blocks.hold(block)
        session.mailbox.add(block, start, length, group, flags)
        session.encoded = b""
        if not session.connection:
            self._drop_expired(session)
        elif self.is_watched:
            self.to_feed[session] = None

    def settle(self, session: TopicSession, first: int, last: int) -> None:
        session.encoded = b""
        for block in session.mailbox.settle(first, last):
            self._blocks.release(block)

    def discard_all(self, session: TopicSession) -> None:
        for place in range(session.mailbox.run_count):
            self._blocks.release(session.mailbox.run(place).block)
        session.mailbox = Mailbox()

    def _drop_expired(self, session: TopicSession) -> None:
        mailbox = session.mailbox
        for _ in range(min(mailbox.run_count, EXPIRED_RUNS_PER_DELIVERY)):
            if not mailbox.runs:
                return
            run = mailbox.run(0)
            deadline_ms = self._blocks[run.block].deadline_ms
            if (
                deadline_ms == NEVER
                or deadline_ms >= self.now_ms
                or (run.flags & QOS == 2 and run.first < mailbox.sent)
            ):
                return
            self.settle(session, run.first, run.first + run.length - 1)

    # Shared subscriptions

    def _share(self, group: SharedGroup, members: list[TopicSession], run: Run) -> None:
        start, stop = run.start, run.start + run.length
        share = (run.length + len(members) - 1) // len(members)
        while start < stop:
            group.turn += 1
            session, length = members[group.turn % len(members)], min(share, stop - start)
            flags = _flags(run.flags, session.filters[group.filter][0]) | SHARED
            if flags & QOS or (session.connection and _waiting(session) < QOS_0_WAITING_MAX):
                session.has_shared = True
                self.give(session, run.block, start, length, group.id, flags)
            start += length

    def share_again(self, session: TopicSession, is_ending: bool) -> None:
        """Passes on what was dealt to a session without a connection: to members that have one, or to any if it ends.

        What may have reached it with QoS 2 stays, as another member must not get that too.
        """
        mailbox, takers = session.mailbox, dict[int, list[TopicSession]]()
        for run in [mailbox.run(place) for place in range(mailbox.run_count)] if session.has_shared else ():
            group = self._subscriptions.groups_by_id.get(run.group)
            if group is None or not run.flags & QOS:
                continue
            if group.id not in takers:
                takers[group.id] = [each for each in _candidates(group) if each.connection or is_ending]
            lowest = max(run.first, mailbox.floor, mailbox.sent if run.flags & QOS == 2 else 0)
            for first, stop in mailbox.unsettled(lowest, run.first + run.length) if takers[group.id] else ():
                part = Run(0, run.block, run.start + first - run.first, stop - first, group.id, run.flags)
                self._share(group, takers[group.id], part)
                self.settle(session, first, stop - 1)
        session.has_shared &= mailbox.floor < mailbox.next

    def relieve_absent(self, group: SharedGroup) -> None:
        """For when a member has got a connection."""
        for member in group.members:
            if member.has_shared and not member.connection:
                member.encoded = b""
                self.share_again(member, is_ending=False)


def _flags(published: int, options: int) -> int:
    return min(published & QOS, options & QOS) | (published & RETAIN if options & RETAIN_AS_PUBLISHED else 0)


def _waiting(session: TopicSession) -> int:
    return session.mailbox.next - session.mailbox.floor


def _queues_qos_0(session: TopicSession) -> bool:
    """It must not overtake what waits, such as an older retained message of its topic."""
    return session.connection != 0 and 0 < _waiting(session) < QOS_0_WAITING_MAX


def _candidates(group: SharedGroup) -> list[TopicSession]:
    return [member for member in group.members if member.connection] or group.members
