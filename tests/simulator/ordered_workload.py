"""A queue that is ordered by key, from the start or from some moment on, with consumers that reject and retry."""

import asyncio
from contextlib import suppress

from leveret.broker.catalog import changes
from leveret.broker.message.errors import BrokerError
from leveret.broker.schema import queue_pb2 as pb
from tests.simulator.loop import require
from tests.simulator.queue_workload import QueueWorkload
from tests.simulator.workload import VHOST

ORDERED = {"x-order-key": "customer"}


class OrderedWorkload(QueueWorkload):
    only_features = ("rejects", "retry", "single active")

    def __init__(self, cluster, name):
        super().__init__(cluster, name)
        is_late = cluster.catalog.level < 2 or self.rng.random() < 0.3
        self.arguments |= {} if is_late else ORDERED
        self._ordered_from = None if is_late else 0  # The number of the first message that is sure to be.
        self._seen = {}  # By key, in the order of their first deliveries.
        self._newest = {}

    def properties(self):
        properties = super().properties()
        properties.headers = {"customer": self.rng.choice((None, *range(8)))}
        return properties

    def clients(self, process):
        return *super().clients(process), self._turn_on(process.node)

    async def _turn_on(self, node):
        while self._ordered_from is None:
            await asyncio.sleep(self.rng.random())
            machine, queue = self.machine(self.name), node.catalog.vhost(VHOST).queues[self.name]
            if machine and machine.keyed and not self.is_fragile:  # Or a crash might take it back.
                self._ordered_from = len(self.messages)
            elif "x-order-key" in queue.arguments and self.is_fragile:
                return
            with suppress(BrokerError):
                await node.catalog_replica.change(changes.amend_queue(queue.id, arguments=queue.arguments | ORDERED))

    def check_order(self, latest, message, lane=None):
        """Only within a key."""

    def _check_delivery(self, process, subscription, message, delivery, latest):
        super()._check_delivery(process, subscription, message, delivery, latest)
        key = message.properties.headers["customer"]
        if key is None or self._ordered_from is None or message.number < self._ordered_from:
            return
        self.cluster.events["keyed delivery"] += 1
        seen = self._seen.setdefault(key, [])
        if message in seen:
            is_sure = not self._may_lose_consumers(self.name)  # Or this may be an old delivery, arriving late.
            require(message is seen[-1] or not is_sure, "a message came again after the next of its key", message)
            return
        for earlier in seen:
            has_left = any(each.settlement in (pb.ACK, pb.REJECT) for each in self._holdings[self.name, earlier])
            may_be_forgotten = self.is_fragile and not earlier.confirmed
            require(has_left or may_be_forgotten, "two messages of a key were out", earlier, message)
        seen.append(message)
        if message.confirmed or not self.is_fragile:
            super().check_order(self._newest, message, key)
