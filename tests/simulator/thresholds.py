"""Shrinks the product's limits, so that a few small messages reach the paths that normally take gigabytes."""

import sys
from contextlib import contextmanager
from functools import cache
from importlib import import_module

# Each seed leaves a limit as it is, or takes one of these values.
CHOICES = {
    "raft.core.history.READ_BYTES_MAX": (1, 1, 300),
    "raft.core.progress.GROUP_WINDOW_BYTES": (1, 1500),
    "raft.core.progress.PEER_WINDOW_BYTES": (2000,),
    "raft.group.COMPACTION_BYTES_MIN": (1, 1500),
    "raft.group.COMPACTION_GAIN": (0, 1),
    "raft.group.CHEAP_SNAPSHOT_BYTES": (0,),
    "raft.group.FOLLOWER_LAG_BYTES_MAX": (0, 3000),
    "raft.group.APPLY_ENTRIES_MAX": (1, 3),
    "raft.group.APPLY_BYTES_MAX": (300,),
    "raft.host.STALLED_TICKS": (3,),
    "raft.timers.FIRINGS_MAX": (1,),
    "raft.timers.CAMPAIGNS_MAX": (1,),
    "broker.cluster.sender.BATCH_BYTES": (1, 200),
    "broker.cluster.sender.ROUND_WEIGHT_BYTES": (1, 2000),
    "broker.cluster.subscription.FEED_WINDOW_BYTES": (4, 400),
    "broker.cluster.subscription.UNWRITTEN_MAX": (2, 6),
    "broker.cluster.server.TURN_BYTES_MAX": (1,),
    "broker.cluster.feeds.PORTION_BYTES": (1, 300),
    "broker.queues.stored.STRETCH_ENTRIES_MAX": (1, 3),
    "broker.cluster.feeds.STAMPED_BYTES_MAX": (1000,),
    "broker.cluster.courier.WINDOW_MESSAGES": (1, 4),
    "broker.cluster.courier.TURN_MESSAGES_MAX": (1,),
    "broker.cluster.steward.REVIEWS_MAX": (1,),
    "broker.queues.backlog.SPAN_LENGTH": (1, 8000, 30000),
    "broker.queues.backlog.SHORT_BACKLOG_ITEMS": (0, 1),
    "broker.queues.backlog.SWEEP_MESSAGES_MAX": (1,),
    "broker.queues.span.UPCOMING_MAX": (1, 3),
    "broker.queues.queue.STEP_RUNS_MAX": (1,),
    "broker.queues.queue.OUTGOING_RUNS_MAX": (2,),
    "broker.queues.queue.RETRYING_RUNS_MAX": (2,),
    "broker.queues.stored.SHELF_ENTRIES_MAX": (1,),
    "broker.queues.walks.STEP_MESSAGES_MAX": (1, 3),
    "broker.cluster.mover.UNDER_WAY_MAX": (1,),
    "broker.queues.stream.SEGMENT_ENTRIES_MAX": (1, 4),
}
ENTRY_BY_ENTRY = {"raft.core.history.READ_BYTES_MAX": 1, "raft.core.progress.GROUP_WINDOW_BYTES": 1}
SMALL_PIECES = {"raft.peers.transport.PIECE_BYTES_MAX": 300, "raft.peers.outbox.FRAGMENT_BYTES": 200}


def choose(rng):
    chosen = {path: rng.choice((value_of(path), *values)) for path, values in CHOICES.items()}
    return chosen | SMALL_PIECES if rng.random() < 0.3 else chosen


def value_of(path):
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


@cache
def _holders(path):
    """The module that defines a constant, and those that import it by name."""
    name, value = path.rpartition(".")[2], value_of(path)
    modules = [module for key, module in sys.modules.items() if key.startswith(("raft.", "broker."))]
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
