"""RabbitMQ's plugins whose work is built in, and the file that enables them. Only listeners depend on that."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Final

from leveret.broker.server.rabbitmq.files import read_text, without_comments

BY_DEFAULT: Final = ("rabbitmq_management", "rabbitmq_prometheus")
# With those that each one brings along.
BUILT_IN: Final = {
    f"rabbitmq_{name}": tuple(f"rabbitmq_{other}" for other in others.split())
    for name, others in {
        "amqp1_0": "",
        "auth_backend_oauth2": "",
        "auth_mechanism_ssl": "",
        "consistent_hash_exchange": "",
        "delayed_message_exchange": "",
        "event_exchange": "",
        "exchange_federation": "",
        "federation": "exchange_federation queue_federation",
        "federation_management": "federation management",
        "management": "management_agent web_dispatch",
        "management_agent": "",
        "message_deduplication": "",
        "mqtt": "",
        "peer_discovery_common": "",
        "prometheus": "management_agent web_dispatch",
        "queue_federation": "",
        "shovel": "",
        "shovel_management": "shovel management",
        "stomp": "",
        "stream": "",
        "stream_management": "stream management",
        "web_dispatch": "",
        "web_mqtt": "mqtt",
        "web_stomp": "stomp",
    }.items()
}
# These are missing, but RabbitMQ would start its HTTP API for them.
_NEED_MANAGEMENT: Final = ("rabbitmq_top", "rabbitmq_tracing")


def plugins_file(directory: Path, environment: Mapping[str, str]) -> Path:
    return Path(environment.get("RABBITMQ_ENABLED_PLUGINS_FILE") or directory / "enabled_plugins")


def listed(file: Path, environment: Mapping[str, str]) -> list[str]:
    if "RABBITMQ_ENABLED_PLUGINS" in environment:
        return environment["RABBITMQ_ENABLED_PLUGINS"].replace(",", " ").split()
    if not file.exists():
        return list(BY_DEFAULT)
    text = without_comments(read_text(file))
    if not re.fullmatch(r"\s*(\[[\w\s,']*\]\s*\.?\s*)?", text, re.ASCII):
        raise ValueError(f"{file} is not a list such as [rabbitmq_management,rabbitmq_mqtt].")
    return re.findall(r"\w+", text)


def with_dependencies(names: Iterable[str]) -> set[str]:
    found = set(names)
    for name in list(found):
        found |= with_dependencies(["rabbitmq_management"] if name in _NEED_MANAGEMENT else BUILT_IN.get(name, ()))
    return found
