"""What all links do: attaching, failing and detaching."""

import logging
from collections.abc import Awaitable
from functools import partial
from typing import Final

from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.message.errors import BrokerError
from leveret.broker.protocols.amqp10.codec import performatives as p
from leveret.broker.protocols.amqp10.codec.errors import encode_error
from leveret.broker.protocols.amqp10.transmitter import Transmitter
from leveret.broker.session.channel import Channel

logger = logging.getLogger(__name__)

_RECEIVER_SETTLES_FIRST: Final = 0


class Link:
    """The broker uses the client's handle for its own end. `attach` and `detach` are steps of the session's channel."""

    def __init__(self, channel: Channel, transmitter: Transmitter, request: p.Attach) -> None:
        self.request = request
        self.is_attached = False
        self.is_ended = False  # It takes and sends no more messages.
        self.delivery_count = 0
        self.credit = 0
        self._channel = channel
        self._transmitter = transmitter
        self._has_detached = False
        self._own_queue: str | None = None  # Made for a dynamic terminus, and deleted with the link.

    def attach(self) -> Awaitable[None] | None:
        raise NotImplementedError

    def flow(self, flow: p.Flow) -> None:
        raise NotImplementedError

    async def _release(self) -> None:
        """Gives up what it holds, and waits until all that it sent has taken effect."""

    def _answer(self, terminus: bytes, settle_mode: int, max_message_bytes: int = 0, is_paired: bool = False) -> None:
        """`terminus` is the broker's end."""
        request, self.is_attached = self.request, True
        is_sender = request.is_receiver
        self._transmitter.send(
            p.ATTACH,
            e.string(request.name),
            e.uint(request.handle),
            e.boolean(not is_sender),
            e.ubyte(settle_mode),
            e.ubyte(_RECEIVER_SETTLES_FIRST),
            terminus if is_sender else request.source.encoded,
            request.target.encoded if is_sender else terminus,
            e.NOTHING,
            e.NOTHING,
            e.uint(0) if is_sender else e.NOTHING,
            e.ulong(max_message_bytes) if max_message_bytes else e.NOTHING,
            e.NOTHING,
            e.NOTHING,
            e.symbol_map({"paired": e.boolean(True)}) if is_paired else e.NOTHING,
        )

    def _send_flow(self, drain: bool = False) -> None:
        if self.is_attached and not self.is_ended:
            counts = e.uint(self.delivery_count & p.SERIAL_MASK), e.uint(max(0, self.credit))
            self._transmitter.send_flow(e.uint(self.request.handle), *counts, e.NOTHING, e.boolean(drain))

    async def _declare_own_queue(self) -> str:
        name, _ = await self._channel.declarer.declare_queue("", {}, durable=False, exclusive=True)
        self._own_queue = name
        return name

    def fail(self, error: BrokerError) -> None:
        if not self.is_ended:
            self.is_ended = True
            logger.info("Detaching link %a: %a", self.request.name[:255], str(error)[:255])
            self._channel.steps.submit(partial(self.detach, True, error))

    def refuse(self, error: BrokerError) -> None:
        """From the step that was to attach it, so that the answer keeps its place among the others."""
        self.is_ended = self._has_detached = True
        self._answer(e.NOTHING, self.request.settle_mode)
        self._send_detach(True, error)

    async def detach(self, is_closed: bool, error: BrokerError | None = None) -> None:
        if not self._has_detached:
            self.is_ended = self._has_detached = True
            await self._release()
            await self.delete_own_queue()
            self._send_detach(is_closed, error)

    async def delete_own_queue(self) -> None:
        name, self._own_queue = self._own_queue, None
        if name is not None:
            await self._channel.declarer.delete_queue(name)

    def _send_detach(self, is_closed: bool, error: BrokerError | None) -> None:
        self._transmitter.send(p.DETACH, e.uint(self.request.handle), e.boolean(is_closed), encode_error(error))
