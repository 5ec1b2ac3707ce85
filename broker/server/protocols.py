"""The messaging protocols that a node can speak. A new one is a row here, and a setting for each of its listeners."""

from collections.abc import Callable
from functools import partial
from typing import Final, NamedTuple

from leveret.broker.protocols.amqp091.connection import AmqpConnection
from leveret.broker.protocols.amqp10.connection import Amqp10Connection
from leveret.broker.protocols.connection import Connection
from leveret.broker.protocols.frontend import Frontend
from leveret.broker.protocols.mqtt.connection import MqttConnection
from leveret.broker.protocols.stomp.connection import StompConnection
from leveret.broker.protocols.stream.addresses import Advertised, Endpoint
from leveret.broker.protocols.stream.connection import serve_streams
from leveret.broker.server.settings import ALL_ADDRESSES, Address, Settings


class MessagingProtocol(NamedTuple):
    # By the setting that gives each listener's address, what the HTTP API calls it. The names are RabbitMQ's.
    listeners: dict[str, str]
    # Called once, if any of them is on. What it returns makes a connection.
    start: Callable[[Frontend, Settings], Callable[[], Connection]]
    subprotocols: tuple[str, ...] = ()  # What its WebSocket listeners offer.


def _start_stream(frontend: Frontend, settings: Settings) -> Callable[[], Connection]:
    own = Advertised(
        _endpoint(settings.stream, settings.stream_advertise),
        _endpoint(settings.stream_tls, settings.stream_tls_advertise),
    )
    return serve_streams(frontend, own)


def _endpoint(listener: Address | None, advertised: Address | None) -> Endpoint | None:
    if listener and advertised:
        return Endpoint(advertised.host, advertised.port or listener.port)
    return Endpoint(*listener) if listener and listener.host not in (ALL_ADDRESSES, "0.0.0.0", "::") else None


PROTOCOLS: Final = (
    MessagingProtocol(
        {"amqp": "amqp", "amqps": "amqp/ssl"}, lambda frontend, _: partial(AmqpConnection, frontend, Amqp10Connection)
    ),
    MessagingProtocol(
        {"mqtt": "mqtt", "mqtts": "mqtt/ssl", "mqtt_ws": "http/web-mqtt", "mqtt_wss": "https/web-mqtt"},
        lambda frontend, settings: partial(
            MqttConnection, frontend, settings.anonymous_user, settings.mqtt_session_expiry
        ),
        ("mqtt", "mqttv3.1"),
    ),
    MessagingProtocol(
        {"stomp": "stomp", "stomps": "stomp/ssl", "stomp_ws": "http/web-stomp", "stomp_wss": "https/web-stomp"},
        lambda frontend, settings: partial(StompConnection, frontend, settings.anonymous_user),
        ("v12.stomp", "v11.stomp", "v10.stomp"),
    ),
    MessagingProtocol({"stream": "stream", "stream_tls": "stream/ssl"}, _start_stream),
)
