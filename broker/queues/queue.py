"""The state machine of classic and quorum queues."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import accumulate, islice, takewhile
from typing import Final

from leveret.broker.queues.backlog import STEP_BYTES_MAX, Backlog
from leveret.broker.queues.consumers import Consumer, ConsumerKey, Consumers
from leveret.broker.queues.ledger import Ledger
from leveret.broker.queues.machine import BatchMachine
from leveret.broker.queues.moves import MOVE_COMMANDS, Moves
from leveret.broker.queues.outgoing import Outgoing
from leveret.broker.queues.repeats import forwarded_offsets, offsets_kept_by_sources
from leveret.broker.queues.retries import Retries, retry_delay_ms, waits_after
from leveret.broker.queues.run import Run, runs_in
from leveret.broker.queues.run_heap import RunHeap
from leveret.broker.queues.stored import NEVER, StoredBatch
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema.queue_pb2 import Reply
from leveret.broker.schema.queue_state_pb2 import (
    ALIVE,
    DELIVERY_LIMIT,
    EXPIRED,
    MAXLEN,
    MOVED,
    REJECTED,
    QueueState,
    Reason,
)
from leveret.broker.schema.settings_pb2 import Settings
from leveret.raft.entry import Entry
from leveret.raft.ranges import IndexRange

# While this many runs wait to be dead-lettered, expired messages stay where they take no memory.
OUTGOING_RUNS_MAX = 20_000
RETURNED_RUNS_MAX = 20_000  # While this many are ready again, retries that are due do the same.
LEVEL_1_RETRYING_RUNS_MAX = 50_000  # While this many wait for a retry, nothing more is dealt.
LEVEL_1_FORWARD_RETRY_MS: Final = 1000
STEP_RUNS_MAX = 4096  # Dealt or dropped by one entry, however large a prefetch or low a new limit is.
MESSAGE_LOG_BYTES: Final = 256  # A guess at the log that a message pins besides its body.


class QueueMachine(BatchMachine):
    backlog: Backlog
    consumers: Consumers
    retries: Retries
    outgoing: Outgoing
    moves: Moves
    dropped: int
    _last_used_ms: int
    _has_changed_ttl: bool
    _ttl_ms: int | None

    def __init__(self, read: Callable[[int], Entry]) -> None:
        super().__init__(read)
        self.to_feed: dict[ConsumerKey, None] = {}  # Those that got messages or were evicted; not state.
        # Each basic.get that got a message; not state. Not by key, since a restarted node uses its keys again.
        self.to_enclose: list[Consumer] = []

    # Enqueueing

    def _take(self, batch: StoredBatch, offsets: Sequence[int]) -> None:
        self.enqueued += len(offsets)
        self.backlog.add(self.index, batch, offsets, self.settings)

    def _offer(self, batch: StoredBatch, offsets: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
        header, overflow = batch.header, self.settings.overflow
        subject: Collection[int] = offsets  # To the limits. Others are taken, and may push the oldest out.
        if not header.immediate and (not self._limited or overflow == Settings.DROP_HEAD):
            subject = {*forwarded_offsets(header, (pb.Forwarded.MOVED,))} if self._limited and self.level >= 2 else ()
            if not subject:
                self._take(batch, offsets)
                return offsets, ()
        self._catch_up()
        direct = self.consumers.credit if self._has_takers and not self.backlog.count else 0  # Never count as ready.
        taken, refused = list(offsets[:direct]), []
        count = self.backlog.count + (self.held_count if subject is offsets else 0)
        size = self.backlog.size
        for offset in offsets[direct:]:
            is_over = header.immediate or count >= self._max_count or size + batch.body_sizes[offset] > self._max_size
            if is_over and (subject is offsets or offset in subject):
                refused.append(offset)
            else:
                taken.append(offset)
                count += 1
                size += batch.body_sizes[offset]
        self._take(batch, taken if refused else offsets)
        if refused and not header.immediate and overflow == Settings.REJECT_PUBLISH_DLX:
            dead = sorted({*refused} - {*offsets_kept_by_sources(header, self.settings)})
            if dead:
                self._discard(Run(self.index, dead, batch.size_of(dead)), MAXLEN)
        return taken, refused

    # Delivering

    def _end(self, batch: StoredBatch) -> None:
        self.backlog.pass_entry(self.index, batch)
        self._catch_up()
        self._last_used_ms = self._last_used_ms or self.now_ms
        if self._unused_until_ms <= self.now_ms:
            self.deleted = True

    def _catch_up(self) -> None:
        backlog, now_ms = self.backlog, self.now_ms
        if self.retries.heap.count:
            self._end_waits()
        if self._can_deal:
            for head in self._heads():
                if not self._expire_from(head):
                    self._deal(head)
                if not self.consumers.lines:
                    break
        if self._expiry_ms <= now_ms:
            for run in backlog.sweep(now_ms):
                self._discard(run, EXPIRED)
        if self._limited and self._has_excess and not self._can_deal:
            self._drop_excess()

    def _end_waits(self) -> None:
        for _ in range(STEP_RUNS_MAX if self.level >= 2 else self.retries.heap.count):
            if self._retry_ms > self.now_ms:
                break
            run = self.retries.pop()
            if run.reason == ALIVE:
                self._put_back(run)
            else:
                self.outgoing.add(run)
        if self.level >= 2:
            self.retries.heap.page_out()

    @property
    def _can_deal(self) -> bool:
        return self.backlog.count > 0 and self._has_takers

    @property
    def _has_takers(self) -> bool:
        return bool(self.consumers.lines) and self._has_room_for_retries

    @property
    def _has_room_for_retries(self) -> bool:
        return self.level >= 2 or len(self.retries.heap.slots) - self.retries.kept_runs < LEVEL_1_RETRYING_RUNS_MAX

    def _heads(self) -> Iterator[Run]:
        """The first run, time after time, until this entry has done its share. Its own messages never wait."""
        backlog = self.backlog
        least_size, runs = backlog.size - STEP_BYTES_MAX, 0
        while backlog.count:
            head = backlog.head()
            if (runs >= STEP_RUNS_MAX or backlog.size <= least_size) and head.index != self.index:
                return
            runs += 1
            yield head

    def _expire_from(self, head: Run) -> bool:
        """A message may be delivered in the millisecond of its deadline, which gives a TTL of 0 its meaning."""
        if head.deadline_ms >= self.now_ms:
            return False
        for run in self.backlog.sweep_item(head, self.now_ms - 1):
            self._discard(run, EXPIRED)
        return True

    def _deal(self, head: Run) -> None:
        """Deals the first run round the consumers of the highest priority, one message each in turn."""
        lines = self.consumers.lines
        takers = list(islice(lines[max(lines)], head.count))
        hands = len(takers)
        run = self.backlog.take(hands * min([taker.credit for taker in takers]))
        if hands == 1:
            self._give(takers[0], run)
        else:
            del takers[run.count :]
            size_of = self.batch_cache[run.index].size_of
            for place, taker in enumerate(takers):
                offsets = run.offsets[place::hands]
                self._give(taker, run.part(offsets, size_of(offsets)))
            ahead = run.count % len(takers)
            takers = takers[ahead:] + takers[:ahead]
        for taker in takers:
            self.consumers.served(taker)

    def _give(self, consumer: Consumer, run: Run) -> None:
        if run.index < self._redelivered_before:
            run.acquired = run.acquired or 1
        consumer.unsettled.add(run, len(run.offsets))
        self.to_feed[consumer.key] = None

    # Settling

    def _settle(self, node: str, settles: list[int]) -> None:
        for at in range(0, len(settles), 4):
            consumer_id, settlement, first, last = settles[at : at + 4]
            if consumer := self.consumers.by_key.get((node, consumer_id)):
                self._release(consumer, settlement, first, last)
                self.consumers.review(consumer)

    def _release(self, consumer: Consumer, settlement: int, first: int = 0, last: int = NEVER) -> None:
        pieces = consumer.unsettled.take(first, last)
        if settlement != pb.ACK:
            for _, run in runs_in(pieces):
                if settlement == pb.REJECT:
                    self._discard(run, REJECTED)
                else:
                    self._requeue(run, settlement)

    def _requeue(self, run: Run, settlement: int) -> None:
        settings = self.settings
        run.size = run.size or self.batch_cache[run.index].size_of(run.offsets)
        if settlement == pb.UNSEEN:
            self._put_back(run)
            return
        has_limit = settings.HasField("delivery_limit")
        counts = settlement == pb.FAILED or (
            settlement == pb.NACKED and has_limit and not settings.delivery_limit_is_default
        )
        run.acquired += 1
        run.failed += counts
        if counts and has_limit and run.failed > settings.delivery_limit:
            self._discard(run, DELIVERY_LIMIT)
        elif waits_after(settlement, settings):
            self._retry_later(run)
        else:
            self._put_back(run)

    def _put_back(self, run: Run) -> None:
        if self._has_changed_ttl:
            run.change_ttl(self._ttl_ms)
        self.backlog.put(run)

    def _retry_later(self, run: Run) -> None:
        due_ms = self.now_ms + retry_delay_ms(run, self.settings)
        if self._has_changed_ttl:
            run.change_ttl(self._ttl_ms)
        if self.level >= 2 and run.deadline_ms < due_ms:
            self.retries.hold_until_expiry(run, due_ms, self.batch_cache[run.index])
        else:
            self.retries.hold(run, due_ms)

    def _evict(self, node: str) -> None:
        for consumer in [consumer for consumer in self.consumers.by_key.values() if consumer.key[0] == node]:
            self._release(consumer, pb.RETURNED)
            self._cancel(consumer)
            self.to_feed[consumer.key] = None

    def _cancel(self, consumer: Consumer) -> None:
        was_live = not consumer.cancelled
        self.consumers.cancel(consumer)
        if was_live and not self.consumers.count:
            self._last_used_ms = self.now_ms
            self.deleted |= self.settings.auto_delete

    def _term_began(self, alone: bool) -> None:
        self._last_used_ms = self.now_ms  # Time without a leader is not disuse.
        if self.level >= 2:
            self.outgoing.begin_term(self.now_ms)
        # Its node restarted, and may have forgotten what it delivered. One that is moving commits only what is flushed.
        if self.settings.unreplicated and alone:
            for node in self.sessions:
                self._evict(node)

    # Discarding

    def _discard(self, run: Run, reason: Reason) -> None:
        if self.settings.HasField("dead_letter_exchange") or self.settings.HasField("delays_for_exchange"):
            run.reason = reason
            self.outgoing.add(run)
        else:
            self.dropped += run.count

    @property
    def _has_excess(self) -> bool:
        backlog = self.backlog
        over = backlog.count > self._max_count or backlog.size > self._max_size
        return over and self.settings.overflow == Settings.DROP_HEAD

    def _drop_excess(self) -> None:
        backlog = self.backlog
        for head in self._heads():
            count, excess_size = backlog.count - self._max_count, backlog.size - self._max_size
            if excess_size > 0:
                sizes = map(self.batch_cache[head.index].body_sizes.__getitem__, head.offsets)
                count = max(count, 1 + sum(1 for _ in takewhile(excess_size.__gt__, accumulate(sizes))))
            self._discard(backlog.take(count), MAXLEN)
            if not self._has_excess:
                return

    # Commands

    def _perform_own(self, node: str, kind: str, command: pb.Command) -> Reply:
        if kind == "subscribe":
            return self._subscribe(node, command.subscribe)
        if kind == "adjust":
            return self._adjust(node, command.adjust)
        if kind in MOVE_COMMANDS:
            return self.moves.perform(kind, command)
        if kind == "forwarding":
            self._forwarded(command.forwarding)
        elif kind == "recovered" and self.settings.unreplicated:
            self._redelivered_before = self.index
        elif kind == "purge":
            return self._purge()
        elif kind == "inspect":
            self._last_used_ms = self.now_ms
        self._catch_up()
        reply = Reply(messages=self.backlog.count, consumers=self.consumers.count)
        if kind == "delete":
            if command.delete.if_unused and reply.consumers:
                reply.refusal = Reply.IN_USE
            elif command.delete.if_empty and (reply.messages or self.waiting_count):
                reply.refusal = Reply.NOT_EMPTY
            self.deleted = not reply.refusal
        return reply

    def _subscribe(self, node: str, subscribe: pb.Subscribe) -> Reply:
        consumer = Consumer((node, subscribe.consumer), subscribe.prefetch, subscribe.priority, subscribe.exclusive)
        self._last_used_ms = self.now_ms
        if subscribe.once:
            self._catch_up()
            consumer.cancelled = True
            while self.backlog.count and self._expire_from(self.backlog.head()):
                pass
            if self.backlog.count and self._has_room_for_retries:
                self._give(consumer, self.backlog.take(1))
                self.to_enclose.append(consumer)
        elif not self.consumers.admits(subscribe.exclusive):
            return Reply(refusal=Reply.EXCLUSIVE)
        self.consumers.add(consumer)
        return Reply(messages=self.backlog.count, consumers=consumer.unsettled.count, index=self.index)

    def _adjust(self, node: str, adjust: pb.Adjust) -> Reply:
        consumer = self.consumers.by_key.get((node, adjust.consumer))
        if consumer is None:
            return Reply(index=self.index)
        consumer.prefetch = adjust.prefetch
        if adjust.HasField("unwritten_from"):
            self._release(consumer, pb.UNSEEN, adjust.unwritten_from)
        if adjust.cancel:
            self._cancel(consumer)
        else:
            self.consumers.review(consumer)
        return Reply(
            refusal=Reply.GONE if self.deleted else Reply.NONE, position=consumer.unsettled.next, index=self.index
        )

    def _forwarded(self, forwarding: pb.Forwarding) -> None:
        settled = self.outgoing.settle(forwarding, self.now_ms)
        self.dropped += settled.lost
        if self.moves.move.under_way:
            self.moves.settled(settled.moved, 0)
        for run in settled.kept:
            if run.reason == MOVED:
                run.reason = ALIVE
                self._requeue(run, pb.UNSEEN)
                self.moves.settled(0, run.count)
            else:
                self.retries.hold(run, self.now_ms + LEVEL_1_FORWARD_RETRY_MS)

    def extract(self, picks: Mapping[int, Collection[int]], dead_too: bool) -> list[Run]:
        """Removes those of these messages that are ready or waiting, given as offsets by index."""
        extracted = self.backlog.extract(picks)
        extracted += self.retries.heap.extract(picks, lambda run: dead_too or run.reason == ALIVE, self.batch_cache)
        self.retries.recount()
        if dead_too:
            extracted += self.outgoing.extract_deferred(picks)
        return sorted(extracted, key=lambda run: (run.index, run.offsets[0]))

    def _purge(self) -> Reply:
        self._catch_up()
        reply = Reply(messages=self.backlog.count + self.waiting_count)
        self.backlog = Backlog(self.batch_cache)
        self.retries.heap.clear()
        self.retries.recount()
        if self.outgoing.deferred:
            self.outgoing.purge_deferred()
            self.moves.purged(self.moves.move.under_way - self.outgoing.moving_count)
        return reply

    def _configure(self, settings: Settings) -> None:
        self.backlog.close_spans()
        self.consumers.configure(settings)
        self._last_used_ms, former_ttl_ms = self.now_ms, self._ttl_ms
        self._use_settings(settings)
        if self.level >= 2 and self._ttl_ms != former_ttl_ms:
            self._has_changed_ttl = True
            self.backlog.change_ttl(self._ttl_ms)

    def _use_settings(self, settings: Settings) -> None:
        self.settings = settings
        self._max_count = settings.max_length if settings.HasField("max_length") else NEVER
        self._max_size = settings.max_length_bytes if settings.HasField("max_length_bytes") else NEVER
        self._ttl_ms = settings.message_ttl_ms if settings.HasField("message_ttl_ms") else None
        self._limited = min(self._max_count, self._max_size) < NEVER
        self._expires_ms = settings.expires_ms if settings.HasField("expires_ms") else NEVER

    # Looking

    @property
    def unacked_count(self) -> int:
        return sum(consumer.unsettled.count for consumer in self.consumers.by_key.values())

    @property
    def is_sending(self) -> bool:
        """Whether its leader has messages to take to other queues, or to look for."""
        return bool(self.outgoing.count) or (self.moves.is_searching and not self.deleted)

    @property
    def movable_count(self) -> int:
        return self.backlog.count + self.retries.alive_count

    @property
    def waiting_count(self) -> int:
        """Messages that wait for a retry, or for a target that could not take them. A purge drops them too."""
        return self.retries.heap.count + self.outgoing.deferred_count

    @property
    def held_count(self) -> int:
        """Those, and under at-least-once the dead letters that are on their way."""
        return self.waiting_count + (self.outgoing.ledger.count if self.settings.dead_letter_at_least_once else 0)

    @property
    def _expiry_ms(self) -> int:
        leaving_runs = self.outgoing.ledger.piece_count + (self.retries.kept_runs if self.level < 2 else 0)
        return self.backlog.deadline_ms if leaving_runs < OUTGOING_RUNS_MAX else NEVER

    @property
    def _retry_ms(self) -> int:
        has_room = self.level < 2 or self.backlog.returned_runs < RETURNED_RUNS_MAX
        return self.retries.heap.first_number if has_room else NEVER

    @property
    def _unused_until_ms(self) -> int:
        is_in_use = self.consumers.count or (self.level >= 2 and self.outgoing.count)
        return NEVER if is_in_use or self.deleted else self._last_used_ms + self._expires_ms

    def _own_deadline_ms(self) -> int:
        if self._can_deal or (self._limited and self._has_excess):
            return 0
        return min(self._expiry_ms, self._unused_until_ms, self._retry_ms)

    @property
    def ledgers(self) -> list[Ledger[Run]]:
        return [self.outgoing.ledger, *[consumer.unsettled for consumer in self.consumers.by_key.values()]]

    @property
    def heaps(self) -> list[RunHeap]:
        return [self.retries.heap, *self.outgoing.deferred.values()]

    def has_handed_out(self, index: int, offset: int) -> bool:
        """To a consumer, or to another queue."""
        runs = [run for heap in self.outgoing.deferred.values() for run in heap.runs_at(index)]
        for ledger in self.ledgers:
            runs += [run for _, run in runs_in([piece for piece in ledger.pieces if piece[3].index == index])]
        return any(offset in run.offsets for run in runs)

    def _own_pinned_bytes(self) -> int:
        size = self.backlog.size + MESSAGE_LOG_BYTES * self.backlog.count
        size += sum([heap.size + MESSAGE_LOG_BYTES * heap.count for heap in self.heaps])
        for ledger in self.ledgers:
            for first, last, _, run in ledger.pieces:
                size += run.size * (last - first + 1) // run.count + MESSAGE_LOG_BYTES
        return size

    def _own_pinned(self) -> Iterator[IndexRange]:
        yield from self.backlog.pinned()
        for heap in self.heaps:
            yield from heap.pinned()
        for index in {piece[3].index for ledger in self.ledgers for piece in ledger.pieces}:
            yield index, index

    def _save(self, state: QueueState) -> None:
        self.backlog.save(state)
        self.consumers.save(state, may_pack=self.level >= 2)
        self.retries.save(state)
        self.outgoing.save(state, may_pack=self.level >= 2)
        state.has_changed_ttl = self._has_changed_ttl
        state.last_used_ms = self._last_used_ms
        state.redelivered_before = self._redelivered_before
        state.dropped = self.dropped
        if self.moves.move.id:
            state.move.CopyFrom(self.moves.move)

    def _load(self, state: QueueState) -> None:
        super()._load(state)
        self._use_settings(self.settings)
        self.backlog = Backlog(self.batch_cache)
        self.backlog.load(state)
        self.consumers = Consumers(self.settings)
        self.consumers.load(state)
        self.retries = Retries(state, self.pages)
        self.outgoing = Outgoing(state, self.pages, self.batch_cache)
        self._has_changed_ttl = state.has_changed_ttl
        self._last_used_ms = state.last_used_ms
        self._redelivered_before = state.redelivered_before
        self.dropped = state.dropped
        self.moves = Moves(self, state.move)
