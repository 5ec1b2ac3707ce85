"""A catalog with its log played by hand."""

from leveret.broker.catalog import changes
from leveret.broker.catalog.catalog import Catalog
from leveret.broker.message.errors import BrokerError
from leveret.broker.protocols.amqp091.codec.errors import AmqpError
from leveret.raft.entry import COMMAND, Entry


class Recorder:
    def __init__(self):
        self.events = []
        self.outcomes = []

    def nodes_changed(self):
        self.events.append("nodes")

    def access_changed(self):
        self.events.append("access")

    def queue_created(self, queue):
        self.events.append(f"created {queue.name}")

    def queue_deleted(self, queue):
        self.events.append(f"deleted {queue.name}")

    def queue_discarded(self, queue):
        self.events.append(f"discarded {queue.name}")

    def queue_changed(self, queue):
        self.events.append(f"changed {queue.name}")

    def answered(self, index, node, token, sequence, outcome):
        self.outcomes.append(outcome)

    def take(self):
        events, self.events = self.events, []
        return events


class Driver:
    """Starts with registered nodes n0, n1, ..., the vhost `/` and the user `admin`."""

    def __init__(self, nodes=3):
        self.heard = Recorder()
        self.catalog = Catalog(self.heard)
        self.index = 0
        for number in range(nodes):
            self.register(f"n{number}", token=1, directory_id=100 + number)
        self.do(changes.seed("admin", ""))
        self.vhost = self.catalog.vhosts["/"]
        self.heard.take()

    def append(self, data):
        """The outcome, or None if the entry was ignored."""
        self.index += 1
        self.catalog.apply(self.index, Entry(1, 0, COMMAND, data))
        return self.heard.outcomes.pop() if self.heard.outcomes else None

    def register(self, node, token, directory_id):
        return self.append(changes.proposal(node, token, 0, changes.register(f"{node}:1", directory_id)))

    def propose(self, change):
        node = next(iter(self.catalog.nodes.values()))
        return self.append(changes.proposal(node.name, node.token, node.sequence + 1, change))

    def do(self, change):
        expected = self.catalog.check(change)
        assert self.propose(change) is expected
        return expected

    def contents(self):
        """The snapshot, apart from the sequence numbers, which even a refused proposal advances."""
        sequences = {node.name: node.sequence for node in self.catalog.nodes.values()}
        for node in self.catalog.nodes.values():
            node.sequence = 0
        snapshot = self.catalog.snapshot()
        for node in self.catalog.nodes.values():
            node.sequence = sequences[node.name]
        return snapshot

    def refusal(self, change):
        """The code and the text of a refusal, which must leave no trace."""
        before = self.contents()
        self.heard.take()
        outcome = self.propose(change)
        assert isinstance(outcome, BrokerError)
        assert self.contents() == before
        assert not self.heard.events
        return f"{AmqpError.of(outcome).code.value} {outcome.detail}"

    def queue(self, name="q", arguments=None, vhost="/", **options):
        self.do(changes.declare_queue(vhost, name, arguments=arguments, **options))
        return self.catalog.vhosts[vhost].queues[name]

    def policy(self, definition, name="p", pattern="", **options):
        return self.do(changes.put_policy("/", name, pattern, definition, **options))
