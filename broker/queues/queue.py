"""The state machine of classic and quorum queues."""

import heapq
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import accumulate, islice, takewhile
from typing import Final

from leveret.broker.queues.backlog import STEP_BYTES_MAX, Backlog
from leveret.broker.queues.consumers import Consumer, ConsumerKey, Consumers
from leveret.broker.queues.ledger import Ledger
from leveret.broker.queues.machine import BatchMachine, forwarded_offsets
from leveret.broker.queues.moves import MOVE_COMMANDS, Moves
from leveret.broker.queues.run import Run, decode_ledger, encode_ledger, runs_in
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

FORWARD_RETRY_MS: Final = 1000
# While this many runs wait to be dead-lettered, expired messages stay where they take no memory.
OUTGOING_RUNS_MAX = 20_000
# While this many wait for a retry, nothing more is dealt, or failing consumers would turn a whole backlog into objects.
RETRYING_RUNS_MAX = 50_000
STEP_RUNS_MAX = 4096  # Dealt or dropped by one entry, however large a prefetch or low a new limit is.
MESSAGE_LOG_BYTES: Final = 256  # A guess at the log that a message pins besides its body.


class QueueMachine(BatchMachine):
    backlog: Backlog
    consumers: Consumers
    waiting: list[tuple[int, int, int, Run]]  # A heap by when each is due: retries, and dead letters that were kept.
    outgoing: Ledger[Run]  # Dead letters and moved messages, for the leader to forward.
    moves: Moves
    dropped: int
    waiting_count: int
    _kept_runs: int
    _last_used_ms: int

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
        if not batch.header.immediate and not (self._limited and self.settings.overflow != Settings.DROP_HEAD):
            self._take(batch, offsets)
            return offsets, ()
        self._catch_up()
        direct = self.consumers.credit if self._has_takers and not self.backlog.count else 0  # Never count as ready.
        taken, refused = list(offsets[:direct]), []
        count = self.backlog.count + self.held_count
        size = self.backlog.size
        for offset in offsets[direct:]:
            if batch.header.immediate or count >= self._max_count or size + batch.body_sizes[offset] > self._max_size:
                refused.append(offset)
            else:
                taken.append(offset)
                count += 1
                size += batch.body_sizes[offset]
        self._take(batch, taken if refused else offsets)
        if refused and not batch.header.immediate and self.settings.overflow == Settings.REJECT_PUBLISH_DLX:
            dead = sorted({*refused} - {*forwarded_offsets(batch.header, pb.Forwarded.MOVED)})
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
        backlog, waiting, now_ms = self.backlog, self.waiting, self.now_ms
        while waiting and waiting[0][0] <= now_ms:
            run = heapq.heappop(waiting)[3]
            self.waiting_count -= run.count
            if run.reason == ALIVE:
                backlog.put(run)
            else:
                self._kept_runs -= 1
                self.outgoing.add(run, run.count)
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

    @property
    def _can_deal(self) -> bool:
        return self.backlog.count > 0 and self._has_takers

    @property
    def _has_takers(self) -> bool:
        return bool(self.consumers.lines) and self._has_room_for_retries

    @property
    def _has_room_for_retries(self) -> bool:
        return len(self.waiting) - self._kept_runs < RETRYING_RUNS_MAX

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
            self.backlog.put(run)
            return
        has_limit = settings.HasField("delivery_limit")
        counts = settlement == pb.FAILED or (
            settlement == pb.NACKED and has_limit and not settings.delivery_limit_is_default
        )
        run.acquired += 1
        run.failed += counts
        if counts and has_limit and run.failed > settings.delivery_limit:
            self._discard(run, DELIVERY_LIMIT)
        elif settings.retry in (Settings.ALL, Settings.FAILED if settlement == pb.FAILED else Settings.RETURNED):
            self._hold(run, _retry_delay_ms(run, settings))
        else:
            self.backlog.put(run)

    def _hold(self, run: Run, delay_ms: int) -> None:
        self.waiting_count += run.count
        self._kept_runs += run.reason != ALIVE
        heapq.heappush(self.waiting, (self.now_ms + delay_ms, run.index, run.offsets[0], run))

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
        # Its node restarted, and may have forgotten what it delivered. One that is moving commits only what is flushed.
        if self.settings.unreplicated and alone:
            for node in self.sessions:
                self._evict(node)

    # Discarding

    def _discard(self, run: Run, reason: Reason) -> None:
        if self.settings.HasField("dead_letter_exchange") or self.settings.HasField("delays_for_exchange"):
            run.reason = reason
            self.outgoing.add(run, run.count)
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
        for first, last in zip(forwarding.done[::2], forwarding.done[1::2], strict=True):
            pieces = self.outgoing.take(first, last)
            if self.moves.move.under_way:
                self.moves.settled(sum(high - low + 1 for low, high, _, run in pieces if run.reason == MOVED), 0)
        for first, last in zip(forwarding.kept[::2], forwarding.kept[1::2], strict=True):
            for _, run in runs_in(self.outgoing.take(first, last)):
                if run.reason == MOVED:
                    run.reason = ALIVE
                    self._requeue(run, pb.UNSEEN)
                    self.moves.settled(0, run.count)
                else:
                    self._hold(run, FORWARD_RETRY_MS)

    def extract(self, picks: Mapping[int, Collection[int]], dead_too: bool) -> list[Run]:
        """Removes those of these messages that are ready or waiting, given as offsets by index."""
        extracted = self.backlog.extract(picks)
        if any(slot[1] in picks for slot in self.waiting):
            slots, self.waiting = self.waiting, []
            for due_ms, index, _, run in slots:
                is_picked = index in picks and (dead_too or run.reason == ALIVE)
                if is_picked and (split := run.split(picks[index], self.batch_cache[index])):
                    extracted.append(split[0])
                    self.waiting_count -= split[0].count
                    run = split[1]
                    self._kept_runs -= run.reason != ALIVE and not run.count
                if run.count:
                    self.waiting.append((due_ms, index, run.offsets[0], run))
            heapq.heapify(self.waiting)
        return sorted(extracted, key=lambda run: (run.index, run.offsets[0]))

    def _purge(self) -> Reply:
        self._catch_up()
        reply = Reply(messages=self.backlog.count + self.waiting_count)
        self.backlog = Backlog(self.batch_cache)
        self.waiting.clear()
        self.waiting_count = self._kept_runs = 0
        return reply

    def _configure(self, settings: Settings) -> None:
        self.backlog.close_spans()
        self.consumers.configure(settings)
        self._last_used_ms = self.now_ms
        self._use_settings(settings)

    def _use_settings(self, settings: Settings) -> None:
        self.settings = settings
        self._max_count = settings.max_length if settings.HasField("max_length") else NEVER
        self._max_size = settings.max_length_bytes if settings.HasField("max_length_bytes") else NEVER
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
        return self.backlog.count + sum(slot[3].count for slot in self.waiting if slot[3].reason == ALIVE)

    @property
    def held_count(self) -> int:
        """Messages that wait for a retry, or for a dead-letter target to take them."""
        return self.waiting_count + (self.outgoing.count if self.settings.dead_letter_at_least_once else 0)

    @property
    def _expiry_ms(self) -> int:
        return self.backlog.deadline_ms if self.outgoing.piece_count + self._kept_runs < OUTGOING_RUNS_MAX else NEVER

    @property
    def _unused_until_ms(self) -> int:
        return NEVER if self.consumers.count or self.deleted else self._last_used_ms + self._expires_ms

    @property
    def deadline_ms(self) -> int:
        if self._can_deal or (self._limited and self._has_excess):
            return 0
        return min(self._expiry_ms, self._unused_until_ms, self.waiting[0][0] if self.waiting else NEVER)

    def has_handed_out(self, index: int, offset: int) -> bool:
        """To a consumer, or to another queue."""
        for ledger in (self.outgoing, *(consumer.unsettled for consumer in self.consumers.by_key.values())):
            pieces = (piece for piece in ledger.pieces if piece[3].index == index)
            if any(offset in run.offsets for _, run in runs_in(pieces)):
                return True
        return False

    def _runs_outside_backlog(self) -> Iterator[Run]:
        for ledger in (self.outgoing, *(consumer.unsettled for consumer in self.consumers.by_key.values())):
            yield from (piece[3] for piece in ledger.pieces)
        yield from (slot[3] for slot in self.waiting)

    @property
    def pinned_bytes(self) -> int:
        outside = sum(run.size + MESSAGE_LOG_BYTES for run in self._runs_outside_backlog())
        return self.backlog.size + MESSAGE_LOG_BYTES * self.backlog.count + outside

    def pinned(self) -> Iterator[IndexRange]:
        yield from self.backlog.pinned()
        yield from ((run.index, run.index) for run in self._runs_outside_backlog())

    def _save(self, state: QueueState) -> None:
        self.backlog.save(state)
        self.consumers.save(state)
        state.waiting.extend(run.encode(due_ms) for due_ms, _, _, run in sorted(self.waiting))
        state.outgoing.extend(encode_ledger(self.outgoing))
        state.next_outgoing = self.outgoing.next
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
        self.waiting = []
        self.waiting_count = self._kept_runs = 0
        for saved in state.waiting:
            self._hold(Run.decode(saved), saved.number - self.now_ms)
        self.outgoing = decode_ledger(state.outgoing, state.next_outgoing)
        self._last_used_ms = state.last_used_ms
        self._redelivered_before = state.redelivered_before
        self.dropped = state.dropped
        self.moves = Moves(self, state.move)


def _retry_delay_ms(run: Run, settings: Settings) -> int:
    delay = float(settings.retry_min_ms)
    if not settings.retry_multiplier:
        delay *= max(1, run.failed)
    else:  # By multiplication, which unlike `pow` rounds the same way on every machine.
        for _ in range(min(run.acquired - 1, 4096)):
            delay = min(delay * settings.retry_multiplier, settings.retry_max_ms)
    return int(min(delay, settings.retry_max_ms))
