"""A simulated cluster that a test drives step by step."""

from leveret.broker.catalog import changes
from leveret.broker.client.batch_builder import MessageMetadata
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.properties import encode_route
from leveret.broker.session import operations
from tests.simulator import health
from tests.simulator.getting import get_message
from tests.simulator.world import Cluster

CLASSIC = {"x-queue-type": "classic"}


class Script(Cluster):
    def node(self, name):
        return self.machines[name].process.node

    def call(self, name, work, seconds=10):
        task = self.node(name).loop.create_task(work)
        self.run_until(task.done, seconds)
        return task.result()

    def await_whole(self):
        self.run_until(lambda: not health.ailment(self))

    def declare(self, name, arguments=None, **flags):
        """Its leader is n0."""
        change = changes.declare_queue("/", name, arguments=arguments, node="n0", **flags)
        self.call("n0", operations.declare_queue(self.node("n0"), change))
        self.await_whole()

    def queue(self, node, name):
        return self.node(node).catalog.vhost("/").queues[name]

    def queue_client(self, node, name):
        return self.node(node).queue_clients.of(self.queue(node, name))

    def state(self, name):
        return self.leader(self.queue("n0", name).id).service.service.machine

    def publish(self, node, name, body, seconds=10):
        """Returns None once it is confirmed, or else the error."""
        outcomes = []

        class Receipt:
            failed = outcomes.append

            def answered(self, refused):
                outcomes.append(refused or None)

        self.queue_client(node, name).publish(
            MessageBatch((encode_route("", name), b"\0\0", body)), MessageMetadata(True), Receipt()
        )
        self.run_until(lambda: outcomes, seconds)
        return outcomes[0]

    def get(self, node, name):
        subscription, delivery, _ = self.call(node, get_message(self.node(node), self.queue(node, name)))
        return subscription, delivery

    def restart(self, name, cleanly=False):
        self.machines[name].stop(cleanly=cleanly)
        self.machines[name].stalled_until = 0
        self.machines[name].start()

    def stall_disk(self, name, seconds=100):
        """Leaves a write under way, so that a crash loses all later ones."""
        self.clock.run_for(1)
        self.machines[name].stalled_until = self.clock.now + seconds
        store = self.machines[name].process.store
        store.put("stalled", b"")
        store.flush()
        store.checkpoint()

    def cut_off(self, name):
        routes = [(name, other) for other in self.machines if other != name]
        self.network.block(routes)
        for route in routes:
            self.network.sever(*route, notice_seconds=0)
        return lambda: self.network.unblock(routes)
