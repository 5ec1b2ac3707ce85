"""Where the HTTP API means to differ from RabbitMQ's."""

# By request, RabbitMQ's status and Leveret's.
OTHER_STATUSES = {
    # RabbitMQ fails.
    **{request: [(500, 404)] for request in ("GET connections/none", "DELETE connections/none", "GET channels/none")},
    # Tools take a 404 to mean that it is gone.
    "DELETE queues/{closed}/{new}": [(404, 401)],
    # Whoever may list an object may also ask for it alone, and `monitoring` sees every vhost.
    **{f"GET vhosts/{name}": [(401, 200), (401, 404)] for name in ("{v}", "{v}/", "{closed}", "none")},
    **{f"GET {kind}/{{closed}}": [(404, 200)] for kind in ("queues", "policies")},
    # A list may have become shorter since its last page was asked for.
    "GET queues/{v}?page=9": [(400, 200)],
    # Not offered: a deprecated name of /api/definitions, and what the audit trail answers.
    **{
        f"GET {target}": [(200, 404), (401, 404)]
        for target in ("all-configuration", "auth/attempts/{node}", "users/{u}/queues")
    },
}

# Fields that are absent, or of another type, as patterns of their paths.
ABSENT_FIELDS = (
    # The workings of Erlang, and of RabbitMQ's stores.
    *(".garbage_collection", ".reductions*", ".context_switches*", ".gc_*", ".io_*", ".mnesia_*", ".msg_store_*"),
    *(".queue_index_*", ".metrics_gc_queue_length", ".net_ticktime", ".ra_open_file_metrics", ".cluster_links"),
    *(".proc_used_details", ".sockets_*", ".cached_segments", ".pending_raft_commands", ".open_files", ".segments"),
    *(".storage_version", ".*_ram", ".message_stats.disk_*", ".idle_since", ".internal", ".internal_owner"),
    *(".listeners.socket_opts", ".contexts.cowboy_opts", ".contexts.ssl_opts", ".exchange_types.internal_purpose"),
    *(".callbacks", ".experiment_level", ".require_level", ".totals", ".type_specific"),
    # RabbitMQ keeps its cluster's id and tags among the global parameters, and a value may have any type.
    *(".value", ".global_parameters.value"),
    # Named after a node.
    ".cluster_state.*",
    # Of a node: /api/overview and /metrics have them, or the settings do.
    *(".channel_c*", ".connection_c*", ".queue_c*", ".queue_de*", ".disk_free_details", ".fd_used_details"),
    *(".mem_used_details", ".auth_mechanisms", ".config_files", ".log_files", ".db_dir", ".contexts"),
    ".exchange_types",
    # Not counted.
    *(".recv_cnt", ".send_cnt", ".send_pend", ".recv_oct*", ".send_oct*", ".publishers", ".readers", ".churn_rates"),
    *(".deliveries", ".publishes", ".incoming", ".outgoing", ".head_message_timestamp", ".first_timestamp"),
    *(".messages_by_priority", ".messages_active_priorities", ".messages_ready_returned", ".message_bytes_persistent"),
    *(".peer_cert_*", ".ssl_hash", ".ssl_key_exchange", ".exclusive_consumer_tag", ".user_who_performed_action"),
    *(".churn_rates.*.avg*", ".churn_rates.*.samples"),
    *(
        f".message_stats.{name}_details.{field}"
        for name in ("deliver", "deliver_no_ack", "get*", "redeliver", "*_unroutable")
        for field in ("avg*", "samples")
    ),
    # Here `messages_waiting`, `dead_letters_waiting` and `settings` say that.
    *(".messages_delayed", ".messages_dlx", ".message_bytes_dlx", ".delayed_retry"),
    # Null, absent or empty where there is none. RabbitMQ has a default, an empty text or an empty list.
    *(".delivery_limit", ".single_active_consumer_tag", ".ssl_protocol", ".ssl_cipher", ".properties", ".reason"),
    *("*.metadata.default_queue_type", ".protocols"),
    # An export has limits among its parameters, where both brokers read them.
    *(".explanation", ".vhosts.limits", ".limits", ".description", ".metadata"),
)
