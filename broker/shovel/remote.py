"""An endpoint on another broker, over AMQP 0-9-1."""

import asyncio
from contextlib import suppress
from typing import Final

from leveret.broker.catalog.shovels import without_login
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.tables import Table
from leveret.broker.protocols.amqp091.client import BrokerError, Channel, Connection, connect
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.writer import ack_frame, publish_frames
from leveret.broker.shovel.endpoint import CANCELLED, GONE, Endpoint, LinkError, NotFoundError

CONNECT_SECONDS: Final = 15
HEARTBEAT_SECONDS: Final = 10
QUIET_SECONDS: Final = 0.2
QUIET_TRIES_MAX: Final = 6


class RemoteEndpoint(Endpoint):
    def __init__(self, uri: str, connection: Connection, channel: Channel) -> None:
        properties = connection.server_properties
        cluster_id = properties.get("cluster_id")
        super().__init__(uri, str(properties.get("cluster_name")), cluster_id if isinstance(cluster_id, str) else None)
        self._connection = connection
        self._channel = channel
        self._declaring: Channel | None = None  # A refusal closes its channel.
        self._tag: str | None = None
        self._acked_through = 0
        self._acked_beyond: dict[int, int] = {}  # The last tag of each run, by its first.
        self._reads_stream = False
        connection.ended.add_done_callback(lambda ended: self.end(ended.result()))
        channel.on_batch = lambda first_tag, messages: self.on_messages(first_tag, messages)
        channel.on_confirm = self._confirmed
        channel.on_notice = self._noticed
        channel.on_oversize = lambda size: self.end(f"a message of {size} bytes is above --max-message-size")

    @classmethod
    async def open(cls, uri: str, name: str, max_message_bytes: int) -> "RemoteEndpoint":
        connection = None
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                connection = await connect(uri, name=name, heartbeat=HEARTBEAT_SECONDS)
                connection.max_message_bytes = max_message_bytes
                channel = await connection.channel()
                await channel.call(m.ConfirmSelect(), m.ConfirmSelectOk)
                endpoint, connection = cls(uri, connection, channel), None
                return endpoint
        except (BrokerError, TimeoutError) as error:
            raise LinkError(f"{without_login(uri)}: {str(error) or 'it does not answer'}") from None
        finally:
            if connection:
                connection.abort("it was given up")

    @property
    def is_blocked(self) -> bool:
        return self._connection.is_blocked

    async def _request(self, channel: Channel, method: m.Method) -> m.Method:
        try:
            return await channel.request(method)
        except BrokerError as error:
            raise (NotFoundError if str(error).startswith("NOT_FOUND") else LinkError)(f"{self.uri}: {error}") from None

    async def declare(self, method: m.Method) -> m.Method:
        if self._declaring is None or self._declaring.number not in self._connection.channels:
            try:
                self._declaring = await self._connection.channel()
            except BrokerError as error:
                raise LinkError(f"{self.uri}: {error}") from None
            self._declaring.fails_alone = True
        return await self._request(self._declaring, method)

    async def consume(self, queue: str, tag: str, prefetch: int, arguments: Table) -> None:
        await self._request(self._channel, m.BasicQos(0, prefetch))
        self._tag, self._reads_stream = tag, "x-stream-offset" in arguments
        await self._request(self._channel, m.BasicConsume(queue, tag, arguments=arguments))

    async def cancel(self) -> None:
        tag, self._tag = self._tag, None
        if tag:
            await self._request(self._channel, m.BasicCancel(tag))

    async def get(self, queue: str) -> bool:
        return isinstance(await self._request(self._channel, m.BasicGet(queue)), m.BasicGetOk)

    def pause(self, is_paused: bool) -> None:
        self._connection.pause(is_paused)

    def ack(self, first_tag: int, last_tag: int) -> None:
        number = self._channel.number
        if first_tag == self._acked_through + 1:
            self._connection.write(ack_frame(number, last_tag, True))
            self._acked_through = last_tag
            while self._acked_through + 1 in self._acked_beyond:
                self._acked_through = self._acked_beyond.pop(self._acked_through + 1)
        else:
            self._connection.write(b"".join([ack_frame(number, tag, False) for tag in range(first_tag, last_tag + 1)]))
            self._acked_beyond[first_tag] = last_tag

    def publish(self, messages: MessageBatch, mandatory: bool) -> None:
        self._connection.write(publish_frames(self._channel.number, self._connection.frame_max, mandatory, messages))

    def _confirmed(self, number: int, multiple: bool, is_ack: bool) -> None:
        if not self.ended.done():  # A return comes before its confirm.
            self.on_answer(0 if multiple else number, number, is_ack)

    def _noticed(self, method: m.Method) -> None:
        self.end(GONE if isinstance(method, m.BasicReturn) else CANCELLED)

    async def _deliveries_ended(self) -> None:
        """What a cancel overtakes returns to a quorum queue first, ahead of what was delivered before it."""
        for _ in range(QUIET_TRIES_MAX):
            tag = self._channel.arriving[0]
            await asyncio.sleep(QUIET_SECONDS)
            if tag == self._channel.arriving[0]:
                return

    def _give_back(self) -> None:
        """What a closing channel gives back would count against the queue's delivery limit."""
        if self._channel.arriving[0] > self._acked_through and not self._reads_stream:
            self._channel.send(m.BasicNack(0, multiple=True, requeue=True))

    async def close(self) -> None:
        try:
            with suppress(LinkError, BrokerError):
                self.pause(False)
                if self._tag:
                    await self._deliveries_ended()
                    cancelled = self._channel.request(m.BasicCancel(self._tag))
                    self._give_back()  # At once too, as all that is on its way may take too long to read.
                    await cancelled
                self._give_back()
                await self._channel.close()
                await self._connection.close()
        finally:
            self._connection.abort("it was closed")
