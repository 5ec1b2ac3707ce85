"""Every method of AMQP 0-9-1, with RabbitMQ's extensions."""

from dataclasses import field
from typing import Final

from leveret.broker.message.tables import Table
from leveret.broker.protocols.amqp091.codec.method_codec import Long, LongLong, LongText, Octet, Short
from leveret.broker.protocols.amqp091.codec.method_codec import Method as Method
from leveret.broker.protocols.amqp091.codec.method_codec import decode_method as decode_method
from leveret.broker.protocols.amqp091.codec.method_codec import method_frame as method_frame

_TICKET: Final = (Short,)  # An access ticket, left over from 0-8.


class ConnectionStart(Method, ids=(10, 10)):
    version_major: Octet
    version_minor: Octet
    server_properties: Table
    mechanisms: LongText
    locales: LongText


class ConnectionStartOk(Method, ids=(10, 11)):
    client_properties: Table
    mechanism: str
    response: bytes
    locale: str


class ConnectionSecure(Method, ids=(10, 20)):
    challenge: bytes


class ConnectionSecureOk(Method, ids=(10, 21)):
    response: bytes


class ConnectionTune(Method, ids=(10, 30)):
    channel_max: Short
    frame_max: Long
    heartbeat: Short


class ConnectionTuneOk(Method, ids=(10, 31)):
    channel_max: Short
    frame_max: Long
    heartbeat: Short


class ConnectionOpen(Method, ids=(10, 40), after=(str, bool)):
    virtual_host: str


class ConnectionOpenOk(Method, ids=(10, 41), after=(str,)): ...


class ConnectionClose(Method, ids=(10, 50)):
    reply_code: Short
    reply_text: str
    failed_class_id: Short = 0
    failed_method_id: Short = 0


class ConnectionCloseOk(Method, ids=(10, 51)): ...


class ConnectionBlocked(Method, ids=(10, 60)):
    reason: str


class ConnectionUnblocked(Method, ids=(10, 61)): ...


class ConnectionUpdateSecret(Method, ids=(10, 70)):
    new_secret: bytes
    reason: str


class ConnectionUpdateSecretOk(Method, ids=(10, 71)): ...


class ChannelOpen(Method, ids=(20, 10), after=(str,)): ...


class ChannelOpenOk(Method, ids=(20, 11), after=(bytes,)): ...


class ChannelFlow(Method, ids=(20, 20)):
    active: bool


class ChannelFlowOk(Method, ids=(20, 21)):
    active: bool


class ChannelClose(Method, ids=(20, 40)):
    reply_code: Short
    reply_text: str
    failed_class_id: Short = 0
    failed_method_id: Short = 0


class ChannelCloseOk(Method, ids=(20, 41)): ...


class AccessRequest(Method, ids=(30, 10)):
    realm: str
    exclusive: bool
    passive: bool
    active: bool
    write: bool
    read: bool


class AccessRequestOk(Method, ids=(30, 11)):
    ticket: Short = 1


class ExchangeDeclare(Method, ids=(40, 10), before=_TICKET):
    exchange: str
    type: str
    passive: bool = False
    durable: bool = False
    auto_delete: bool = False
    internal: bool = False
    no_wait: bool = False
    arguments: Table = field(default_factory=dict)


class ExchangeDeclareOk(Method, ids=(40, 11)): ...


class ExchangeDelete(Method, ids=(40, 20), before=_TICKET):
    exchange: str
    if_unused: bool = False
    no_wait: bool = False


class ExchangeDeleteOk(Method, ids=(40, 21)): ...


class ExchangeBind(Method, ids=(40, 30), before=_TICKET):
    destination: str
    source: str
    routing_key: str
    no_wait: bool = False
    arguments: Table = field(default_factory=dict)


class ExchangeBindOk(Method, ids=(40, 31)): ...


class ExchangeUnbind(Method, ids=(40, 40), before=_TICKET):
    destination: str
    source: str
    routing_key: str
    no_wait: bool = False
    arguments: Table = field(default_factory=dict)


class ExchangeUnbindOk(Method, ids=(40, 51)): ...


class QueueDeclare(Method, ids=(50, 10), before=_TICKET):
    queue: str
    passive: bool = False
    durable: bool = False
    exclusive: bool = False
    auto_delete: bool = False
    no_wait: bool = False
    arguments: Table = field(default_factory=dict)


class QueueDeclareOk(Method, ids=(50, 11)):
    queue: str
    message_count: Long
    consumer_count: Long


class QueueBind(Method, ids=(50, 20), before=_TICKET):
    queue: str
    exchange: str
    routing_key: str
    no_wait: bool = False
    arguments: Table = field(default_factory=dict)


class QueueBindOk(Method, ids=(50, 21)): ...


class QueuePurge(Method, ids=(50, 30), before=_TICKET):
    queue: str
    no_wait: bool = False


class QueuePurgeOk(Method, ids=(50, 31)):
    message_count: Long


class QueueDelete(Method, ids=(50, 40), before=_TICKET):
    queue: str
    if_unused: bool = False
    if_empty: bool = False
    no_wait: bool = False


class QueueDeleteOk(Method, ids=(50, 41)):
    message_count: Long


class QueueUnbind(Method, ids=(50, 50), before=_TICKET):
    queue: str
    exchange: str
    routing_key: str
    arguments: Table = field(default_factory=dict)


class QueueUnbindOk(Method, ids=(50, 51)): ...


class BasicQos(Method, ids=(60, 10)):
    prefetch_size: Long
    prefetch_count: Short
    global_: bool = False


class BasicQosOk(Method, ids=(60, 11)): ...


class BasicConsume(Method, ids=(60, 20), before=_TICKET):
    queue: str
    consumer_tag: str
    no_local: bool = False
    no_ack: bool = False
    exclusive: bool = False
    no_wait: bool = False
    arguments: Table = field(default_factory=dict)


class BasicConsumeOk(Method, ids=(60, 21)):
    consumer_tag: str


class BasicCancel(Method, ids=(60, 30)):
    consumer_tag: str
    no_wait: bool = False


class BasicCancelOk(Method, ids=(60, 31)):
    consumer_tag: str


class BasicPublish(Method, ids=(60, 40), before=_TICKET):
    exchange: str
    routing_key: str
    mandatory: bool = False
    immediate: bool = False


class BasicReturn(Method, ids=(60, 50)):
    reply_code: Short
    reply_text: str
    exchange: str
    routing_key: str


class BasicDeliver(Method, ids=(60, 60)):
    consumer_tag: str
    delivery_tag: LongLong
    redelivered: bool
    exchange: str
    routing_key: str


class BasicGet(Method, ids=(60, 70), before=_TICKET):
    queue: str
    no_ack: bool = False


class BasicGetOk(Method, ids=(60, 71)):
    delivery_tag: LongLong
    redelivered: bool
    exchange: str
    routing_key: str
    message_count: Long


class BasicGetEmpty(Method, ids=(60, 72), after=(str,)): ...


class BasicAck(Method, ids=(60, 80)):
    delivery_tag: LongLong
    multiple: bool = False


class BasicReject(Method, ids=(60, 90)):
    delivery_tag: LongLong
    requeue: bool


class BasicRecoverAsync(Method, ids=(60, 100)):
    requeue: bool


class BasicRecover(Method, ids=(60, 110)):
    requeue: bool


class BasicRecoverOk(Method, ids=(60, 111)): ...


class BasicNack(Method, ids=(60, 120)):
    delivery_tag: LongLong
    multiple: bool = False
    requeue: bool = False


class ConfirmSelect(Method, ids=(85, 10)):
    no_wait: bool = False


class ConfirmSelectOk(Method, ids=(85, 11)): ...


class TxSelect(Method, ids=(90, 10)): ...


class TxSelectOk(Method, ids=(90, 11)): ...


class TxCommit(Method, ids=(90, 20)): ...


class TxCommitOk(Method, ids=(90, 21)): ...


class TxRollback(Method, ids=(90, 30)): ...


class TxRollbackOk(Method, ids=(90, 31)): ...
