"""What RabbitMQ 4 refuses in an export, or cannot use."""

from typing import Final

from leveret.broker.catalog.administration import TENANT_LIMITS
from leveret.broker.catalog.keys import CLASSIC, QUORUM
from leveret.broker.catalog.passwords import SCRYPT
from leveret.broker.catalog.refusals import resource
from leveret.broker.management.listing import View
from leveret.broker.management.pacing import paced
from leveret.broker.routing.exchange import DELAYED

TOPIC_WILDCARDS_MAX: Final = 2
_OWN_KEYS: Final = (
    *("message-deduplication", "cache-size", "cache-ttl"),
    *("delayed-retry-multiplier", "order-key", "undo-period"),
)
_REFUSED_KEYS: Final = (*_OWN_KEYS, "queue-master-locator")
_QUORUM_KEYS: Final = (
    *("dead-letter-strategy", "delivery-limit", "consumer-timeout", "consumer-disconnected-timeout"),
    *("delayed-retry-type", "delayed-retry-min", "delayed-retry-max", "quorum-initial-group-size"),
    *("max-in-memory-length", "max-in-memory-bytes"),
)
_REFUSED_BY_TYPE: Final = {CLASSIC: _QUORUM_KEYS, QUORUM: ("max-priority", "queue-mode", "queue-version")}


class Portable:
    """Makes a copy of an export's `sections` without those things, and `warnings` that name them."""

    def __init__(self, sections: dict[str, list[View]]) -> None:
        self.sections = dict(sections)
        self.warnings: list[str] = []
        self._topics = {(each["vhost"], each["name"]) for each in sections["exchanges"] if each["type"] == "topic"}
        self._left_out: set[tuple[str, str]] = set()

    async def make(self) -> None:
        for name, convert in (
            ("users", self._user),
            ("parameters", self._parameter),
            ("policies", self._policy),
            ("queues", self._queue),
            ("exchanges", self._exchange),
            ("bindings", self._binding),
        ):
            if name in self.sections:
                self.sections[name] = [kept async for item in paced(self.sections[name]) if (kept := convert(item))]

    def _user(self, user: View) -> View:
        if user["hashing_algorithm"] != SCRYPT:
            return user
        if user["password_hash"]:
            self.warnings.append(f"the password of user '{user['name']}', which must be set again there")
        return user | {"password_hash": "", "hashing_algorithm": "rabbit_password_hashing_sha256"}

    def _parameter(self, parameter: View) -> View | None:
        if parameter["component"] == "vhost-limits":
            limits = {name: limit for name, limit in parameter["value"].items() if name not in TENANT_LIMITS}
            for name in sorted(parameter["value"].keys() - limits.keys()):
                self.warnings.append(f"the limit {name} of vhost '{parameter['vhost']}'")
            return parameter | {"value": limits} if limits else None
        if parameter["component"] == "operator_policy":
            rule = self._rule(parameter["value"], resource("operator policy", parameter["name"], parameter["vhost"]))
            return rule and parameter | {"value": rule}
        subject = resource(f"{parameter['component']} parameter", parameter["name"], parameter["vhost"])
        if parameter.get("paused") or not parameter["component"].startswith(("shovel", "federation")):
            self.warnings.append(f"the paused {subject}, which would run there" if parameter.get("paused") else subject)
            return None
        return parameter

    def _policy(self, policy: View) -> View | None:
        return self._rule(policy, resource("policy", policy["name"], policy["vhost"]))

    def _rule(self, rule: View, subject: str) -> View | None:
        refused = [key for key in rule["definition"] if key in _REFUSED_KEYS or key.startswith("ha-")]
        if rule["definition"].get("queue-leader-locator") == "min-masters":
            refused.append("queue-leader-locator")
        definition = self._without(rule["definition"], refused, subject)
        return rule | {"definition": definition} if definition else None

    def _queue(self, queue: View) -> View:
        arguments, keys = queue["arguments"], (*_REFUSED_KEYS, *_REFUSED_BY_TYPE.get(queue["type"], ()))
        refused = [name for name in arguments if name.startswith("x-") and name[2:] in keys]
        if arguments.get("x-queue-version") == 1 and queue["type"] == CLASSIC:
            refused.append("x-queue-version")
        arguments = self._without(arguments, refused, resource("queue", queue["name"], queue["vhost"]))
        return {key: value for key, value in queue.items() if key != "leveret"} | {"arguments": arguments}

    def _without(self, table: View, refused: list[str], subject: str) -> View:
        if refused:
            self.warnings.append(f"{', '.join(refused)} of {subject}")
        return {key: value for key, value in table.items() if key not in refused}

    def _exchange(self, exchange: View) -> View | None:
        if exchange["type"] != DELAYED:
            return exchange
        self._left_out.add((exchange["vhost"], exchange["name"]))
        self.warnings.append(
            f"the delayed-message {resource('exchange', exchange['name'], exchange['vhost'])}, with its bindings"
        )
        return None

    def _binding(self, binding: View) -> View | None:
        source = binding["vhost"], binding["source"]
        onward = binding["destination_type"] == "exchange" and (binding["vhost"], binding["destination"])
        if source in self._left_out or onward in self._left_out:
            return None
        is_topic = source in self._topics or binding["source"] == "amq.topic"
        if is_topic and binding["routing_key"].split(".").count("#") > TOPIC_WILDCARDS_MAX:
            self.warnings.append(f"the binding '{binding['routing_key']}' from {resource('exchange', *source[::-1])}")
            return None
        return binding
