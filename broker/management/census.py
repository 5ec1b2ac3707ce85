"""What all the nodes say about the queues, put together."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Final, NamedTuple, TypeVar

from msgspec import Struct

from leveret.broker.catalog.model import Queue
from leveret.broker.catalog.placement import critical_zones
from leveret.broker.management.context import Context
from leveret.broker.management.figures import LAG_ENTRIES_MAX, Figures
from leveret.broker.management.lost_queues import Lost
from leveret.broker.management.pacing import mapped
from leveret.broker.management.rates import Numbers, added
from leveret.broker.management.table import Routes
from leveret.broker.management.trends import Growth
from leveret.raft.names import node_of

T = TypeVar("T")

RUNNING: Final = "running"
UNDELIVERED_CONCERN_MS: Final = 24 * 3600 * 1000  # After the last dead letter that was dropped.
BEHIND_MS: Final = 10_000  # A growing queue whose oldest message is younger may only be taking a burst.
STILL: Final = Growth()

routes = Routes()


class Report(Struct, array_like=True):
    """One node's part. The tables are by queue id."""

    linked: set[str]
    figures: dict[int, Figures]
    counts: dict[int, Numbers]
    rates: dict[int, Numbers]
    trends: dict[int, Numbers]
    readers: dict[int, int]
    unsound: frozenset[int] = frozenset()  # Its replicas that could serve nothing: damaged, halted or being filled.
    growth: dict[int, Growth] = {}
    lost: dict[int, Lost] = {}


class Standing(NamedTuple):
    state: str
    figures: Figures
    online: list[str]


@routes.question
async def queue_report(context: Context, queue_ids: list[int] | None) -> Report:
    statistics = context.statistics
    if queue_ids is None:
        await statistics.refresh()
        statistics.lost_queues.review(context.node.view.wall_time_ms())
    for queue_id in queue_ids or ():
        statistics.refresh_queue(queue_id)

    def chosen(table: Mapping[Any, T]) -> dict[int, T]:
        return dict(table) if queue_ids is None else {key: table[key] for key in queue_ids if key in table}

    measured = list(chosen(statistics.figures))
    growths = await mapped(statistics.trends.growth, measured)
    return Report(
        {context.node.name, *context.node.view.linked},
        chosen(statistics.figures),
        chosen(statistics.counts),
        chosen(statistics.queue_traffic.rates),
        {key: rates for key, rates in chosen(statistics.queue_levels.rates).items() if key in statistics.figures},
        chosen(statistics.readers),
        context.node.view.not_voting(queue_ids),
        {key: growth for key, growth in zip(measured, growths, strict=True) if growth},
        chosen(statistics.lost_queues.by_id),
    )


async def take_census(context: Context, queues: Iterable[Queue] | None = None) -> "Census":
    """Of all queues, unless told which."""
    asked = {context.node.name, *context.node.view.linked}
    reports = await context.ask(queue_report, None if queues is None else [queue.id for queue in queues])
    return Census(context, reports, silent=(asked & context.catalog.nodes.keys()) - reports.keys())


def is_needed(node: str, voter_count: int, online: Collection[str]) -> bool:
    """Whether the voters that are online make no majority without the node."""
    others = sum(node_of(name) != node for name in online)
    return others < len(online) and others <= voter_count // 2


class Census:
    def __init__(self, context: Context, reports: dict[str, Report], silent: set[str]) -> None:
        self.reports = reports
        self.now_ms = context.node.view.wall_time_ms()
        self.node_count = len(context.catalog.node_names)
        self._nodes, self._has_zones = context.catalog.nodes, context.catalog.has_zones
        self._critical_zones: dict[tuple[str, ...], list[str]] = {}
        self._groups = context.node.view.groups
        self._reached_by = {name: report.linked - silent for name, report in reports.items()}
        self._figures: dict[int, Figures] = {}
        for report in reports.values():
            contested = {key: self._figures[key] for key in self._figures.keys() & report.figures.keys()}
            self._figures |= report.figures
            for key, rival in contested.items():
                self._figures[key] = max(rival, report.figures[key], key=lambda each: (each.term, bool(each.leader)))

    def figures(self, queue: Queue) -> Figures:
        if figures := self._figures.get(queue.id):
            return figures
        group = self._groups.get(queue.id)
        voters = group.members.voters if group else [founder.node for founder in queue.founders]
        return Figures(None, 0, tuple(voters), ())

    def standing(self, queue: Queue) -> Standing:
        figures = self.figures(queue)
        reached = self._reached_by[figures.leader] if figures.leader else self.reports
        voting = [node for node in figures.voters if node in reached]
        online = [node for node in voting if node not in self.reports or queue.id not in self.reports[node].unsound]
        if 2 * len(voting if figures.leader else online) <= len(figures.voters):
            return Standing("minority" if online else "down", figures, online)
        return Standing(RUNNING if figures.leader else "electing", figures, online)

    def counts(self, queue: Queue) -> Numbers:
        return added([each.counts[queue.id] for each in self.reports.values() if queue.id in each.counts])

    def rates(self, queue: Queue) -> Numbers:
        return added([each.rates[queue.id] for each in self.reports.values() if queue.id in each.rates])

    def trend(self, queue: Queue) -> Numbers:
        """How fast all, ready and unacknowledged messages grow."""
        leader = self.figures(queue).leader
        return self.reports[leader].trends.get(queue.id, ()) if leader else ()

    def growth(self, queue: Queue) -> Growth:
        """Of its ready messages, over minutes."""
        leader = self.figures(queue).leader
        return self.reports[leader].growth.get(queue.id, STILL) if leader else STILL

    def consumers(self, queue: Queue) -> int:
        if queue.type == "stream":
            return sum(report.readers.get(queue.id, 0) for report in self.reports.values())
        return self.figures(queue).consumers

    def critical_zones(self, queue: Queue, figures: Figures) -> list[str]:
        """Those whose loss it would not survive. A queue that is not durable is not meant to."""
        if not (self._has_zones and queue.durable):
            return []
        if figures.voters not in self._critical_zones:
            self._critical_zones[figures.voters] = critical_zones(figures.voters, self._nodes)
        return self._critical_zones[figures.voters]

    def concerns(self, queue: Queue, standing: Standing) -> list[str]:
        """What an operator should look into."""
        state, figures, online = standing
        if state != RUNNING:
            return ["no_leader" if state == "electing" else "no_majority"]
        concerns = []
        if len(online) < max(len(figures.voters), min(queue.settings.replicas, self.node_count)):
            concerns.append("replica_missing")
        if figures.lags and any(figures.lags.get(node, 0) > LAG_ENTRIES_MAX for node in online):
            concerns.append("replica_lagging")
        if len(figures.voters) == 1 and self.node_count > 1 and queue.durable:
            concerns.append("unreplicated")
        if self.critical_zones(queue, figures):
            concerns.append("zone_critical")
        if figures.ready and queue.type != "stream":
            growth = self.growth(queue)
            if growth.last_rose and not figures.consumers:
                concerns.append("growing_without_consumer")
            elif growth.keeps_rising and figures.oldest_ms and self.now_ms - figures.oldest_ms > BEHIND_MS:
                concerns.append("falling_behind")
        if figures.undelivered and self.now_ms - figures.undelivered_ms < UNDELIVERED_CONCERN_MS:
            concerns.append("dead_letters_dropped")
        if figures.deferred:
            concerns.append("dead_letters_waiting")
        if queue.settings.deduplication_keeps_ttl and figures.keys >= queue.settings.deduplication_size:
            concerns.append("deduplication_full")
        if figures.dropped:
            concerns.append("dropped_messages")
        return concerns
