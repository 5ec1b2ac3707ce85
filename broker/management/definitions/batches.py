"""Tries an import on a copy of the catalog, and cuts it into changes that each hold up a node only briefly."""

from collections import Counter
from typing import Final

from leveret.broker.catalog import changes
from leveret.broker.catalog.admission import objections, too_many_queues
from leveret.broker.catalog.planning import Rehearsal, vhost_of
from leveret.broker.catalog.refusals import invalid
from leveret.broker.cluster.node import Node
from leveret.broker.message.errors import BrokerError
from leveret.broker.schema.catalog_pb2 import Change
from leveret.broker.schema.history_pb2 import Actor

# Roughly the microseconds that applying takes.
BATCH_COST_MAX: Final = 50_000
STEP_COSTS: Final = {"declare_queue": 400, "declare_exchange": 100, "bind": 50}
OTHER_STEP_COST: Final = 200
MATCH_COST: Final = 10  # Of one name against one policy.
BYTES_PER_COST: Final = 4


class Batches:
    def __init__(self, node: Node) -> None:
        self.rehearsal = Rehearsal(node.catalog)
        self.counts: Counter[str] = Counter()  # Of the steps that change something, by section.
        self._node = node
        self._queues_before = len(node.catalog.queues_by_id)
        self._batches: list[list[bytes]] = []
        self._room = 0

    def add(self, section: str, step: Change) -> list[str]:
        """Raises BrokerError if the step is invalid. Returns the parts of it that will have no effect."""
        state, replica = self.rehearsal.state, self._node.catalog_replica
        self.rehearsal.vhost(vhost_of(step))
        remarks, queues = list(objections(state, step)), len(state.queues_by_id)
        try:
            if not self.rehearsal.take(step):
                return remarks
        except BrokerError as error:  # What the file refers to and lacks is the file's fault.
            raise invalid(error.detail) from None
        if len(state.queues_by_id) > queues and self._queues_before + queues >= replica.queues_max:
            raise too_many_queues(replica.queues_max)
        if step.declare_queue.HasField("restored"):
            replica.require_level(2, f"importing the type and the replicas of queue '{step.declare_queue.name}'")
        encoded = step.SerializeToString()
        cost = self._cost(step, len(state.queues_by_id) > queues) + len(encoded) // BYTES_PER_COST
        if cost > self._room:
            self._batches.append([])
            self._room = BATCH_COST_MAX
        self._batches[-1].append(encoded)
        self._room -= cost
        self.counts[section] += 1
        return remarks

    def _cost(self, step: Change, adds_queue: bool) -> int:
        kind, vhost = step.WhichOneof("kind") or "", self.rehearsal.vhost(vhost_of(step))
        matches = 0
        if vhost and kind == "put_policy":
            matches = len(vhost.queues) + len(vhost.router.exchanges)
        elif vhost and kind.startswith("declare"):
            matches = len(vhost.policies) + len(vhost.operator_policies)
        return STEP_COSTS.get("declare_queue" if adds_queue else kind, OTHER_STEP_COST) + matches * MATCH_COST

    async def apply(self, actor: Actor | None) -> None:
        """One batch at a time, each once every node has the last."""
        node, done = self._node, 0
        for batch in self._batches:
            try:
                await node.catalog_replica.change(
                    changes.by(actor, changes.import_all(map(Change.FromString, batch), down=node.view.down))
                )
            except BrokerError as error:
                progress = f"the import stopped after {done} or more of its {self.counts.total()} changes"
                raise BrokerError(error.kind, f"{progress}, and importing again finishes it: {error.detail}") from None
            done += len(batch)
