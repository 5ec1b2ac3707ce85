"""The state machine of classic and quorum queues."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Final

from leveret.broker.message.batch import MessageBatch
from leveret.broker.queues.annotations import Annotations
from leveret.broker.queues.backlog import STEP_BYTES_MAX, Backlog, items_in
from leveret.broker.queues.consumers import Consumer, ConsumerKey, Consumers
from leveret.broker.queues.dealer import Dealer
from leveret.broker.queues.departures import FATES, Departure, list_ready
from leveret.broker.queues.keyed_backlog import KeyedBacklog
from leveret.broker.queues.ledger import Ledger
from leveret.broker.queues.limits import LengthLimits
from leveret.broker.queues.machine import BatchMachine
from leveret.broker.queues.moves import MOVE_COMMANDS, Moves
from leveret.broker.queues.outgoing import Outgoing
from leveret.broker.queues.purges import Purges
from leveret.broker.queues.ready import ReadyMessages
from leveret.broker.queues.repeats import forwarded_offsets, offsets_kept_by_sources
from leveret.broker.queues.restoring import plain_offsets, special_runs
from leveret.broker.queues.retries import Retries, count_return, retry_delay_ms, waits_after
from leveret.broker.queues.run import MESSAGE_LOG_BYTES, Run, in_order, pinned_bytes_of, runs_in
from leveret.broker.queues.run_heap import RunHeap
from leveret.broker.queues.stored import NEVER, StoredBatch
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.schema import queue_state_pb2 as state_pb
from leveret.broker.schema.history_pb2 import Fate
from leveret.broker.schema.queue_pb2 import Reply
from leveret.broker.schema.queue_state_pb2 import ALIVE, DELIVERY_LIMIT, EXPIRED, MAXLEN, MOVED, REJECTED, QueueState
from leveret.broker.schema.settings_pb2 import Settings
from leveret.broker.schema.undo_pb2 import Remains
from leveret.raft.entry import Entry
from leveret.raft.ranges import IndexRange

# While this many runs wait to be dead-lettered, expired messages stay where they take no memory.
OUTGOING_RUNS_MAX = 20_000
RETURNED_RUNS_MAX = 20_000  # While this many are ready again, retries that are due do the same.
LEVEL_1_RETRYING_RUNS_MAX = 50_000  # While this many wait for a retry, nothing more is dealt.
LEVEL_1_FORWARD_RETRY_MS: Final = 1000
STEP_RUNS_MAX = 4096  # Dealt or dropped by one entry, however large a prefetch or low a new limit is.


class QueueMachine(BatchMachine):
    backlog: ReadyMessages
    keyed: KeyedBacklog | None  # The backlog, if it is ordered by key.
    annotations: Annotations
    consumers: Consumers
    retries: Retries
    outgoing: Outgoing
    moves: Moves
    purges: Purges
    dropped: int
    ttl_ms: int | None
    _last_used_ms: int
    _has_changed_ttl: bool
    _postponed: list[pb.Forwarding]  # While a backup pauses it.

    def __init__(self, read: Callable[[int], Entry]) -> None:
        self.to_feed: dict[ConsumerKey, None] = {}  # Those that got messages or were evicted; not state.
        # Each basic.get that got a message; not state. Not by key, since a restarted node uses its keys again.
        self.to_enclose: list[Consumer] = []
        super().__init__(read)

    # Enqueueing

    def _take(self, batch: StoredBatch, offsets: Sequence[int]) -> None:
        self.enqueued += len(offsets)
        self.backlog.add(self.index, batch, offsets, self.settings)

    def _offer(self, batch: StoredBatch, offsets: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
        header, limits = batch.header, self._limits
        if batch.is_plain and not limits.rejects:
            self._take(batch, offsets)
            return offsets, ()
        # A move is refused where a publish would push the oldest out.
        moved = {*forwarded_offsets(header, (pb.Forwarded.MOVED,))} if limits.drops_head and self.level >= 2 else None
        refused: Sequence[int] = ()
        if header.immediate or limits.rejects or moved:
            self._catch_up()
            backlog = self.backlog
            direct = self.consumers.credit if self._has_takers and not backlog.count else 0  # Never count as ready.
            refused = offsets[direct:]
            if not header.immediate:
                count = backlog.count + (self.held_count if limits.rejects else 0)
                refused = limits.without_room(batch, refused, count, backlog.size, moved)
        taken = sorted({*offsets} - {*refused}) if refused else offsets
        self._take(batch, taken)
        if refused and not header.immediate and self.settings.overflow == Settings.REJECT_PUBLISH_DLX:
            dead = sorted({*refused} - {*offsets_kept_by_sources(header, self.settings)})
            if dead:
                self._discard(Run(self.index, dead, batch.size_of(dead)), MAXLEN)
        elif refused and not header.immediate and not header.forwarded:
            self.departure(Fate.REFUSED).add(self.index, refused)
        return taken, refused

    def _restore(self, batch: StoredBatch) -> bool:
        settings, self._last_used_ms = self.settings, self.now_ms
        forwards = settings.HasField("dead_letter_exchange") or settings.HasField("delays_for_exchange")
        self.enqueued += batch.count
        self.backlog.add(self.index, batch, plain_offsets(batch), settings)
        for run, due_ms in special_runs(self.index, batch, settings, self.ttl_ms):
            if run.reason != ALIVE and forwards:
                self.retries.hold(run, 0)
                continue
            run.reason = ALIVE
            if self.keyed is not None:  # It does not wait for its retry, or the next of its key would overtake it.
                self.keyed.put_unsorted(run)
            elif due_ms > self.now_ms:
                self.retries.hold(run, due_ms)
            else:
                self.backlog.put(run)
        return True

    # Delivering

    def _end(self, batch: StoredBatch) -> None:
        self.backlog.pass_entry(self.index, batch)
        while self._postponed and not self.backups.is_pausing:
            self._forwarded(self._postponed.pop(0))
        self._catch_up()
        if self.purges.deadline_ms <= self.now_ms:
            self.purges.discard(lambda purge: purge.until_ms <= self.now_ms)
        if self.annotations.by_place and not (self.movable_count or self.is_sending or self._has_set_aside):
            self.annotations.clear()
        self._last_used_ms = self._last_used_ms or self.now_ms
        if self._unused_until_ms <= self.now_ms:
            self.deleted = True

    def _catch_up(self) -> None:
        if self.is_frozen:
            return
        if self.retries.heap.count:
            self._end_waits()
        if self.keyed is not None:
            self._sort(self.keyed)
        if self._can_deal:
            self._deal_backlog()
            if self.keyed is not None and self.keyed.has_work:  # Dealing has made room for more.
                self._sort(self.keyed)
                self._deal_backlog()
        if self._expiry_ms <= self.now_ms:
            for run in self.backlog.sweep(self.now_ms):
                self._discard(run, EXPIRED)
        if self._limits.must_drop(self.backlog) and not self._can_deal:
            self._drop_excess()

    def _sort(self, keyed: KeyedBacklog) -> None:
        keyed.advance()
        if keyed.has_ended:
            keyed.unsorted.heed_priorities(True)
            self.backlog, self.keyed = keyed.unsorted, None

    def _end_waits(self) -> None:
        for _ in range(STEP_RUNS_MAX if self.level >= 2 else self.retries.heap.count):
            if self._retry_ms > self.now_ms:
                break
            run = self.retries.pop()
            if run.reason in (ALIVE, MOVED):  # The latter was purged on its way, and has been brought back.
                run.reason = ALIVE
                self._put_back(run)
            else:
                self.outgoing.add(run)
        if self.level >= 2:
            self.retries.heap.page_out()

    @property
    def _can_deal(self) -> bool:
        return self.backlog.can_deliver and self._has_takers

    @property
    def _has_takers(self) -> bool:
        return bool(self.consumers.lines) and self._has_room_for_retries

    @property
    def _has_room_for_retries(self) -> bool:
        return self.level >= 2 or len(self.retries.heap.slots) - self.retries.kept_runs < LEVEL_1_RETRYING_RUNS_MAX

    def _deal_backlog(self) -> None:
        backlog = self.backlog
        least_size, runs = backlog.size - STEP_BYTES_MAX, 0
        while backlog.can_deliver and self.consumers.lines:
            head = backlog.head()
            if self._must_wait(head, runs, least_size):
                return
            runs += 1
            if not self._expire_from(head):
                self._dealer.deal(backlog, head)

    def _must_wait(self, run: Run, runs_done: int, least_size: int) -> bool:
        """Whether this entry has done its share. Its own messages never wait."""
        return (runs_done >= STEP_RUNS_MAX or self.backlog.size <= least_size) and run.index != self.index

    def _expire_from(self, head: Run) -> bool:
        """A message may be delivered in the millisecond of its deadline, which gives a TTL of 0 its meaning."""
        if head.deadline_ms >= self.now_ms:
            return False
        for run in self.backlog.sweep_item(head, self.now_ms - 1):
            self._discard(run, EXPIRED)
        return True

    # Settling

    def _settle(self, node: str, settles: list[int]) -> Sequence[int]:
        evicted: list[int] = []
        for at in range(0, len(settles), 4):
            consumer_id = settles[at]
            if consumer := self.consumers.by_key.get((node, consumer_id)):
                self._release(consumer, settles[at + 1], settles[at + 2], settles[at + 3])
                self.consumers.review(consumer)
            elif self.level >= 2:
                evicted.append(consumer_id)
        return evicted

    def _release(self, consumer: Consumer, settlement: int, first: int = 0, last: int = NEVER) -> None:
        pieces = consumer.unsettled.take(first, last)
        if settlement != pb.ACK:
            self._give_back(pieces, settlement)
            return
        if self.annotations.by_place:
            self.annotations.forget([run for _, run in runs_in(pieces)])
        if self.keyed is not None:
            for low, high, base, run in pieces:
                self.keyed.release(run.index, run.offsets[low - base : high - base + 1])

    def _modify(self, node: str, modify: pb.Modify) -> None:
        if consumer := self.consumers.by_key.get((node, modify.consumer)):
            pieces = consumer.unsettled.take(modify.first, modify.last)
            for _, run in runs_in(pieces):
                self.annotations.add(run, modify.annotations)
            self._give_back(pieces, modify.settlement)
            self.consumers.review(consumer)

    def _give_back(self, pieces: list[tuple[int, int, int, Run]], settlement: int) -> None:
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
        if count_return(run, settlement, settings):
            self._discard(run, DELIVERY_LIMIT)
        elif waits_after(settlement, settings):
            self._retry_later(run)
        else:
            self._put_back(run)

    def _put_back(self, run: Run) -> None:
        if self._has_changed_ttl:
            run.change_ttl(self.ttl_ms)
        self.backlog.put(run)

    def _retry_later(self, run: Run) -> None:
        due_ms = self.now_ms + retry_delay_ms(run, self.settings)
        if self._has_changed_ttl:
            run.change_ttl(self.ttl_ms)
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

    def _discard(self, run: Run, reason: state_pb.Reason) -> None:
        if self.keyed is not None:
            self.keyed.release(run.index, run.offsets)
        is_due = self.settings.HasField("delays_for_exchange")
        exchange = self.settings.dead_letter_exchange if self.settings.HasField("dead_letter_exchange") else None
        if not is_due:
            self.departure(FATES[reason], exchange).add(run.index, run.offsets)
        if is_due or exchange is not None:
            run.reason = reason
            self.outgoing.add(run)
        else:
            self.dropped += run.count
            self.annotations.forget([run])

    def _drop_excess(self) -> None:
        backlog, limits = self.backlog, self._limits
        least_size, runs = backlog.size - STEP_BYTES_MAX, 0
        while limits.must_drop(backlog) and not self._must_wait(backlog.first_to_drop(), runs, least_size):
            runs += 1
            self._discard(backlog.drop(limits.excess(backlog, self.batch_cache)), MAXLEN)

    # Commands

    def _perform_own(self, node: str, kind: str, command: pb.Command) -> Reply:
        if kind == "subscribe":
            return self._subscribe(node, command.subscribe)
        if kind == "adjust":
            return self._adjust(node, command.adjust)
        if kind == "modify":
            self._modify(node, command.modify)
            return Reply()
        if kind in MOVE_COMMANDS:
            return self.moves.perform(kind, command)
        if kind == "forwarding" and (self.backups.is_pausing or self._postponed):
            self._postponed.append(pb.Forwarding.FromString(command.forwarding.SerializeToString()))
        elif kind == "forwarding":
            self._forwarded(command.forwarding)
        elif kind == "recovered" and self.settings.unreplicated:
            self._dealer.redelivered_before = self.index
        elif kind == "purge":
            return self._purge()
        elif kind == "unpurge":
            return self._unpurge(command.unpurge)
        elif kind == "list_purges":
            return Reply(purges=[each.purge for each in self.purges.kept])
        elif kind == "discard_purge":
            return Reply(messages=self.purges.discard(lambda purge: command.discard_purge in (0, purge.id)))
        elif kind == "inspect":
            self._last_used_ms = self.now_ms
        self._catch_up()
        reply = Reply(messages=self.backlog.count, consumers=self.consumers.count)
        if kind == "held_keys" and self.keyed is not None:
            reply.held_keys.extend(self.keyed.held_longest(command.held_keys))
            reply.key_count = self.keyed.key_count
        elif kind == "delete":
            if command.delete.if_unused and reply.consumers:
                reply.refusal = Reply.IN_USE
            elif command.delete.if_empty and (reply.messages or self.waiting_count):
                reply.refusal = Reply.NOT_EMPTY
            self.deleted = not reply.refusal
            self.deleted_by = (command.delete.actor, reply.messages) if self.deleted else None
        return reply

    def _subscribe(self, node: str, subscribe: pb.Subscribe) -> Reply:
        consumer = Consumer((node, subscribe.consumer), subscribe.prefetch, subscribe.priority, subscribe.exclusive)
        self._last_used_ms = self.now_ms
        if subscribe.once:
            self._catch_up()
            consumer.cancelled = True
            while self.backlog.can_deliver and self._expire_from(self.backlog.head()):
                pass
            if self.backlog.can_deliver and self._has_room_for_retries:
                self._dealer.give(consumer, self.backlog.take(1))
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
        for run in settled.lost_runs:
            kind = Fate.UNROUTABLE if self.settings.HasField("delays_for_exchange") else Fate.DROPPED
            self.departure(kind).add(run.index, run.offsets)
        for run in settled.moved_runs:
            self.departure(Fate.MOVED, self.moves.move.to).add(run.index, run.offsets)
        self.annotations.forget(settled.gone)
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
        if self.keyed is not None:
            for run in in_order(extracted):
                self.keyed.release(run.index, run.offsets)
        if dead_too:
            extracted += self.outgoing.extract_deferred(picks)
        return in_order(extracted)

    def _purge(self) -> Reply:
        self._catch_up()
        reply = Reply(messages=self.backlog.count + self.waiting_count)
        if reply.messages:
            self.list_contents(self.departure(Fate.PURGED), unacked_too=False)
        is_kept = reply.messages > 0 and self.settings.undo_ms > 0
        if is_kept:
            if self.keyed is not None:
                self.keyed.order_by("", ())  # Its keys are sorted anew if it comes back.
            self.purges.add(self.index, self.now_ms, self.settings.undo_ms, self.backlog, self.heaps)
        elif self.keyed is not None:
            self.keyed.free_pages()
        self.backlog, self.keyed = Backlog(self.batch_cache), None
        self.retries.heap.clear(frees_pages=not is_kept)
        self.retries.recount()
        self._order_by(self.settings.order_key)
        if self.outgoing.deferred:
            self.outgoing.purge_deferred(frees_pages=not is_kept)
            self.moves.purged(self.moves.move.under_way - self.outgoing.moving_count)
        return reply

    def _unpurge(self, purge_id: int) -> Reply:
        self._catch_up()
        purge = self.purges.find(purge_id)
        if purge is None:
            return Reply(refusal=Reply.NO_SUCH_PURGE)
        count, size = self.backlog.count + purge.messages, self.backlog.size + purge.bytes
        if self._limits.drops_head and not self._limits.has_room_for(count, size):  # They would be the first to go.
            return Reply(refusal=Reply.NO_ROOM)
        self.departures.append(Departure(Fate.UNDONE, purge.id, self.now_ms, "purged"))
        contents = self.purges.take(purge)
        items = items_in(contents)
        for item in items if self._has_changed_ttl else ():
            item.change_ttl(self.ttl_ms)
        self.retries.heap.load(contents.waiting, contents.waiting_pages)
        self.retries.recount()
        keyed = self._keyed()  # Even if it is not ordered now, since that takes in blocked messages by steps.
        keyed.unsorted.put_all(items)
        keyed.blocked.load(contents.order.blocked)
        self._reorder(keyed, self.settings.order_key)
        return Reply(purges=[purge])

    def _configure(self, settings: Settings) -> None:
        self.backlog.close_spans()
        self.consumers.configure(settings)
        self._last_used_ms, former_ttl_ms = self.now_ms, self.ttl_ms
        self._use_settings(settings)
        if self.level >= 2 and self.ttl_ms != former_ttl_ms:
            self._has_changed_ttl = True
            self.backlog.change_ttl(self.ttl_ms)
        self._order_by(settings.order_key)

    def _order_by(self, name: str) -> None:
        if name != (self.keyed.name if self.keyed else ""):
            self._reorder(self._keyed(), name)

    def _keyed(self) -> KeyedBacklog:
        keyed = self.keyed
        if keyed is None:
            assert isinstance(self.backlog, Backlog)
            self.backlog = self.keyed = keyed = KeyedBacklog(self, self.backlog, state_pb.OrderState())
        return keyed

    def _reorder(self, keyed: KeyedBacklog, name: str) -> None:
        unacked = [run for each in self.consumers.by_key.values() for _, run in runs_in(each.unsettled.pieces)]
        keyed.order_by(name, chain(unacked, self.retries.alive_runs()))

    def _use_settings(self, settings: Settings) -> None:
        self.settings = settings
        self._limits = LengthLimits(settings)
        self.ttl_ms = settings.message_ttl_ms if settings.HasField("message_ttl_ms") else None
        self._expires_ms = settings.expires_ms if settings.HasField("expires_ms") else NEVER

    # Looking

    def messages(self, index: int, offsets: Sequence[int]) -> MessageBatch:
        """Those messages as they are to be handed out."""
        messages = self.batch_cache[index].messages(offsets)
        self.annotations.apply(index, offsets, messages)
        return messages

    def list_contents(self, departure: Departure, unacked_too: bool, reads: bool = True) -> None:
        """Counts them all, and points at as many as can be found quickly."""
        count = departure.count + self.backlog.count + self.waiting_count + (self.unacked_count if unacked_too else 0)
        if reads and count:
            for consumer in list(self.consumers.by_key.values()) if unacked_too else []:
                for _, run in runs_in(consumer.unsettled.pieces):
                    departure.add(run.index, run.offsets)
            for heap in self.heaps:
                for slot in heap.slots:
                    departure.add(slot[3].index, slot[3].offsets)
            list_ready(departure, self.backlog, self.keyed.blocked if self.keyed else None, self.batch_cache)
        departure.count = count

    @property
    def unacked_count(self) -> int:
        return sum(consumer.unsettled.count for consumer in self.consumers.by_key.values())

    @property
    def _has_set_aside(self) -> bool:
        return bool(self.unacked_count or self.purges.kept)

    def _contents(self) -> Remains:
        """Dead letters that are on their way leave before the catalog hears of the delete."""
        count = self.backlog.count + self.unacked_count + self.waiting_count
        size = self.backlog.size + sum([heap.size for heap in self.heaps])
        return Remains(messages=count, bytes=size, is_empty=not (count or self.outgoing.count or self.purges.kept))

    @property
    def is_sending(self) -> bool:
        """Whether its leader has messages to take to other queues, or to look for."""
        if self.deleted:
            return bool(self.outgoing.count) and not self.settings.is_deleted
        return bool(self.outgoing.count) or self.moves.is_searching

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
        if self.is_frozen:
            return self.purges.deadline_ms
        if self._can_deal or self._limits.must_drop(self.backlog) or (self.keyed is not None and self.keyed.has_work):
            return 0
        return min(min(self._expiry_ms, self._unused_until_ms), min(self._retry_ms, self.purges.deadline_ms))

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

    def _purged_bytes(self) -> int:
        return self.purges.pinned_bytes

    def _own_pinned_bytes(self) -> int:
        size = self.backlog.size + MESSAGE_LOG_BYTES * self.backlog.count
        size += sum([heap.size + MESSAGE_LOG_BYTES * heap.count for heap in self.heaps])
        return size + sum([pinned_bytes_of(ledger) for ledger in self.ledgers])

    def _own_pinned(self) -> Iterator[IndexRange]:
        yield from self.backlog.pinned()
        yield from self.purges.pinned()
        for heap in self.heaps:
            yield from heap.pinned()
        for index in {piece[3].index for ledger in self.ledgers for piece in ledger.pieces}:
            yield index, index

    def _save(self, state: QueueState) -> None:
        self.backlog.save(state)
        self.consumers.save(state, may_pack=self.level >= 2)
        self.retries.save(state)
        self.annotations.save(state)
        self.outgoing.save(state, may_pack=self.level >= 2)
        state.purges.extend(self.purges.kept)
        state.postponed.extend(self._postponed)
        state.has_changed_ttl = self._has_changed_ttl
        state.last_used_ms = self._last_used_ms
        state.redelivered_before = self._dealer.redelivered_before
        state.dropped = self.dropped
        self.moves.save(state)

    def _load(self, state: QueueState) -> None:
        super()._load(state)
        self._use_settings(self.settings)
        backlog = Backlog(self.batch_cache)
        backlog.load(state)
        self.keyed = KeyedBacklog(self, backlog, state.order) if state.HasField("order") else None
        self.backlog = self.keyed or backlog
        self.consumers = Consumers(self.settings)
        self.consumers.load(state)
        self._dealer = Dealer(self.consumers, self.batch_cache, self.to_feed, state.redelivered_before)
        self.retries = Retries(state, self.pages)
        self.outgoing = Outgoing(state, self.pages, self.batch_cache)
        self._has_changed_ttl = state.has_changed_ttl
        self._last_used_ms = state.last_used_ms
        self.dropped = state.dropped
        self.annotations = Annotations(state)
        self.moves = Moves(self, state.move)
        self.purges = Purges(state, self.pages)
        self._postponed = [pb.Forwarding.FromString(each.SerializeToString()) for each in state.postponed]
        self._order_by(self.settings.order_key)  # A new queue has only its settings.
