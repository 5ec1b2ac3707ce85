"""Writes into a change which workers are to found the queue that it creates, so that applying decides nothing."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from leveret.broker.catalog import topology
from leveret.broker.catalog.keys import CLASSIC
from leveret.broker.catalog.model import Queue, VHost
from leveret.broker.catalog.placement import Placement, pick
from leveret.broker.catalog.settings import policies_for, resolve
from leveret.broker.catalog.state import State
from leveret.broker.catalog.undo import redraft
from leveret.broker.message.errors import BrokerError
from leveret.broker.routing.exchange import DELAYED
from leveret.broker.schema import catalog_pb2 as pb
from leveret.raft.names import node_of


class Founding:
    """Counts its choices until they are in the catalog, or a burst of declarations would all go to one place."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._pending = Placement()

    def decide(self, change: pb.Change) -> list[list[str]]:
        """Returns its choices, for `release`."""
        if self._state.level < 2 or len(self._state.nodes) < 2:
            return []
        if change.set_replica.present:
            self._choose_worker(change.set_replica)
        choices = []
        for step in change.import_all.changes or (change,):
            with suppress(BrokerError):  # Applying refuses it.
                if founders := self._founders_for(step, change.down):
                    step.founders[:] = founders
                    self._pending.count_assigned(founders, +1)
                    choices.append(founders)
        return choices

    def release(self, choices: list[list[str]]) -> None:
        for founders in choices:
            self._pending.count_assigned(founders, -1)

    def _choose_worker(self, request: pb.SetReplica) -> None:
        """An operator names a node. Queues are dealt in turn, as thousands may be grown at once."""
        nodes = self._state.nodes
        if workers := [name for name in self._state.workers_of(request.node) if not nodes[name].draining]:
            request.node = workers[request.id % len(workers)]

    def _founders_for(self, change: pb.Change, down: Sequence[str]) -> list[str]:
        state = self._state
        match change.WhichOneof("kind"):
            case "declare_queue" if not change.declare_queue.exclusive:
                request = change.declare_queue
                vhost = state.vhosts.get(request.vhost) or VHost(request.vhost, 0)  # An import may yet make it.
                if request.name not in vhost.queues:
                    queue = topology.draft_queue(state, change, vhost)
                    resolve(queue, *policies_for(queue, vhost))
                    return self._choose(queue, change.node, down)
            case "undelete_queue" if record := state.deleted_empty.get(change.undelete_queue.id):
                return self._choose(redraft(state, record, change.undelete_queue.name), change.node, down)
            case "open_topic_log":
                return self._choose(_hidden_queue(), "", down)
            case "declare_exchange" if change.declare_exchange.type == DELAYED:
                return self._choose(_hidden_queue(), "", down)
            case "renew_queue" if lost := state.queues_by_id.get(change.renew_queue):
                return self._choose(lost, lost.founders[0].node, down)
            case "give_up_queue" if lost := state.queues_by_id.get(change.give_up_queue):
                suspects = [name for node in lost.layout.involved for name in state.workers_of(node_of(node))]
                return self._choose(lost, "", [*down, *suspects])
        return []

    def _choose(self, queue: Queue, origin: str, down: Collection[str]) -> list[str]:
        """The first is to lead. `origin` is the declaring client's worker, if there is one.

        Unless a locator says otherwise, its node leads, but takes no more than its share of replicated queues.
        """
        nodes, counted = self._state.nodes, (self._state.placement, self._pending)
        count = min(queue.settings.replicas, len(self._state.node_names))
        locator = queue.values.get("queue-leader-locator") or queue.values.get("queue-master-locator")
        local = origin if locator in (None, "client-local") else ""
        candidates = [name for name, node in nodes.items() if not node.leaving] or list(nodes)
        replicas = {name: _sum(*(each.replicas[count > 1].of(name) for each in counted)) for name in candidates}
        leaders = {name: _sum(*(each.leaders.of(name) for each in counted)) for name in candidates}

        def unfitness(name: str) -> tuple[bool, bool]:
            return name in down, nodes[name].draining

        def as_follower(name: str) -> tuple[object, ...]:
            node = node_of(name)
            return replicas[name][0], node != node_of(local), leaders[name][0], node, replicas[name], -leaders[name][1]

        def as_leader(name: str) -> tuple[object, ...]:
            node, comes_and_goes = node_of(name), not queue.durable or queue.auto_delete
            of_node = node != node_of(local), leaders[name][0], replicas[name][0], node
            of_worker = comes_and_goes and name != local, replicas[name], leaders[name], name != local
            return unfitness(name), of_node, of_worker

        if local and not locator and count > 1:
            sharing = set(map(node_of, pick(nodes, (), candidates, count, unfitness, as_follower)))
            candidates = [name for name in candidates if node_of(name) in sharing]
        return pick(nodes, [min(candidates, key=as_leader)], candidates, count, unfitness, as_follower)


def _sum(one: tuple[int, int], other: tuple[int, int]) -> tuple[int, int]:
    return one[0] + other[0], one[1] + other[1]


def _hidden_queue() -> Queue:
    """No argument or policy has a say in one."""
    queue = Queue(0, "", "", CLASSIC, True, replicated=True)
    resolve(queue, None, None)
    return queue
