"""Dead letters or due messages fan out to a roomy queue and a tight one. Each must reach both, once."""

from contextlib import suppress

from leveret.broker.catalog import changes
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import Properties
from leveret.broker.schema.queue_pb2 import ACK
from tests.simulator.getting import get_message
from tests.simulator.loop import require
from tests.simulator.workload import VHOST, Workload

MESSAGES_MAX = 24  # The tight queue may take only a few a second.


class ForwardingWorkload(Workload):
    def __init__(self, cluster, name):
        super().__init__(cluster, name)
        self.targets = [f"{name}-roomy", f"{name}-tight"]
        self.is_level_1 = cluster.catalog.level < 2  # Which drops refused due messages, and may repeat dead letters.
        self.way = "death" if self.is_level_1 else self.rng.choice(("delay", "death", "death, bound late"))
        self.exchange = f"{name}-entrance" if self.way == "delay" else ""
        self.is_bound = False
        cluster.trace.message(f"{name}: forwarding by {self.way}")

    async def declare(self, node):
        rng, entrance, fanout = self.rng, f"{self.name}-entrance", f"{self.name}-fanout"
        tight = {"x-max-length": rng.choice((1, 4)), "x-overflow": "reject-publish"}
        await node.catalog_replica.change(changes.declare_exchange(VHOST, fanout, "fanout"))
        for name, arguments in zip(self.targets, ({}, tight), strict=True):
            await self.declare_queue(node, name, arguments)
            await node.catalog_replica.change(changes.bind(VHOST, fanout, name, ""))
        if self.exchange:
            arguments = {"x-delayed-type": "fanout"}
            change = changes.declare_exchange(VHOST, entrance, "x-delayed-message", arguments=arguments)
        else:
            change = changes.declare_exchange(VHOST, entrance, "fanout")
            dying = {"x-message-ttl": rng.choice((0, 300)), "x-dead-letter-exchange": entrance}
            dying |= {"x-overflow": "reject-publish"} if self.is_level_1 else {}
            kind = {"x-queue-type": rng.choice(("quorum", "quorum", "classic"))}
            self.is_fragile = kind["x-queue-type"] == "classic"
            await self.declare_queue(node, self.name, kind | dying | {"x-dead-letter-strategy": "at-least-once"})
        await node.catalog_replica.change(change)
        if self.way != "death, bound late":
            await self._bind(node)

    async def _bind(self, node):
        binding = changes.bind(VHOST, f"{self.name}-entrance", f"{self.name}-fanout", "", to_exchange=True)
        await node.catalog_replica.change(binding)
        self.is_bound = True

    def properties(self):
        return Properties(delivery_mode=2, headers={"x-delay": self.rng.choice((1, 400))} if self.exchange else None)

    def _send(self, process, message):
        if message.number < MESSAGES_MAX:
            super()._send(process, message)

    def clients(self, process):
        return self.publisher(process), self._binder(process), *(self._getter(process, name) for name in self.targets)

    async def _binder(self, process):
        while not self.is_bound:
            await self.idle(pace=4)
            with suppress(BrokerError):
                await self._bind(process.node)

    async def _getter(self, process, name):
        while not self.is_over:
            await self.idle()
            with suppress(BrokerError):
                if got := await get_message(process.node, process.node.catalog.vhost(VHOST).queues[name]):
                    subscription, delivery, _ = got
                    self.recognise(delivery.messages.body(), name).seen_in.add(name)
                    subscription.settle(ACK, delivery.first, delivery.first)
                    self.cluster.happened("death", process.name)
            if (source := self.machine(self._source)) and source.outgoing.deferred:
                self.cluster.events["deferral"] += 1

    @property
    def _source(self):
        exchange = self.cluster.catalog.vhost(VHOST).router.exchanges.get(self.exchange)
        return exchange.holding_queue if self.exchange else self.name

    def unfinished(self):
        for name in (self._source, *self.targets):
            machine = self.machine(name)
            if machine is None or list(machine.pinned()):
                return f"{name} has no leader" if machine is None else f"{name} still holds messages"
        return super().unfinished()

    def check(self):
        for message in self.messages.values():
            require(not message.confirmed or message.seen_in == {*self.targets}, "a target missed a message", message)
        source = self.machine(self._source)
        for name in self.targets:
            extra = self.machine(name).enqueued - source.enqueued
            may_repeat = (
                self.is_level_1 or self.way == "death, bound late"
            )  # Two leaders may see a binding differently.
            require(extra == 0 or (extra > 0 and may_repeat), "not exactly once", name, extra)
