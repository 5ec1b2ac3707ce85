"""A message's properties, decoded. Never compiled, since the HTTP API validates by these annotations."""

from dataclasses import dataclass

from leveret.broker.message.tables import Table


@dataclass(slots=True)
class Properties:
    """The fields are in wire order."""

    content_type: str | None = None
    content_encoding: str | None = None
    headers: Table | None = None
    delivery_mode: int | None = None
    priority: int | None = None
    correlation_id: str | None = None
    reply_to: str | None = None
    expiration: str | None = None
    message_id: str | None = None
    timestamp: int | None = None
    type: str | None = None
    user_id: str | None = None
    app_id: str | None = None
    cluster_id: str | None = None
