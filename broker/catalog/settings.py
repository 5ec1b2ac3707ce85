"""Works out a queue's settings from its declaration and its vhost's policies."""

from typing import Any, Final

from leveret.broker.catalog.keys import CLASSIC, DEDUPLICATION_KEYS_MAX, KEYS, POLICY_WINS, QUORUM, parse_arguments
from leveret.broker.catalog.model import Queue, Source, VHost
from leveret.broker.catalog.policies import Policy, choose
from leveret.broker.message.tables import to_bytes
from leveret.broker.schema.settings_pb2 import Settings
from leveret.broker.schema.sharing import shared
from leveret.raft.levels import FIRST_LEVEL

DEFAULT_REPLICAS: Final = 3  # The fewest that survive the loss of one.
REPLICAS_MAX: Final = 15  # More only slow every commit.
DEFAULT_DELIVERY_LIMIT: Final = 20
DEFAULT_UNDO_MS: Final = 24 * 3600 * 1000
QUORUM_PRIORITY_MAX: Final = 31
QUORUM_DEFAULT_PRIORITY: Final = 4
DEFAULT_DEDUPLICATION_KEYS: Final = 100_000  # Without a TTL. A few megabytes on each replica.
DEFAULT_EXPONENTIAL_RETRY_MS_MAX: Final = 3_600_000  # The usual default, the minimum, would undo the multiplier.

_PLAIN_FIELDS: Final = {
    "expires": "expires_ms",
    "message-ttl": "message_ttl_ms",
    "max-length": "max_length",
    "max-length-bytes": "max_length_bytes",
    "max-priority": "max_priority",
    "dead-letter-exchange": "dead_letter_exchange",
    "order-key": "order_key",
    "single-active-consumer": "single_active_consumer",
    "consumer-timeout": "consumer_timeout_ms",
    "consumer-disconnected-timeout": "consumer_disconnected_timeout_ms",
    "max-age": "max_age_ms",
}


def policies_for(queue: Queue, vhost: VHost) -> tuple[Policy | None, Policy | None]:
    """Its policy and its operator policy. A hidden queue has neither: a limit meant for others would lose messages."""
    if queue.hidden or not (vhost.policies or vhost.operator_policies):
        return None, None
    born_as = queue.former[0].type if queue.former else queue.type
    return (
        choose(vhost.policies.values(), queue.name, queue.type, born_as),
        choose(vhost.operator_policies.values(), queue.name, queue.type, born_as),
    )


def resolve(queue: Queue, policy: Policy | None, operator_policy: Policy | None) -> None:
    """Fills in the queue's derived fields."""
    imposed = dict(policy.values) if policy else {}
    definition = dict(policy.definition) if policy else {}
    imposed_by: dict[str, Source] = dict.fromkeys(imposed, "policy")
    if operator_policy:
        for name, value in operator_policy.values.items():
            merge = KEYS[name].with_operator
            if name not in imposed or (merge and merge(imposed[name], value) != imposed[name]):
                imposed[name], imposed_by[name] = value, "operator_policy"
                definition[name] = operator_policy.definition[name]

    values = parse_arguments(queue.arguments, queue.type, queue.subject)
    values = {name: value for name, value in values.items() if KEYS[name].level <= queue.level}
    sources: dict[str, Source] = dict.fromkeys(values, "argument")
    for name, value in imposed.items():
        key = KEYS[name]
        if queue.type in key.types and (
            name not in values
            or (queue.type, name) in POLICY_WINS
            or (key.with_policy and key.with_policy(values[name], value) != values[name])
        ):
            values[name], sources[name] = value, imposed_by[name]

    queue.policy, queue.operator_policy, queue.effective_definition = policy, operator_policy, definition
    queue.values, queue.sources, queue.settings = values, sources, _settings(queue, values)


def _settings(queue: Queue, values: dict[str, Any]) -> Settings:
    if queue.deletion is not None:
        return queue.deletion.settings
    settings = Settings(**{_PLAIN_FIELDS[name]: value for name, value in values.items() if name in _PLAIN_FIELDS})
    if queue.level > FIRST_LEVEL:
        settings.level = queue.level
        if queue.durable and not queue.hidden:
            settings.undo_ms, settings.revivals = values.get("undo-period", DEFAULT_UNDO_MS), queue.revivals
    settings.replicas = _replicas(queue, values)
    settings.unreplicated = settings.replicas == 1 and queue.type == CLASSIC and not queue.hidden
    settings.quorum = queue.type == QUORUM
    settings.auto_delete = queue.auto_delete
    if queue.delays_for is not None:
        settings.delays_for_exchange = queue.delays_for
    if settings.order_key:
        settings.max_priority = 0
    elif settings.quorum and "max-priority" not in values:
        settings.max_priority, settings.default_priority = QUORUM_PRIORITY_MAX, QUORUM_DEFAULT_PRIORITY
    if "overflow" in values:
        settings.overflow = getattr(Settings, values["overflow"].upper().replace("-", "_"))
    if values.get("message-deduplication"):
        settings.deduplicate = True
        settings.deduplication_size = values.get("cache-size", DEFAULT_DEDUPLICATION_KEYS)
        if "cache-ttl" in values:
            settings.deduplication_ttl_ms = values["cache-ttl"]
            if "cache-size" not in values and settings.level >= 2:
                settings.deduplication_size, settings.deduplication_keeps_ttl = DEDUPLICATION_KEYS_MAX, True
    _set_dead_lettering(settings, values)
    _set_retry(settings, values)
    return shared(settings)


def _replicas(queue: Queue, values: dict[str, Any]) -> int:
    if not queue.durable:
        return 1
    if queue.chosen_replicas:
        return queue.chosen_replicas
    initial = values.get("quorum-initial-group-size") or values.get("initial-cluster-size")
    count: int = initial or (DEFAULT_REPLICAS if queue.replicated else 1)
    if queue.replicated:
        count = max(count, values.get("target-group-size", 1))
    if "ha-mode" in values:
        mirrors = REPLICAS_MAX if values["ha-mode"] == "all" else values["ha-params"]
        if mirrors > 1:  # Two mirrors were meant to survive the loss of one, which takes three replicas.
            count = max(count, mirrors, DEFAULT_REPLICAS)
    return min(count, REPLICAS_MAX)


def _set_dead_lettering(settings: Settings, values: dict[str, Any]) -> None:
    if values.get("delivery-limit", -1) >= 0:
        settings.delivery_limit = values["delivery-limit"]
    if "dead-letter-exchange" not in values:
        return
    if "dead-letter-routing-key" in values:
        settings.dead_letter_routing_key = to_bytes(values["dead-letter-routing-key"])
    settings.dead_letter_at_least_once = values.get("dead-letter-strategy") == "at-least-once" and (
        settings.level >= 2 or settings.overflow != Settings.DROP_HEAD
    )
    if settings.quorum and "delivery-limit" not in values:
        settings.delivery_limit, settings.delivery_limit_is_default = DEFAULT_DELIVERY_LIMIT, True


def _set_retry(settings: Settings, values: dict[str, Any]) -> None:
    if values.get("delayed-retry-type", "disabled") == "disabled" or "delayed-retry-min" not in values:
        return
    settings.retry = getattr(Settings, values["delayed-retry-type"].upper())
    settings.retry_min_ms = values["delayed-retry-min"]
    settings.retry_multiplier = values.get("delayed-retry-multiplier", 0)
    default_max_ms = DEFAULT_EXPONENTIAL_RETRY_MS_MAX if settings.retry_multiplier else 0
    settings.retry_max_ms = max(settings.retry_min_ms, values.get("delayed-retry-max", default_max_ms))
