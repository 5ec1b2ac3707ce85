"""Operators redrive, move and remove dead letters while more arrive. Each must end up in exactly one place."""

from collections import Counter
from contextlib import suppress

from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import Properties
from leveret.broker.queues.walks import QueueWalk
from leveret.broker.schema.browsing_pb2 import Browse
from leveret.broker.schema.queue_pb2 import Command, Move, Reply, Selection
from leveret.raft.entry import DamageError
from tests.simulator.loop import require
from tests.simulator.workload import VHOST, Workload


class MoveWorkload(Workload):
    """Messages are published straight to the source, as dead letters of one of two targets or of no queue."""

    def __init__(self, cluster, name):
        super().__init__(cluster, name)
        self.targets = [f"{name}-a", f"{name}-b"]
        self._removed, self._maybe_removed = set(), set()

    async def declare(self, node):
        kinds = [{"x-queue-type": self.rng.choice(("quorum", "quorum", "classic"))} for _ in range(3)]
        self.is_fragile = kinds[0]["x-queue-type"] == "classic"
        overflows = ("reject-publish", "drop-head") if node.catalog.level >= 2 else ("reject-publish",)
        kinds[2] |= {"x-max-length": self.rng.randrange(8), "x-overflow": self.rng.choice(overflows)}
        self.cluster.trace.message(f"{self.name}: moves among {kinds}")
        for name, arguments in zip((self.name, *self.targets), kinds, strict=True):
            await self.declare_queue(node, name, arguments)

    def properties(self):
        death = {"queue": self.rng.choice((*self.targets, self.targets[0], "gone"))}
        return Properties(delivery_mode=2, priority=self.rng.choice((None, None, 1)), headers={"x-death": [death]})

    def clients(self, process):
        return self.publisher(process), self._operator(process)

    async def _operator(self, process):
        node, rng, identity = process.node, self.rng, object()
        self.busy[identity] = process
        while not self.is_draining:
            await self.idle()
            queues = node.catalog.vhost(VHOST).queues
            queue_client, choice = node.queue_clients.of(queues[self.name]), rng.random()
            with suppress(BrokerError):
                if choice < 0.2:
                    await self._remove_one(node, queue_client)
                elif choice < 0.25:
                    await queue_client.ask(Command(cancel_move=True))
                else:
                    selection = Selection(contains=rng.choice((b"", b"", b"/1", b"...")))
                    target = queues[rng.choice(self.targets)].id if choice < 0.5 else 0
                    move = Move(target=target, user="guest", selection=selection, limit=rng.choice((0, 0, 2)))
                    await queue_client.ask(Command(begin_move=move))
        del self.busy[identity]

    async def _remove_one(self, node, queue_client):
        page, messages = await node.browser.page(queue_client, Browse(count=5, body_bytes=1000))
        if page.messages:
            place = self.rng.randrange(len(page.messages))
            message = self.recognise(messages.body(place), self.name)
            self._maybe_removed.add(message)
            if (await queue_client.ask(Command(remove=page.messages[place].place))).refusal == Reply.NONE:
                self.cluster.events["removal"] += 1
                self._removed.add(message)

    def unfinished(self):
        if not all(map(self.machine, (self.name, *self.targets))):
            return "a queue has no leader"
        if reason := super().unfinished():
            return reason
        if self.machine(self.name).is_sending:
            return "a move has not ended"
        return None if all(map(self._is_readable, (self.name, *self.targets))) else "a replica is being repaired"

    def _is_readable(self, name):
        """Nobody consumes these queues, so damage first shows here. It is reported as any reader would."""
        try:
            self._held(name)
        except DamageError as damage:
            leader = self.cluster.leader(self.cluster.catalog.vhost(VHOST).queues[name].id)
            self.cluster.machines[leader.leader].process.host.repair(leader.id, damage)
            return False
        return True

    def _held(self, name):
        machine, held = self.machine(name), []
        walk = QueueWalk(machine, (0, 0))
        while not walk.is_over:
            held += (self.recognise(met.batch.message(met.offset).body, name) for met in walk.step())
        require(len(held) == machine.backlog.count, "a queue miscounts its messages", name)
        return held

    def check(self):
        places = Counter(self._held(self.name))
        for name in self.targets:
            moved = self._held(name)
            self.cluster.events["move"] += len(moved)
            places.update(moved)
        for message in self.messages.values():
            require(places[message] <= 1, "a move duplicated a message", message)
            if message.confirmed and message not in self._maybe_removed:
                require(places[message], "a move lost a message", message)
            if message in self._removed and not self.is_fragile:
                require(not places[message], "a removed message came back", message)
