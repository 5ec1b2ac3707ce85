"""Publishers and consumers that record all they do. Each keeps to one node, and reconnects for as long as it takes."""

import asyncio
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import Any, Final

import pika
from pika.adapters.asyncio_connection import AsyncioConnection
from pika.channel import Channel
from pika.spec import Basic, BasicProperties

from chaos.history import Answered, Delivered, Disconnected, Published, Recorder, Settled
from chaos.mqtt import MqttChannel
from chaos.stomp import StompChannel
from chaos.stream import StreamChannel
from chaos.workloads import Queue, Workload

RECONNECT_SECONDS: Final = 0.25
HEARTBEAT_SECONDS: Final = 20
UNCONFIRMED_MAX: Final = 200
BURST_MAX: Final = 3
FLOOD_BACKLOG_MAX: Final = 3000  # Confirmed and not consumed, beyond which a flood waits for its consumers.
PREFETCH: Final = 20
FLOOD_PREFETCH: Final = 500
SETTLE_SECONDS: Final = 0.1  # Consumers hold messages for up to this long, so that every fault meets unacked ones.
NAP_EVERY_SECONDS: Final = 5
NEEDLESS_RESEND_SHARE: Final = 0.05
OTHER_PROTOCOL_SHARE: Final = 0.8


@dataclass
class Stage:
    """What all clients share. They run on one event loop; other threads only set the switches."""

    recorder: Recorder
    random: Random
    noise: bytes  # Bodies are cut from it.
    port: Callable[[str, str], int]  # Of a node's listener for another protocol.
    ids: Iterator[int] = field(default_factory=count)
    publishing: bool = True
    is_upgraded: bool = True
    settling: bool | None = None  # None: as each queue's habit is.


@dataclass
class Flow:
    """What the clients of one workload share."""

    workload: Workload
    serials: Iterator[int] = field(default_factory=count)
    backlog: int = 0


def checksum(properties: BasicProperties, body: bytes) -> int:
    kept = properties.message_id, properties.correlation_id, properties.content_type, properties.delivery_mode
    return zlib.crc32(body, zlib.crc32(repr(kept).encode()))


class Client(ABC):
    def __init__(self, stage: Stage, flow: Flow, node: str, url: str, queue: str) -> None:
        self._stage = stage
        self._flow = flow
        self._node = node
        self._queue_name = queue
        self._parameters = pika.URLParameters(f"{url}?heartbeat={HEARTBEAT_SECONDS}")
        self._loop = asyncio.get_running_loop()
        self._now, self._record = stage.recorder.now, stage.recorder.record
        self._channel: Channel | None = None
        self._id = -1

    def start(self) -> None:
        self._connect()
        self._keep_ticking()

    @abstractmethod
    def _begin(self, channel: Channel) -> None: ...

    @abstractmethod
    def _tick(self) -> float:
        """Returns the seconds until the next."""

    def _keep_ticking(self) -> None:
        self._loop.call_later(self._tick(), self._keep_ticking)

    def _connect(self) -> None:
        def opened(connection: Any) -> None:
            connection.channel(on_open_callback=self._channel_opened)

        def ended(*_: object) -> None:
            self._loop.call_later(RECONNECT_SECONDS, self._connect)

        stage, workload = self._stage, self._flow.workload
        prefers_other = stage.is_upgraded and stage.random.random() < OTHER_PROTOCOL_SHARE
        if workload.uses_mqtt:
            MqttChannel(stage.port(self._node, "mqtt"), self._queue_name, self._channel_opened, ended)
        elif workload.uses_stomp and prefers_other:
            StompChannel(stage.port(self._node, "stomp"), self._channel_opened, ended)
        elif workload.uses_stream_protocol and (prefers_other or workload.resends):
            name = self._node if workload.resends else ""
            StreamChannel(stage.port(self._node, "stream"), workload.name, name, self._channel_opened, ended)
        elif workload.uses_amqp10 and prefers_other:
            from chaos.amqp10 import Amqp10Channel  # Only these workloads need Proton.

            Amqp10Channel(self._parameters, self._channel_opened, ended)
        else:
            AsyncioConnection(self._parameters, opened, ended, ended, custom_ioloop=self._loop)

    def _channel_opened(self, channel: Channel) -> None:
        channel.add_on_close_callback(self._channel_closed)
        self._channel, self._id = channel, next(self._stage.ids)
        self._begin(channel)

    def _channel_closed(self, channel: Channel, error: BaseException) -> None:
        self._channel = None
        self._left(getattr(error, "reply_code", 0), repr(error))
        if channel.connection.is_open:
            channel.connection.close()

    def _left(self, code: int, reason: str) -> None:
        self._record(Disconnected(self._now(), self._flow.workload.name, self._queue_name, self._node, code, reason))


class Publisher(Client):
    def __init__(self, stage: Stage, flow: Flow, node: str, url: str) -> None:
        super().__init__(stage, flow, node, url, queue="")
        self._unanswered: dict[int, tuple[int, int]] = {}  # By delivery tag: the serial and its original.
        self._to_resend: deque[int] = deque()
        self._tags = count(1)

    def _begin(self, channel: Channel) -> None:
        if self._flow.workload.resends:
            # In order, since a stream takes any id below a named publisher's highest for a repeat.
            self._to_resend = deque(sorted([*self._to_resend, *(each for _, each in self._unanswered.values())]))
        self._unanswered, self._tags = {}, count(1)
        channel.confirm_delivery(self._answered)

    def _tick(self) -> float:
        rate, random = self._flow.workload.rate, self._stage.random
        if rate is None:
            self._publish(min(UNCONFIRMED_MAX, FLOOD_BACKLOG_MAX - self._flow.backlog))
            return 0.005
        burst = random.randint(1, BURST_MAX)
        self._publish(burst + len(self._to_resend))
        return random.uniform(0, 2 * burst / rate)

    def _publish(self, most: int) -> None:
        stage, workload = self._stage, self._flow.workload
        if not (stage.publishing and self._channel and self._channel.is_open):
            return
        for _ in range(min(most, UNCONFIRMED_MAX - len(self._unanswered))):
            serial = next(self._flow.serials)
            original = self._to_resend.popleft() if self._to_resend else serial
            size = workload.size(stage.random)
            start = stage.random.randint(0, len(stage.noise) - size)
            body = stage.noise[start : start + size]
            properties = BasicProperties(
                content_type="application/octet-stream",
                delivery_mode=2,
                message_id=str(original),
                correlation_id=str(serial),
                headers=workload.headers(serial),
            )
            digest = checksum(properties, body)
            self._record(Published(self._now(), workload.name, serial, original, self._node, self._id, digest, size))
            self._unanswered[next(self._tags)] = serial, original
            self._channel.basic_publish(workload.exchange, workload.name, body, properties)

    def _answered(self, frame: Any) -> None:
        method, workload = frame.method, self._flow.workload
        last, confirmed = method.delivery_tag, isinstance(method, Basic.Ack)
        for tag in [tag for tag in self._unanswered if tag <= last] if method.multiple else [last]:
            serial, original = self._unanswered.pop(tag)
            self._record(Answered(self._now(), workload.name, serial, confirmed))
            self._flow.backlog += confirmed
            if workload.resends and (not confirmed or self._stage.random.random() < NEEDLESS_RESEND_SHARE):
                self._to_resend.append(original)


class Consumer(Client):
    def __init__(self, stage: Stage, flow: Flow, node: str, url: str, queue: Queue) -> None:
        super().__init__(stage, flow, node, url, queue.name)
        self._queue = queue
        self._held: list[tuple[int, int, bool]] = []  # Delivery tag, serial and flag.
        self._next_offset = 0

    def _begin(self, channel: Channel) -> None:
        self._held = []
        channel.add_on_cancel_callback(lambda _: self._cancelled(channel))
        channel.basic_qos(prefetch_count=PREFETCH if self._flow.workload.rate else FLOOD_PREFETCH)
        self._consume(channel)

    def _consume(self, channel: Channel) -> None:
        arguments: dict[str, Any] = {"x-stream-offset": self._next_offset} if self._queue.is_stream else {}
        channel.basic_consume(self._queue.name, self._delivered, arguments=arguments)

    def _cancelled(self, channel: Channel) -> None:
        """It goes on to settle what it held, which must harm nobody who holds it now."""
        self._left(0, "cancelled by the broker")
        self._id = next(self._stage.ids)
        self._consume(channel)

    def _delivered(self, channel: Channel, method: Any, properties: BasicProperties, body: bytes) -> None:
        label, headers = str(properties.correlation_id), properties.headers or {}
        serial, offset = int(label) if label.isdecimal() else -1, headers.get("x-stream-offset", -1)
        name, digest = self._queue.name, checksum(properties, body)
        self._record(Delivered(self._now(), name, serial, self._node, self._id, digest, method.redelivered, offset))
        self._held.append((method.delivery_tag, serial, method.redelivered))
        self._next_offset = offset + 1
        if self._queue.is_stream:  # Nothing comes back to a reader, so it may hold nothing.
            self._settle(channel)

    def _tick(self) -> float:
        settling = self._stage.settling
        if settling is None:
            settling = self._now() / NAP_EVERY_SECONDS % 1 >= self._queue.nap_share
        if settling and self._channel and self._channel.is_open:
            self._settle(self._channel)
        return self._stage.random.uniform(0, SETTLE_SECONDS)

    def _settle(self, channel: Channel) -> None:
        assert self._queue.settle
        held, self._held = self._held, []
        for tag, serial, redelivered in held:
            how = self._queue.settle(serial, redelivered)
            self._record(Settled(self._now(), self._queue.name, serial, self._node, how))
            self._flow.backlog -= 1
            if how == "ack":
                channel.basic_ack(tag)
            else:
                channel.basic_nack(tag, requeue=how == "requeue")
