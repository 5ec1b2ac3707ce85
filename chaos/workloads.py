"""What the clients declare, publish and consume. A new workload is one more entry in `standard`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Final

from chaos.history import Order, Settlement

MEMORY_SECONDS: Final = 150  # How far back streams and deduplication reach: longer than any wait that is not a failure.
MEAN_BYTES: Final = 1500  # Of `mixed_size`, rounded up.
HUGE_BYTES: Final = 16 << 20
DELAY_MS: Final = 700
RETRY_MS: Final = 400
KEY_HEADER: Final = "customer"

QUORUM: Final = {"x-queue-type": "quorum"}
# Short enough for an ordinary fault to cost a node its consumers.
IMPATIENT: Final = {"x-consumer-disconnected-timeout": 1500}


def mixed_size(random: Random) -> int:
    """Now and then larger than a frame, and than a block of the log."""
    return 300_000 if random.random() < 0.002 else random.randrange(1500)


def flood_size(random: Random) -> int:
    return HUGE_BYTES if random.random() < 0.001 else random.choice((100, 1000, 1000, 50_000))


def acknowledge(serial: int, redelivered: bool) -> Settlement:
    return "ack"


def reject(serial: int, redelivered: bool) -> Settlement:
    return "reject"


def fail_some_once(serial: int, redelivered: bool) -> Settlement:
    return "requeue" if serial % 3 == 0 and not redelivered else "ack"


def settle_at_random(serial: int, redelivered: bool) -> Settlement:
    """One that comes again fares as it happens to, so that some are retried several times."""
    choices: list[Settlement] = ["requeue", "requeue", "reject", "ack", "ack", "ack", "ack", "ack"]
    return Random(None if redelivered else serial).choice(choices)


@dataclass(frozen=True)
class Queue:
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    settle: Callable[[int, bool], Settlement] | None = acknowledge  # None: it has no consumers.
    order: Order = "shared"
    nap_share: float = 0  # Of the time, in which its consumers stop, so that faults meet a backlog and full prefetch.
    retry_s: float = 0
    keys: int = 0  # If it is ordered by key, how many its messages have in turn.
    session_on: str = ""  # If it is an MQTT session and no queue, its client's node.

    @property
    def is_stream(self) -> bool:
        return self.arguments.get("x-queue-type") == "stream"

    @property
    def replicated(self) -> bool:
        return self.arguments.get("x-queue-type") != "classic"


@dataclass(frozen=True)
class Workload:
    """Each node gets a publisher to the first queue, and a consumer of every queue that has any."""

    queues: tuple[Queue, ...]
    rate: float | None  # Messages a second from each publisher. None: as many as are confirmed and consumed.
    size: Callable[[Random], int] = mixed_size
    delay_ms: int = 0  # If set, it publishes through a delayed-message exchange.
    resends: bool = False
    uses_amqp10: bool = False  # For most connections, once every node has it. The others read and write the same queue.
    uses_stomp: bool = False  # Likewise.
    uses_stream_protocol: bool = False  # Likewise. If it resends, all use it, and its publishers have names.
    redrives: bool = False  # It publishes dead letters of its second queue, which are sent back there again and again.
    is_blundered: bool = False  # Its messages are moved through a second queue, which is deleted and purged.

    @property
    def name(self) -> str:
        return "mqtt" if self.uses_mqtt else self.queues[0].name

    @property
    def uses_mqtt(self) -> bool:
        """Then it publishes to the topic of its name, which all its sessions subscribe to."""
        return bool(self.queues[0].session_on)

    @property
    def needs_upgrade(self) -> bool:
        """Whether the first release cannot run it at all."""
        return self.uses_mqtt or bool(self.queues[0].keys) or (self.uses_stream_protocol and self.resends)

    @property
    def exchange(self) -> str:
        return self.name if self.delay_ms else ""

    def headers(self, serial: int) -> dict[str, Any] | None:
        if keys := self.queues[0].keys:
            return {KEY_HEADER: serial % keys}
        if self.redrives:
            return {"x-death": [{"queue": self.queues[1].name, "reason": "rejected", "count": 1}]}
        return {"x-delay": self.delay_ms} if self.delay_ms else None


def standard(rate: float, nodes: int) -> list[Workload]:
    remembered = int(rate * nodes * MEMORY_SECONDS) + 1000
    stream = _stream(rate, nodes)
    deduplicating = {"x-message-deduplication": True, "x-cache-size": remembered}
    retrying = {"x-delayed-retry-type": "all", "x-delayed-retry-min": RETRY_MS}
    keyed = QUORUM | IMPATIENT | retrying | {"x-order-key": KEY_HEADER, "x-delayed-retry-min": 50}
    chain = (
        Queue("dead-letter", QUORUM | _dead_letters_to("dead-letter.expiring"), reject),
        Queue("dead-letter.expiring", {"x-message-ttl": 300} | _dead_letters_to("dead-letter.end"), None),
        Queue("dead-letter.end", QUORUM, order="none"),
    )
    return [
        Workload((Queue("quorum", QUORUM | IMPATIENT),), rate),
        Workload((Queue("untyped", nap_share=0.8),), rate),
        Workload(
            (Queue("single-active", QUORUM | IMPATIENT | {"x-single-active-consumer": True}, order="strict"),), rate
        ),
        Workload((Queue("stream", stream, order="strict"),), rate),
        Workload(chain, rate),
        Workload((Queue("redrive", QUORUM, None), Queue("redrive.end", QUORUM, order="none")), rate, redrives=True),
        Workload((Queue("delayed", QUORUM, order="none"),), rate, delay_ms=DELAY_MS),
        Workload((Queue("retry", QUORUM | retrying, fail_some_once, retry_s=RETRY_MS / 1000),), rate),
        Workload((Queue("keyed", keyed, settle_at_random, "none", keys=int(rate * nodes / 3) + 4),), rate),
        Workload((Queue("deduplicated", QUORUM | deduplicating, nap_share=0.8),), rate, resends=True),
        Workload((Queue("deduplicated-stream", stream | deduplicating, order="strict"),), rate, resends=True),
    ]


def amqp10(rate: float, nodes: int) -> list[Workload]:
    stream = _stream(rate, nodes)
    return [
        Workload((Queue("amqp10", QUORUM | IMPATIENT, fail_some_once, nap_share=0.3),), rate, uses_amqp10=True),
        Workload((Queue("amqp10-stream", stream, order="strict"),), rate, uses_amqp10=True),
    ]


def stream_protocol(rate: float, nodes: int) -> list[Workload]:
    mixed, named = (Queue(name, _stream(rate, nodes), order="strict") for name in ("chunks", "named-publishers"))
    return [
        Workload((mixed,), rate, uses_stream_protocol=True),
        Workload((named,), rate, resends=True, uses_stream_protocol=True),
    ]


def stomp_and_mqtt(rate: float, nodes: Sequence[str]) -> list[Workload]:
    sessions = [Queue(f"mqtt-{node}", session_on=node, nap_share=0.3 * place) for place, node in enumerate(nodes)]
    return [
        Workload((Queue("stomp", QUORUM | IMPATIENT, fail_some_once, nap_share=0.3),), rate, uses_stomp=True),
        Workload(tuple(sessions), rate),
    ]


def undo(rate: float) -> list[Workload]:
    queues = Queue("undo", QUORUM, None), Queue("undo.hit", QUORUM, None), Queue("undo.end", QUORUM, order="none")
    return [Workload(queues, rate, is_blundered=True)]


def flood(nodes: int) -> list[Workload]:
    return [Workload((Queue(f"flood-{place}", QUORUM),), None, flood_size) for place in range(nodes)]


def unreplicated(rate: float) -> list[Workload]:
    return [Workload((Queue("unreplicated", {"x-queue-type": "classic"}, nap_share=1),), rate)]


def _stream(rate: float, nodes: int) -> dict[str, Any]:
    return {"x-queue-type": "stream", "x-max-length-bytes": (int(rate * nodes * MEMORY_SECONDS) + 1000) * MEAN_BYTES}


def _dead_letters_to(queue: str) -> dict[str, Any]:
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
