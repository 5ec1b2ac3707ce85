"""One subscription of a connection: its credit and its chunks."""

from collections.abc import Callable
from struct import Struct
from typing import Final

from leveret.broker.client.chunk_subscription import ChunkSubscription
from leveret.broker.message.chunks import SIZE_BYTES, data_size
from leveret.broker.protocols.client_socket import ClientSocket
from leveret.broker.protocols.stream.wire import Key
from leveret.broker.session.channel import Channel

UNCOPIED_BYTES_MIN: Final = 64 << 10
_DELIVER: Final = Struct("!IHHB")  # The size, the key, the version and the subscription's id.


class StreamReader:
    """It is sent nothing until `start`, so that its client can be answered first."""

    def __init__(
        self, subscription_id: int, subscription: ChunkSubscription, channel: Channel, socket: ClientSocket
    ) -> None:
        self.id = subscription_id
        self.subscription = subscription
        self.stream = subscription.queue_client.queue
        self.properties: dict[str, str] = {}
        self.credit = 0  # Chunks.
        self.consumed = 0  # Messages.
        self.deliver_version = 1
        self._channel = channel
        self._socket = socket
        self._on_lost: Callable[[StreamReader], None] | None = None

    def start(self, on_lost: Callable[["StreamReader"], None]) -> None:
        self._on_lost = on_lost
        self.subscription.on_delivery = self._wake
        self.subscription.when_writable = self._socket.when_writable
        self._wake()

    def add_credit(self, count: int) -> None:
        self.credit += count
        if self.subscription.inbox:
            self._wake()

    def _wake(self) -> None:
        self._socket.soon(self._write)

    def _write(self) -> None:
        subscription, socket, count = self.subscription, self._socket, 0
        if self._on_lost is None:
            return
        if subscription.loss:
            self._on_lost(self)
            return
        while subscription.inbox and self.credit and socket.has_room:
            delivery = subscription.take_chunk()
            last_batch_offset, header, carrier = delivery.messages.message()
            lead, size = last_batch_offset if self.deliver_version == 2 else b"", data_size(header)
            frame_bytes = _DELIVER.size - SIZE_BYTES + len(lead) + len(header) + size
            head = _DELIVER.pack(frame_bytes, Key.DELIVER, self.deliver_version, self.id) + lead + header
            if size < UNCOPIED_BYTES_MIN:
                socket.deliver(head + carrier[-size:])
            else:
                socket.deliver(head)
                socket.deliver_uncopied(memoryview(carrier)[-size:])
            self.credit -= 1
            count += delivery.count
        if count:
            self.consumed += count
            self._channel.consumers.dispatcher.count(subscription.queue_client, count, no_ack=True, redelivered=False)
        if subscription.inbox and self.credit:
            socket.when_room(self._write)
