"""Policies: which are valid, and which one a queue or an exchange gets."""

from collections.abc import Iterable
from typing import Any, Final

from leveret.broker.catalog.documents import decode_document
from leveret.broker.catalog.keys import CLASSIC, KEYS, OPERATOR_POLICY_KEYS, POLICY_KEYS, QUEUE_TYPES, QUORUM, STREAM
from leveret.broker.catalog.patterns import compile_pattern
from leveret.broker.catalog.refusals import check_name, invalid
from leveret.broker.schema import catalog_pb2 as pb

EXCHANGE: Final = "exchange"
_APPLY_TO: Final = {
    "all": (*QUEUE_TYPES, EXCHANGE),
    "exchanges": (EXCHANGE,),
    "queues": QUEUE_TYPES,
    "classic_queues": (CLASSIC,),
    "quorum_queues": (QUORUM,),
    "streams": (STREAM,),
}
_PLURALS: Final = {CLASSIC: "classic queues", QUORUM: "quorum queues", STREAM: "streams", EXCHANGE: "exchanges"}


class Policy:
    """Never changes once made. Raises BrokerError if the record is invalid."""

    def __init__(self, record: pb.Policy) -> None:
        check_name("policy", record.name)
        if record.apply_to not in _APPLY_TO:
            raise invalid(f"apply-to '{record.apply_to}' unrecognised; should be one of: {', '.join(_APPLY_TO)}")
        self.record = record
        self.name = record.name
        self.apply_to = record.apply_to
        self.priority = record.priority
        self.pattern = compile_pattern(record.pattern)
        self.definition: dict[str, Any] = decode_document(record.definition_json)
        self.values = _parse_definition(self.definition, OPERATOR_POLICY_KEYS if record.operator else POLICY_KEYS)
        keys = [KEYS[name] for name in self.values if not KEYS[name].ignored_elsewhere]
        self._suits = {EXCHANGE} | {kind for kind in QUEUE_TYPES if all(kind in key.types for key in keys)}

    def matches(self, name: str, kind: str, born_as: str) -> bool:
        # A classic queue that is turned into a quorum queue keeps a policy that also mirrored it.
        suits = kind in self._suits or born_as in self._suits
        return suits and kind in _APPLY_TO[self.apply_to] and self.pattern.search(name)

    def idle_keys(self) -> dict[str, str]:
        """The keys that apply to no kind of thing that the policy can match, each with the kinds that it is for."""
        matched = self._suits.intersection(_APPLY_TO[self.apply_to])
        kinds = {name: KEYS[name].types or (EXCHANGE,) for name in self.values}
        return {
            name: " and ".join(map(_PLURALS.__getitem__, each))
            for name, each in kinds.items()
            if matched.isdisjoint(each)
        }


def choose(policies: Iterable[Policy], name: str, kind: str, born_as: str = "") -> Policy | None:
    """The matching policy of the highest priority, and among equals the first by name."""
    matching = [policy for policy in policies if policy.matches(name, kind, born_as)]
    return min(matching, key=lambda policy: (-policy.priority, policy.name), default=None)


def _parse_definition(definition: object, allowed: frozenset[str]) -> dict[str, Any]:
    if not isinstance(definition, dict) or not definition:
        raise invalid("no policy provided: the definition must be an object with at least one key")
    if unknown := sorted(definition.keys() - allowed):
        raise invalid(f"{', '.join(unknown)} are not recognised policy settings")
    values = {}
    for name, value in definition.items():
        try:
            values[name] = KEYS[name].parse(value)
        except (ValueError, OverflowError) as error:
            raise invalid(f"invalid value for the policy key '{name}': {error}") from None
    if values.get("delayed-retry-type", "disabled") != "disabled" and "delayed-retry-min" not in values:
        raise invalid("delayed-retry-type needs delayed-retry-min")
    if "delayed-retry-max" in values and values["delayed-retry-max"] < values.get("delayed-retry-min", 0):
        raise invalid("delayed-retry-max must not be less than delayed-retry-min")
    if values.get("ha-mode") in ("exactly", "nodes") and "ha-params" not in values:
        raise invalid(f"ha-mode '{values['ha-mode']}' needs ha-params")
    return values
