"""What all workloads share: publishers that keep a record of every message."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from leveret.broker.catalog import changes
from leveret.broker.client.queue_clients import publish
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import Properties, encode_properties, encode_route
from leveret.broker.message.traits import traits_of
from leveret.broker.session import operations
from leveret.broker.session.publishing import metadata_of
from tests.simulator.loop import require

VHOST = "/"


@dataclass(eq=False)
class Message:
    number: int
    publisher: object  # Messages of one publisher keep their order.
    properties: Properties
    body: bytes
    sent_at: float
    sends: int = 0
    confirmed: bool = False
    refusals: int = 0
    seen_in: set = field(default_factory=set)  # The names of queues.

    def __repr__(self):
        return f"message {self.body.rstrip(b'.').decode()}"


class Receipt:
    def __init__(self, workload, process, message):
        self._workload, self._process, self._message = workload, process, message
        workload.unanswered[self] = process

    def _close(self):
        require(self._workload.unanswered.pop(self, None), "a publish was answered twice", self._message)

    def answered(self, refused):
        self._close()
        if refused:
            require(self._workload.may_refuse, "a publish was refused for no reason", self._message)
            self._message.refusals += 1
            self._workload.cluster.happened("refusal", self._process.name)
        else:
            self._message.confirmed = True
            self._workload.cluster.happened("confirm", self._process.name)

    def failed(self, error):
        self._close()
        require(self._workload.may_nack(error), "a client on a surviving node got a nack", self._message, error)


class Workload:
    """Declares its queues, and then runs its clients on every node, anew after each restart."""

    may_refuse = False
    is_fragile = False  # Its queue is, or was, unreplicated: clients may see errors while its node is away.
    deduplicates = False
    exchange = ""

    def __init__(self, cluster, name):
        self.cluster = cluster
        self.rng = cluster.rng
        self.name = name
        self.messages = {}  # By body.
        self.unanswered = {}
        self.is_draining = False  # Publishers have stopped, and consumers ack all that they get.
        self.is_over = False
        self.busy = {}  # By client, the process of each that must finish before the run can.

    async def declare(self, node):
        raise NotImplementedError

    def clients(self, process):
        """The coroutines to run on a node that has begun to serve."""
        raise NotImplementedError

    def unfinished(self):
        """What the workload still waits for, or None."""
        if any(process.alive for process in self.unanswered.values()):
            return "a publish has no answer"
        return "a client is stuck" if any(process.alive for process in self.busy.values()) else None

    def check(self):
        """Runs when the cluster is at rest."""

    def may_nack(self, error):
        return self.is_fragile

    async def declare_queue(self, node, name, arguments, **flags):
        change = changes.declare_queue(VHOST, name, arguments=arguments, node=node.name, down=node.view.down, **flags)
        await operations.declare_queue(node, change)

    def machine(self, name):
        """The state of a queue at its leader, or None."""
        leader = self.cluster.leader(self.cluster.catalog.vhost(VHOST).queues[name].id)
        return leader.service.service.machine if leader and leader.is_authoritative else None

    async def idle(self, pace=1):
        most_seconds = 0.05 if self.is_draining else pace * self.rng.choice((0.002, 0.05, 0.6, 1.0))
        await asyncio.sleep(most_seconds * self.rng.random())

    # Publishing

    def properties(self):
        return Properties(delivery_mode=2)

    async def publisher(self, process):
        """Ends with a publish after the faults have stopped, which shows that every node makes progress."""
        identity, is_last = object(), self.is_over  # Its node may have begun to serve only after the last consumer.
        self.busy[identity] = process
        while not is_last:
            await self.idle(pace=1.5)
            is_last = self.is_draining
            if self.exchange:
                with suppress(BrokerError):
                    await process.node.catalog_replica.current()
            for _ in range(self.rng.choice((1, 1, 1, 5))):
                self._send(process, self._resend() or self._compose(identity))
        del self.busy[identity]

    def _resend(self):
        if not self.deduplicates or not self.messages or self.rng.random() < 0.6:
            return None
        unconfirmed = [message for message in self.messages.values() if not message.confirmed]
        self.cluster.events["resend"] += 1
        return self.rng.choice(unconfirmed or list(self.messages.values()))

    def _compose(self, publisher):
        number, properties = len(self.messages), self.properties()
        body = f"{self.name}/{number}".encode().ljust(self.rng.choice((0, 0, 40, 400)), b".")
        if self.deduplicates:
            properties.message_id = str(number)
        self.messages[body] = Message(number, publisher, properties, body, self.cluster.clock.now)
        return self.messages[body]

    def _send(self, process, message):
        node, properties = process.node, encode_properties(message.properties)
        parts = encode_route(self.exchange, self.name), properties, message.body
        targets = node.queue_clients.route(node.catalog.vhost(VHOST), self.exchange, [self.name], properties)
        require(len(targets) == 1, "a declared queue was not routed to", process.name, self.name)
        message.sends += 1
        metadata = metadata_of(traits_of(properties), False)
        publish(targets, MessageBatch(parts), metadata, Receipt(self, process, message))

    # Consuming

    def recognise(self, body, queue_name):
        message = self.messages.get(bytes(body))
        require(message, "a message was invented", queue_name, body)
        return message

    def check_order(self, latest, message, lane=None):
        """`latest` is one reader's memory. A message that was sent again may have arrived by either route."""
        if message.sends == 1:
            key = message.publisher, lane
            require(latest.get(key, -1) < message.number, "messages changed their order", message, latest.get(key))
            latest[key] = message.number

    @staticmethod
    async def delivery_to(subscription, seconds):
        """Waits until the inbox has something, the subscription is lost, or that time has passed."""
        if not subscription.inbox and not subscription.loss:
            woken = asyncio.Event()
            subscription.on_delivery = woken.set
            timer = asyncio.get_running_loop().call_later(seconds, woken.set)
            await woken.wait()
            timer.cancel()
