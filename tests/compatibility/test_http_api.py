"""The HTTP API beside RabbitMQ's: the same status for each route and tag, and each of its fields with the same type."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatchcase
from urllib.parse import quote

import pika
import pytest

from leveret.testing.cluster import Cluster
from tests.broker.management.client import Api
from tests.compatibility.http_differences import ABSENT_FIELDS, OTHER_STATUSES
from tests.conftest import checked
from tests.support import wait_until

TAGS = ("", "management", "policymaker", "monitoring", "administrator")
ALL = {"configure": ".*", "write": ".*", "read": ".*"}
POLICY = {"pattern": "^work$", "definition": {"max-length": 1000}, "apply-to": "queues", "priority": 1}
MESSAGE = {"routing_key": "a.b", "payload": "tea", "payload_encoding": "string", "properties": {"headers": {"n": 1}}}
GET = {"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"}
BINDINGS = [
    *({"routing_key": key} for key in ("a.#", "*.b", "a/b", "café", "a b~c%d", "a-b_c.d:e@f+g", "")),
    {"routing_key": "", "arguments": {"x-match": "all", "kind": "an order from a long way off", "": ""}},
    {"routing_key": "k", "arguments": {"small": 7, "below": -7, "large": 1 << 40, "half": 0.5, "yes": True}},
    {"routing_key": "k", "arguments": {"list": ["a", 1], "none": [], "table": {"b": False, "a": "é"}}},
]

# {v} is a vhost in which every user may do everything, {closed} one in which none may, and {u} the user who asks.
READS = """
    overview cluster-name whoami version extensions feature-flags deprecated-features deprecated-features/used
    nodes nodes/{node} nodes/{node}/memory nodes/{node}/memory/relative nodes/none
    definitions definitions/{v} all-configuration
    vhosts vhosts/{v} vhosts/{v}/ vhosts/{closed} vhosts/none vhosts/{v}/permissions vhosts/{v}/topic-permissions
    vhosts/{v}/connections vhosts/{v}/channels vhost-limits vhost-limits/{v} vhost-limits/none
    connections connections/{connection} connections/{connection}/channels connections/username/{u} connections/none
    channels channels/{channel} channels/none consumers consumers/{v} consumers/{closed}
    exchanges exchanges/{v} exchanges/{v}/ exchanges/{v}/events exchanges/{v}/amq.default exchanges/{v}/none
    exchanges/{v}/events/bindings/source exchanges/{v}/events/bindings/destination exchanges/{v}/none/bindings/source
    queues queues/detailed queues/{v} queues/{v}/ queues/{closed} queues/none queues/{v}/none queues/{v}/none/bindings
    queues/{v}/work queues/{v}/work/ queues/{v}/plain queues/{v}/log queues/{v}/work/bindings
    queues/{v}/work?lengths_age=60&lengths_incr=5&msg_rates_age=60&msg_rates_incr=5
    overview?lengths_age=60&lengths_incr=5&msg_rates_age=60&msg_rates_incr=5
    queues/{v}?page=1&page_size=2 queues/{v}?page=9 queues/{v}?page=0 queues/{v}?page=1&name=%5EWOR&use_regex=true
    queues/{v}?disable_stats=true&enable_queue_totals=true queues/quorum/{v}/work/status
    bindings bindings/{v} bindings/{v}/e/events/q/work bindings/{v}/e/events/q/none bindings/{v}/e/none/q/work
    bindings/{v}/e/events/e/copies bindings/{v}/e/events/e/none bindings/{v}/e/events/q/work/a.%2523
    bindings/{v}/e/events/q/work/a.%23 bindings/{v}/e/events/q/work/none bindings/{v}/e/events/q/none/a
    users users/{u} users/none users/without-permissions users/{u}/permissions users/{u}/topic-permissions
    users/{u}/queues user-limits user-limits/{u} permissions permissions/{v}/{u} permissions/{closed}/{u}
    topic-permissions topic-permissions/{v}/{u}
    policies policies/{v} policies/{v}/cap policies/{v}/none policies/{closed}
    operator-policies operator-policies/{v} operator-policies/{v}/cap
    parameters parameters/shovel parameters/shovel/{v} parameters/shovel/{v}/none
    global-parameters global-parameters/{v} global-parameters/none
    shovels shovels/{v} federation-links federation-links/{v} auth/hash_password/secret auth/attempts/{node}
    aliveness-test/{v} health/checks/alarms health/checks/local-alarms health/checks/virtual-hosts
    health/checks/port-listener/1 health/checks/protocol-listener/amqp health/checks/protocol-listener/none
    health/checks/certificate-expiration/1/days health/checks/node-is-quorum-critical health/checks/is-in-service
    health/checks/below-node-connection-limit health/checks/ready-to-serve-clients
    health/checks/metadata-store/initialized health/checks/quorum-queues-without-elected-leaders/vhost/{v}
""".split()  # noqa: SIM905
WRITES = [
    *(("HEAD", target, None) for target in ("overview", "queues/{v}/work", "queues/{v}/none")),
    *(
        (method, target, body if method == "PUT" else None)
        for target, body in {
            "queues/{v}/{new}": {"durable": True},
            "queues/{closed}/{new}": {"durable": True},
            "exchanges/{v}/{new}": {"type": "fanout"},
            "vhosts/{new}": {},
            "users/{new}": {"password": "secret", "tags": ""},
            "permissions/{closed}/{spare}": ALL,
            "topic-permissions/{v}/{spare}": {"exchange": "events", "write": ".*", "read": ".*"},
            "policies/{v}/{new}": POLICY,
            "operator-policies/{v}/{new}": POLICY,
            "global-parameters/{new}": {"value": 1},
            "vhost-limits/{v}/max-connections": {"value": 100},
            "user-limits/{spare}/max-channels": {"value": 100},
        }.items()
        for method in ("PUT", "PUT", "DELETE", "DELETE")
    ),
    ("PUT", "queues/{v}/work", {"durable": False}),
    ("PUT", "exchanges/{v}/events", {"type": "direct", "durable": True}),
    ("PUT", "policies/{v}/{new}", {"pattern": "("}),
    ("POST", "bindings/{v}/e/events/q/plain", {"routing_key": "new"}),
    ("POST", "bindings/{v}/e/events/q/none", {"routing_key": "new"}),
    ("DELETE", "bindings/{v}/e/events/q/plain/new", None),
    ("DELETE", "bindings/{v}/e/events/q/plain/new", None),
    ("POST", "exchanges/{v}/events/publish", MESSAGE),
    ("POST", "exchanges/{v}/amq.default/publish", MESSAGE | {"routing_key": "plain"}),
    ("POST", "exchanges/{v}//publish", MESSAGE | {"routing_key": "plain"}),
    ("POST", "exchanges/{v}/none/publish", MESSAGE),
    ("POST", "queues/{v}/plain/get", GET),
    ("POST", "queues/{v}/none/get", GET),
    ("DELETE", "queues/{v}/plain/contents", None),
    ("DELETE", "connections/none", None),
    ("POST", "vhosts/{closed}/deletion/protection", None),
    ("DELETE", "vhosts/{closed}/deletion/protection", None),
    ("POST", "vhosts/{v}/start/{node}", None),
    ("POST", "definitions/{v}", {}),
    ("POST", "users/bulk-delete", {"users": ["{new}"]}),
]


def client(node, *login):
    api = Api(node, *login)
    api.headers["Content-Type"] = "application/json"
    return api


def set_up(api, vhost):
    for name in vhost, f"{vhost}-closed":
        api.put(f"/api/vhosts/{name}", {"description": "a test's", "tags": "test"})
    for tag in (*TAGS, "spare"):
        api.put(f"/api/users/{vhost}-{tag}", {"password": "secret", "tags": tag})
        api.put(f"/api/permissions/{vhost}/{vhost}-{tag}", ALL)
        api.put(f"/api/user-limits/{vhost}-{tag}/max-connections", {"value": 10})
    for name, kind in ("work", "quorum"), ("plain", "classic"), ("log", "stream"):
        api.put(f"/api/queues/{vhost}/{name}", {"durable": True, "arguments": {"x-queue-type": kind}})
    for name in "events", "copies":
        api.put(f"/api/exchanges/{vhost}/{name}", {"type": "topic", "durable": True})
    for tag in TAGS:
        api.put(f"/api/topic-permissions/{vhost}/{vhost}-{tag}", {"exchange": "events", "write": ".*", "read": ".*"})
    api.post(f"/api/bindings/{vhost}/e/events/q/work", {"routing_key": "a.#"})
    api.post(f"/api/bindings/{vhost}/e/events/e/copies", {"routing_key": "#"})
    api.post(f"/api/bindings/{vhost}/e/copies/e/events", {"routing_key": "back"})
    api.put(f"/api/policies/{vhost}/cap", POLICY)
    api.put(f"/api/operator-policies/{vhost}/cap", POLICY)
    api.put(f"/api/global-parameters/{vhost}", {"value": {"a": 1}})
    api.put(f"/api/vhost-limits/{vhost}/max-queues", {"value": 100})


def connect(node, vhost, user):
    """With a consumer, and after some traffic."""
    parameters = pika.URLParameters(node.url)
    parameters.virtual_host, parameters.credentials = vhost, pika.PlainCredentials(user, "secret")
    parameters.heartbeat, parameters.client_properties = 0, {"connection_name": "till"}
    connection = pika.BlockingConnection(parameters)
    channel = connection.channel()
    channel.confirm_delivery()
    channel.basic_qos(prefetch_count=1)
    for exchange, key in ("events", "a.b"), ("events", "a.b"), ("", "plain"), ("", "log"):
        channel.basic_publish(exchange, key, b"tea")
    channel.basic_ack(next(channel.consume("work"))[0].delivery_tag)
    return connection


@contextmanager
def furnished(node, vhost):
    api, connections = client(node), []
    try:
        set_up(api, vhost)
        connections += [connect(node, vhost, f"{vhost}-{tag}") for tag in TAGS]

        def counted():
            channels = api.get(f"/api/vhosts/{vhost}/channels")
            is_all = len([each for each in channels if each.get("message_stats", {}).get("ack")]) == len(TAGS)
            return is_all and all(each.get("messages") for each in api.get(f"/api/queues/{vhost}")) and channels

        wait_until(counted, 60)
        yield {each["user"]: each for each in wait_until(counted)}
    finally:
        for connection in connections:
            connection.close()
        api.post("/api/users/bulk-delete", {"users": [f"{vhost}-{tag}" for tag in (*TAGS, "spare")]})
        for target in f"vhosts/{vhost}", f"vhosts/{vhost}-closed", f"global-parameters/{vhost}":
            api.request("DELETE", f"/api/{target}")


def answers_of(node, vhost):
    """By tag and request, the status and the body. Then what the bindings' keys are, and whether they can be used."""
    answers = {}
    with furnished(node, vhost) as channels:
        for tag in TAGS:
            user = f"{vhost}-{tag}"
            names = {"v": vhost, "u": user, "node": channels[user]["node"], "channel": channels[user]["name"]}
            names |= {name: f"{vhost}-{name}" for name in ("closed", "spare", "new")}
            names["connection"] = channels[user]["connection_details"]["name"]
            quoted = {name: quote(text, safe="") for name, text in names.items()}
            for place, (method, target, body) in enumerate([*(("GET", each, None) for each in READS), *WRITES]):
                reply = client(node, user, "secret").request(method, "/api/" + target.format(**quoted), body)
                is_json = reply.data and "json" in reply.headers.get("Content-Type", "")
                answers[tag, f"{method} {target}", place] = reply.status, reply.json if is_json else None
        return answers, [binding_by_location(client(node), vhost, each) for each in BINDINGS]


def binding_by_location(api, vhost, binding):
    between = f"/api/bindings/{vhost}/e/events/q/log"
    segment = api.request("POST", between, binding).headers["Location"].rpartition("/")[2]
    [listed] = api.get(between)
    return listed["properties_key"], segment, api.status("DELETE", f"{between}/{segment}"), api.get(between)


def shape(value, path=""):
    """Each field's path with its type. A null says nothing of a type."""
    yield path, "number" if type(value) in (int, float) else type(value).__name__
    for name, each in value.items() if isinstance(value, dict) else ():
        yield from shape(each, f"{path}.{name}")
    for each in value if isinstance(value, list) else ():
        yield from shape(each, f"{path}[]")


def differing_fields(theirs, ours):
    have, want = set(shape(ours)), set(shape(theirs))
    have_paths = {path for path, _ in have}
    lacking = {path: kind for path, kind in want - have if kind != "NoneType" or path not in have_paths}
    for path, kind in sorted(lacking.items()):
        is_within = any(path.startswith((f"{other}.", f"{other}[")) for other in lacking)
        if (
            not is_within
            and not path.endswith("[]")
            and not any(
                fnmatchcase(path.replace("[]", "").removeprefix(".items"), pattern) for pattern in ABSENT_FIELDS
            )
        ):
            yield f"{path or 'the body'} is not {kind}"


@pytest.fixture(scope="module")
def both(rabbit, tmp_path_factory):
    vhost = f"test-{uuid.uuid4().hex[:8]}"
    with checked(Cluster(tmp_path_factory.mktemp("api"), 1)) as cluster, ThreadPoolExecutor() as pool:
        return list(pool.map(answers_of, (rabbit, cluster[0]), (vhost, vhost)))


@pytest.mark.parametrize("tag", TAGS)
def test_every_route_has_rabbitmqs_status_fields_and_types(both, tag):
    (theirs, _), (ours, _) = both
    differences = []
    for key, (status, body) in theirs.items():
        own_status, own_body = ours[key]
        if key[0] != tag or (key[1].startswith("GET overview?") and tag in TAGS[1:3]):  # The history is all vhosts'.
            continue
        if status != own_status:
            if (status, own_status) not in OTHER_STATUSES.get(key[1], ()):
                differences.append(f"{key[1]}: {own_status} for {status}")
        elif body is not None and (fields := list(differing_fields(body, own_body))):
            differences.append(f"{key[1]}: {'; '.join(fields)}")
    assert not differences, "\n".join(differences)


def test_a_regular_expression_finds_the_same_queues(both):
    found = [[body for (_, request, _), (_, body) in each.items() if "use_regex" in request][-1] for each, _ in both]
    assert [[queue["name"] for queue in page["items"]] for page in found] == [["work"], ["work"]]


def test_a_binding_has_rabbitmqs_key_and_is_deleted_by_it(both):
    (_, theirs), (_, ours) = both
    assert ours == theirs
