import pika
import pytest
from pika.exceptions import NackError

from tests.broker.management.client import Api, path
from tests.support import CLASSIC, PERSISTENT, QUORUM, STREAM, connect, receive, wait_until


def declare(node, queues):
    channel = connect(node).channel()
    for name, arguments in queues.items():
        channel.queue_declare(name, durable=True, arguments=arguments)
    return channel


def dying_into(name):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": name}


def length(channel, name):
    return channel.queue_declare(name, passive=True).method.message_count


def fill(channel, name, bodies):
    for body in bodies:
        channel.basic_publish("", name, body, PERSISTENT)
    length(channel, name)


def kill_messages(channel, name, bodies):
    fill(channel, name, bodies)
    for _ in bodies:
        channel.basic_reject(channel.basic_get(name)[0].delivery_tag, requeue=False)


def items(api, name):
    return api.get(path("queues", "/", name, "messages") + "?count=1000")["items"]


def held(api, name):
    return "".join(item["payload"] for item in items(api, name))


def outcome(api, name):
    def ended():
        progress = api.get(path("queues", "/", name, "move"))
        return progress["state"] != "running" and progress

    progress = wait_until(ended, 120)
    return progress["state"], progress["moved"], progress["stayed"]


def run(api, name, kind, **body):
    assert api.status("POST", path("queues", "/", name, kind), body) == 202
    return outcome(api, name)


def test_dead_letters_go_back_to_where_each_died_as_they_first_came(shared_cluster, name):
    orders, mails, api = f"{name}.orders", f"{name}.mails", Api(shared_cluster[2])
    deduplicated = {"x-message-deduplication": True}
    channel = declare(
        shared_cluster[0], {name: QUORUM, orders: dying_into(name) | deduplicated, mails: dying_into(name)}
    )
    channel.queue_bind(orders, "amq.topic", f"{name}.*")
    channel.basic_publish("amq.topic", f"{name}.paid", b"o", pika.BasicProperties(message_id="1", priority=2))
    channel.basic_reject(wait_until(lambda: channel.basic_get(orders)[0]).delivery_tag, requeue=False)
    wait_until(lambda: length(channel, name) == 1)
    kill_messages(channel, mails, "mn")
    wait_until(lambda: length(channel, name) == 3)

    assert run(api, name, "redrive", died_in=mails, reason="expired") == ("done", 0, 0)
    assert run(api, name, "redrive", died_in=mails, limit=1) == ("done", 1, 0)
    assert (held(api, name), held(api, mails)) == ("on", "m")
    assert run(api, name, "redrive") == ("done", 2, 0)
    assert (held(api, name), held(api, mails)) == ("", "mn")
    [(delivery, properties, body)] = receive(shared_cluster[1], orders, 1)
    assert (delivery.exchange, delivery.routing_key, body) == ("amq.topic", f"{name}.paid", b"o")
    assert (properties.message_id, properties.priority, properties.headers["x-death"][0]["count"]) == ("1", 2, 1)


def test_a_message_that_dies_again_is_not_redriven_again(shared_cluster, name):
    fatal, api = f"{name}.fatal", Api(shared_cluster[1])
    channel = declare(shared_cluster[0], {name: QUORUM, fatal: dying_into(name) | {"x-message-ttl": 0}})
    fill(channel, fatal, "x" * 3000)
    wait_until(lambda: length(channel, name) == 3000)
    assert run(api, name, "redrive") == ("done", 3000, 0)
    counts = {properties.headers["x-death"][0]["count"] for _, properties, _ in receive(shared_cluster[2], name, 3000)}
    assert counts == {2}


def test_what_has_no_queue_to_go_back_to_stays_in_its_place(shared_cluster, name):
    gone, there, api = f"{name}.gone", f"{name}.there", Api(shared_cluster[1])
    channel = declare(shared_cluster[0], {name: QUORUM, gone: dying_into(name), there: dying_into(name)})
    fill(channel, name, "a")
    for count, (queue, body) in enumerate([(gone, "b"), (there, "c"), (gone, "d")], 2):
        kill_messages(channel, queue, body)
        wait_until(lambda count=count: length(channel, name) == count)
    channel.queue_delete(gone)
    assert run(api, name, "redrive") == ("incomplete", 1, 3)
    assert gone in api.get(path("queues", "/", name, "redrive"))["problem"]
    assert (held(api, name), held(api, there)) == ("abd", "c")


@pytest.mark.parametrize("kind", [CLASSIC, QUORUM, STREAM], ids=["classic", "quorum", "stream"])
def test_chosen_messages_move_and_the_rest_keep_their_order(shared_cluster, name, kind):
    target, api = f"{name}.target", Api(shared_cluster[1])
    channel = declare(shared_cluster[0], {name: CLASSIC, target: kind})
    channel.confirm_delivery()
    fill(channel, name, "ABCDEFGH" * 3)
    channel.basic_get(name)  # It is its consumer's until it is settled.
    ids = [item["id"] for item in items(api, name)]
    assert run(api, name, "move", to=target, ids=[ids[12], ids[0], ids[2], "1-1"]) == ("incomplete", 2, 0)
    assert run(api, name, "move", to=target, contains="G") == ("done", 3, 0)
    assert held(api, target) == "CEGGG"
    assert b"".join(body for _, _, body in receive(shared_cluster[2], name, 18)) == b"BDEFHABCDFHABCDEFH"


@pytest.mark.parametrize("overflow", ["drop-head", "reject-publish", "reject-publish-dlx"])
def test_what_a_full_target_refuses_stays_in_the_source_once(shared_cluster, name, overflow):
    target, api = f"{name}.target", Api(shared_cluster[1])
    full = {"x-max-length": 2, "x-overflow": overflow}
    channel = declare(shared_cluster[0], {name: QUORUM, target: full | dying_into(name)})
    fill(channel, name, "abcde")
    assert run(api, name, "move", to=target) == ("incomplete", 2, 3)
    assert (held(api, name), held(api, target), length(channel, name)) == ("cde", "ab", 3)


def test_one_message_is_removed_unless_a_consumer_has_it(shared_cluster, name):
    api, retry = Api(shared_cluster[1]), {"x-delayed-retry-type": "all", "x-delayed-retry-min": 600_000}
    channel = declare(shared_cluster[0], {name: QUORUM | retry})
    fill(channel, name, "abcde")
    channel.basic_get(name)
    channel.basic_reject(channel.basic_get(name)[0].delivery_tag)
    length(channel, name)
    a, b, _, d, _ = (path("queues", "/", name, "messages", item["id"]) for item in items(api, name))
    assert [api.status("DELETE", message) for message in (a, b, d, d)] == [400, 204, 204, 404]
    assert (held(api, name), length(channel, name)) == ("ace", 2)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, {}),
        (404, {"to": "missing"}),
        (400, {"to": "{}"}),
        (400, {"to": "{}.target", "ids": []}),
        (400, {"to": "{}.target", "ids": ["first"]}),
        (400, {"to": "{}.target", "limit": 0}),
        (400, {"to": "{}.target", "contians": "x"}),
    ],
)
def test_a_bad_request_moves_nothing(shared_cluster, name, status, body):
    api = Api(shared_cluster[0])
    declare(shared_cluster[0], {name: QUORUM, f"{name}.target": QUORUM})
    body = {key: value.format(name) if key == "to" else value for key, value in body.items()}
    assert api.status("POST", path("queues", "/", name, "move"), body) == status
    assert api.get(path("queues", "/", name, "move")) == {"state": "none"}


def test_a_user_must_read_the_source_and_write_to_each_target(shared_cluster, name):
    allowed, secret, admin = f"{name}.allowed", f"{name}.secret", Api(shared_cluster[0])
    channel = declare(shared_cluster[0], {name: QUORUM, allowed: dying_into(name), secret: dying_into(name)})
    kill_messages(channel, allowed, "a")
    kill_messages(channel, secret, "s")
    wait_until(lambda: length(channel, name) == 2)
    admin.put(path("users", name), {"password": "password", "tags": "management"})
    admin.put(path("permissions", "/", name), {"configure": "", "write": "allowed$", "read": f"^{name}$"})
    api = Api(shared_cluster[1], name, "password")
    assert api.status("POST", path("queues", "/", name, "move"), {"to": secret}) == 401
    assert api.status("POST", path("queues", "/", secret, "move"), {"to": allowed}) == 401
    assert api.status("GET", path("queues", "/", secret, "messages")) == 401
    assert api.status("DELETE", path("queues", "/", secret, "messages", "1-0")) == 401
    assert api.status("PATCH", path("queues", "/", name), {"replicas": 1}) == 401
    assert run(api, name, "redrive") == ("incomplete", 1, 1)
    assert (held(admin, name), held(admin, allowed), held(admin, secret)) == ("s", "a", "")
    admin.delete(path("users", name))


def test_messages_wait_for_a_target_that_is_down_until_it_returns_or_is_deleted(start_cluster):
    cluster = start_cluster()
    declare(cluster[1], {"target": CLASSIC, "doomed": CLASSIC})
    channel = declare(cluster[0], {"source": QUORUM})
    channel.confirm_delivery()
    fill(channel, "source", "abc")
    api, move = Api(cluster[2]), path("queues", "/", "source", "move")
    cluster[1].kill()
    with pytest.raises(NackError):
        channel.basic_publish("", "target", b"?", PERSISTENT)

    api.post(move, {"to": "doomed"})
    wait_until(lambda: api.get(move)["under_way"] == 3)
    api.delete(path("queues", "/", "doomed"))
    assert (outcome(api, "source"), held(api, "source")) == (("incomplete", 0, 3), "abc")

    api.post(move, {"to": "target"})
    wait_until(lambda: {item["state"] for item in items(api, "source")} == {"moving"})
    cluster[1].start()
    assert (outcome(api, "source"), held(api, "source"), held(api, "target")) == (("done", 3, 0), "", "abc")


def test_a_move_waits_for_its_target_and_then_outlives_crashes_with_no_loss_or_repeat(start_cluster):
    cluster = start_cluster()
    declare(cluster[1], {"target": CLASSIC})
    bodies = [b"%d" % number for number in range(12_000)]
    fill(declare(cluster[0], {"source": QUORUM}), "source", bodies)
    api, move = Api(cluster[2]), path("queues", "/", "source", "move")
    cluster[1].pause()
    api.post(move, {"to": "target", "limit": 6000})
    wait_until(lambda: api.get(move)["under_way"])
    assert api.status("POST", move, {"to": "target"}) == 400
    api.delete(move)
    cluster[1].resume()
    state, moved, stayed = outcome(api, "source")
    assert (state, stayed) == ("cancelled", 0) and 0 < moved < 6000

    api.post(move, {"to": "target"})
    wait_until(lambda: api.get(move)["moved"])
    cluster[0].kill()
    cluster[1].kill()
    cluster.start()
    assert outcome(api, "source") == ("done", 12_000 - moved, 0)
    channel = connect(cluster[0]).channel()
    assert (length(channel, "source"), length(channel, "target")) == (0, 12_000)
    assert sorted(body for _, _, body in receive(cluster[1], "target", 12_000)) == sorted(bodies)
