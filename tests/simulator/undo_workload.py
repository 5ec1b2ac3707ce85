"""A queue that every node keeps deleting, undeleting, purging and unpurging, while all of them publish to it."""

from contextlib import suppress

from leveret.broker.catalog import changes
from leveret.broker.client.batch_builder import MessageMetadata
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.properties import encode_route
from leveret.broker.queues.walks import QueueWalk
from leveret.broker.schema.queue_pb2 import Command
from leveret.broker.session import operations
from tests.simulator.getting import get_message
from tests.simulator.loop import require
from tests.simulator.workload import VHOST, Receipt, Workload


def bodies_in(machine):
    walk, bodies = QueueWalk(machine, (0, 0)), []
    while not walk.is_over:
        bodies += [met.batch.message(met.offset).body for met in walk.step()]
    return bodies


class _Receipt(Receipt):
    """What is unanswered when its node hears of a delete is confirmed as unroutable."""

    def __init__(self, workload, process, message, queue_client):
        super().__init__(workload, process, message)
        self._queue_client = queue_client

    def answered(self, refused):
        super().answered(refused)
        self._message.confirmed &= self._queue_client in self._process.node.queue_clients.by_id.values()


class UndoWorkload(Workload):
    """Nothing is ever acked, so in the end the queue holds all that it confirmed."""

    async def declare(self, node):
        await self.declare_queue(node, self.name, {"x-queue-type": "quorum"})
        self._id = node.catalog.vhost(VHOST).queues[self.name].id

    def may_nack(self, error):
        return self.is_fragile or error.kind == ErrorKind.NOT_FOUND

    def clients(self, process):
        self.busy[process] = process
        return [self._operate(process)]

    async def _operate(self, process):
        node, publisher = process.node, object()
        while not self.is_over:
            await self.idle(pace=0.3)
            if self.is_draining:
                self.busy.pop(process, None)
            with suppress(BrokerError):
                if queue := node.catalog.deleted.get(self._id):
                    await self._undelete(node, queue)
                elif (queue := node.catalog.queues_by_id.get(self._id)) and self.is_draining:
                    await self._unpurge(node, queue)
                elif queue:
                    self._publish(process, queue, publisher)
                    await self._blunder(node, queue)

    def _publish(self, process, queue, publisher):
        message, queue_client = self._compose(publisher), process.node.queue_clients.of(queue)
        message.sends += 1
        messages = MessageBatch((encode_route("", queue.name), bytes(2), message.body))
        queue_client.publish(messages, MessageMetadata(True), _Receipt(self, process, message, queue_client))

    async def _blunder(self, node, queue):
        """Only once it is known to be kept: it has a message, and every replica will know its settings."""
        machine = self._machine()
        if machine and machine.settings.undo_ms and queue.settings.undo_ms and machine.enqueued:
            choice = self.rng.choice(
                (operations.delete_queue, operations.purge_queue, get_message, self._unpurge, None)
            )
            if choice:
                await choice(node, queue)

    async def _undelete(self, node, queue):
        name = self.rng.choice((self.name, f"{self.name}-renamed"))
        if await node.catalog_replica.change(changes.undelete_queue(self._id, name, True, node.name, ())):
            self.cluster.events["undelete"] += 1
            await operations.await_revival(node, queue)

    async def _unpurge(self, node, queue):
        if (machine := self._machine()) and machine.purges.kept:
            purge = self.rng.choice(machine.purges.kept).purge
            self.cluster.events["unpurge"] += bool(
                (await node.queue_clients.of(queue).ask(Command(unpurge=purge.id))).purges
            )

    def _machine(self):
        leader = self.cluster.leader(self._id)
        return leader.service.service.machine if leader and leader.is_authoritative else None

    @property
    def _was_short_of_disk(self):
        return bool(self.cluster.events["fill_disk"])

    def unfinished(self):
        machine, catalog = self._machine(), self.cluster.catalog
        if catalog.placed_queue(self._id) is None:
            require(self._was_short_of_disk, "a deleted queue was given up", self.name)
            return super().unfinished()
        is_whole = machine and not (machine.deleted or machine.purges.kept) and self._id in catalog.queues_by_id
        return super().unfinished() or (None if is_whole else f"{self.name} is still deleted or purged")

    def check(self):
        if machine := self._machine():
            bodies, latest = bodies_in(machine), {}
            require(len(set(bodies)) == len(bodies), "a message came back twice", self.name)
            for body in bodies:
                self.check_order(latest, self.recognise(body, self.name))
            lost = [each for each in self.messages.values() if each.confirmed and each.body not in bodies]
            require(not lost or self._was_short_of_disk, "a confirmed message was lost", lost)
