"""What a backup says of itself."""

from typing import Final

from msgspec import Struct

QUEUE: Final = "queue"
STREAM: Final = "stream"
DELAYED: Final = "delayed"  # What waits in a delayed-message exchange.
MQTT: Final = "mqtt"  # A vhost's sessions and retained messages.


class Listed(Struct):
    id: int  # In the cluster that the backup was taken from.
    vhost: str
    name: str
    kind: str
    messages: int = 0
    bytes: int = 0
    exchange: str = ""  # Of delayed messages.
    forwards: bool = False  # It has a dead-letter exchange.

    def __str__(self) -> str:
        what = {DELAYED: f"the delayed messages of {self.exchange}", MQTT: "the MQTT sessions"}.get(
            self.kind, self.name
        )
        return f"{what} in vhost {self.vhost}"


class Manifest(Struct):
    id: int
    cluster: str
    taken_at: int
    queues: list[Listed]  # Those that held anything, in the order of the file.
    skipped: list[Listed]  # Those that did not answer.
    policies: list[tuple[str, str, list[str]]] = []  # Vhost, queue, and the names of its policy and operator policy.
