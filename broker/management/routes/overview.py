"""The cluster as a whole, and its nodes."""

import os
import resource
from collections import Counter
from contextlib import suppress
from typing import Final

import psutil
from msgspec import Struct

from leveret.broker.catalog import changes
from leveret.broker.catalog.keys import TOPIC_LOG_NAME
from leveret.broker.catalog.model import Node, Queue
from leveret.broker.catalog.placement import critical_zones
from leveret.broker.catalog.state import State
from leveret.broker.cluster.alarms import DISK, MEMORY
from leveret.broker.management import history, rabbitmq_fields
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.census import Census, take_census
from leveret.broker.management.context import Context
from leveret.broker.management.definitions.exporting import VERSIONS
from leveret.broker.management.listing import View, columns, list_views
from leveret.broker.management.pacing import slices
from leveret.broker.management.rates import LEVELS, Numbers, added, message_stats, with_rates
from leveret.broker.management.roster import Selection
from leveret.broker.management.routes.clients import selected
from leveret.broker.management.samples import add_samples, wants_samples
from leveret.broker.management.statistics import CHURN, churn_of
from leveret.broker.management.table import Routes
from leveret.broker.routing.exchange import EXCHANGE_TYPES
from leveret.broker.version import VERSION
from leveret.raft.levels import LATEST_LEVEL
from leveret.raft.names import is_first_worker, node_of, nodes_of, worker_index

_COUNTED: Final = ("connections", "queue_leaders", "queue_replicas")

routes = Routes()


class Totals(Struct):
    """One node's part of the overview."""

    objects: Numbers  # Connections, channels and consumers.
    counts: dict[str, Numbers]
    rates: dict[str, Numbers]
    queues_led: int
    listeners: list[View]


@routes.question
async def node_totals(context: Context, selection: Selection) -> Totals:
    statistics, connections = context.statistics, selected(context, selection)
    channels = [channel for _, session in connections for channel in session.channels.values()]
    objects = len(connections), len(channels), sum(len(channel.consumers.by_tag) for channel in channels)
    await statistics.refresh()
    counts = {"traffic": statistics.traffic(), "churn": churn_of(context.node.counters), "levels": statistics.levels}
    rates = {name: statistics.totals.rates.get(name) or [0] * len(counts[name]) for name in counts}
    led = sum(1 for figures in statistics.figures.values() if figures.leader)
    listeners = [
        {"node": context.node.name, **listener._asdict(), "tls": listener.is_tls} for listener in context.listeners
    ]
    return Totals(objects, counts, rates, led, listeners)


@routes("GET", "/api/overview", tag=Tag.MANAGEMENT)
async def show_overview(call: Call) -> object:
    context, catalog, vhosts = call.context, call.context.catalog, call.vhosts
    answers = await context.ask(node_totals, Selection(None if call.sees_all_vhosts else call.user.name))
    exchanges = [exchange for vhost in vhosts for exchange in vhost.router.exchanges.values()]
    hidden_count = sum(exchange.holding_queue is not None for exchange in exchanges)
    hidden_count += sum(TOPIC_LOG_NAME in vhost.queues for vhost in vhosts)
    objects = added(totals.objects for totals in answers.values())
    view: View = {
        **VERSIONS,
        **rabbitmq_fields.OVERVIEW,
        "cluster_name": catalog.cluster_name,
        "node": context.node.name,
        "has_majority": context.node.view.has_majority,
        "unreachable_nodes": context.silent_nodes(answers),
        "critical_zones": critical_zones(context.node.view.catalog_voters, catalog.nodes) if catalog.has_zones else [],
        "alarms": context.alarms,
        "feature_level": {
            "level": catalog.level,
            "latest": LATEST_LEVEL,
            "held_back_by": context.node.view.holding_back(LATEST_LEVEL),
        },
        "exchange_types": [{"name": name, "description": name, "enabled": True} for name in EXCHANGE_TYPES],
        "object_totals": {
            **dict(zip(("connections", "channels", "consumers"), objects or (0, 0, 0), strict=True)),
            "exchanges": len(exchanges),
            "queues": sum(len(vhost.queues) for vhost in vhosts) - hidden_count,
        },
    }
    if call.sees_all_vhosts:
        view |= _cluster_figures(context, answers)
        view["contexts"] = rabbitmq_fields.contexts(view["listeners"])
        if wants_samples(call):
            view["message_stats"] = dict(view["message_stats"])
            add_samples(call, await _cluster_series(context), view["queue_totals"], view["message_stats"])
    else:
        queues = [queue for vhost in vhosts for queue in vhost.queues.values()]
        levels, stats, uncounted = await add_up(await take_census(context), queues)
        view |= {"queue_totals": levels, "message_stats": stats, "queues_without_figures": uncounted}
    return columns(call)(view)


def _cluster_figures(context: Context, answers: dict[str, Totals]) -> View:
    def summed(name: str) -> tuple[Numbers, Numbers]:
        parts = answers.values()
        return added(totals.counts[name] for totals in parts), added(totals.rates[name] for totals in parts)

    led = sum(totals.queues_led for totals in answers.values())
    return {
        "queue_totals": with_rates(LEVELS, *summed("levels")),
        "queues_without_figures": max(0, len(context.catalog.queues_by_id) - led),
        "message_stats": message_stats(*summed("traffic")),
        "churn_rates": with_rates(list(CHURN), *summed("churn")),
        "listeners": [listener for name in answers if is_first_worker(name) for listener in answers[name].listeners],
    }


async def add_up(census: Census, queues: list[Queue]) -> tuple[View, View, int]:
    """Their message counts, their message statistics, and how many of them have no figures."""
    ready = unacked = uncounted = 0
    counts, rates, trends = list[Numbers](), list[Numbers](), list[Numbers]()
    async for some in slices([queue for queue in queues if not queue.hidden]):
        for queue in some:
            figures = census.figures(queue)
            ready, unacked, uncounted = (
                ready + figures.ready,
                unacked + figures.unacked,
                uncounted + (not figures.leader),
            )
        for total, read in (counts, census.counts), (rates, census.rates), (trends, census.trend):
            total[:] = filter(None, [added([*total, *filter(None, map(read, some))])])
    levels = with_rates(LEVELS, (ready + unacked, ready, unacked), added(trends))
    return levels, message_stats(added(counts), added(rates)), uncounted


@routes("GET", "/api/history", tag=Tag.MONITORING)
async def show_history(call: Call) -> object:
    return await _cluster_series(call.context)


async def _cluster_series(context: Context) -> View:
    statistics = context.statistics
    if not statistics.cluster_history.has_asked_peers:
        for answer in (await context.ask(cluster_samples, None)).values():
            for node, sample in answer:
                statistics.cluster_history.record(node, sample)
        statistics.cluster_history.has_asked_peers = True
    return history.series(statistics.cluster_history.samples(), statistics.last_slot, history.cluster_levels)


@routes.question
async def cluster_samples(context: Context, _: None) -> list[tuple[str, history.Sample]]:
    by_node = context.statistics.cluster_history.by_node
    return [(node, sample) for node, samples in by_node.items() for sample in samples.values()]


@routes("GET", "/api/cluster-name", tag=Tag.MANAGEMENT)
async def show_cluster_name(call: Call) -> object:
    return {"name": call.context.catalog.cluster_name}


class Named(Struct):
    name: str


@routes("PUT", "/api/cluster-name", tag=Tag.ADMINISTRATOR)
async def set_cluster_name(call: Call) -> None:
    await call.change(changes.set_cluster_name((await call.body(Named)).name))


# Nodes


def open_files() -> int | None:
    with suppress(OSError):  # There may be no descriptor left to look with.
        return psutil.Process().num_fds()
    return None


@routes.question
async def node_view(context: Context, _: None) -> View:
    node, reading = context.node, context.node.alarms.reading
    await context.statistics.refresh()
    queues, led, lags = context.catalog.queues_by_id, 0, Counter[str]()
    for figures in context.statistics.figures.values():
        led += figures.leader is not None
        if figures.lags:
            lags.update(figures.lags)
    return {
        **rabbitmq_fields.of_node(listener.protocol for listener in context.listeners),
        "uptime": int((node.loop.time() - context.started_at) * 1000),
        "os_pid": str(context.node_pid),
        "worker": {"os_pid": str(os.getpid()), "mem_used": reading.worker_mem_used},
        "product_version": VERSION,
        "max_feature_level": node.view.supported_level,
        "mem_used": reading.mem_used,
        "mem_limit": reading.mem_limit,
        "mem_alarm": MEMORY in node.alarms.local,
        "disk_free": reading.disk_room,
        "disk_free_limit": reading.disk_free_limit,
        "disk_free_alarm": DISK in node.alarms.local,
        "fd_used": open_files(),
        "fd_total": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        "processors": os.cpu_count(),
        "connections": len(context.frontend.connections),
        "queue_leaders": led,
        "queue_replicas": len(node.view.replicas.keys() & queues.keys()),
        "follower_lag": lags,
        "linked": node.view.linked,
        "has_majority": node.view.has_majority,
        "catalog_leader": node.view.leads_catalog,
    }


def _outline_node(node: Node, is_running: bool) -> View:
    return {
        "name": node.name,
        "type": "disc",
        "address": node.address,
        "zone": node.zone or None,
        "running": is_running,
        "being_drained": node.draining,
    }


def _describe_node(catalog: State, node: Node, answers: dict[str, View]) -> View:
    """The first worker speaks for the node, except in what adds up."""
    workers = catalog.workers_of(node.name)
    own = [answers[name] for name in workers if name in answers]
    view: View = {
        **_outline_node(node, bool(own)),
        "partitions": nodes_of(
            name for each in own for name in answers if node_of(name) != node.name and name not in each["linked"]
        ),
        "replica_lag": sum(answer["follower_lag"].get(name, 0) for answer in answers.values() for name in workers),
        "workers": [_describe_worker(catalog.nodes[name], node, answers.get(name)) for name in workers],
    }
    if own:
        lags = Counter[str]()
        for name, lag in (pair for each in own for pair in each["follower_lag"].items()):
            lags[node_of(name)] += lag
        view |= own[0] | {field: sum(each[field] or 0 for each in own) for field in (*_COUNTED, "fd_used", "fd_total")}
        view |= {"follower_lag": lags, "linked": [name for name in nodes_of(own[0]["linked"]) if name != node.name]}
        view.pop("worker", None)
    return view


def _describe_worker(worker: Node, node: Node, answer: View | None) -> View:
    view = {"index": worker_index(worker.name), "running": bool(answer), "retiring": worker.leaving > node.leaving}
    return view | ({field: answer[field] for field in _COUNTED} | answer.get("worker", {}) if answer else {})


@routes("GET", "/api/nodes", tag=Tag.MONITORING)
async def list_nodes(call: Call) -> object:
    nodes = list(map(call.node.catalog.node, sorted(call.node.catalog.node_names)))
    if not call.option("figures", bool, True):  # The links tell who is up, however busy the peers are.
        return await list_views(call, [_outline_node(node, call.node.view.reaches(node.name)) for node in nodes])
    answers = await call.context.ask(node_view, None)
    return await list_views(call, [_describe_node(call.node.catalog, node, answers) for node in nodes])


@routes("GET", "/api/nodes/{node}", tag=Tag.MONITORING)
async def show_node(call: Call) -> object:
    return columns(call)(_describe_node(call.node.catalog, named_node(call), await call.context.ask(node_view, None)))


def named_node(call: Call) -> Node:
    return call.node.catalog.node(call.path["node"])
