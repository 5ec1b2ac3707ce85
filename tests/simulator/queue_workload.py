"""A queue with a random choice of features, and the queues that its dead letters go to.

Whatever the queue discards is dead-lettered, so every confirmed message must reach some consumer.
"""

import asyncio
from dataclasses import dataclass

from leveret.broker.catalog import changes
from leveret.broker.client.subscription import QueueSubscription
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import Properties, header_value
from leveret.broker.schema import queue_pb2 as pb
from tests.simulator.getting import get_message
from tests.simulator.loop import require
from tests.simulator.workload import VHOST, Workload

RETRY_MS = 200
MILLISECOND = 0.001


@dataclass(eq=False)
class Holding:
    """One delivery of a message to a consumer."""

    process: object
    subscription: QueueSubscription
    number: int
    was_first: bool  # It was not flagged as redelivered.
    settlement: int | None = None
    settled_at: float = 0


class QueueWorkload(Workload):
    only_features = ()

    def __init__(self, cluster, name):
        super().__init__(cluster, name)
        rng = self.rng
        kind = rng.choice(("quorum", "classic", None))
        self.is_fragile = kind == "classic"
        self.arguments = {"x-queue-type": kind} if kind else {}
        features = {
            "priorities": {"x-max-priority": 3},
            "queue ttl": {"x-message-ttl": rng.choice((0, 100, 700))},
            "message ttl": {},
            "length": {
                **rng.choice(({"x-max-length": rng.choice((0, 2, 6))}, {"x-max-length-bytes": 500})),
                "x-overflow": rng.choice(("drop-head", "reject-publish", "reject-publish-dlx")),
            },
            "rejects": {},
            "delivery limit": {"x-delivery-limit": rng.randrange(2)},
            "single active": {"x-single-active-consumer": True},
            "retry": {"x-delayed-retry-type": "all", "x-delayed-retry-min": RETRY_MS},
            "deduplication": {"x-message-deduplication": True, **rng.choice(({}, {"x-cache-ttl": 600_000}))},
            "delay": {},
        }
        choices = self.only_features or list(features)
        self.features = rng.sample(choices, min(len(choices), rng.choice((0, 1, 2, 4))))
        if "length" in self.features:  # A refusal would let a copy in later, or be answered to nobody.
            self.features = [feature for feature in self.features if feature not in ("deduplication", "delay")]
        for feature in self.features:
            self.arguments |= features[feature]
        self.deduplicates = "deduplication" in self.features
        self.may_refuse = self.arguments.get("x-overflow", "drop-head") != "drop-head"
        self.exchange = f"{name}-delays" if "delay" in self.features else ""
        discards = {"queue ttl", "message ttl", "length", "rejects", "delivery limit"} & set(self.features)
        self.chain = [name, *[f"{step}-{name}" for step in ("limbo", "dead")[rng.randrange(2) :] if discards]]
        self.consumed = list(dict.fromkeys((name, self.chain[-1])))
        # Competing consumers that give back unseen messages may fairly change the order that each of them sees.
        self.sole_consumer = rng.choice((None, rng.choice(list(cluster.machines))))
        self._holdings = {}  # By queue name and message, the latest last.
        self._active = None
        cluster.trace.message(f"{name}: {self.features} {self.arguments} through {self.chain}")

    async def declare(self, node):
        for name, onward in zip(self.chain, [*self.chain[1:], None], strict=True):
            arguments = self.arguments if name == self.name else {"x-message-ttl": 50} if onward else {}
            if onward:
                arguments = arguments | {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": onward}
            await self.declare_queue(node, name, arguments)
        if self.exchange:
            arguments = {"x-delayed-type": "direct"}
            await node.catalog_replica.change(
                changes.declare_exchange(VHOST, self.exchange, "x-delayed-message", arguments=arguments)
            )
            await node.catalog_replica.change(changes.bind(VHOST, self.exchange, self.name, self.name))

    def properties(self):
        properties, rng = Properties(delivery_mode=2), self.rng
        if "priorities" in self.features:
            properties.priority = rng.choice((None, 1, 2, 3))
        if "message ttl" in self.features:
            properties.expiration = rng.choice((None, "0", "60", "500"))
        if self.exchange:
            properties.headers = {"x-delay": rng.choice((1, 100, 900))}
        return properties

    def clients(self, process):
        yield self.publisher(process)
        for name in self.consumed:
            yield self._consumer(process, name)

    # Consuming

    async def _consumer(self, process, name):
        node, latest = process.node, {}
        while self.sole_consumer not in (None, process.name):
            await asyncio.sleep(0.5)
            if self.sole_consumer not in self.cluster.machines:
                self.sole_consumer = None
        while not self.is_over:
            await self.idle()
            queue = node.catalog.vhost(VHOST).queues[name]
            try:
                if "single active" not in self.features and not self.is_draining and self.rng.random() < 0.25:
                    await self._get(process, queue, latest)
                else:
                    await self._subscribe(process, queue, latest)
            except BrokerError as error:
                require(self._may_lose_consumers(name), "a consumer on a surviving node got an error", error)

    def _may_lose_consumers(self, name):
        return self.cluster.evicts_the_unreachable or (self.is_fragile and name == self.name)

    async def _get(self, process, queue, latest):
        if got := await get_message(process.node, queue):
            self.cluster.events["get"] += 1
            held = self._received(process, got[0], got[1], latest)
            await self.idle()
            self._settle(held, queue.name)

    async def _subscribe(self, process, queue, latest):
        rng, node, held = self.rng, process.node, []
        subscription = QueueSubscription(node.queue_clients.of(queue), next(node.consumer_ids), rng.choice((0, 1, 5)))
        await subscription.start()
        while not self.is_over and not subscription.loss and (self.is_draining or rng.random() < 0.93):
            await self.delivery_to(subscription, 0.2 if held else 0.6)
            while subscription.inbox and (self.is_draining or rng.random() < 0.9):
                held += self._received(process, subscription, subscription.take(rng.choice((1, 100))), latest)
            rng.shuffle(held)
            keep = 0 if self.is_draining else rng.randrange(3)
            self._settle(held[keep:], queue.name)
            del held[keep:]
            if not self.is_draining:
                await self._misbehave(subscription, held)
        self._settle(held, queue.name)
        subscription.cancel()
        if subscription.loss:
            self.cluster.events["consumer lost"] += 1
            raise subscription.loss

    async def _misbehave(self, subscription, held):
        choice = self.rng.random()
        if choice < 0.15:
            await self.idle()
        elif choice < 0.25:
            for _ in range(self.rng.randint(1, 2)):
                subscription.pause()
                await asyncio.sleep(self.rng.choice((0, 0.01, 0.1)))
                subscription.unpause()
                await asyncio.sleep(self.rng.choice((0, 0.01)))
        elif choice < 0.3 and subscription.is_live:
            while held:
                held.pop().settlement = pb.NACKED
            subscription.rewind()

    def _settle(self, holdings, name):
        choices = [pb.ACK]
        if not self.is_draining:
            choices += [pb.ACK, pb.ACK, pb.NACKED, pb.FAILED]
            choices += [pb.REJECT] * 2 * (name == self.name and "rejects" in self.features)
        for holding in holdings:
            holding.settlement, holding.settled_at = self.rng.choice(choices), self.cluster.clock.now
            holding.subscription.settle(holding.settlement, holding.number, holding.number)

    # Checking

    def _received(self, process, subscription, delivery, latest):
        name, holdings = subscription.queue_client.queue.name, []
        for place in range(delivery.count):
            _, properties, body = delivery.messages.message(place)
            message = self.recognise(body, name)
            earlier = self._holdings.setdefault((name, message), [])
            if earlier:
                self._check_repeat(name, message, delivery, earlier[-1])
            if name != self.name:
                self._check_death(process, message, properties)
            else:
                self._check_delivery(process, subscription, message, delivery, latest)
            message.seen_in.add(name)
            holdings.append(Holding(process, subscription, delivery.first + place, not delivery.acquired))
            earlier.append(holdings[-1])
        return holdings

    def _check_repeat(self, name, message, delivery, last):
        self.cluster.events["redelivery"] += 1
        # A second copy that a delayed exchange sent to an unreplicated queue may also die and go down the chain.
        is_resent = self.is_fragile and (self.exchange or (name == self.name and message.sends > 1))
        if not delivery.acquired:  # The first delivery may reach a node late, after the queue has given up on it.
            earlier = self._holdings[name, message]
            is_late = self._may_lose_consumers(name) and not any(each.was_first for each in earlier)
            require(is_late or is_resent, "a repeat was not flagged as redelivered", name, message)
        if self._is_serving(last.process) and not is_resent and not self._may_lose_consumers(name):
            require(last.settlement not in (None, pb.ACK, pb.REJECT), "a needless redelivery", name, message)
            if name == self.name and "retry" in self.features and self.cluster.clocks_are_right:
                waited = self.cluster.clock.now - last.settled_at + MILLISECOND
                require(waited >= RETRY_MS / 1000, "a retry came early", message)

    def _is_serving(self, process):
        """A node that is cut off at its removal runs on, though its consumers have rightly been cancelled."""
        directory = process.host.formation.directory_id
        return process.alive and all(
            directory not in each.node.catalog.removed_directories for each in self.cluster.processes
        )

    def _check_delivery(self, process, subscription, message, delivery, latest):
        require(message.refusals < message.sends, "a refused message was delivered", message)
        require(delivery.failed <= self.arguments.get("x-delivery-limit", 1000), "past the delivery limit", message)
        if self.exchange:
            self._check_age(message, message.properties.headers["x-delay"], "a delayed message came early")
        elif self.sole_consumer and not delivery.acquired:
            self.check_order(latest, message, message.properties.priority)
        if "single active" in self.features and not self._may_lose_consumers(self.name):
            other, active = self._active or (process, subscription)
            if self._is_serving(process):
                is_rival = active is not subscription and active.is_live and self._is_serving(other)
                require(not is_rival, "two consumers are active")
                self._active = process, subscription

    def _check_death(self, process, message, properties):
        reason = header_value(properties, "x-first-death-reason")
        deaths = [(death["queue"], death["count"]) for death in header_value(properties, "x-death")]
        require(deaths == [(name, 1) for name in self.chain[-2::-1]], "x-death is wrong", message, deaths)
        self.cluster.events[f"death: {reason}"] += 1
        self.cluster.happened("death", process.name)
        settlements = [holding.settlement for holding in self._holdings.get((self.name, message), ())]
        if reason == "expired":
            ttls = [self.arguments.get("x-message-ttl"), message.properties.expiration]
            self._check_age(message, min(int(ttl) for ttl in ttls if ttl is not None), "a message expired early")
        elif reason == "rejected":
            require(pb.REJECT in settlements, "nobody rejected it", message)
        elif reason == "delivery_limit":
            attempts = settlements.count(pb.FAILED) + settlements.count(pb.NACKED)
            require(attempts > self.arguments.get("x-delivery-limit", 20), "it had attempts left", message)
        else:
            require(reason == "maxlen" and "length" in self.features, "an unfounded death", message, reason)
            require(self.arguments["x-overflow"] != "reject-publish", "reject-publish dropped a message", message)

    def _check_age(self, message, least_ms, complaint):
        age = self.cluster.clock.now - message.sent_at + MILLISECOND
        require(age >= least_ms / 1000 or not self.cluster.clocks_are_right, complaint, message)

    def unfinished(self):
        if reason := super().unfinished():
            return reason
        delays = [queue.name for queue in self.cluster.catalog.queues_by_id.values() if queue.delays_for]
        for name in (*delays, *self.chain):
            machine = self.machine(name)
            if machine is None or {*machine.pinned()} - {*machine.pages.pinned()} or machine.waiting_count:
                return f"{name} has no leader" if machine is None else f"{name} still holds messages"
        return None

    def check(self):
        for message in self.messages.values():
            is_owed = message.confirmed or (message.refusals and self.arguments["x-overflow"] == "reject-publish-dlx")
            if is_owed and (message.confirmed or not self.is_fragile):
                holdings = [each for name in self.consumed for each in self._holdings.get((name, message), ())]
                acked = any(holding.settlement == pb.ACK for holding in holdings)
                require(acked, "a confirmed message was lost", message)
        last = self.chain[-1]
        arrived = sum(last in message.seen_in for message in self.messages.values())
        enqueued = self.machine(last).enqueued
        # An unreplicated queue may deliver a message that it then forgets, and is sent again what it may have.
        may_differ = self.is_fragile and (last == self.name or (self.exchange and enqueued > arrived))
        require(enqueued == arrived or may_differ, "not exactly once", last, enqueued)
