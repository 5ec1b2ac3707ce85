"""What all requests to one node share, and how that node asks the others."""

import logging
import os
from collections.abc import Awaitable, Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Final, Generic, NamedTuple, TypeVar

import msgspec

from leveret.broker.cluster.maintenance import Maintenance
from leveret.broker.cluster.readiness import Readiness
from leveret.broker.internode.rpc import ANSWER_SECONDS
from leveret.broker.management.encoding import encode
from leveret.broker.management.leases import Lease
from leveret.broker.management.pacing import time_limit
from leveret.broker.management.sessions import Sessions
from leveret.broker.management.statistics import Statistics
from leveret.broker.management.worker_metrics import FurtherCounters
from leveret.broker.protocols.frontend import Frontend
from leveret.broker.shovel.supervisor import Supervisor
from leveret.raft.histogram import Histogram
from leveret.raft.names import node_of, nodes_of

logger = logging.getLogger(__name__)

Q = TypeVar("Q")
A = TypeVar("A")

MAJORITY_SECONDS: Final = 3.0


class Listener(NamedTuple):
    protocol: str  # As RabbitMQ names them: amqp, amqp/ssl, http, https, clustering.
    ip_address: str
    port: int

    @property
    def is_tls(self) -> bool:
        return self.protocol == "clustering" or self.protocol.endswith("/ssl") or self.protocol.startswith("https")


@dataclass(frozen=True)
class Question(Generic[Q, A]):
    """Something that any node can be asked. The query and the answer travel as JSON."""

    topic: str
    answer: Callable[["Context", Q], Awaitable[A]]
    query_type: Any
    answer_type: Any


class Context:
    def __init__(
        self, frontend: Frontend, listeners: Iterable[Listener], cluster_secrets: Sequence[str], flush_times: Histogram
    ) -> None:
        self.flush_times = flush_times
        self.frontend = frontend
        self.node = frontend.node
        self.catalog = self.node.catalog
        self.listeners = list(listeners)
        self.has_joined = False
        self.further_counters = FurtherCounters()
        self.node_pid = os.getpid()  # Of the supervisor, if there is one.
        self.worker_hindrance: Callable[[], str | None] = lambda: None
        self.maintenance = Maintenance(self.node)
        self.readiness = Readiness(self.node.host, self.catalog)
        self.certificate_expiry: Callable[[], datetime] | None = None  # Set if there are TLS listeners.
        self.started_at = self.node.loop.time()
        self.statistics = Statistics(frontend)
        self.links = Supervisor(frontend.sessions)
        self.leases: dict[str, Lease] = {}
        self.sessions = Sessions(self.node, cluster_secrets)

    @property
    def hindrance(self) -> str | None:
        """Why clients had better use another node, if they had."""
        node = self.node
        own = self.catalog.nodes.get(node.name)
        if line := node.host.rollback_guard.waiting_for:
            return f"node {node.name}: {line}"
        if not self.has_joined:
            return f"node {node.name} is starting, and waits for its peers"
        if own is None or own.draining:
            return f"node {node.name} is drained"
        if node.host.retiring:
            return f"node {node.name} is stopping"
        if not node.view.has_majority:
            return self._cut_off
        behind = self.readiness.replicas_behind()
        if behind:
            return f"node {node.name} is catching up with its peers (replicas to go: {behind})"
        return self.worker_hindrance()

    @property
    def alarms(self) -> list[dict[str, str]]:
        raised = {(node_of(name), each) for name, resources in self.node.alarms.by_node.items() for each in resources}
        return [{"node": node, "resource": resource} for node, resource in sorted(raised)]

    @property
    def _cut_off(self) -> str:
        return f"node {self.node.name} does not reach a majority of the cluster"

    async def current(self) -> None:
        """Waits a little for the catalog to be known current."""
        async with time_limit(self._cut_off, MAJORITY_SECONDS):
            await self.node.catalog_replica.current()

    def answer(self, question: Question[Any, Any]) -> None:
        async def respond(parts: Sequence[bytes]) -> Sequence[bytes]:
            try:
                return [encode(await question.answer(self, msgspec.json.decode(parts[0], type=question.query_type)))]
            except Exception:  # Looking changes nothing, so a fault here need not stop the node.
                logger.exception("Could not answer a peer about %s", question.topic)
                return []

        assert question.topic not in self.node.rpc.handlers, "a question would displace another handler"
        self.node.rpc.handlers[question.topic] = respond

    def silent_nodes(self, answered: Container[str]) -> list[str]:
        """Those with a worker that has not answered."""
        return sorted(nodes_of(name for name in self.catalog.nodes if name not in answered))

    async def ask(self, question: Question[Q, A], query: Q, nodes: Iterable[str] | None = None) -> dict[str, A]:
        """The answers by worker, of all unless told. One that is down or silent is left out."""
        names, own = sorted(self.catalog.nodes if nodes is None else nodes), self.node.name
        others = [name for name in names if name != own]
        asking = self.node.background.start(
            self.node.rpc.ask_all(others, question.topic, encode(query), ANSWER_SECONDS)
        )
        answers = {own: await question.answer(self, query)} if own in names else {}
        for name, answer in (await asking).items():
            answers[name] = msgspec.json.decode(answer, type=question.answer_type)
        return dict(sorted(answers.items()))
