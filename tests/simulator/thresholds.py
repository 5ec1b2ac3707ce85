"""Shrinks the product's limits, so that a few small messages reach the paths that normally take gigabytes."""

import sys
from contextlib import contextmanager
from functools import cache
from importlib import import_module

# Each seed leaves a limit as it is, or takes one of these values.
CHOICES = {
    "leveret.raft.core.raft_log.READ_BYTES_MAX": (1, 1, 300),
    "leveret.raft.core.progress.GROUP_WINDOW_BYTES": (1, 1500),
    "leveret.raft.core.progress.PEER_WINDOW_BYTES": (2000,),
    "leveret.raft.core.holdback.HOLD_BYTES_MIN": (0, 0, 1000),
    "leveret.raft.core.holdback.HOLD_GAIN": (0, 0),
    "leveret.raft.group.COMPACTION_BYTES_MIN": (1, 1500),
    "leveret.raft.group.COMPACTION_GAIN": (0, 1),
    "leveret.raft.group.CHEAP_SNAPSHOT_BYTES": (0,),
    "leveret.raft.group.FOLLOWER_LAG_BYTES_MAX": (0, 3000),
    "leveret.raft.group.APPLY_ENTRIES_MAX": (1, 3),
    "leveret.raft.group.APPLY_BYTES_MAX": (300,),
    "leveret.raft.group.UNWATCHED_ENTRIES_MIN": (1,),
    "leveret.raft.host.STALLED_TICKS": (3,),
    "leveret.raft.timers.FIRINGS_MAX": (1,),
    "leveret.raft.timers.CAMPAIGNS_MAX": (1,),
    "leveret.broker.budget.budget.UNMEASURED_BYTES": (0, 0),
    "leveret.broker.budget.budget.POOL_BYTES_MIN": (2, 1000),
    "leveret.broker.budget.budget.SMALL_BATCH_BYTES": (0, 100),
    "leveret.broker.budget.budget.SMALL_MESSAGE_BYTES": (0, 100),
    "leveret.raft.catch_up_gate.BULK_BYTES_MIN": (1, 1, 200),
    "leveret.broker.session.flow.COPIES_MAX": (0, 2),
    "leveret.broker.session.publishing.SLICE_COPIES_MAX": (1,),
    "leveret.raft.postponed.ITEMS_PER_STEP": (1,),
    "leveret.broker.internode.tails.LARGE_BODY_BYTES": (1, 1),
    "leveret.broker.internode.tails.SHARED_BYTES_MIN": (1, 1),
    "leveret.raft.peers.outbox.LARGE_FRAME_BYTES": (200,),
    "leveret.raft.peers.outbox.REPEATED_BYTES_MIN": (10, 10),
    "leveret.broker.client.queue_client.BATCH_BYTES": (1, 200),
    "leveret.broker.client.queue_client.ROUND_WEIGHT_BYTES": (1, 2000),
    "leveret.broker.client.subscription.FEED_WINDOW_BYTES": (4, 400),
    "leveret.broker.client.subscription.UNWRITTEN_MAX": (2, 6),
    "leveret.broker.replica.local_replica.TURN_BYTES_MAX": (1,),
    "leveret.broker.replica.feeds.DELIVERY_BATCH_BYTES": (1, 300),
    "leveret.broker.queues.stored.STRETCH_ENTRIES_MAX": (1, 3),
    "leveret.broker.replica.feeds.STAMPED_BYTES_MAX": (1000,),
    "leveret.broker.replica.forwarder.WINDOW_MESSAGES": (1, 4),
    "leveret.broker.replica.forwarder.TURN_MESSAGES_MAX": (1,),
    "leveret.broker.replica.manager.REVIEWS_MAX": (1,),
    "leveret.broker.queues.backlog.SPAN_LENGTH": (1, 8000, 30000),
    "leveret.broker.queues.backlog.SHORT_BACKLOG_ITEMS": (0, 1),
    "leveret.broker.queues.backlog.SWEEP_MESSAGES_MAX": (1,),
    "leveret.broker.queues.span.UPCOMING_MAX": (1, 3),
    "leveret.broker.queues.queue.STEP_RUNS_MAX": (1,),
    "leveret.broker.queues.queue.OUTGOING_RUNS_MAX": (2,),
    "leveret.broker.queues.queue.LEVEL_1_RETRYING_RUNS_MAX": (2,),
    "leveret.broker.queues.queue.RETURNED_RUNS_MAX": (1,),
    "leveret.broker.queues.blocked.LINE_PAGE_PLACES": (1, 3),
    "leveret.broker.queues.keyed_backlog.DELIVERABLE_MAX": (1, 3),
    "leveret.broker.queues.keyed_backlog.KEYS_HELD_MAX": (2,),
    "leveret.broker.queues.keyed_backlog.STEP_MESSAGES_MAX": (1,),
    "leveret.broker.queues.run_heap.PAGE_RUNS": (1, 3),
    "leveret.broker.queues.run_heap.REFILL_RUNS": (1,),
    "leveret.broker.queues.run.UNPACKED_PIECES_MAX": (0,),
    "leveret.broker.queues.ledger.BLOCK_PIECES_MAX": (1, 2),
    "leveret.broker.queues.pages.STORED_BYTES_MIN": (1, 1),
    "leveret.broker.queues.recent_keys.GENERATION_KEYS_MAX": (1, 5),
    "leveret.broker.replica.deferred.ROUND_MESSAGES_MAX": (2,),
    "leveret.broker.replica.transmitter.OVERDUE_SECONDS": (0.001,),
    "leveret.broker.queues.stored.CACHED_ENTRIES_MAX": (1,),
    "leveret.broker.queues.walks.STEP_MESSAGES_MAX": (1, 3),
    "leveret.broker.replica.mover.UNDER_WAY_MAX": (1,),
    "leveret.broker.queues.stream.SEGMENT_ENTRIES_MAX": (1, 4),
}
ENTRY_BY_ENTRY = {"leveret.raft.core.raft_log.READ_BYTES_MAX": 1, "leveret.raft.core.progress.GROUP_WINDOW_BYTES": 1}
SMALL_FRAMES = {"leveret.raft.peers.transport.FRAME_BYTES_MAX": 300, "leveret.raft.peers.outbox.FRAGMENT_BYTES": 200}


def choose(rng):
    chosen = {path: rng.choice((value_of(path), *values)) for path, values in CHOICES.items()}
    return chosen | SMALL_FRAMES if rng.random() < 0.3 else chosen


def value_of(path):
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


@cache
def _holders(path):
    """The module that defines a constant, and those that import it by name."""
    name, value = path.rpartition(".")[2], value_of(path)
    modules = [module for key, module in sys.modules.items() if key.startswith("leveret.")]
    return [(module, name) for module in modules if vars(module).get(name) is value]


@contextmanager
def applied(values):
    originals = {path: value_of(path) for path in values}
    holders = {path: _holders(path) for path in values}

    def assign(values):
        for path, value in values.items():
            for module, name in holders[path]:
                setattr(module, name, value)

    assign(values)
    try:
        yield
    finally:
        assign(originals)
