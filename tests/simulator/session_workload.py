"""Clients on the session layer: publishes with confirms, and workers that pass them on in transactions."""

import asyncio
from collections import deque
from functools import partial

from leveret.broker.message.batch import Burst
from leveret.broker.message.properties import encode_properties
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session.flow import Flow
from leveret.broker.session.session import Sessions
from tests.simulator.loop import require
from tests.simulator.workload import VHOST, Workload


class Client:
    """Stands where a protocol would, on one channel."""

    def __init__(self, session, number):
        self.channel = session.open_channel(number, self)
        self.inbox = deque()  # The tag and the body of each delivery, and whether it is a repeat.
        self.answers = {}  # By tag, whether a publish was confirmed.
        self.error = None
        self.is_cancelled = False

    async def do(self, step):
        """Says whether it succeeded."""
        self.channel.steps.submit(step)
        await self.channel.steps.idle()
        return self.error is None

    async def consume(self, queue_name, prefetch):
        async def step():
            consumers = self.channel.consumers
            consumers.set_prefetch(prefetch)
            consumers.start(await consumers.subscribe("tag", queue_name, {}, no_ack=False))

        return await self.do(step)

    def confirmed(self, publications, oldest_open_tag):
        for each in publications:
            for place in range(each.count):
                require(each.first_tag + place not in self.answers, "a publish was answered twice")
                self.answers[each.first_tag + place] = place not in (each.refusals or ())
        require(all(tag in self.answers for tag in range(1, oldest_open_tag)), "a confirm covers an open publish")

    def returned(self, burst, place, reason):
        require(False, "a declared queue was not routed to", burst.routing_key)

    def deliver(self, consumer, first_tag, messages, redelivered):
        self.inbox += [(first_tag + place, messages.body(place), redelivered) for place in range(messages.count)]

    def got(self, tag, message, redelivered, left):
        if message:
            self.deliver(None, tag, message, redelivered)

    def cancelled(self, consumer):
        self.is_cancelled = True

    def failed(self, error, cause):
        self.error = error
        self.channel.abort()

    def crashed(self):
        raise


async def open_session(process):
    process.sessions = getattr(process, "sessions", None) or Sessions(process.node, 1 << 20, None)
    await process.node.catalog_replica.current()
    return await process.sessions.open(
        process.node.catalog.users["guest"], VHOST, Flow(process.node.turn, process.node.messenger.budget)
    )


class SessionWorkload(Workload):
    def __init__(self, cluster, name):
        super().__init__(cluster, name)
        self._results = f"{name}-results"
        self._attempts = 0
        self._committed = {}  # By the message's body, that of the result.
        self._rolled_back = set()
        self._collected = set()
        self._finished = set()  # The bodies of the messages whose results were collected.

    async def declare(self, node):
        for name in self.name, self._results:
            await self.declare_queue(node, name, {"x-queue-type": "quorum", "x-delivery-limit": -1})

    def clients(self, process):
        self.busy[process] = process
        return [self._publish(process), self._run(process, self._work), self._run(process, self._collect)]

    def unfinished(self):
        if any(each.confirmed and each.body not in self._finished for each in self.messages.values()):
            return "a confirmed message was lost"
        if not self._collected.issuperset(self._committed.values()):
            return "a committed publish was lost"
        for name in self.name, self._results:  # A message that was delivered twice has a second result to come.
            if (machine := self.machine(name)) is None or list(machine.pinned()):
                return f"{name} still holds messages"
        return super().unfinished()

    def _burst(self, queue_name, body):
        return Burst.of_one("", queue_name, encode_properties(self.properties()), body, mandatory=True)

    async def _publish(self, process):
        session = await open_session(process)
        client, is_last = Client(session, 1), False
        client.channel.select_confirms()
        while not is_last:
            await self.idle(pace=1.5)
            is_last, first_tag = self.is_draining, len(client.answers) + 1
            messages = [self._compose(client) for _ in range(self.rng.choice((1, 1, 4)))]
            client.channel.publish([self._burst(self.name, message.body) for message in messages])
            await client.do(client.channel.publisher.confirms.idle)
            for tag, message in enumerate(messages, first_tag):
                require(client.answers.get(tag), "a client on a surviving node got a nack", message, client.error)
                message.confirmed = True
            self.cluster.happened("confirm", process.name)
        await session.finish()
        del self.busy[process]

    async def _run(self, process, serve):
        while not self.is_over:
            session = await open_session(process)
            client = Client(session, 1)
            await serve(client)
            is_excused = self.cluster.evicts_the_unreachable or not (client.error or client.is_cancelled)
            require(is_excused, "a consumer on a surviving node got an error", client.error)
            await session.finish()

    async def _next(self, client):
        """None when it is time to end the session."""
        while not (self.is_over or client.error or client.is_cancelled):
            if client.inbox:
                return client.inbox.popleft()
            await asyncio.sleep(0.05)
        return None

    async def _work(self, client):
        channel = client.channel
        channel.select_transactions()
        await client.consume(self.name, self.rng.choice((1, 5)))
        while delivery := await self._next(client):
            tag, body, _ = delivery
            self.recognise(body, self.name)
            is_excused = self.cluster.evicts_the_unreachable
            require(is_excused or body not in self._committed, "a committed ack did not hold", body)
            self._attempts += 1
            result = b"%d:%s" % (self._attempts, body)
            channel.publish([self._burst(self._results, result)])
            channel.steps.submit(partial(channel.consumers.settle, pb.ACK, tag, False))
            if not self.is_draining and self.rng.random() < 0.3:
                self._rolled_back.add(result)
                await client.do(channel.roll_back)
                client.inbox.append(delivery)
                await self.idle()
            elif await client.do(channel.commit):
                self._committed[body] = result
                self.cluster.happened("confirm", channel.context.session.node.name)
                self.cluster.events["commit"] += 1

    async def _collect(self, client):
        await client.consume(self._results, 0)
        while delivery := await self._next(client):
            tag, result, _ = delivery
            require(result not in self._rolled_back, "a publish that was rolled back was delivered", result)
            self._collected.add(result)
            self._finished.add(result.partition(b":")[2])
            await client.do(partial(client.channel.consumers.settle, pb.ACK, tag, False))
