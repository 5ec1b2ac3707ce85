"""Backups of a queue and of the one that it dead-letters to, each restored into a third."""

import asyncio
from collections import Counter
from contextlib import closing, suppress
from io import BytesIO

from leveret.broker.backup.file_format import Kind, Position, read_frame
from leveret.broker.message.errors import BrokerError
from leveret.broker.queues.stored import parse_entry
from leveret.broker.schema.backup_pb2 import BackupStep
from leveret.broker.session import backups
from leveret.broker.session.restoring import Restorer
from leveret.raft.entry import COMMAND, Entry
from tests.simulator.loop import require
from tests.simulator.undo_workload import bodies_in
from tests.simulator.workload import VHOST, Workload


class BackupWorkload(Workload):
    """A message expires from the first queue into the second, so it is often on its way while a backup begins."""

    async def declare(self, node):
        self._names = self.name, f"{self.name}-end", f"{self.name}-copy"
        self._backups = []  # The ids, to be released in the end.
        self._copied = []  # The bodies of the restores that have finished.
        self._sent = []  # And of all that were begun.
        onward = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": self._names[1]}
        onward |= {"x-message-ttl": self.rng.choice((0, 5, 50)), "x-dead-letter-strategy": "at-least-once"}
        for name in reversed(self._names):
            await self.declare_queue(node, name, {"x-queue-type": "quorum"} | (onward if name == self.name else {}))

    def clients(self, process):
        self.busy[process] = process
        return self.publisher(process), self._keep_backing_up(process)

    async def _keep_backing_up(self, process):
        node = process.node
        while not self.is_draining:
            await self.idle()
            self._backups.append(backup := 1 + self.rng.getrandbits(48))  # A release reaches every queue.
            with suppress(BrokerError):
                await self._back_up(node, backup)
            self._step(backup, BackupStep.RELEASE)
        del self.busy[process]
        while not self.is_over:
            await asyncio.sleep(0.1)
            for backup in self._backups:
                self._step(backup, BackupStep.RELEASE, unless=self.busy)

    def _step(self, backup, kind, unless=None):
        if not (unless and any(process.alive for process in unless.values())):
            for process in self.cluster.serving:
                backups.step_led_queues(process.node, backup, kind)

    async def _back_up(self, node, backup):
        node.catalog_replica.require_level(2, "a backup")
        first, second, copy = (node.catalog.vhost(VHOST).queues[name] for name in self._names)
        owed = {message.body for message in self.messages.values() if message.confirmed}
        held, silent = await backups.hold_queues(node, backup, self.rng.sample([first, second], 2))
        self._step(backup, BackupStep.RENEW)
        sections = [data for queue in held for data in await self._read(node, backup, queue)]
        batches = [parse_entry(Entry(0, 0, COMMAND, data)) for data in sections]
        bodies = [batch.message(offset).body for batch in batches for offset in range(batch.count)]
        require(silent or owed <= set(bodies), "a backup lacks a confirmed message", owed - set(bodies))
        self.cluster.events["backup"] += bool(owed and not silent)
        self._sent += bodies
        for _ in range(2):  # The second time changes nothing.
            with closing(Restorer(node, copy, backup)) as restorer:
                for number, data in enumerate(sections):
                    await restorer.make_room(len(data))
                    restorer.send(number, data)
                await restorer.progress()
        self._copied += bodies

    async def _read(self, node, backup, queue):
        position, sections = Position(), []
        while not position.queue:
            frames, position = await node.backup_reader.page(backup, queue.id, position)
            file = BytesIO(data := b"".join(frames))
            while file.tell() < len(data):
                head, _, payload = read_frame(file.read, backup)
                sections += [payload] * (head.kind == Kind.SECTION)
        return sections

    def unfinished(self):
        machines = [self.machine(name) for name in self._names]
        is_still = all(each and not (each.backups.holds or each.outgoing.count) for each in machines)
        return super().unfinished() or (None if is_still and not machines[0].backlog.count else "a queue is not still")

    def check(self):
        arrived = bodies_in(self.machine(self._names[1]))
        require(len(set(arrived)) == len(arrived), "a dead letter arrived twice", self.name)
        for message in self.messages.values():
            require(message.body in arrived or not message.confirmed, "a confirmed message was lost", message)
        restored = Counter(bodies_in(self.machine(self._names[2])))
        require(Counter(self._copied) <= restored <= Counter(self._sent), "a restore lost or repeated a message")
