"""Queues as the API shows them."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, Final

from leveret.broker.catalog.keys import ARGUMENTS
from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.topology import TYPE_ARGUMENT
from leveret.broker.management import views
from leveret.broker.management.census import Census
from leveret.broker.management.listing import View
from leveret.broker.management.rates import LEVELS, MESSAGE_STATS, message_stats, with_rates
from leveret.raft.names import node_of, nodes_of, worker_index

DECLARED_FIELDS: Final = ("name", "vhost", "type", "durable")


def describe(census: Census, queue: Queue) -> View:
    state, figures, online = standing = census.standing(queue)
    lags, oldest_ms, settings = figures.lags or {}, figures.oldest_ms, queue.settings
    members, leader = figures.voters + figures.learners, figures.leader and node_of(figures.leader)
    counted: View = {
        **with_rates(LEVELS, (figures.ready + figures.unacked, figures.ready, figures.unacked), census.trend(queue)),
        "messages_ready_growth": census.growth(queue).per_second,
        "messages_waiting": figures.waiting,
        "messages_dropped": figures.dropped,
        "dead_letters_waiting": figures.deferred,
        "dead_letters_dropped": figures.undelivered,
        "dead_letter_problem": figures.problem if figures.deferred or figures.undelivered else None,
        "deduplication_keys": figures.keys,
        "message_bytes_ready": figures.ready_bytes,
        "message_bytes_unacknowledged": figures.unacked_bytes,
        "message_bytes": figures.ready_bytes + figures.unacked_bytes,
        "messages_persistent": figures.ready + figures.unacked if queue.durable else 0,
        "memory": figures.memory,
        "consumers": census.consumers(queue),
        "consumer_utilisation": float(figures.has_credit),
        "consumer_capacity": float(figures.has_credit),
        "oldest_message_at": oldest_ms,
        "oldest_message_age": None if oldest_ms is None else max(0, census.now_ms - oldest_ms) / 1000,
        "replica_lag": {node_of(name): lags.get(name, 0) for name in members},
    }
    return {
        **views.queue(queue),
        "exclusive": queue.owner is not None,
        "state": state,
        "node": leader or next(map(node_of, members), None),
        "leader": leader,
        "leader_worker": worker_index(figures.leader) if figures.leader else None,
        "members": nodes_of(members),
        "online": nodes_of(online),
        "joining": nodes_of(figures.learners),
        "critical_zones": census.critical_zones(queue, figures),
        "policy": queue.policy and queue.policy.name,
        "operator_policy": queue.operator_policy and queue.operator_policy.name,
        "effective_policy_definition": queue.effective_definition,
        "delivery_limit": settings.delivery_limit if settings.HasField("delivery_limit") else None,
        "concerns": census.concerns(queue, standing),
        "figures_missing": figures.leader is None,
        **(counted if figures.leader else dict.fromkeys(counted)),
        "message_stats": message_stats(census.counts(queue), census.rates(queue)),
    }


def settings_in_force(queue: Queue) -> View:
    return {name: {"value": value, "source": queue.sources[name]} for name, value in queue.values.items()}


def ignored_arguments(queue: Queue) -> list[str]:
    return [name for name in queue.arguments if name != TYPE_ARGUMENT and ARGUMENTS.get(name) not in queue.values]


def shortcuts(census: Census) -> dict[str, Callable[[Queue], Any]]:
    """The fields that long lists are usually sorted by."""

    def counted(read: Callable[[Any], Any], queue: Queue) -> Any:
        figures = census.figures(queue)
        return read(figures) if figures.leader else None

    def rate(place: int, queue: Queue) -> float:
        rates = census.rates(queue)
        return rates[place] if rates else 0

    return {
        **{name: attrgetter(name) for name in DECLARED_FIELDS},
        "state": lambda queue: census.standing(queue).state,
        "leader": partial(counted, attrgetter("leader")),
        "consumers": census.consumers,
        "messages": partial(counted, lambda figures: figures.ready + figures.unacked),
        "messages_ready": partial(counted, attrgetter("ready")),
        "messages_ready_growth": lambda queue: census.figures(queue).leader and census.growth(queue).per_second,
        "messages_unacknowledged": partial(counted, attrgetter("unacked")),
        "message_bytes_ready": partial(counted, attrgetter("ready_bytes")),
        "memory": partial(counted, attrgetter("memory")),
        "oldest_message_age": partial(counted, lambda figures: figures.oldest_ms and -figures.oldest_ms),
        **{f"message_stats.{name}_details.rate": partial(rate, place) for place, name in enumerate(MESSAGE_STATS)},
    }
