"""A stream, with readers that start anywhere and one that is known by name."""

from leveret.broker.client.subscription import StreamSubscription
from leveret.broker.message.properties import header_value
from leveret.broker.schema import queue_pb2 as pb
from tests.simulator.loop import require
from tests.simulator.workload import VHOST, Workload


class StreamWorkload(Workload):
    def __init__(self, cluster, name):
        super().__init__(cluster, name)
        self.deduplicates = self.rng.random() < 0.3
        self.retention = self.rng.choice(({}, {}, {"x-max-length-bytes": 600}, {"x-max-age": "1s"}))
        self._by_offset = {}
        self._offsets = {}  # By message.
        self._acked_by_name = set()
        self._readers = {}  # Those that are reading now, and their processes.
        self._id = None
        cluster.trace.message(f"{name}: a stream with {self.retention}")

    async def declare(self, node):
        deduplication = {"x-message-deduplication": True} if self.deduplicates else {}
        await self.declare_queue(node, self.name, {"x-queue-type": "stream"} | self.retention | deduplication)
        self._id = node.catalog.vhost(VHOST).queues[self.name].id

    def clients(self, process):
        return self.publisher(process), self._reader(process)

    async def _reader(self, process):
        node, rng = process.node, self.rng
        while not self.is_over:
            await self.idle()
            is_last = self.is_draining
            starts = {"first": True}, {"last": True}, {}, {"offset": rng.randrange(30)}, {"first": True, "name": b"a"}
            seek = pb.Seek(first=True) if is_last else pb.Seek(**rng.choice(starts))
            queue = node.catalog.vhost(VHOST).queues[self.name]
            reader = StreamSubscription(node.queue_clients.of(queue), next(node.consumer_ids), (), False)
            await reader.start(seek)
            if seek.name:
                self.cluster.events["named reader"] += 1
                skipped = set(range(reader.position)) - self._acked_by_name
                require(self._is_trimmed(max(skipped, default=-1)), "a named reader skipped what it had not acked")
            if is_last:
                require(self._is_trimmed(reader.position - 1), "the first message is missing", reader.position)
                self._readers[reader] = process
            while not self.is_over and (is_last or (not self.is_draining and rng.random() < 0.93)):
                await self.delivery_to(reader, 0.6)
                require(reader.loss is None, "a reader on a surviving node got an error", reader.loss)
                while reader.inbox:
                    self._read(reader, bool(seek.name))
                if not self.is_draining and rng.random() < 0.2:
                    await self.idle()
            reader.cancel()

    def _is_trimmed(self, offset):
        return offset < 0 or (bool(self.retention) and offset < self.cluster.invariants.groups[self._id].first_offset)

    def _read(self, reader, is_named):
        expected, delivery = reader.position, reader.take(self.rng.choice((1, 100)))
        self.cluster.events["stream delivery"] += 1
        require(delivery.first >= expected, "a reader went back", expected, delivery.first)
        if delivery.first > expected:
            require(self._is_trimmed(delivery.first - 1), "a reader skipped", expected, delivery.first)
            self.cluster.events["overtaken reader"] += 1
        for place in range(delivery.count):
            offset, (_, properties, body) = delivery.first + place, delivery.messages.message(place)
            message = self.recognise(body, self.name)
            require(header_value(properties, "x-stream-offset") == offset, "x-stream-offset is wrong", offset)
            require(self._by_offset.setdefault(offset, message) is message, "an offset names two messages", offset)
            require(self._offsets.setdefault(message, offset) == offset, "a message has two offsets", message)
            if self.rng.random() < 0.9:
                reader.settle(pb.ACK, offset, offset)
                if is_named:
                    self._acked_by_name.add(offset)

    def unfinished(self):
        machine = self.machine(self.name)
        if machine is None:
            return f"{self.name} has no leader"
        if "x-max-age" in self.retention and machine.size:
            return "an idle stream keeps what is too old"
        reading = {process for process in self._readers.values() if process.alive}
        if reading != set(self.cluster.processes):
            return "a node has no reader"
        for reader, process in self._readers.items():
            if process.alive and max(reader.position, machine.first_offset) < machine.next_offset:
                return f"the reader on {process.name} is stuck at {reader.position}"
        return super().unfinished()

    def check(self):
        machine, latest = self.machine(self.name), {}
        for _, message in sorted(self._by_offset.items()):
            self.check_order(latest, message)
        unread = [message for message in self.messages.values() if message.confirmed and message not in self._offsets]
        trimmed_unread = set(range(machine.first_offset)) - self._by_offset.keys()
        require(len(unread) <= len(trimmed_unread), "a confirmed message was lost", unread)
        require(machine.next_offset <= len(self.messages), "the stream holds more than was published")
        if "x-max-length-bytes" in self.retention:
            kept = sum(len(self._by_offset[offset].body) for offset in range(machine.first_offset, machine.next_offset))
            require(kept <= 600 + 12 * 400, "a stream keeps more than its limit and a batch", kept)
