"""RabbitMQ's firehose: a copy of each message that is published or delivered in a vhost that is being traced."""

from collections.abc import Sequence
from dataclasses import fields

from leveret.broker.catalog.keys import TRACE_EXCHANGE
from leveret.broker.catalog.model import VHost
from leveret.broker.client.queue_client import QueueClient
from leveret.broker.cluster.node import Node
from leveret.broker.message.batch import MessageBatch
from leveret.broker.message.conversion import all_as_amqp091
from leveret.broker.message.deaths import keys_in, unpack_keys
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import (
    PROPERTIES_BYTES_MAX,
    Properties,
    decode_properties,
    decode_route,
    encode_properties,
)
from leveret.broker.message.tables import FieldValue, Table
from leveret.broker.schema.history_pb2 import Actor
from leveret.raft.names import node_of


class Tracer:
    """Make one only if `vhost.tracing`."""

    def __init__(self, node: Node, vhost: VHost, actor: Actor, channel: int = 0) -> None:
        self._notices = node.audit.notices
        self._vhost = vhost
        self._headers: Table = {"node": node_of(node.name), "vhost": vhost.name, "user": actor.user}
        self._headers |= {"connection": actor.connection, "channel": channel}

    def published(self, messages: MessageBatch, targets: Sequence[QueueClient], hidden_keys: bytes) -> None:
        queues: list[FieldValue] = [target.queue.name for target in targets if not target.queue.hidden]
        exchange = decode_route(messages.route())[0]
        self._trace(f"publish.{exchange}", messages, {"routed_queues": queues}, unpack_keys(hidden_keys))

    def delivered(self, messages: MessageBatch, queue: str, redelivered: bool) -> None:
        self._trace(f"deliver.{queue}", messages, {"redelivered": int(redelivered)}, ())

    def _trace(self, key: str, messages: MessageBatch, more: Table, hidden_keys: Sequence[str]) -> None:
        firehose = self._vhost.router.exchanges.get(TRACE_EXCHANGE)
        if firehose is None or not firehose.bindings:
            return
        messages = all_as_amqp091(messages)
        for place in range(messages.count):
            exchange, routing_key = decode_route(messages.route(place))
            own = decode_properties(messages.properties(place))
            if exchange != TRACE_EXCHANGE and not _was_a_trace(own):
                keys: list[FieldValue] = [routing_key, *keys_in((own.headers or {}).get("CC")), *hidden_keys]
                properties = _encoded({"exchange_name": exchange, "routing_keys": keys, **self._headers, **more}, own)
                self._notices.publish(self._vhost, TRACE_EXCHANGE, key, properties, messages.body(place), False)


def _was_a_trace(own: Properties) -> bool:
    """One that was dead-lettered has another exchange. Tracing its delivery would make another, without end."""
    return (own.headers or {}).get("x-first-death-exchange") == TRACE_EXCHANGE


def _encoded(headers: Table, own: Properties) -> bytes:
    """What would be too large or too deeply nested for a client is left out."""
    shown = {field.name: value for field in fields(own) if (value := getattr(own, field.name)) is not None}
    try:
        encoded = encode_properties(Properties(headers=headers | {"properties": shown}))
        if len(encoded) <= PROPERTIES_BYTES_MAX:
            return encoded
    except BrokerError:
        pass
    shown.pop("headers", None)
    cut: Table = {name: value[:100] if isinstance(value, list) else value for name, value in headers.items()}
    return encode_properties(Properties(headers=cut | {"properties": shown}))
