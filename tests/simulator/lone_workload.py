"""A queue with one replica, which is read only at the end: no confirmed message may be lost while a disk has it."""

import asyncio
from contextlib import suppress

from leveret.broker.message.errors import BrokerError
from leveret.broker.schema import queue_pb2 as pb
from tests.simulator.getting import get_message
from tests.simulator.loop import require
from tests.simulator.workload import VHOST, Workload


class LoneWorkload(Workload):
    is_fragile = True

    async def declare(self, node):
        kinds = {"x-queue-type": "classic"}, {"x-queue-type": "quorum", "x-quorum-initial-group-size": 1}
        await self.declare_queue(node, self.name, self.rng.choice(kinds))

    def clients(self, process):
        return self.publisher(process), self._reader(process)

    async def _reader(self, process):
        while not self.is_over:
            await asyncio.sleep(0.05)
            with suppress(BrokerError):
                while self.is_draining and await self._read_one(process.node):
                    pass

    async def _read_one(self, node):
        if got := await get_message(node, node.catalog.vhost(VHOST).queues[self.name]):
            subscription, delivery, _ = got
            self.recognise(delivery.messages.body(), self.name).seen_in.add(self.name)
            subscription.settle(pb.ACK, delivery.first, delivery.first)
        return bool(got)

    def unfinished(self):
        machine = self.machine(self.name)
        is_empty = machine and not list(machine.pinned())
        return super().unfinished() or (None if is_empty else f"{self.name} still holds messages")

    def check(self):
        for message in self.messages.values():
            require(message.seen_in or not message.confirmed, "a confirmed message was lost", message)
