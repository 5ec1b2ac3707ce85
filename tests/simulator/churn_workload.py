"""Queues that are declared, used and deleted under one name, from all nodes at once."""

import asyncio
from contextlib import suppress

from leveret.broker.client.batch_builder import MessageMetadata
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.message.properties import encode_route
from leveret.broker.schema import queue_pb2 as pb
from leveret.broker.session import operations
from leveret.raft.names import is_first_worker
from tests.simulator.getting import get_message
from tests.simulator.loop import require
from tests.simulator.workload import VHOST, Message, Receipt, Workload


class ChurnWorkload(Workload):
    def __init__(self, cluster, name):
        super().__init__(cluster, name)
        self._durable = self.rng.random() < 0.7
        self.is_fragile = not self._durable

    async def declare(self, node):
        pass

    def may_nack(self, error):
        """A node that hears of a delete late cannot tell whether the publish was meant for a later queue."""
        return self.is_fragile or error.detail.startswith(f"no queue '{self.name}'")

    def clients(self, process):
        self.busy[process] = process
        return [self._churn(process)]

    async def _churn(self, process):
        while not self.is_draining:
            await self.idle()
            try:
                await self._use(process)
                if self.rng.random() < 0.5:
                    await self._delete(process.node)
            except BrokerError as error:
                require(error.kind == ErrorKind.NOT_FOUND, "an error other than a deleted queue's", error)
        with suppress(BrokerError):
            await self._delete(process.node)
        del self.busy[process]

    async def _use(self, process):
        node = process.node
        await self.declare_queue(node, self.name, {}, durable=self._durable)
        queue = await operations.find_queue(node, VHOST, self.name, None)
        body = b"%d/%d" % (queue.id, len(self.messages))
        message = self.messages[body] = Message(len(self.messages), None, None, body, self.cluster.clock.now)
        parts = encode_route("", self.name), b"\0\0", body
        node.queue_clients.of(queue).publish(
            MessageBatch(parts), MessageMetadata(True), Receipt(self, process, message)
        )
        if got := await get_message(node, queue):
            subscription, delivery, _ = got
            found = self.recognise(delivery.messages.body(), self.name)
            require(found.body.startswith(b"%d/" % queue.id), "a message reached a later queue of the name", found)
            subscription.settle(pb.ACK, delivery.first, delivery.first)
        await asyncio.sleep(0.05)

    async def _delete(self, node):
        queue = await operations.find_queue(node, VHOST, self.name, None)
        await operations.delete_queue(node, queue)
        self.cluster.events["delete"] += 1
        for process in self.cluster.serving:
            if node.host.levels.in_force < 2:
                continue  # At that level, a node that is cut off from this one alone is not waited for.
            if not is_first_worker(process.name) and process.name not in node.catalog.nodes:
                continue  # Nor is a worker that has retired, which takes no clients.
            is_stale = process.node.catalog_replica.is_current and queue.id in process.node.catalog.queues_by_id
            require(not is_stale, "a node trusts a catalog that lacks an answered change", process.name)
