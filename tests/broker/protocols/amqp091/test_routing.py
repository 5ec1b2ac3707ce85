import pika
import pytest

from leveret.broker.protocols.amqp091.codec import methods as m
from tests.support import connect


@pytest.fixture
def admin(shared_cluster):
    with connect(shared_cluster[0]) as connection:
        yield connection.channel()


@pytest.fixture
def publisher(shared_cluster):
    """On another node, so that every test shows that a change is everywhere once it is answered."""
    with connect(shared_cluster[2]) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


@pytest.fixture
def bound(admin):
    def bind(exchange, *keys, arguments=None):
        queue = admin.queue_declare("", exclusive=True).method.queue
        for key in keys or [""]:
            admin.queue_bind(queue, exchange, key, arguments)
        return queue

    return bind


def bodies(channel, queue):
    return [got[2].decode() for got in iter(lambda: channel.basic_get(queue, auto_ack=True), (None, None, None))]


@pytest.mark.parametrize(
    ("type", "bindings", "expected"),
    [
        ("direct", ["a.b", "a.*"], ["a.b"]),
        ("fanout", ["x"], ["", "a", "a.b", "a.b.c", "a..c"]),
        ("topic", ["a.*"], ["a.b"]),
        ("topic", ["a.#", "#.c"], ["a", "a.b", "a.b.c", "a..c"]),
        ("topic", ["*"], ["a"]),
        ("topic", ["#.#.#"], ["", "a", "a.b", "a.b.c", "a..c"]),
        ("topic", ["a.*.c"], ["a.b.c", "a..c"]),
    ],
)
def test_keys_are_matched_by_type_and_a_queue_gets_one_copy(admin, publisher, bound, name, type, bindings, expected):
    admin.exchange_declare(name, type, auto_delete=True)
    queue = bound(name, *bindings)
    for key in ("", "a", "a.b", "a.b.c", "a..c"):
        publisher.basic_publish(name, key, key)
    assert bodies(admin, queue) == expected


@pytest.mark.parametrize(("match", "expected"), [("all", ["both"]), ("any", ["both", "one"])])
def test_a_headers_exchange_matches_values(admin, publisher, bound, name, match, expected):
    queue = bound("amq.match", arguments={"x-match": match, name: 1, f"{name}-b": "x"})
    for body, headers in {"both": {name: 1, f"{name}-b": "x"}, "one": {name: 1}, "other": {name: 2}}.items():
        publisher.basic_publish("amq.match", "", body, pika.BasicProperties(headers=headers))
    assert bodies(admin, queue) == expected


@pytest.mark.parametrize("type", ["x-consistent-hash", "x-modulus-hash"])
def test_a_hash_exchange_keeps_each_key_on_one_queue_from_any_node(admin, publisher, bound, name, type):
    admin.exchange_declare(name, type, auto_delete=True)
    queues = [bound(name, "1"), bound(name, "1")]
    keys = [f"key-{n}" for n in range(20)]
    for channel in (publisher, admin):
        for key in keys:
            channel.basic_publish(name, key, key)
    first, second = (bodies(admin, queue) for queue in queues)
    assert sorted(first + second) == sorted(keys * 2)
    assert first and second and not set(first) & set(second)


def test_exchange_bindings_may_loop_and_keep_the_original_route(admin, publisher, bound, name):
    admin.exchange_declare(name, "fanout")
    admin.exchange_declare(f"{name}-inner", "fanout", internal=True)
    admin.exchange_bind(f"{name}-inner", name)
    admin.exchange_bind(name, f"{name}-inner")
    queue = bound(f"{name}-inner")
    publisher.basic_publish(name, "key", b"")
    method = admin.basic_get(queue)[0]
    assert (method.exchange, method.routing_key, method.message_count) == (name, "key", 0)
    admin.exchange_unbind(f"{name}-inner", name)
    with pytest.raises(pika.exceptions.UnroutableError):
        publisher.basic_publish(name, "key", b"", mandatory=True)


def test_an_alternate_exchange_takes_the_rest_and_satisfies_mandatory(admin, publisher, bound, name):
    admin.exchange_declare(name, arguments={"alternate-exchange": f"{name}-rest"})
    admin.exchange_declare(f"{name}-rest", "fanout")
    wanted, rest = bound(name, "wanted"), bound(f"{name}-rest")
    for key in ("wanted", "stray"):
        publisher.basic_publish(name, key, key, mandatory=True)
    assert (bodies(admin, wanted), bodies(admin, rest)) == (["wanted"], ["stray"])


def test_an_auto_delete_exchange_goes_with_its_last_binding(admin, publisher, bound, name):
    admin.exchange_declare(name, auto_delete=True)
    publisher.exchange_declare(name, passive=True)
    admin.queue_delete(bound(name))
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="no exchange"):
        publisher.exchange_declare(name, passive=True)


def test_cc_and_bcc_add_keys_and_only_bcc_is_hidden(admin, publisher, bound, name):
    queues = [bound("amq.direct", f"{name}-{role}") for role in ("to", "cc", "bcc")]
    headers = {"CC": [f"{name}-cc", f"{name}-to", 7], "BCC": [f"{name}-bcc"]}
    publisher.basic_publish("amq.direct", f"{name}-to", b"", pika.BasicProperties(headers=headers))
    for queue in queues:
        method, properties, _ = admin.basic_get(queue)
        assert (method.routing_key, method.message_count) == (f"{name}-to", 0)
        assert properties.headers == {"CC": headers["CC"]}


def test_empty_names_stand_for_the_last_declared_queue(here, publisher, name):
    assert here.declare(f"{name}\r\n") == name
    here.call(m.QueueBind("", "amq.direct", ""))
    publisher.basic_publish("amq.direct", name, b"found")
    assert here.drain("") == [b"found"]
