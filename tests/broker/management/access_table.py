"""Who may use each route. It is written apart from the routes' own declarations, to be compared with what they do."""

from typing import NamedTuple

ANYONE, MANAGEMENT, POLICYMAKER, MONITORING, ADMINISTRATOR = (
    "anyone",
    "management",
    "policymaker",
    "monitoring",
    "administrator",
)


class Row(NamedTuple):
    method: str
    path: str
    tag: str
    body: object = None
    permission: bool = False  # Whether it also takes a permission on the queue or the exchange.
    status: int | None = None  # What a user who is let in gets, unless that is a success.
    values: dict | None = None  # For the path's variables, in place of the usual ones.
    query: str = ""


def gets(tag, *paths):
    return [Row("GET", path, tag) for path in paths]


def impact(path):
    return path.replace("/api/", "/api/impact/")


QUEUE = "/api/queues/{vhost}/{queue}"
EXCHANGE = "/api/exchanges/{vhost}/{exchange}"
DELETED = "/api/deleted-queues/{vhost}/{queue}"
TO_QUEUE = "/api/bindings/{vhost}/e/{exchange}/q/{queue}"
TO_EXCHANGE = "/api/bindings/{vhost}/e/{exchange}/e/{destination}"
SHOVEL = "/api/shovels/vhost/{vhost}/{name}"
UPSTREAM = "/api/federation-upstreams/{vhost}/{name}"
RESTART_LINK = "/api/federation-links/vhost/{vhost}/{name}/{node}/restart"
MIGRATION = "/api/migrations/{vhost}"
STREAM_CONNECTION = "/api/stream/connections/{vhost}/{connection}"
SUPER_STREAM = "/api/stream/super-streams/{vhost}/{name}"
STREAM_CLIENTS = ("publishers", "consumers")
CHECKS = "/api/health/checks/"
LEADERLESS = CHECKS + "quorum-queues-without-elected-leaders/"
POLICY = {"pattern": "^none$", "definition": {"max-length": 1}}
TOPICS = {"exchange": "source", "write": ".*", "read": ".*"}
NO_SUCH_NODE = {"values": {"node": "absent"}, "status": 404}

ROWS = [
    *gets(ANYONE, "/ready", "/live", "/metrics", "/api/login", "/api/version"),
    Row("POST", "/api/login", ANYONE, {"username": "guest", "password": "guest"}),
    Row("DELETE", "/api/login", ANYONE),
    *gets(MANAGEMENT, "/api/overview", "/api/attention", "/api/whoami", "/api/extensions", "/api/cluster-name"),
    Row("PUT", "/api/cluster-name", ADMINISTRATOR, {"name": "renamed"}),
    *gets(MONITORING, "/api/nodes", "/api/nodes/{node}", "/api/nodes/{node}/memory", "/api/history"),
    *gets(MANAGEMENT, "/api/feature-flags", "/api/deprecated-features", "/api/deprecated-features/used"),
    *gets(MONITORING, "/metrics/per-object", "/metrics/detailed", "/api/nodes/{node}/memory/relative"),
    *gets(MONITORING, "/api/healthchecks/node/{node}"),
    # Health
    *gets(MANAGEMENT, "/api/healthchecks/node", "/api/aliveness-test/{vhost}"),
    *gets(MANAGEMENT, CHECKS + "alarms", CHECKS + "local-alarms", CHECKS + "virtual-hosts"),
    *gets(ANYONE, CHECKS + "is-in-service", CHECKS + "below-node-connection-limit", CHECKS + "ready-to-serve-clients"),
    *gets(MANAGEMENT, CHECKS + "port-listener/{port}", CHECKS + "protocol-listener/{protocols}"),
    *gets(MANAGEMENT, CHECKS + "reached-target-cluster-size"),
    *gets(MANAGEMENT, CHECKS + "metadata-store/initialized", CHECKS + "metadata-store/initialized/with-data"),
    *gets(MANAGEMENT, CHECKS + "node-is-quorum-critical", CHECKS + "certificate-expiration/{within}/{unit}"),
    *gets(MANAGEMENT, LEADERLESS + "all-vhosts", LEADERLESS + "all-vhosts/pattern/{pattern}"),
    *gets(MANAGEMENT, LEADERLESS + "vhost/{vhost}", LEADERLESS + "vhost/{vhost}/pattern/{pattern}"),
    # Queues
    *gets(MANAGEMENT, "/api/queues", "/api/queues//", "/api/queues/detailed", "/api/queues/{vhost}", QUEUE),
    *gets(MANAGEMENT, QUEUE + "/bindings", QUEUE + "/history", "/api/queues/quorum/{vhost}/{queue}/status"),
    Row("PUT", QUEUE, MANAGEMENT, {}, permission=True),
    Row("DELETE", QUEUE, MANAGEMENT, permission=True),
    Row("DELETE", QUEUE + "/contents", MANAGEMENT, permission=True),
    Row("POST", QUEUE + "/get", MANAGEMENT, {"count": 1, "ackmode": "ack_requeue_true"}, permission=True),
    Row("POST", QUEUE + "/leases", MANAGEMENT, {}, permission=True, values={"queue": "log"}, status=400),
    Row("POST", QUEUE + "/leases/{id}", MANAGEMENT, {}, permission=True, status=404),
    Row("DELETE", QUEUE + "/leases/{id}", MANAGEMENT, permission=True, status=404),
    Row("PATCH", QUEUE, MANAGEMENT, {"arguments": {"x-max-length": 100}}, permission=True),
    *gets(MANAGEMENT, "/api/audit", "/api/audit/{vhost}"),
    Row("GET", "/api/why/{vhost}/{id}", MANAGEMENT, permission=True, query="?queue=orders"),
    # What is in a queue
    Row("GET", QUEUE + "/messages", MANAGEMENT, permission=True),
    Row("DELETE", QUEUE + "/messages/{id}", MANAGEMENT, permission=True, status=404),
    Row("GET", EXCHANGE + "/messages", MANAGEMENT, permission=True, values={"exchange": "later"}),
    Row("DELETE", EXCHANGE + "/messages/{id}", MANAGEMENT, permission=True, status=404, values={"exchange": "later"}),
    Row("GET", QUEUE + "/keys", MANAGEMENT, permission=True, status=400),
    Row("DELETE", QUEUE + "/readers/{name}", MANAGEMENT, permission=True, status=400),
    Row("POST", QUEUE + "/redrive", MANAGEMENT, {}, permission=True, values={"queue": "log"}, status=400),
    Row("POST", QUEUE + "/move", MANAGEMENT, {"to": "orders"}, permission=True, status=400),
    Row("GET", QUEUE + "/redrive", MANAGEMENT, permission=True),
    Row("GET", QUEUE + "/move", MANAGEMENT, permission=True),
    Row("DELETE", QUEUE + "/redrive", MANAGEMENT, permission=True, values={"queue": "log"}, status=400),
    Row("DELETE", QUEUE + "/move", MANAGEMENT, permission=True, values={"queue": "log"}, status=400),
    *gets(MANAGEMENT, "/api/deleted-queues", "/api/deleted-queues/{vhost}"),
    Row("POST", DELETED + "/undelete", MANAGEMENT, {"id": 1}, permission=True, status=404),
    Row("DELETE", DELETED, MANAGEMENT, permission=True, status=404, values={"queue": "no"}),
    Row("GET", QUEUE + "/purges", MANAGEMENT, permission=True),
    Row("DELETE", QUEUE + "/purges", MANAGEMENT, permission=True),
    Row("POST", QUEUE + "/unpurge", MANAGEMENT, {"id": 1}, permission=True, status=404),
    # Nodes and replicas. There is only one node, so those that would take it away name another.
    *gets(MONITORING, "/api/nodes/{node}/drain", "/api/rebalance/queues"),
    Row("PUT", "/api/nodes/{node}/drain", ADMINISTRATOR, **NO_SUCH_NODE),
    Row("DELETE", "/api/nodes/{node}/drain", ADMINISTRATOR),
    Row("DELETE", "/api/nodes/{node}", ADMINISTRATOR, **NO_SUCH_NODE),
    Row("POST", "/api/rebalance/queues", ADMINISTRATOR),
    Row("POST", "/api/queues/quorum/{vhost}/{queue}/replicas/add", ADMINISTRATOR, {"node": "absent"}, status=404),
    Row("DELETE", "/api/queues/quorum/{vhost}/{queue}/replicas/delete", ADMINISTRATOR, {"node": "n0"}, status=400),
    Row("POST", "/api/queues/quorum/replicas/on/{node}/grow", ADMINISTRATOR),
    Row("DELETE", "/api/queues/quorum/replicas/on/{node}/shrink", ADMINISTRATOR),
    # Exchanges and bindings
    *gets(MANAGEMENT, "/api/exchanges", "/api/exchanges/{vhost}", EXCHANGE),
    Row("PUT", EXCHANGE, MANAGEMENT, {"type": "topic"}, permission=True),
    Row("DELETE", EXCHANGE, MANAGEMENT, permission=True),
    Row("POST", EXCHANGE + "/publish", MANAGEMENT, {"routing_key": "k", "payload": ""}, permission=True),
    Row("POST", "/api/exchanges/{vhost}//publish", MANAGEMENT, {"routing_key": "k", "payload": ""}, permission=True),
    Row("POST", EXCHANGE + "/publish-batch", MANAGEMENT, {"messages": []}, permission=True),
    Row("POST", EXCHANGE + "/route", MANAGEMENT, {"routing_key": "k"}),
    *gets(MANAGEMENT, "/api/bindings", "/api/bindings/{vhost}"),
    *gets(MANAGEMENT, EXCHANGE + "/bindings/source", EXCHANGE + "/bindings/destination"),
    *gets(MANAGEMENT, TO_QUEUE, TO_EXCHANGE, TO_QUEUE + "/{key}", TO_EXCHANGE + "/{key}"),
    Row("POST", TO_QUEUE, MANAGEMENT, {}, permission=True),
    Row("POST", TO_EXCHANGE, MANAGEMENT, {}, permission=True),
    Row("DELETE", TO_QUEUE + "/{key}", MANAGEMENT, permission=True),
    Row("DELETE", TO_EXCHANGE + "/{key}", MANAGEMENT, permission=True),
    # Clients
    *gets(MANAGEMENT, "/api/connections", "/api/connections/{connection}", "/api/connections/username/{user}"),
    *gets(MANAGEMENT, "/api/channels", "/api/channels/{channel}", "/api/connections/{connection}/channels"),
    *gets(MANAGEMENT, "/api/vhosts/{vhost}/connections", "/api/vhosts/{vhost}/channels"),
    *gets(MANAGEMENT, "/api/consumers", "/api/consumers/{vhost}"),
    Row("GET", "/api/mqtt/{vhost}/sessions", MONITORING),
    Row("GET", "/api/mqtt/{vhost}", MONITORING, status=404),
    Row("GET", "/api/impact/mqtt/{vhost}", ADMINISTRATOR, status=404),
    Row("GET", "/api/mqtt/{vhost}/status", MONITORING, status=404),
    Row("DELETE", "/api/mqtt/{vhost}", ADMINISTRATOR, status=404),
    Row("GET", "/api/mqtt/{vhost}/sessions/{client}", MONITORING, status=404, values={"client": "absent"}),
    Row("DELETE", "/api/mqtt/{vhost}/sessions/{client}", ADMINISTRATOR, status=404, values={"client": "absent"}),
    Row("DELETE", "/api/connections/{connection}", MANAGEMENT),
    Row("DELETE", "/api/connections/username/{user}", MANAGEMENT),
    # The stream protocol. The clients here speak AMQP, so none is found by its name.
    *gets(
        MANAGEMENT,
        *(f"/api/stream/{kind}{within}" for kind in ("connections", *STREAM_CLIENTS) for within in ("", "/{vhost}")),
        *(f"/api/stream/{kind}/{{vhost}}/{{queue}}" for kind in STREAM_CLIENTS),
        *(f"{STREAM_CONNECTION}/{kind}" for kind in STREAM_CLIENTS),
    ),
    Row("GET", STREAM_CONNECTION, MANAGEMENT, status=404),
    Row("DELETE", STREAM_CONNECTION, MANAGEMENT),
    Row("GET", "/api/stream/{vhost}/{queue}/tracking", MANAGEMENT, permission=True, values={"queue": "log"}),
    Row("PUT", SUPER_STREAM, MANAGEMENT, {"partitions": 1}, permission=True, status=400, values={"name": "source"}),
    # Vhosts
    *gets(MANAGEMENT, "/api/vhosts", "/api/vhosts/{vhost}"),
    Row("PUT", "/api/vhosts/{vhost}", ADMINISTRATOR, {"description": "changed"}),
    Row("DELETE", "/api/vhosts/{vhost}", ADMINISTRATOR),
    Row("POST", "/api/vhosts/{vhost}/deletion/protection", ADMINISTRATOR),
    Row("DELETE", "/api/vhosts/{vhost}/deletion/protection", ADMINISTRATOR),
    Row("POST", "/api/vhosts/{vhost}/start/{node}", ADMINISTRATOR),
    *gets(MANAGEMENT, "/api/vhost-usage", "/api/vhost-usage/{vhost}"),
    *gets(MANAGEMENT, "/api/vhost-limits", "/api/vhost-limits/{vhost}"),
    Row("PUT", "/api/vhost-limits/{vhost}/{limit}", ADMINISTRATOR, {"value": 500}),
    Row("DELETE", "/api/vhost-limits/{vhost}/{limit}", ADMINISTRATOR),
    # Users and permissions
    *gets(ADMINISTRATOR, "/api/users", "/api/users/{user}", "/api/users/without-permissions"),
    *gets(ADMINISTRATOR, "/api/auth/hash_password/{password}", "/api/user-limits", "/api/user-limits/{user}"),
    Row("PUT", "/api/users/{user}", ADMINISTRATOR, {"tags": "administrator"}),
    Row("DELETE", "/api/users/{user}", ADMINISTRATOR),
    Row("POST", "/api/users/bulk-delete", ADMINISTRATOR, {"users": ["spare"]}),
    Row("PUT", "/api/user-limits/{user}/{limit}", ADMINISTRATOR, {"value": 500}),
    Row("DELETE", "/api/user-limits/{user}/{limit}", ADMINISTRATOR),
    *gets(ADMINISTRATOR, "/api/permissions", "/api/permissions/{vhost}/{user}"),
    *gets(ADMINISTRATOR, "/api/vhosts/{vhost}/permissions", "/api/users/{user}/permissions"),
    Row("PUT", "/api/permissions/{vhost}/{user}", ADMINISTRATOR, {"configure": "", "write": "", "read": ""}),
    Row("DELETE", "/api/permissions/{vhost}/{user}", ADMINISTRATOR),
    *gets(ADMINISTRATOR, "/api/topic-permissions", "/api/topic-permissions/{vhost}/{user}"),
    *gets(ADMINISTRATOR, "/api/topic-permissions/{vhost}/{user}/{exchange}"),
    *gets(ADMINISTRATOR, "/api/vhosts/{vhost}/topic-permissions", "/api/users/{user}/topic-permissions"),
    Row("PUT", "/api/topic-permissions/{vhost}/{user}", ADMINISTRATOR, TOPICS),
    Row("PUT", "/api/topic-permissions/{vhost}/{user}/{exchange}", ADMINISTRATOR, TOPICS),
    Row("DELETE", "/api/topic-permissions/{vhost}/{user}", ADMINISTRATOR),
    Row("DELETE", "/api/topic-permissions/{vhost}/{user}/{exchange}", ADMINISTRATOR),
    # Shovels, federation and migrations
    *gets(MONITORING, "/api/shovels", "/api/shovels/{vhost}", "/api/federation-links", "/api/federation-links/{vhost}"),
    Row("GET", SHOVEL, MONITORING, status=404),
    *(Row("DELETE", each, POLICYMAKER, status=404) for each in (SHOVEL, f"{SHOVEL}/restart", RESTART_LINK)),
    *(
        Row(method, f"{each}/started", POLICYMAKER, status=404)
        for method in ("PUT", "DELETE")
        for each in (SHOVEL, UPSTREAM)
    ),
    *gets(MONITORING, "/api/migrations"),
    Row("GET", MIGRATION, MONITORING, status=404),
    Row("PUT", MIGRATION, ADMINISTRATOR, status=400),
    *(Row("DELETE", each, ADMINISTRATOR, status=404) for each in (MIGRATION, f"{MIGRATION}/started")),
    Row("PUT", MIGRATION + "/tracking/{queue}", ADMINISTRATOR, {"offsets": {"a": 0}}, values={"queue": "log"}),
    Row("POST", "/api/migration-counts", ADMINISTRATOR, {"uri": "amqp:///home", "queues": {"orders": "queue"}}),
    # Policies and parameters
    *gets(MANAGEMENT, "/api/policies", "/api/policies/{vhost}"),
    *gets(POLICYMAKER, "/api/policies/{vhost}/{name}"),
    Row("PUT", "/api/policies/{vhost}/{name}", POLICYMAKER, POLICY | {"priority": 1}),
    Row("DELETE", "/api/policies/{vhost}/{name}", POLICYMAKER),
    *gets(MANAGEMENT, "/api/operator-policies", "/api/operator-policies/{vhost}"),
    *gets(ADMINISTRATOR, "/api/operator-policies/{vhost}/{name}"),
    Row("PUT", "/api/operator-policies/{vhost}/{name}", ADMINISTRATOR, POLICY | {"priority": 1}),
    Row("DELETE", "/api/operator-policies/{vhost}/{name}", ADMINISTRATOR),
    *gets(POLICYMAKER, "/api/parameters", "/api/parameters/{component}", "/api/parameters/{component}/{vhost}"),
    *gets(POLICYMAKER, "/api/parameters/{component}/{vhost}/{name}"),
    Row("PUT", "/api/parameters/{component}/{vhost}/{name}", POLICYMAKER, {"value": 2}),
    Row("DELETE", "/api/parameters/{component}/{vhost}/{name}", POLICYMAKER),
    *gets(POLICYMAKER, "/api/global-parameters", "/api/global-parameters/{name}"),
    Row("PUT", "/api/global-parameters/{name}", POLICYMAKER, {"value": 2}),
    Row("DELETE", "/api/global-parameters/{name}", POLICYMAKER),
    *gets(POLICYMAKER, "/api/policy-uses/policies"),
    *gets(ADMINISTRATOR, "/api/policy-uses/operator-policies"),
    # What an action would do
    *gets(
        MANAGEMENT, *map(impact, (QUEUE, QUEUE + "/contents", EXCHANGE, TO_QUEUE + "/{key}", TO_EXCHANGE + "/{key}"))
    ),
    *gets(MANAGEMENT, "/api/impact/connections/{connection}", "/api/impact/connections/username/{user}"),
    Row("POST", impact(QUEUE), MANAGEMENT, {"arguments": {"x-max-length": 1}}),
    Row("POST", impact(QUEUE + "/redrive"), MANAGEMENT, {}, permission=True),
    Row("POST", impact(QUEUE + "/move"), MANAGEMENT, {"to": "orders"}, permission=True, status=400),
    *gets(POLICYMAKER, "/api/impact/policies/{vhost}/{name}"),
    Row("POST", "/api/impact/policies/{vhost}/{name}", POLICYMAKER, POLICY),
    Row("POST", "/api/impact/operator-policies/{vhost}/{name}", ADMINISTRATOR, POLICY),
    *gets(ADMINISTRATOR, "/api/impact/operator-policies/{vhost}/{name}", "/api/impact/vhosts/{vhost}"),
    *gets(ADMINISTRATOR, "/api/impact/users/{user}", "/api/impact/permissions/{vhost}/{user}"),
    Row("POST", "/api/impact/definitions", ADMINISTRATOR, {}),
    Row("POST", "/api/impact/definitions/{vhost}", ADMINISTRATOR, {}),
    *gets(ADMINISTRATOR, "/api/impact/nodes/{node}", "/api/impact/nodes/{node}/drain"),
    # Backups
    Row("POST", "/api/backups", ADMINISTRATOR),
    Row("POST", "/api/backups/vhost/{vhost}", ADMINISTRATOR),
    Row("POST", "/api/backups/{backup}", ADMINISTRATOR, {}, status=400, values={"backup": "1"}),
    Row("DELETE", "/api/backups/{backup}", ADMINISTRATOR, values={"backup": "1"}),
    *(
        Row(method, "/api/restores/{backup}/{vhost}/{queue}", ADMINISTRATOR, values={"backup": "1"})
        for method in ("GET", "POST", "DELETE")
    ),
    # Definitions
    *gets(ADMINISTRATOR, "/api/definitions", "/api/definitions/{vhost}"),
    Row("POST", "/api/definitions", ADMINISTRATOR, {"queues": [{"name": "imported", "vhost": "home"}]}),
    Row("POST", "/api/definitions/{vhost}", ADMINISTRATOR, {"queues": [{"name": "imported-too"}]}),
]
