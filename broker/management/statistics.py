"""One node's figures, and their rates over the last few seconds. A quiet queue costs nothing here."""

import asyncio
import logging
from collections.abc import Container, Hashable, Sequence
from operator import attrgetter
from typing import Final

import msgspec

from leveret.broker.management import history
from leveret.broker.management.figures import Figures, measure
from leveret.broker.management.history import SAMPLE_SECONDS, ClusterHistory, QueueHistories
from leveret.broker.management.lost_queues import LostQueues
from leveret.broker.management.pacing import mapped, slices
from leveret.broker.management.rates import MESSAGE_STATS, NO_TRAFFIC, Numbers, added, counts_of, rates_between
from leveret.broker.management.trends import Trends, levels_of
from leveret.broker.protocols.frontend import Frontend

logger = logging.getLogger(__name__)

TOPIC: Final = "sample"
CHURN: Final = {
    "connection_created": "connections_opened",
    "connection_closed": "connections_closed",
    "channel_created": "channels_opened",
    "channel_closed": "channels_closed",
    "queue_declared": "queues_declared",
    "queue_created": "queues_created",
    "queue_deleted": "queues_deleted",
}
NO_LEVELS: Final[Numbers] = (0, 0, 0)

churn_of: Final = attrgetter(*CHURN.values())
_CHARTED: Final = [MESSAGE_STATS.index(name) for name in history.RATES]


class Meter:
    """The rates of some counters. Those that have not changed take no room beyond their last reading."""

    def __init__(self) -> None:
        self.rates: dict[Hashable, Numbers] = {}
        self._readings: dict[Hashable, Numbers] = {}

    def read(self, key: Hashable, counts: Numbers, seconds: float) -> bool:
        """Says whether they have changed."""
        before = self._readings.get(key) or (0,) * len(counts)
        if counts == before:
            self.rates.pop(key, None)
            return False
        self.rates[key], self._readings[key] = rates_between(before, counts, seconds), counts
        return True

    def latest(self, key: Hashable) -> Numbers | None:
        return self._readings.get(key)

    def begin(self, key: Hashable, counts: Numbers) -> None:
        """For counts that did not start from zero."""
        self._readings[key] = counts

    def keep_only(self, keys: Container[object]) -> None:
        for key in [key for key in self._readings if key not in keys]:
            del self._readings[key]
            self.rates.pop(key, None)


class Statistics:
    def __init__(self, frontend: Frontend) -> None:
        self.figures: dict[int, Figures] = {}  # Of the replicas here that lead, or know no leader.
        self.counts: dict[int, Numbers] = {}  # Between this node's clients and each queue.
        self.readers: dict[int, int] = {}  # This node's consumers of each stream.
        self.levels = NO_LEVELS  # Added up over the queues that are led here.
        self.queue_traffic, self.queue_levels, self.clients, self.totals = Meter(), Meter(), Meter(), Meter()
        self.exchanges = Meter()
        self.cluster_history = ClusterHistory()
        self.queue_histories = QueueHistories()
        self.trends = Trends()
        self.lost_queues = LostQueues(frontend.node.catalog, frontend.node.view.reaches)
        self._frontend = frontend
        self._node = frontend.node
        self._active: dict[int, None] = {}  # Queues that have stirred, and not yet been still for a whole period.
        self._led_levels: dict[int, Numbers] = {}
        self._tracked: set[int] = set()  # The replicas here whose levels have been read.
        self._unused_ids = 0  # Grows with each queue that is deleted.
        self._refreshing = asyncio.Lock()
        self._node.rpc.handlers[TOPIC] = self._heard

    @property
    def last_slot(self) -> int:
        """The newest that every node has had the time to sample."""
        return (self._node.view.wall_time_ms() - 500) // (SAMPLE_SECONDS * 1000)

    def traffic(self) -> Numbers:
        """Of all the clients that this node has had."""
        return counts_of(self._frontend.sessions.traffic())

    async def refresh(self) -> None:
        """Measures the queues that have stirred since it last did. Clients' counts can change without that."""
        async with self._refreshing:
            await mapped(self._measure, self._node.messenger.active_groups)
            await mapped(self._count, self._active.keys() & self._node.queue_clients.by_id.keys())

    def refresh_queue(self, queue_id: int) -> None:
        self._measure(queue_id)
        self._count(queue_id)

    def _measure(self, queue_id: int) -> None:
        node = self._node
        if queue_id in node.messenger.active_groups:
            self._active[queue_id] = node.messenger.active_groups.pop(queue_id)
        queue, replica = node.catalog.queues_by_id.get(queue_id), node.view.replicas.get(queue_id)
        figures = measure(replica, node.name) if queue and replica else None
        if figures:
            self.figures[queue_id] = figures
        else:
            self.figures.pop(queue_id, None)
        levels = NO_LEVELS
        if queue and figures and not queue.hidden:
            levels = (figures.ready + figures.unacked, figures.ready, figures.unacked)
        if levels != (before := self._led_levels.pop(queue_id, NO_LEVELS)):
            self.levels = tuple(total + new - old for total, new, old in zip(self.levels, levels, before, strict=True))
        if any(levels):
            self._led_levels[queue_id] = levels

    def _count(self, queue_id: int) -> None:
        self.readers.pop(queue_id, None)
        if queue_client := self._node.queue_clients.by_id.get(queue_id):
            if any(counts := counts_of(queue_client.traffic)):
                self.counts[queue_id] = counts
            if queue_client.subscribers and queue_client.queue.type == "stream":
                self.readers[queue_id] = len(queue_client.subscribers)

    async def sample_for_ever(self) -> None:
        host, sampled_at = self._node.host, self._node.loop.time()
        while True:
            # A little into the slot, so that a timer that fires early still lands in it.
            await asyncio.sleep(SAMPLE_SECONDS - host.wall_time_ms() / 1000 % SAMPLE_SECONDS + 0.01)
            seconds, sampled_at = max(host.now() - sampled_at, 1), host.now()
            try:
                await self._sample(host.wall_time_ms() // (SAMPLE_SECONDS * 1000), seconds)
            except Exception:  # Looking changes nothing, so a fault here need not stop the node.
                logger.exception("Could not sample the statistics")

    async def _sample(self, slot: int, seconds: float) -> None:
        # A replica without a leader changes in silence.
        leaderless = [key for key in self._active if key in self.figures and not self.figures[key].leader]
        self._node.messenger.active_groups |= dict.fromkeys(leaderless)
        await self.refresh()
        async for some in slices(list(self._active)):
            for queue_id in some:
                self._sample_queue(queue_id, slot, seconds)
        self.trends.end_slot(slot)
        self.lost_queues.review(self._node.view.wall_time_ms())
        self._forget_deleted_queues()
        await self._sample_clients(seconds)
        await self._sample_exchanges(seconds)
        for name, counts in ("traffic", self.traffic()), ("churn", churn_of(self._node.counters)):
            self.totals.read(name, counts, seconds)
        queues, led = self._node.catalog.queues_by_id, {key for key, each in self.figures.items() if each.leader}
        moving = ((queues.get(key), self.queue_levels.rates[key]) for key in led if key in self.queue_levels.rates)
        self.totals.rates["levels"] = added(rates for queue, rates in moving if queue and not queue.hidden)
        sample = [*_charted(slot, self.totals.rates.get("traffic", NO_TRAFFIC), self.levels), len(led), len(queues)]
        self.cluster_history.trim(slot)
        for name in self._node.catalog.nodes:
            self._node.rpc.tell(name, TOPIC, [msgspec.json.encode((self._node.name, sample))])

    def _heard(self, parts: Sequence[bytes]) -> Sequence[bytes]:
        self.cluster_history.record(*msgspec.json.decode(parts[0]))
        return ()

    def _sample_queue(self, queue_id: int, slot: int, seconds: float) -> None:
        replica, figures = self._node.view.replicas.get(queue_id), self.figures.get(queue_id)
        levels = replica and levels_of(replica)
        if replica is None:
            role = history.NO_REPLICA
            self._tracked.discard(queue_id)
        else:
            role = history.LEADERLESS if not levels else history.LEADER if figures else history.FOLLOWER
        changed = self.queue_traffic.read(queue_id, self.counts.get(queue_id, NO_TRAFFIC), seconds)
        if levels:
            changed |= self._read_levels(queue_id, levels, slot, seconds)
        else:
            self.queue_levels.rates.pop(queue_id, None)
        if changed or self.queue_histories.latest_role(queue_id) not in (None, role):
            rates = self.queue_traffic.rates.get(queue_id, NO_TRAFFIC)
            sample = _charted(slot, rates, self._led_levels.get(queue_id, NO_LEVELS))
            self.queue_histories.record(queue_id, [*sample, *(levels or NO_LEVELS)[1:], role])
        elif not (figures and figures.lags and any(map(self._node.view.reaches, figures.lags))):
            del self._active[queue_id]

    def _read_levels(self, queue_id: int, levels: Numbers, slot: int, seconds: float) -> bool:
        """What a replica finds when it starts or joins is not growth."""
        is_first = queue_id not in self._tracked and not self._began_empty(queue_id)
        self._tracked.add(queue_id)
        if is_first:
            self.queue_levels.begin(queue_id, levels)
            return any(levels)
        self.trends.record(queue_id, slot, (self.queue_levels.latest(queue_id) or NO_LEVELS)[1], levels[1])
        return self.queue_levels.read(queue_id, levels, seconds)

    def _began_empty(self, queue_id: int) -> bool:
        """Whether this process was there when the queue was made."""
        name, catalog = self._node.name, self._node.catalog
        queue, own = catalog.queues_by_id.get(queue_id), catalog.nodes.get(name)
        return bool(queue and own and queue.settings_version > own.boot and name in dict(queue.founders))

    def _forget_deleted_queues(self) -> None:
        queues = self._node.catalog.queues_by_id
        if self._unused_ids != (unused_ids := self._node.catalog.next_queue_id - len(queues)):
            self._unused_ids = unused_ids
            self.counts = {queue_id: counts for queue_id, counts in self.counts.items() if queue_id in queues}
            self.readers = {queue_id: count for queue_id, count in self.readers.items() if queue_id in queues}
            self.queue_traffic.keep_only(queues)
            self.queue_levels.keep_only(queues)
            self._tracked &= queues.keys()

    async def _sample_clients(self, seconds: float) -> None:
        present: set[Hashable] = set()
        async for some in slices(list(self._frontend.connections)):
            for connection in some:
                channels = connection.session.channels.values() if connection.session else ()
                present.update((connection, *channels))
                octets = connection.received_bytes, connection.socket.sent_bytes
                was_busy = connection in self.clients.rates
                if self.clients.read(connection, octets, seconds) or was_busy:
                    for channel in channels:
                        self.clients.read(channel, counts_of(channel.context.traffic), seconds)
        self.clients.keep_only(present)

    async def _sample_exchanges(self, seconds: float) -> None:
        flows, vhosts = self._node.counters.flows, self._node.catalog.vhosts
        async for some in slices(list(flows)):
            for key in some:
                vhost, exchange = key
                if vhost in vhosts and exchange in vhosts[vhost].router.exchanges:
                    self.exchanges.read(key, tuple(flows[key]), seconds)
                else:
                    del flows[key]
        self.exchanges.keep_only(flows)


def _charted(slot: int, rates: Numbers, levels: Numbers) -> history.Sample:
    return [slot, *(rates[place] for place in _CHARTED), *levels[1:]]
