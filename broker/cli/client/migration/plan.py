"""What a migration takes along, and what will differ afterwards."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Final

from leveret.broker.cli.client.api import Api
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.migration.brokers import Brokers
from leveret.broker.cli.client.output import View

NAMES_SHOWN: Final = 5
MIGRATION_USER: Final = "leveret-migration"
_VHOST_SECTIONS: Final = (
    "permissions",
    "topic_permissions",
    "parameters",
    "policies",
    "exchanges",
    "queues",
    "bindings",
)
_OWN_GLOBALS: Final = ("cluster_name", "internal_cluster_id", "imported_definition_hash_value")
_LINKS: Final = ("shovel", "federation-upstream")
_BUILT_IN: Final = (
    *("management", "web_dispatch", "prometheus", "shovel", "federation", "exchange_federation", "queue_federation"),
    *("consistent_hash_exchange", "delayed_message_exchange", "message_deduplication", "amqp1_0", "stream"),
    *("mqtt", "web_mqtt", "stomp", "web_stomp", "auth_mechanism_ssl", "auth_backend_oauth2", "peer_discovery"),
)
# By the start of a connection's protocol, that of the listener which it needs.
_LISTENERS: Final = {
    "AMQP": "amqp",
    "MQTT": "mqtt",
    "STOMP": "stomp",
    "Web MQTT": "http/web-mqtt",
    "Web STOMP": "http/web-stomp",
    "stream": "stream",
}


def some(names: Iterable[str]) -> str:
    listed = sorted(names)
    more = f" and {len(listed) - NAMES_SHOWN:,} more" if len(listed) > NAMES_SHOWN else ""
    return ", ".join(listed[:NAMES_SHOWN]) + more


def full_name(item: View) -> str:
    return str(item["name"]) if item["vhost"] == "/" else f"{item['vhost']}/{item['name']}"


def _kind(queue: View) -> str:
    if "stream" in (queue.get("type"), queue["arguments"].get("x-queue-type")):
        return "stream"
    return "auto-delete" if queue["auto_delete"] else "queue"


def _is_a_buffer(queue: View) -> bool:
    """Its messages are on their way to a downstream broker."""
    return "x-internal-purpose" in queue["arguments"]


def _is_an_mqtt_session(queue: View) -> bool:
    """Only RabbitMQ's MQTT plugin reads it. Anywhere else it would fill from its bindings, with no consumer."""
    return bool(re.fullmatch(r"mqtt-subscription-.*qos[01]|mqtt-will-.*", queue["name"], re.DOTALL))


def _stays(queue: View) -> bool:
    return _is_a_buffer(queue) or _is_an_mqtt_session(queue)


def optional(broker: Api, target: str, **query: object) -> list[View]:
    """RabbitMQ refuses some lists when its statistics are turned off."""
    try:
        return list(broker.get(target, **query))
    except Failure as failure:
        if failure.code == Exit.UNAVAILABLE:
            raise
        return []


class Plan:
    def __init__(self, brokers: Brokers, only_vhost: str | None) -> None:
        self._brokers = brokers
        self._goes_back = brokers.direction == "to"
        for_rabbitmq = self._goes_back and brokers.product != "Leveret"
        exported = brokers.source.request(
            "GET", "definitions", query={"for_rabbitmq": for_rabbitmq or None}, seconds=None
        )
        vhosts = [each for each in exported["vhosts"] if only_vhost in (None, each["name"])]
        if only_vhost and not vhosts:
            raise Failure(f"the source has no vhost '{only_vhost}'", Exit.NOT_FOUND)
        self.queues: dict[str, dict[str, str]] = {
            each["name"]: {} for each in vhosts
        }  # Their kinds, by vhost and name.
        self.remarks = [
            f"RabbitMQ cannot hold {each}." for each in exported.get("not_for_rabbitmq", []) if for_rabbitmq
        ]
        self.document: View = {
            section: [each for each in exported.get(section, []) if each["vhost"] in self.queues]
            for section in _VHOST_SECTIONS
        }
        globals_ = [] if only_vhost else exported.get("global_parameters", [])
        self.document |= {key: exported[key] for key in ("product_name", "rabbitmq_version") if key in exported}
        self.document |= {
            "vhosts": vhosts,
            "global_parameters": [each for each in globals_ if each["name"] not in _OWN_GLOBALS],
        }
        self._choose_users(exported["users"], only_vhost)
        self._leave_out_what_stays()
        self.document["exchanges"] = [
            each for each in self.document["exchanges"] if not each["name"].startswith("amq.")
        ]
        if not self._goes_back:
            self._pause_links()
        for queue in self.document["queues"]:
            self.queues[queue["vhost"]][queue["name"]] = _kind(queue)

    def _remark(self, text: str, names: Iterable[str]) -> None:
        if listed := some(names):
            self.remarks.append(f"{text}: {listed}.")

    def _choose_users(self, users: list[View], only_vhost: str | None) -> None:
        destination, permitted = self._brokers.destination, {each["user"] for each in self.document["permissions"]}
        own, existing = destination.get("whoami")["name"], {each["name"] for each in destination.get("users")}
        users = [
            each for each in users if (not only_vhost or each["name"] in permitted) and each["name"] != MIGRATION_USER
        ]
        kept = {
            each["name"]
            for each in users
            if each["name"] == own or (each["name"] in existing and not each["password_hash"])
        }
        self.document["users"] = [each for each in users if each["name"] not in kept]
        self.document["permissions"] = [each for each in self.document["permissions"] if each["user"] != MIGRATION_USER]
        self._remark("These users keep the passwords and tags that they have at the destination", kept)
        self.remarks = [each for each in self.remarks if not any(f"password of user '{name}'" in each for name in kept)]
        self._remark(
            "These users come without a password",
            (each["name"] for each in self.document["users"] if not each["password_hash"]),
        )

    def _leave_out_what_stays(self) -> None:
        document = self.document
        buffers = [each for each in document["queues"] if _is_a_buffer(each)]
        self._remark(
            "Other brokers federate from the source, and need a new upstream. Their queues stay",
            map(full_name, buffers),
        )
        names = {(each["vhost"], each["name"]) for each in buffers}
        names |= {(vhost, f"{name} {side}") for vhost, name in names for side in "AB"}  # The exchanges that feed them.
        names |= {(each["vhost"], each["name"]) for each in document["queues"] if _is_an_mqtt_session(each)}
        for section, field in ("queues", "name"), ("exchanges", "name"), ("bindings", "destination"):
            document[section] = [each for each in document[section] if (each["vhost"], each[field]) not in names]

    def _pause_links(self) -> None:
        """On both brokers at once they would split or double their messages."""
        existing = {(each["vhost"], each["component"], each["name"]) for each in self._brokers.here.get("parameters")}
        parameters = self.document["parameters"]
        links = [each for each in parameters if each["component"] in _LINKS]
        new = [
            each | {"paused": True}
            for each in links
            if (each["vhost"], each["component"], each["name"]) not in existing
        ]
        self.document["parameters"] = [each for each in parameters if each["component"] not in _LINKS] + new
        self._remark("These shovels and upstreams come paused, until `leveret shovels start`", map(full_name, new))

    def differences(self) -> list[str]:
        document, source = self.document, self._brokers.source
        queues = [each for each in source.get("queues") if each["vhost"] in self.queues]
        planned = {(vhost, name) for vhost, names in self.queues.items() for name in names}
        unplanned = [each for each in queues if (each["vhost"], each["name"]) not in planned and not _stays(each)]
        hashing = [each for each in document["exchanges"] if "hash" in each["type"]]
        self._remark("These exclusive or server-named queues stay, with their messages", map(full_name, unplanned))
        self._remark(
            "These exchanges will give keys to other queues, so empty those before publishers move, if order matters",
            map(full_name, hashing),
        )
        self._remark(
            "Messages start their time to live afresh, as in",
            (full_name(each) for each in queues if settings_of(each, "message-ttl")),
        )
        self._remark(
            "Streams are copied, and stay at the source too. Their messages get new arrival times",
            (full_name(each) for each in document["queues"] if _kind(each) == "stream"),
        )
        self._remark(
            "The messages that these exchanges are delaying reach the source's queues only when due, so use --follow",
            (
                full_name(each)
                for each in source.get("exchanges")
                if each["vhost"] in self.queues and each["type"] == "x-delayed-message"
            ),
        )
        self._remark(
            "MQTT sessions and retained messages do not move, and devices must subscribe again",
            (full_name(each) for each in queues if _is_an_mqtt_session(each)),
        )
        return [*self.remarks, *(_limits_of_going_back() if self._goes_back else self._plugins()), *self._protocols()]

    def _plugins(self) -> Iterator[str]:
        plugins = {name for node in optional(self._brokers.other, "nodes") for name in node.get("enabled_plugins", [])}
        if lacking := [name for name in plugins if not name.removeprefix("rabbitmq_").startswith(_BUILT_IN)]:
            yield f"Leveret has nothing in place of these plugins: {', '.join(sorted(lacking))}."

    def _protocols(self) -> Iterator[str]:
        brokers = self._brokers
        listening = {each["protocol"] for each in brokers.destination.get("overview").get("listeners", [])}
        in_use = Counter(
            (each.get("protocol", "AMQP"), bool(each.get("ssl")))
            for each in optional(brokers.source, "connections")
            if each.get("vhost") in self.queues
        )
        for (protocol, is_secure), count in sorted(in_use.items()):
            needed = next((name for start, name in _LISTENERS.items() if protocol.startswith(start)), None)
            if needed and is_secure:
                needed = needed.replace("http", "https") if needed.startswith("http") else f"{needed}/ssl"
            if needed and needed not in listening:
                yield f"Connections that use {protocol}: {count:,}. The destination has no {needed} listener."


def settings_of(queue: View, *keys: str) -> list[object]:
    """The values that its arguments and its policies give."""
    policy = queue.get("effective_policy_definition") or {}
    values = [value for key in keys for value in (queue["arguments"].get(f"x-{key}"), policy.get(key))]
    return [value for value in values if value is not None]


def _limits_of_going_back() -> Iterator[str]:
    yield "Messages keep their routing keys. Those from a named exchange will show leveret.migration.* in its place."
    yield "Messages from AMQP 1.0 clients arrive as AMQP 0-9-1 clients see them, and a stream's offsets may differ."
    yield "MQTT sessions, retained messages and the positions of stream readers stay here."
