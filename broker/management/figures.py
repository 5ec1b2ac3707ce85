"""What one replica can say about its queue."""

from contextlib import suppress
from operator import attrgetter
from typing import Final

from msgspec import Struct

from leveret.broker.queues.queue import QueueMachine
from leveret.broker.queues.run import Run
from leveret.broker.queues.stream import StreamMachine
from leveret.broker.replica.local_replica import LocalReplica
from leveret.raft.core.raft_log import RaftLog
from leveret.raft.entry import DamageError

LAG_ENTRIES_MAX: Final = 1000  # An entry is a batch. A follower that keeps up is a few dozen behind at most.
# For estimating a replica's memory, as tracemalloc sees it. Bodies are on disk, or in a cache that all queues share.
REPLICA_BYTES: Final = 6500
RUN_BYTES: Final = 300


class Figures(Struct, array_like=True, gc=False):
    """Without a `leader`, only the membership means anything."""

    leader: str | None
    term: int
    voters: tuple[str, ...]
    learners: tuple[str, ...]
    lags: dict[str, int] | None = None  # The committed entries that a follower lacks, for those that lack any.
    ready: int = 0
    unacked: int = 0
    waiting: int = 0
    ready_bytes: int = 0
    consumers: int = 0
    has_credit: bool = False
    dropped: int = 0
    oldest_ms: int | None = None
    next_offset: int = 0
    active_consumer: tuple[str, int] | None = None
    commit_seconds: float = 0
    memory: int = REPLICA_BYTES
    keys: int = 0  # For deduplication.
    deferred: int = 0  # Dead letters, and due and moved messages, that wait for a target.
    undelivered: int = 0  # Dead letters and due messages that were dropped,
    undelivered_ms: int = 0  # and when the last was.
    problem: str = ""  # The latest reason for either.
    unacked_bytes: int = 0


def measure(replica: LocalReplica, own_name: str) -> Figures | None:
    """None for a follower, whose leader speaks for it."""
    group, machine = replica.group, replica.machine
    if group.leader not in (None, own_name):
        return None
    members, raft_log = group.members, group.raft_log
    learners = tuple(node for node, member in members.by_node.items() if not member.voter)
    figures = Figures(None, group.replica.term, tuple(members.voters), learners)
    if group.leadership and group.is_authoritative:
        figures.leader = own_name
        figures.commit_seconds = replica.commit_seconds
        followers = group.leadership.followers.values()
        figures.lags = {each.node: lag for each in followers if (lag := group.leadership.lag_of(each))} or None
        figures.keys = machine.repeats.keys.count
        figures.memory += machine.repeats.keys.memory_bytes
        if isinstance(machine, QueueMachine):
            _count_queue(figures, machine)
        elif isinstance(machine, StreamMachine):
            figures.ready, figures.ready_bytes = machine.next_offset - machine.first_offset, machine.size
            figures.next_offset = machine.next_offset
        if figures.ready or figures.unacked:
            with suppress(DamageError):  # The replica deals with it when it needs that entry itself.
                figures.oldest_ms = _oldest_ms(replica)
            machine.batch_cache.clear()
    elif _is_newborn(raft_log, group.replica.term) and group.replica.voted_for == own_name:
        figures.leader = own_name  # As soon as the disk has the queue.
    return figures


def _is_newborn(raft_log: RaftLog, term: int) -> bool:
    return term == 1 and raft_log.last_index == 1


def _count_queue(figures: Figures, machine: QueueMachine) -> None:
    figures.ready, figures.ready_bytes = machine.backlog.count, machine.backlog.size
    figures.unacked, figures.waiting, figures.dropped = machine.unacked_count, machine.held_count, machine.dropped
    figures.consumers, figures.has_credit = machine.consumers.count, bool(machine.consumers.lines)
    figures.active_consumer = machine.consumers.active.key if machine.consumers.active else None
    pieces = (piece for each in machine.consumers.by_key.values() for piece in each.unsettled.pieces)
    figures.unacked_bytes = sum(run.size * (last - first + 1) // len(run.offsets) for first, last, _, run in pieces)
    outgoing = machine.outgoing
    figures.deferred, figures.problem = outgoing.deferred_count, outgoing.problem
    figures.undelivered, figures.undelivered_ms = outgoing.dropped, outgoing.dropped_ms
    runs = sum(ledger.piece_count for ledger in machine.ledgers) + sum(len(heap.slots) for heap in machine.heaps)
    runs += machine.keyed.key_count if machine.keyed else 0
    figures.memory += RUN_BYTES * (runs + sum(1 for _ in machine.backlog.items_from(0)))


def _oldest_ms(replica: LocalReplica) -> int | None:
    """When the oldest message that is ready or unacknowledged was enqueued."""
    machine = replica.machine
    if isinstance(machine, StreamMachine):
        return machine.batch_cache[machine.stretch(machine.first_offset, None)[0].index].time_ms
    assert isinstance(machine, QueueMachine)
    held = (piece[3].index for each in machine.consumers.by_key.values() for piece in each.unsettled.pieces)
    oldest = min(held, default=machine.index)
    if machine.keyed:
        oldest = min(oldest, machine.keyed.blocked.index_from(0))
    for item in sorted(machine.backlog.items_from(0), key=attrgetter("index")):
        if item.index >= oldest:
            break
        oldest = min(oldest, (item if isinstance(item, Run) else next(item.runs(machine.batch_cache))).index)
    return machine.batch_cache[oldest].time_ms
