"""What a node has done since it started."""

from dataclasses import dataclass, field, fields
from typing import Final

from leveret.broker.catalog.keys import CLASSIC, QUORUM, STREAM
from leveret.raft.histogram import Histogram

BODY_BUCKETS_BYTES: Final = (100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000)  # RabbitMQ's.


@dataclass(slots=True)
class Traffic:
    """Messages through one channel, or between one node and one queue. The names are those of the HTTP API."""

    publish: int = 0
    confirm: int = 0
    return_unroutable: int = 0
    drop_unroutable: int = 0
    deliver: int = 0
    deliver_no_ack: int = 0
    get: int = 0
    get_no_ack: int = 0
    get_empty: int = 0
    redeliver: int = 0
    ack: int = 0

    def add(self, other: "Traffic") -> None:
        """Spelt out, since a node adds up those of all its channels every few seconds."""
        self.publish += other.publish
        self.confirm += other.confirm
        self.return_unroutable += other.return_unroutable
        self.drop_unroutable += other.drop_unroutable
        self.deliver += other.deliver
        self.deliver_no_ack += other.deliver_no_ack
        self.get += other.get
        self.get_no_ack += other.get_no_ack
        self.get_empty += other.get_empty
        self.redeliver += other.redeliver
        self.ack += other.ack


TRAFFIC_NAMES: Final = tuple(each.name for each in fields(Traffic))


@dataclass(slots=True)
class Counters:
    connections_opened: int = 0
    connections_closed: int = 0
    channels_opened: int = 0
    channels_closed: int = 0
    queues_declared: int = 0
    queues_created: int = 0
    queues_deleted: int = 0
    leader_changes: int = 0
    dead_lettered: int = 0
    dead_letters_dropped: int = 0
    routed: int = 0
    flows: dict[tuple[str, str], list[int]] = field(default_factory=dict)  # In and out, by vhost and exchange.
    received_confirm: int = 0  # Messages whose publisher asked for a confirm.
    body_sizes: Histogram = field(default_factory=lambda: Histogram(BODY_BUCKETS_BYTES))
    # Only deliveries and acks.
    by_queue_type: dict[str, Traffic] = field(default_factory=lambda: {t: Traffic() for t in (CLASSIC, QUORUM, STREAM)})

    def count_flow(self, vhost: str, exchange: str, messages: int, queues: int) -> None:
        flow = self.flows.get((vhost, exchange)) or self.flows.setdefault((vhost, exchange), [0, 0])
        flow[0] += messages
        flow[1] += messages * queues
        self.routed += messages * queues
