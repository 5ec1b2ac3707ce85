"""One node's Prometheus metrics, under RabbitMQ's names where it has one."""

import platform
import resource
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Final, NamedTuple

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from leveret.broker.catalog.keys import CLASSIC, QUORUM, STREAM
from leveret.broker.catalog.model import Queue
from leveret.broker.cluster.alarms import DISK, MEMORY
from leveret.broker.management.census import take_census
from leveret.broker.management.context import Context
from leveret.broker.management.definitions.exporting import RABBITMQ_VERSION, VERSIONS
from leveret.broker.management.pacing import filtered, mapped
from leveret.broker.management.rates import MESSAGE_STATS, NO_TRAFFIC, added, counts_of
from leveret.broker.management.routes.overview import open_files
from leveret.broker.management.statistics import CHURN
from leveret.broker.management.worker_metrics import ADDED_GAUGES, Key, Part
from leveret.raft.histogram import Histogram
from leveret.raft.names import nodes_of

CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"

_INCOMING: Final = {
    "received": ("publish", "Messages received from publishers"),
    "confirmed": ("confirm", "Messages confirmed to publishers"),
    "unroutable_dropped": ("drop_unroutable", "Messages that reached no queue and were dropped"),
    "unroutable_returned": ("return_unroutable", "Messages returned to their publisher"),
}
_OUTGOING: Final = {
    "delivered": ("deliver_get", "Messages delivered in any way"),
    "delivered_consume_manual_ack": ("deliver", "Messages delivered to consumers that acknowledge"),
    "delivered_consume_auto_ack": ("deliver_no_ack", "Messages delivered to consumers that do not acknowledge"),
    "delivered_get_manual_ack": ("get", "Messages fetched with basic.get, to be acknowledged"),
    "delivered_get_auto_ack": ("get_no_ack", "Messages fetched with basic.get, without acknowledgement"),
    "get_empty": ("get_empty", "Times that basic.get found nothing"),
    "redelivered": ("redeliver", "Messages delivered again"),
    "acknowledged": ("ack", "Messages acknowledged by consumers"),
}
_QUEUE_TYPE_LABELS: Final = {
    CLASSIC: "rabbit_classic_queue",
    QUORUM: "rabbit_quorum_queue",
    STREAM: "rabbit_stream_queue",
}
_PROTOCOL: Final = {"protocol": "amqp091"}


class Series(NamedTuple):
    """Of queues. A name that ends in `_total` is a counter's."""

    name: str
    help: str
    combine: Any = sum  # How a node's queues come to one value.


_LED: Final = (
    Series("rabbitmq_queue_messages", "Messages that are ready or unacknowledged"),
    Series("rabbitmq_queue_messages_ready", "Messages that are ready"),
    Series("rabbitmq_queue_messages_unacked", "Messages that are delivered and not yet acknowledged"),
    Series("rabbitmq_queue_messages_ready_bytes", "Size of the ready messages"),
    Series("rabbitmq_queue_consumers", "Consumers of queues"),
    Series("rabbitmq_queue_consumer_utilisation", "1 while a consumer could take a message at once"),
    Series("leveret_queue_messages_waiting", "Messages that wait for a retry or for a dead-letter target"),
    Series("leveret_queue_messages_dropped", "Messages that existing queues dropped, and no dead-letter target took"),
    Series("leveret_queue_oldest_message_age_seconds", "Age of the oldest message", max),
    Series("leveret_raft_replica_lag_entries", "Committed entries that the slowest replica lacks", max),
    Series("leveret_raft_replicas_offline", "Replicas that their leader does not reach"),
    Series("rabbitmq_raft_commit_latency_seconds", "Time that a recent batch took to commit", max),
)
_HELD: Final = (
    Series("rabbitmq_raft_term", "Raft term"),
    Series("rabbitmq_raft_commit_index", "Raft commit index"),
    Series("rabbitmq_raft_last_written_index", "Index of the last entry in the Raft log"),
    Series("rabbitmq_raft_snapshot_index", "Index of the Raft snapshot"),
    Series("rabbitmq_raft_log_commit_index", "Raft commit index, under its older name"),
    Series("rabbitmq_raft_log_last_written_index", "Index of the last entry in the Raft log, under its older name"),
    Series("rabbitmq_raft_log_snapshot_index", "Index of the Raft snapshot, under its older name"),
    Series("leveret_raft_replicas_without_leader", "Replicas here that know no leader"),
)
_PUBLISHED: Final = Series("rabbitmq_queue_messages_published_total", "Messages that this node sent to queues")
_COUNTED_FIELDS: Final = {
    _PUBLISHED: "publish",
    Series("rabbitmq_queue_messages_delivered_ack_total", "Deliveries to consumers that acknowledge"): "deliver",
    Series("rabbitmq_queue_messages_delivered_total", "Deliveries to consumers that do not"): "deliver_no_ack",
    Series("rabbitmq_queue_get_ack_total", "Gets that are to be acknowledged"): "get",
    Series("rabbitmq_queue_get_total", "Gets without acknowledgement"): "get_no_ack",
    Series("rabbitmq_queue_get_empty_total", "Gets that found nothing"): "get_empty",
    Series("rabbitmq_queue_messages_redelivered_total", "Deliveries of messages delivered before"): "redeliver",
    Series("rabbitmq_queue_messages_acked_total", "Messages acknowledged"): "ack",
}
_COUNTED: Final = tuple(_COUNTED_FIELDS)  # Between this node's clients and a queue.
_OF_CHANNELS: Final = {  # RabbitMQ's older names for what `_INCOMING` and `_OUTGOING` count. Its alert rules use them.
    "published": "publish",
    "confirmed": "confirm",
    "unroutable_dropped": "drop_unroutable",
    "unroutable_returned": "return_unroutable",
    "delivered_ack": "deliver",
    "delivered": "deliver_no_ack",
    "redelivered": "redeliver",
    "acked": "ack",
}
# What each `family` of /metrics/detailed selects.
_FAMILIES: Final = {
    "queue_coarse_metrics": _LED[:3],
    "queue_consumer_count": [series for series in _LED if series.name == "rabbitmq_queue_consumers"],
    "queue_metrics": [series for series in _LED[3:] if "_raft_" not in series.name],
    "queue_delivery_metrics": _COUNTED[1:],
    "queue_exchange_metrics": _COUNTED[:1],
    "ra_metrics": [series for series in _LED + _HELD if "_raft_" in series.name],
}


class Detail(NamedTuple):
    """What /metrics/detailed is asked for. No vhosts means all."""

    families: Sequence[str]
    vhosts: Sequence[str]


Row = tuple[Queue, Sequence[float]]


class _Collected(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


async def _collect(context: Context, per_object: bool) -> tuple[list[Metric], list[tuple[Sequence[Series], list[Row]]]]:
    """This worker's own."""
    statistics = context.statistics
    await statistics.refresh()
    tables: list[tuple[Sequence[Series], list[Row]]] = [
        (_LED, await _rows(context, statistics.figures, _led_row)),
        (_HELD, await _rows(context, context.node.view.replicas, _held_row)),
    ]
    if per_object:
        tables.append((_COUNTED, await _rows(context, statistics.counts, _counted_row)))
    return list(_node_families(context, per_object, led=len(tables[0][1]))), tables


def _key(family: Metric, sample: Sample) -> Key:
    return family.name, sample.name, tuple(sample.labels.items())


async def own_part(context: Context, per_object: bool) -> Part:
    families, tables = await _collect(context, per_object)
    part = Part(context.node.queue_clients.boot, [], [], [])
    for family in families:
        if family.type != "gauge" or family.name in ADDED_GAUGES:
            samples = part.gauges if family.type == "gauge" else part.counters
            samples += [(_key(family, sample), float(sample.value)) for sample in family.samples]
    for _, rows in tables:
        part.tables.append(await mapped(lambda row: (row[0].id, list(map(float, row[1]))), rows))
    return part


def _add_samples(families: list[Metric], context: Context, parts: Mapping[str, Part]) -> None:
    context.further_counters.add(parts, context.node.queue_clients.boot)
    more = Counter(context.further_counters.totals)
    for part in parts.values():
        more.update(dict(part.gauges))
    for family in families if more else ():
        family.samples = [each._replace(value=each.value + more.pop(_key(family, each), 0)) for each in family.samples]


def _with_rows(
    rows: list[Row], more: Iterable[tuple[int, list[float]]], queues: Mapping[int, Queue], add: bool
) -> list[Row]:
    """Without `add`, a queue that two workers have while it moves counts once."""
    merged = dict(rows)
    for queue_id, values in more:
        if queue := queues.get(queue_id):
            merged[queue] = added([values, merged[queue]]) if add and queue in merged else values
    return list(merged.items())


async def render(context: Context, per_object: bool, parts: Mapping[str, Part], detail: Detail | None) -> bytes:
    """`parts` are the other workers'. The figures are read on the loop, and turned into text on a thread."""
    node, queues = context.node, context.catalog.queues_by_id
    families, tables = await _collect(context, per_object)
    _add_samples(families, context, parts)
    for part in parts.values():
        for (series, rows), more in zip(tables, part.tables, strict=True):
            rows[:] = _with_rows(rows, more, queues, add=series is _COUNTED)
    leaderless = await _leaderless(context)
    families.append(_single("leveret_queues_without_leader", "Queues that no node serves", len(leaderless)))
    if detail:
        families = [_identity(context, "detailed")]
        if detail.vhosts:
            leaderless = [queue for queue in leaderless if queue.vhost in detail.vhosts]
            for _, rows in tables:
                rows[:] = [row for row in rows if row[0].vhost in detail.vhosts]

    def as_text() -> bytes:
        of_queues = [family for series, rows in tables for family in _queue_families(series, rows, per_object, detail)]
        if per_object:
            of_queues += _presence_families(tables[0][1], tables[1][1], leaderless, detail)
        registry = CollectorRegistry()
        registry.register(_Collected(chain(families, of_queues)))
        return generate_latest(registry)

    return await node.loop.run_in_executor(None, as_text)


async def _leaderless(context: Context) -> list[Queue]:
    """Nobody leads them, so the first node that is up speaks for them."""
    if context.node.name != min(filter(context.node.view.reaches, context.catalog.nodes), default=""):
        return []
    census = await take_census(context)
    queues = context.catalog.queues_by_id.values()
    return await filtered(lambda queue: not queue.hidden and not census.figures(queue).leader, queues)


async def _rows(context: Context, queue_ids: Iterable[int], read: Any) -> list[Row]:
    def row(queue_id: int) -> Row | None:
        queue = context.catalog.queues_by_id.get(queue_id)
        values = read(context, queue_id) if queue and not queue.hidden else None
        return (queue, values) if queue and values else None

    return list(filter(None, await mapped(row, queue_ids)))


def _led_row(context: Context, queue_id: int) -> Sequence[float] | None:
    figures = context.statistics.figures.get(queue_id)
    if figures is None or figures.leader is None:
        return None
    is_work = context.catalog.queues_by_id[queue_id].type != STREAM  # A stream keeps what has been read.
    return (
        figures.ready + figures.unacked,
        figures.ready,
        figures.unacked,
        figures.ready_bytes,
        figures.consumers,
        figures.has_credit,
        figures.waiting,
        figures.dropped,
        max(0, context.node.view.wall_time_ms() - figures.oldest_ms) / 1000 if figures.oldest_ms and is_work else 0,
        max(figures.lags.values()) if figures.lags else 0,
        len(figures.voters) - sum(map(context.node.view.reaches, figures.voters)),
        figures.commit_seconds,
    )


def _held_row(context: Context, queue_id: int) -> Sequence[float] | None:
    group = context.node.view.groups.get(queue_id)
    if group is None:
        return None
    indexes = group.raft_log.commit, group.raft_log.last_index, group.snapshot_index
    return group.replica.term, *indexes, *indexes, group.leader is None


def _counted_row(context: Context, queue_id: int) -> Sequence[float]:
    counts = context.statistics.counts.get(queue_id, NO_TRAFFIC)
    return [counts[MESSAGE_STATS.index(field)] for field in _COUNTED_FIELDS.values()]


def _family(name: str, help: str, labels: Iterable[str]) -> CounterMetricFamily | GaugeMetricFamily:
    return (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(name, help, labels=list(labels))


def _single(name: str, help: str, value: float, labels: Mapping[str, str] = {}) -> Metric:
    family = _family(name, help, labels)
    family.add_metric(list(labels.values()), value)
    return family


def _histogram(name: str, help: str, histogram: Histogram, labels: Mapping[str, str] = {}) -> Metric:
    family = HistogramMetricFamily(name, help, labels=list(labels))
    family.add_metric(list(labels.values()), histogram.buckets(), histogram.total)
    return family


def _named(name: str, detail: Detail | None) -> str:
    """Names of their own keep the detailed series out of sums over the others."""
    return name.replace("_", "_detailed_", 1) if detail else name


def _presence_families(led: list[Row], held: list[Row], leaderless: list[Queue], detail: Detail | None) -> list[Metric]:
    leaders = dict(led)
    info_labels = "vhost", "queue", "queue_type", "membership"
    info = _family(_named("rabbitmq_queue_info", detail), "A replica on this node", info_labels)
    for queue, _ in held:
        role = "leader" if queue in leaders else "follower"
        info.add_metric((queue.vhost, queue.name, _QUEUE_TYPE_LABELS[queue.type], role), 1)
    up = _family(_named("leveret_queue_up", detail), "1 while the queue has a leader", ("vhost", "queue"))
    for queue in dict.fromkeys(chain(leaders, leaderless)):
        up.add_metric((queue.vhost, queue.name), queue in leaders)
    return [info, up]


def _queue_families(
    series: Sequence[Series], rows: list[Row], per_object: bool, detail: Detail | None
) -> Iterator[Metric]:
    for place, (name, help, combine) in enumerate(series):
        if detail and not any(series[place] in _FAMILIES.get(family, ()) for family in detail.families):
            continue
        if per_object:
            family = _family(_named(name, detail), help, ("vhost", "queue"))
            for queue, values in rows:
                family.add_metric((queue.vhost, queue.name), values[place])
            yield family
        else:
            yield _single(name, help, combine([0, *(values[place] for _, values in rows)]))


def _identity(context: Context, endpoint: str) -> Metric:
    labels = {
        "rabbitmq_node": context.node.name,
        "rabbitmq_cluster": context.catalog.cluster_name,
        "rabbitmq_cluster_permanent_id": context.node.view.cluster_id,
        "rabbitmq_endpoint": endpoint,
    }
    return _single("rabbitmq_identity_info", "The node and its cluster", 1, labels)


def _node_families(context: Context, per_object: bool, led: int) -> Iterator[Metric]:
    node, counters = context.node, context.node.counters
    build = {
        "rabbitmq_version": RABBITMQ_VERSION,
        "erlang_version": "none",
        "leveret_version": VERSIONS["product_version"],
        "python_version": platform.python_version(),
    }
    yield _identity(context, "per-object" if per_object else "aggregated")
    yield _single("rabbitmq_build_info", "Versions", 1, build)
    yield _single("rabbitmq_queues", "Queues that this node leads", led)
    for name in CHURN.values():
        yield _single(f"rabbitmq_{name}_total", name.replace("_", " ").capitalize(), getattr(counters, name))
    yield from _client_families(context)
    yield from _traffic_families(context, per_object)
    yield from _resource_families(context)
    yield _single("leveret_ready", "1 while the node can serve clients", context.hindrance is None)
    down = nodes_of(node.view.down)
    yield _single("rabbitmq_unreachable_cluster_peers_count", "Nodes that this one does not reach", len(down))
    yield _single("leveret_raft_leader_changes_total", "Elections that this node won", counters.leader_changes)
    yield _single("leveret_dead_letters_total", "Messages dead-lettered", counters.dead_lettered)
    yield _single(
        "leveret_dead_letters_dropped_total", "Dead letters that no queue took", counters.dead_letters_dropped
    )
    overtaken = context.node.stream_reading.overtaken
    yield _single("leveret_stream_readers_overtaken_total", "Times that retention passed a reader", overtaken)
    yield _histogram("leveret_raft_flush_seconds", "Time to flush the journal", context.flush_times)


def _client_families(context: Context) -> Iterator[Metric]:
    connections = context.frontend.sessions.open_sessions
    channels = [channel for session in connections for channel in session.channels.values()]
    consumers = sum(len(channel.consumers.by_tag) for channel in channels)
    publishers = sum(channel.context.traffic.publish > 0 for channel in channels)
    yield _single("rabbitmq_connections", "Open connections", len(connections))
    yield _single("rabbitmq_channels", "Open channels", len(channels))
    yield _single("rabbitmq_consumers", "Consumers connected here", consumers)
    yield _single("rabbitmq_global_consumers", "Consumers connected here", consumers, _PROTOCOL)
    yield _single("rabbitmq_global_publishers", "Open channels that have published", publishers, _PROTOCOL)


def _traffic_families(context: Context, per_object: bool) -> Iterator[Metric]:
    counters, traffic = context.node.counters, context.statistics.traffic()
    incoming = {name: (help, traffic[MESSAGE_STATS.index(field)]) for name, (field, help) in _INCOMING.items()}
    incoming["received_confirm"] = "Messages received from publishers that want confirms", counters.received_confirm
    incoming["routed"] = "Copies of messages routed to queues", counters.routed
    for name, (help, count) in incoming.items():
        yield _single(f"rabbitmq_global_messages_{name}_total", help, count, _PROTOCOL)
    for name, (field, help) in _OUTGOING.items():
        family = _family(f"rabbitmq_global_messages_{name}_total", help, [*_PROTOCOL, "queue_type"])
        for kind, label in _QUEUE_TYPE_LABELS.items():
            count = counts_of(counters.by_queue_type[kind])[MESSAGE_STATS.index(field)]
            family.add_metric([*_PROTOCOL.values(), label], count)
        yield family
    for name, field in _OF_CHANNELS.items():
        help = f"Messages {name.replace('_', ', ')}, over all channels"
        yield _single(f"rabbitmq_channel_messages_{name}_total", help, traffic[MESSAGE_STATS.index(field)])
    yield _histogram("rabbitmq_message_size_bytes", "Size of published bodies", counters.body_sizes, _PROTOCOL)
    if not per_object:
        yield _single(_PUBLISHED.name, _PUBLISHED.help, counters.routed)


def _resource_families(context: Context) -> Iterator[Metric]:
    node, reading = context.node, context.node.alarms.reading
    usage = resource.getrusage(resource.RUSAGE_SELF)
    yield _single("rabbitmq_process_resident_memory_bytes", "Memory in use", reading.mem_used)
    yield _single("rabbitmq_resident_memory_limit_bytes", "Memory at which publishers are blocked", reading.mem_limit)
    yield _single("rabbitmq_disk_space_available_bytes", "Room on the disk", reading.disk_room)
    yield _single(
        "rabbitmq_disk_space_available_limit_bytes", "Room at which publishers are blocked", reading.disk_free_limit
    )
    yield _single("rabbitmq_alarms_memory_used_watermark", "1 during a memory alarm", MEMORY in node.alarms.local)
    yield _single("rabbitmq_alarms_free_disk_space_watermark", "1 during a disk alarm", DISK in node.alarms.local)
    yield _single("rabbitmq_process_max_fds", "Limit on open files", resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    if (files := open_files()) is not None:
        yield _single("rabbitmq_process_open_fds", "Open files", files)
    yield _single(
        "rabbitmq_erlang_uptime_seconds", "Time since the node started", node.loop.time() - context.started_at
    )
    yield _single("process_cpu_seconds_total", "Processor time used", usage.ru_utime + usage.ru_stime)
