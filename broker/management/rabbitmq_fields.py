"""Fields that RabbitMQ's tools insist on, about things that are fixed or absent here."""

from collections.abc import Iterable
from typing import Final

from leveret.broker.management.definitions.exporting import RABBITMQ_VERSION
from leveret.broker.management.history import SAMPLE_SECONDS, SLOTS
from leveret.broker.management.listing import View

_BUILT_IN: Final = (
    *("consistent_hash_exchange", "delayed_message_exchange", "event_exchange", "federation", "federation_management"),
    *("management", "prometheus", "shovel", "shovel_management"),
)
_PLUGINS_BY_LISTENER: Final = {
    **{f"{name}{tls}": name for name in ("mqtt", "stomp", "stream") for tls in ("", "/ssl")},
    **{f"{scheme}/web-{name}": f"web_{name}" for name in ("mqtt", "stomp") for scheme in ("http", "https")},
}
_RUNTIME: Final = {"erlang_version": "", "erlang_full_version": "", "crypto_lib_version": "", "rates_mode": "basic"}

OVERVIEW: Final[View] = {
    **_RUNTIME,
    "management_version": RABBITMQ_VERSION,
    "default_queue_type": "classic",
    "disable_stats": False,
    "enable_queue_totals": False,
    "is_op_policy_updating_enabled": True,
    "require_definition_json_extension": False,
    "statistics_db_event_queue": 0,
    "cluster_tags": {},
    "node_tags": {},
    "sample_retention_policies": {name: [SLOTS * SAMPLE_SECONDS] for name in ("global", "basic", "detailed")},
}
MEMORY_KINDS: Final = (
    *("allocated_unused", "atom", "binary", "code", "connection_channels", "connection_other", "connection_readers"),
    *("connection_writers", "metadata_store", "metadata_store_ets", "metrics", "mgmt_db", "mnesia", "msg_index"),
    *("other_ets", "other_proc", "plugins", "queue_procs", "quorum_ets", "quorum_queue_dlx_procs"),
    *("quorum_queue_procs", "reserved_unallocated", "stream_queue_coordinator_procs", "stream_queue_procs"),
    "stream_queue_replica_reader_procs",
)
FEATURE_FLAGS: Final = {
    "drop_unroutable_metric": "Unroutable messages are counted",
    "empty_basic_get_metric": "Gets that find nothing are counted",
    "detailed_queues_endpoint": "The route /api/queues/detailed",
    "implicit_default_bindings": "The default exchange reaches every queue",
    "maintenance_mode_status": "Nodes can be drained",
    "message_containers": "Messages are kept in the format that they came in",
    "mqtt_v5": "MQTT 5",
    "quorum_queue": "Quorum queues",
    "quorum_queue_non_voters": "A new replica votes once it has caught up",
    "stream_filtering": "Filters for the readers of streams",
    "stream_queue": "Streams",
    "stream_single_active_consumer": "A single active reader of a stream",
    "user_limits": "Limits by user",
    "virtual_host_metadata": "Descriptions and tags of vhosts",
}


def of_node(protocols: Iterable[str]) -> View:
    """`protocols` are those of its listeners."""
    plugins = {*_BUILT_IN, *filter(None, map(_PLUGINS_BY_LISTENER.get, protocols))}
    return {
        **_RUNTIME,
        **dict.fromkeys(("run_queue", "proc_used", "proc_total"), 0),
        "rabbitmq_version": RABBITMQ_VERSION,
        "mem_calculation_strategy": "rss",
        "applications": [],
        "enabled_plugins": [f"rabbitmq_{name}" for name in sorted(plugins)],
    }


def contexts(listeners: Iterable[View]) -> list[View]:
    return [
        {
            "node": each["node"],
            "description": "Leveret",
            "path": "/",
            "ip": each["ip_address"],
            "port": str(each["port"]),
        }
        for each in listeners
        if each["protocol"] in ("http", "https")
    ]
