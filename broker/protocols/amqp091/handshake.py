"""What is said before a connection opens."""

import platform
from typing import Final

from leveret.broker.message.tables import Table, decode_table, to_text
from leveret.broker.protocols.amqp091.codec import methods as m
from leveret.broker.protocols.amqp091.codec.errors import AmqpError, ReplyCode
from leveret.broker.protocols.amqp091.codec.frames import FRAME_BYTES_MAX
from leveret.broker.version import VERSION

CHANNEL_MAX: Final = 2047
FRAME_BYTES_MIN: Final = 4096
ACCEPTED_HEADERS: Final = (b"AMQP\x00\x00\x09\x01", b"AMQP\x01\x01\x00\x09")
AMQP_1_0_HEADERS: Final = (b"AMQP\x03\x01\x00\x00", b"AMQP\x00\x01\x00\x00")  # With SASL, and without.
CAPABILITIES: Final = (
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
    "accept_consumer_cancel_ok",
)


def greeting(cluster_name: str, cluster_id: str, is_certified: bool) -> m.ConnectionStart:
    properties: Table = {
        "capabilities": dict.fromkeys(CAPABILITIES, True),
        "cluster_id": cluster_id,  # Federation finds loops by it, as many clusters have the same name.
        "cluster_name": cluster_name,
        "copyright": "The Leveret maintainers",
        "information": "A clustered message broker",
        "platform": f"Python {platform.python_version()}",
        "product": "Leveret",
        "version": VERSION,
    }
    return m.ConnectionStart(0, 9, properties, "PLAIN AMQPLAIN ANONYMOUS" + " EXTERNAL" * is_certified, "en_US")


def credentials(start_ok: m.ConnectionStartOk, certified: str | None) -> tuple[str, str | None]:
    """The user, and the password unless a certificate stands in for it."""
    if start_ok.mechanism == "EXTERNAL":
        if certified is None:
            raise AmqpError(ReplyCode.ACCESS_REFUSED, "EXTERNAL needs a client certificate with one common name")
        return certified, None
    if start_ok.mechanism == "ANONYMOUS":
        return "guest", "guest"
    if start_ok.mechanism == "PLAIN":
        fields = to_text(start_ok.response).split("\0")
        if len(fields) == 3:
            return fields[1], fields[2]
    elif start_ok.mechanism == "AMQPLAIN":
        table = decode_table(start_ok.response)
        user, password = table.get("LOGIN"), table.get("PASSWORD")
        if isinstance(user, str) and isinstance(password, str):
            return user, password
    else:
        raise AmqpError(ReplyCode.COMMAND_INVALID, f"unknown authentication mechanism '{start_ok.mechanism}'")
    raise AmqpError(ReplyCode.SYNTAX_ERROR, f"malformed response for mechanism {start_ok.mechanism}")


def offer(heartbeat_seconds: int) -> m.ConnectionTune:
    return m.ConnectionTune(channel_max=CHANNEL_MAX, frame_max=FRAME_BYTES_MAX, heartbeat=heartbeat_seconds)


def check_tuning(tune_ok: m.ConnectionTuneOk) -> None:
    for name, value, lowest, highest in (
        ("frame_max", tune_ok.frame_max, FRAME_BYTES_MIN, FRAME_BYTES_MAX),
        ("channel_max", tune_ok.channel_max, 1, CHANNEL_MAX),
    ):
        if not value or value > highest:
            shown = value or "0 (no limit)"
            detail = f"negotiated {name} = {shown} is higher than the maximum allowed value ({highest})"
            raise AmqpError(ReplyCode.NOT_ALLOWED, detail)
        if value < lowest:
            detail = f"negotiated {name} = {value} is lower than the minimum allowed value ({lowest})"
            raise AmqpError(ReplyCode.NOT_ALLOWED, detail)


def has_capability(client_properties: Table, name: str) -> bool:
    capabilities = client_properties.get("capabilities")
    return isinstance(capabilities, dict) and capabilities.get(name) is True
