from collections import Counter

import pytest

from leveret.broker.catalog import changes
from leveret.broker.catalog.changes import amend_queue, bind, declare_exchange, declare_queue, delete_exchange, unbind
from leveret.broker.catalog.model import Owner
from leveret.broker.message.errors import BrokerError
from tests.broker.catalog.driver import Driver

Q = "queue 'q' in vhost '/'"
QUORUM = {"x-queue-type": "quorum"}
CLASSIC = {"x-queue-type": "classic"}
STREAM = {"x-queue-type": "stream"}
DELAYED = {"x-delayed-type": "direct"}
CLIENT = Owner("n0", 1, 7)


def declare(arguments=None, **options):
    return declare_queue("/", "q", arguments=arguments, **options)


def nodes_of(queue):
    return [founder.node for founder in queue.founders]


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        (declare_queue("/", "amq.x"), "403 queue name 'amq.x' contains reserved prefix 'amq.*'"),
        (declare_queue("/", "amq.delayed.x", server_named=True), "403 queue name"),
        (declare_queue("/", "é" * 128), "406 queue names must have 1 to 255 bytes"),
        (declare_queue("gone", "q"), "404 no vhost 'gone'"),
        (declare({"x-expires": 0}), f"406 invalid arg 'x-expires' for {Q}: {{value_zero,0}}"),
        (declare({"x-message-ttl": True}), f"406 invalid arg 'x-message-ttl' for {Q}: {{unacceptable_type,bool}}"),
        (declare({"x-max-priority": 256}), "406 invalid arg 'x-max-priority'"),
        (declare({"x-overflow": "spill"}), "406 invalid arg 'x-overflow'"),
        (declare({"x-queue-type": "fast"}), "406 invalid arg 'x-queue-type'"),
        (declare({"x-delayed-retry-multiplier": float("nan")}), "406 invalid arg 'x-delayed-retry-multiplier'"),
        (declare({"x-dead-letter-routing-key": "k"}), "406 invalid arg 'x-dead-letter-routing-key'"),
        (declare({"x-dead-letter-exchange": 1}), "406 invalid type 'long' for arg 'x-dead-letter-exchange'"),
        (declare({"x-dead-letter-exchange": "\udcff"}), "406 invalid arg 'x-dead-letter-exchange'"),
        (declare({"x-max-age": "1h"}), f"406 invalid arg 'x-max-age' for {Q} of queue type rabbit_classic_queue"),
        (declare(STREAM | {"x-message-ttl": 1}), "406 invalid arg 'x-message-ttl'"),
        (declare(STREAM | {"x-max-age": "1w"}), "406 invalid arg 'x-max-age'"),
        (declare({"pad": "x" * 200_000}), "406 the arguments take more than"),
        (declare(QUORUM, auto_delete=True, durable=False), f"406 invalid property 'auto-delete' for {Q}"),
        (declare(QUORUM, exclusive=True, connection=CLIENT), "406 invalid property 'exclusive-owner'"),
        (declare(STREAM, durable=False), "406 invalid property 'non-durable'"),
        (declare(exclusive=True, connection=Owner("n0", 99, 1)), "406 exclusive queue"),
        (declare_queue("/", "amq.gen-1", arguments=QUORUM, server_named=True), "406 Cannot declare a server-named"),
        (declare_exchange("/", "", "direct"), "403 operation not permitted on the default exchange"),
        (declare_exchange("/", "amq.new", "direct"), "403 exchange name 'amq.new' contains reserved prefix"),
        (declare_exchange("/", "amq.topic", "direct"), "406 inequivalent arg 'type' for exchange 'amq.topic'"),
        (declare_exchange("/", "x", "nope"), "406 unknown exchange type 'nope'"),
        (declare_exchange("/", "x", "direct", arguments={"alternate-exchange": 1}), "406 invalid type"),
        (delete_exchange("/", "amq.topic"), "403 deletion of system exchange 'amq.topic' in vhost '/' not allowed"),
        (bind("/", "x", "q"), "404 no exchange 'x' in vhost '/'"),
        (bind("/", "amq.topic", "q"), f"404 no {Q}"),
        (bind("/", "amq.topic", "", to_exchange=True), "403 operation not permitted"),
        (unbind("/", "", "q"), "403 operation not permitted"),
        (bind("/", "amq.topic", "amq.rabbitmq.reply-to"), "403 cannot bind or unbind to a volatile"),
        (bind("/", "amq.match", "amq.topic", "", {"x-match": "some"}, to_exchange=True), "406 Invalid x-match field"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_refusals(driver, change, refusal):
    assert driver.refusal(change).startswith(refusal)


def test_names_must_be_utf8_but_keys_and_arguments_need_not(driver):
    with pytest.raises(BrokerError, match="valid UTF-8"):
        declare_queue("/", "\udcff")
    driver.queue("q", {"\udcff": "\udcfe"})
    assert driver.do(bind("/", "amq.direct", "q\r\n", "\udcff", {"\udcff": b"\xff"}))
    driver.catalog.restore(driver.catalog.snapshot())
    assert list(driver.vhost.router.route("amq.direct", ["\udcff"], b"\0\0")) == ["q"]
    assert driver.vhost.queues["q"].arguments == {"\udcff": "\udcfe"}


def test_a_redeclare_compares_flags_and_known_arguments(driver):
    driver.queue(arguments={"x-max-length": 5, "note": 1})
    assert not driver.do(declare({"note": 2, "x-max-length": 5} | CLASSIC))
    assert driver.refusal(declare(durable=False)) == (
        f"406 inequivalent arg 'durable' for {Q}: received 'false' but current is 'true'"
    )
    assert driver.refusal(declare()) == (
        f"406 inequivalent arg 'x-max-length' for {Q}: received none but current is the value '5' of type 'long'"
    )
    assert "'x-queue-type'" in driver.refusal(declare({"x-max-length": 5} | QUORUM))


def test_a_vhosts_default_type_applies_where_the_flags_allow(driver):
    older = driver.queue("older")
    driver.queue("typed", QUORUM)
    assert "'x-queue-type'" in driver.refusal(declare_queue("/", "typed"))
    driver.do(changes.put_vhost("/", default_queue_type="quorum"))
    assert (driver.queue().type, driver.queue().arguments) == ("quorum", {})
    assert driver.queue("brief", auto_delete=True).type == "classic"
    assert not driver.do(declare(QUORUM))
    assert not driver.do(declare_queue("/", "typed"))
    assert driver.queue("older") is older


def test_an_exclusive_queue_is_locked_to_its_connection(driver):
    owner = Owner("n1", driver.catalog.nodes["n1"].boot, 7)
    queue = driver.queue(exclusive=True, connection=owner)
    assert (queue.durable, nodes_of(queue)) == (False, ["n1"])
    assert driver.do(bind("/", "amq.fanout", "q", connection=owner))
    for change in (
        declare(exclusive=True, connection=CLIENT),
        declare(durable=False, connection=owner),
        bind("/", "amq.direct", "q", connection=CLIENT),
        unbind("/", "amq.fanout", "q"),
    ):
        assert driver.refusal(change).startswith(f"405 cannot obtain exclusive access to locked {Q}")


def test_a_late_delete_misses_a_later_queue_of_the_same_name(driver):
    first = driver.queue()
    driver.do(bind("/", "amq.fanout", "q"))
    assert driver.do(changes.delete_queue(first.id))
    assert (first.id, driver.queue().id) == (2, 3)
    assert not driver.do(changes.delete_queue(first.id))
    assert driver.heard.take() == ["created q", "deleted q", "created q"]
    assert not driver.vhost.router.bindings_to("q")


def test_a_binding_is_the_same_whatever_the_order_of_its_arguments(driver):
    driver.queue()
    assert driver.do(bind("/", "amq.headers", "q", "", {"a": 1, "b": 2}))
    assert not driver.do(bind("/", "amq.headers", "q", "", {"b": 2, "a": 1}))
    assert not driver.do(unbind("/", "amq.headers", "q", "", {"a": 1}))
    assert not driver.do(unbind("/", "gone", "nowhere"))
    assert driver.do(unbind("/", "amq.headers", "q", "", {"b": 2, "a": 1}))


@pytest.mark.parametrize("key", ["", "one", "0", "10001", "-1", "²"])
def test_a_hash_weight_must_be_a_small_positive_integer(driver, key):
    driver.queue()
    driver.do(declare_exchange("/", "x", "x-consistent-hash"))
    assert driver.refusal(bind("/", "x", "q", key)).startswith("406 The binding key must be")


def test_auto_delete_exchanges_go_one_after_another(driver):
    queue = driver.queue()
    for name in ("outer", "inner", "unused"):
        driver.do(declare_exchange("/", name, "x-delayed-message", auto_delete=True, arguments=DELAYED))
    driver.do(bind("/", "outer", "inner", to_exchange=True))
    driver.do(bind("/", "inner", "q"))
    assert driver.refusal(delete_exchange("/", "inner", if_unused=True)).endswith("in use")
    driver.do(changes.delete_queue(queue.id))
    assert {"outer", "inner", "unused"} & driver.vhost.router.exchanges.keys() == {"unused"}
    assert list(driver.vhost.queues) == ["amq.delayed.unused"]
    assert driver.vhost.queues["amq.delayed.unused"].subject == "delayed-message exchange 'unused' in vhost '/'"


def test_a_delayed_exchange_owns_a_queue_that_clients_and_policies_cannot_touch(driver):
    driver.policy({"max-length": 1})
    driver.do(declare_exchange("/", "x", "x-delayed-message", arguments=DELAYED))
    [queue] = driver.vhost.queues.values()
    assert (queue.hidden, queue.settings.delays_for_exchange, len(queue.founders)) == (True, "x", 3)
    assert not queue.settings.HasField("max_length")
    assert driver.refusal(bind("/", "amq.fanout", queue.name)).startswith("404")
    assert driver.refusal(changes.delete_queue(queue.id)).startswith("403")
    driver.do(delete_exchange("/", "x"))
    assert driver.heard.take() == [f"deleted {queue.name}"]


def test_the_queue_limit_stops_only_new_queues(driver):
    driver.queue()
    driver.do(changes.set_vhost_limits("/", {"max-queues": 1}))
    assert not driver.do(declare())
    assert driver.refusal(declare_queue("/", "r")).startswith("406 cannot declare queue 'r': queue limit in vhost")
    driver.do(changes.set_vhost_limits("/", {"max-queues": -1}))
    assert driver.do(declare_queue("/", "r"))


def test_a_classic_queue_becomes_quorum_and_both_declares_work(driver):
    old = CLASSIC | {"x-max-length": 5}
    queue = driver.queue(arguments=old)
    assert driver.do(amend_queue(queue.id, type="quorum"))
    assert not driver.do(amend_queue(queue.id, type="quorum"))
    assert (queue.settings.quorum, queue.settings.replicas, queue.settings.unreplicated) == (True, 3, False)
    assert queue.founding_settings.unreplicated
    for length in range(10, 40):
        driver.do(amend_queue(queue.id, arguments={"x-max-length": length}))
    assert queue.arguments == {"x-max-length": 39} | QUORUM
    assert not driver.do(declare(old))
    assert not driver.do(declare({"x-max-length": 38} | QUORUM))
    assert driver.refusal(declare({"x-max-length": 6} | QUORUM)).endswith("current is '39'")


def test_what_cannot_be_amended(driver):
    quorum, transient = driver.queue("a", QUORUM), driver.queue("b", durable=False)
    assert "only classic to quorum" in driver.refusal(amend_queue(quorum.id, type="stream"))
    assert "invalid arg" in driver.refusal(amend_queue(quorum.id, arguments={"x-max-length": -1}))
    assert "at most" in driver.refusal(amend_queue(quorum.id, replicas=1000))
    assert "non-durable" in driver.refusal(amend_queue(transient.id, type="quorum"))
    assert "not durable" in driver.refusal(amend_queue(transient.id, replicas=3))
    assert driver.refusal(amend_queue(99, replicas=3)).startswith("404")


def test_a_chosen_replica_count_beats_policies_until_it_is_lifted(driver):
    queue = driver.queue()
    driver.policy({"target-group-size": 5})
    driver.do(amend_queue(queue.id, replicas=1))
    assert queue.settings.replicas == 1
    driver.do(amend_queue(queue.id, replicas=0))
    assert queue.settings.replicas == 5


def test_queues_spread_evenly_over_five_nodes():
    driver = Driver(nodes=5)
    queues = [driver.queue(f"q{n}", {"x-queue-leader-locator": "balanced"}, node="n0") for n in range(100)]
    assert set(Counter(nodes_of(queue)[0] for queue in queues).values()) == {20}
    assert all(59 <= count <= 61 for count in Counter(node for queue in queues for node in nodes_of(queue)).values())


def test_placement_starts_at_the_client_and_avoids_down_and_draining_nodes():
    driver = Driver(nodes=5)
    driver.do(changes.set_draining("n1", True))
    assert nodes_of(driver.queue("a", node="n3", down=["n0"])) == ["n3", "n2", "n4"]
    assert "n1" not in nodes_of(driver.queue("b", node="n1"))
    assert nodes_of(driver.queue("c", {"x-quorum-initial-group-size": 9}, node="n4", down=["n0"]))[-2:] == ["n1", "n0"]


def test_a_lone_nodes_durable_queue_is_ready_to_grow():
    queue = Driver(nodes=1).queue()
    assert (queue.founders, queue.settings.replicas, queue.settings.unreplicated) == ((("n0", 100),), 3, False)
