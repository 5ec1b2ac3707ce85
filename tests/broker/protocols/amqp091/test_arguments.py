import time

import pytest

from leveret.broker.message.properties import PROPERTIES_BYTES_MAX
from leveret.broker.message.tables import Timestamp
from leveret.broker.protocols.amqp091.codec import methods as m
from tests.broker.protocols.amqp091.wire_client import Closed, numbers
from tests.support import QUORUM, wait_until


def dead_letters_to(queue):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


def deaths(message):
    return [(each["queue"], each["reason"], each["count"]) for each in message.headers["x-death"]]


def is_gone(client, queue):
    """Asks in a way that does not count as using the queue."""
    assert client.confirmed(queue, mandatory=True)
    return bool(client.messages)


@pytest.fixture
def graveyard(there, name):
    return there.declare(f"{name}-dead")


def test_a_message_expires_on_time_wherever_it_is(here, there, name, kind, graveyard):
    here.declare(name, kind, dead_letters_to(graveyard), {"x-message-ttl": 600_000})
    here.publish(name, b"lasts")
    here.publish(name, b"expires", expiration="20", message_id="kept")
    dead = there.await_get(graveyard)
    assert (dead.body, dead.properties.expiration, dead.properties.message_id) == (b"expires", None, "kept")
    assert dead.headers["x-death"][0]["original-expiration"] == "20"
    assert here.drain(name) == [b"lasts"]


def test_a_ttl_of_zero_delivers_only_to_a_ready_consumer_and_unacked_messages_last(here, there, name, kind, graveyard):
    here.declare(name, kind, dead_letters_to(graveyard), {"x-message-ttl": 0})
    here.consume(name, prefetch=1)
    here.publish(name, b"taken", expiration="600000")
    here.publish(name, b"late", expiration="600000")
    assert there.await_get(graveyard).body == b"late"
    here.send(m.BasicReject(here.message().tag, True))
    assert deaths(there.await_get(graveyard)) == [(name, "expired", 1)]


def test_a_queue_expires_only_without_consumers(here, there, name, kind):
    here.write(m.QueueDeclare(name, durable=True, no_wait=True, arguments=kind | {"x-expires": 3000}))
    tag = here.consume(name, no_ack=True)
    clock = there.declare(f"{name}-clock", {"x-expires": 3100})
    wait_until(lambda: is_gone(there, clock))
    there.messages.clear()
    assert not is_gone(there, name)
    here.call(m.BasicCancel(tag))
    wait_until(lambda: is_gone(there, name))


def test_an_auto_delete_queue_goes_with_its_last_consumer_and_not_with_a_get(here, there, name):
    here.declare(name, auto_delete=True)
    here.get(name)
    tags = here.consume(name), there.consume(name)
    here.call(m.BasicCancel(tags[0]))
    assert here.counts(name) == (0, 1)
    there.call(m.BasicCancel(tags[1]))
    assert is_gone(here, name)


@pytest.mark.parametrize("limit", [{"x-max-length": 2}, {"x-max-length-bytes": 2}], ids=["count", "bytes"])
@pytest.mark.parametrize(
    ("overflow", "acked", "kept", "dead"),
    [
        ("drop-head", True, [1, 2], [0]),
        ("reject-publish", False, [0, 1], []),
        ("reject-publish-dlx", False, [0, 1], [2]),
    ],
)
def test_overflow(here, there, name, kind, graveyard, limit, overflow, acked, kept, dead):
    here.declare(name, kind, limit, dead_letters_to(graveyard), {"x-overflow": overflow})
    assert [there.confirmed(name, b"%d" % n, app_id="not counted") for n in range(3)] == [True, True, acked]
    taken = [here.get(name, no_ack=False) for _ in kept]
    assert numbers(taken) == kept
    assert there.confirmed(name, b"9"), "unacked messages do not count"
    here.send(m.BasicReject(taken[-1].tag, False))
    letters = [there.await_get(graveyard) for _ in range(len(dead) + 1)]
    assert numbers(letters) == [*dead, kept[-1]]
    assert [deaths(letter)[0][1] for letter in letters] == ["maxlen"] * len(dead) + ["rejected"]


def publish_priorities(client, queue, priorities):
    client.write(*(client.publish_frames(queue, b"%d" % n, priority=each) for n, each in enumerate(priorities)))
    return list(map(int, client.drain(queue)))


def test_max_priority_caps_priorities(here, there, name, kind):
    here.declare(name, kind, {"x-max-priority": 5})
    assert publish_priorities(there, name, [None, 1, 5, 200, 0]) == [2, 3, 1, 0, 4]


def test_only_quorum_queues_have_priorities_unasked(there, queue, kind):
    expected = [2, 3, 1, 0] if kind == QUORUM else [0, 1, 2, 3]
    assert publish_priorities(there, queue, [3, None, 31, 200]) == expected


def test_a_delivery_limit_counts_rejects_and_nacks(here, there, name, kind, graveyard):
    here.declare(name, kind, dead_letters_to(graveyard), {"x-delivery-limit": 2})
    here.fill(name, 1)
    there.consume(name)
    counts = []
    for give_back in (m.BasicReject(1, True), m.BasicNack(2, requeue=True), m.BasicReject(3, True)):
        counts.append(there.message().headers.get("x-delivery-count"))
        there.send(give_back)
    assert counts == [None, 1, 2]
    assert deaths(here.await_get(graveyard)) == [(name, "delivery_limit", 1)]


@pytest.mark.parametrize("has_exchange", [True, False])
def test_the_default_delivery_limit_needs_a_dead_letter_exchange(here, name, graveyard, has_exchange):
    here.declare(name, QUORUM, dead_letters_to(graveyard) if has_exchange else {})
    here.fill(name, 1)
    tag = here.consume(name)
    for _ in range(21):
        here.send(m.BasicReject(here.message().tag, True))
    here.call(m.BasicCancel(tag))
    if has_exchange:
        assert deaths(here.await_get(graveyard)) == [(name, "delivery_limit", 1)]
    else:
        assert (here.message() if here.messages else here.get(name)).headers["x-delivery-count"] == 21


def test_a_dead_letter_has_exactly_these_headers_and_all_its_keys(here, there, name, kind, graveyard):
    here.call(m.ExchangeDeclare(name, "direct"))
    here.call(m.QueueBind(graveyard, name, "hidden"))
    here.declare(name, kind, {"x-dead-letter-exchange": name})
    here.call(m.QueueBind(name, "amq.direct", name))
    before = int(time.time())
    here.publish(name, b"", "amq.direct", headers={"CC": ["shown"], "BCC": ["hidden"], "own": 1})
    here.send(m.BasicReject(here.get(name, no_ack=False).tag, False))
    dead = there.await_get(graveyard)
    assert (dead.method.exchange, dead.method.routing_key, dead.method.redelivered) == (name, name, False)
    when = dead.headers["x-death"][0]["time"]
    assert isinstance(when, Timestamp) and before <= when <= time.time()
    facts = {"reason": "rejected", "queue": name, "exchange": "amq.direct"}
    assert dead.headers == {
        "CC": ["shown"],
        "own": 1,
        "x-death": [{"count": 1, "time": when, "routing-keys": [name, "shown"], **facts}],
        **{f"x-{which}-death-{fact}": value for which in ("first", "last") for fact, value in facts.items()},
    }


def test_a_retry_loop_counts_on_even_through_a_republish(here, there, name, kind):
    wait = there.declare(f"{name}-wait", kind, dead_letters_to(name), {"x-message-ttl": 1})
    here.declare(name, kind, dead_letters_to(wait))
    here.consume(name)
    there.publish(name)
    for _ in range(2):
        here.send(m.BasicReject(here.message().tag, False))
    there.publish(name, raw=here.message().raw_properties)
    here.send(m.BasicReject(here.message().tag, False))
    last = here.message()
    assert deaths(last) == [(wait, "expired", 3), (name, "rejected", 3)]
    assert (last.headers["x-first-death-queue"], last.headers["x-last-death-queue"]) == (name, wait)


def test_a_loop_with_no_rejection_in_it_is_cut(here, there, name, kind, graveyard):
    here.call(m.ExchangeDeclare(name, "fanout"))
    here.declare(name, kind, {"x-dead-letter-exchange": name, "x-message-ttl": 1})
    for queue in (name, graveyard):
        here.call(m.QueueBind(queue, name, ""))
    there.consume(graveyard)
    for body in (b"0", b"1", b"2"):
        here.publish(name, body)
        assert there.message().body == body


def test_at_least_once_keeps_a_dead_letter_until_it_has_a_target(here, there, name, kind):
    strategy = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish", "x-max-length": 1}
    here.declare(name, kind, strategy, dead_letters_to(f"{name}-later"))
    here.fill(name, 1)
    here.send(m.BasicReject(here.get(name, no_ack=False).tag, False))
    assert here.ready(name) == 0
    assert not here.confirmed(name), "the kept letter counts towards the limit"
    assert there.await_get(there.declare(f"{name}-later")).body == b"0"


def test_a_history_that_would_outgrow_a_frame_loses_its_details_first(here, there, name, graveyard):
    here.declare(name, {"x-dead-letter-exchange": "", "x-message-ttl": 0})
    earlier = {"queue": "earlier", "reason": "rejected", "count": 7}
    copies = [graveyard, *["k" * 95] * 1000]  # The history would repeat them.
    here.publish(name, headers={"CC": copies, "x-death": [earlier | {"exchange": "e"}]})
    arrivals = [there.await_get(graveyard) for _ in range(2)]  # One is the copy that CC asked for.
    (dead,) = [message for message in arrivals if "x-last-death-queue" in message.headers]
    assert dead.headers["CC"] == copies
    assert dead.headers["x-death"][0]["routing-keys"] == [name]
    assert dead.headers["x-death"][1:] == [earlier]


ROOM = PROPERTIES_BYTES_MAX - 100


@pytest.mark.parametrize(
    "headers",
    [
        {"filler": "x" * ROOM},
        {"CC": ["k" * 95] * (ROOM // 100)},
        {"x-death": [{}] * (ROOM // 5)},
        {"filler": "x" * (ROOM - 20_000), "x-death": [{"queue": "q" * 180}] * 100},
        {"x-death": [{"queue": "q", "reason": "r" * ROOM}]},
        {"x-death": "no array", "x-first-death-queue": [1]},
        {"x-death": [1, None, {"count": "many", "queue": {}, "reason": []}]},
    ],
    ids=range(7),
)
def test_a_dead_letter_fits_a_frame_whatever_its_publisher_wrote(here, there, name, graveyard, headers):
    queue = here.declare(name.ljust(255, "x"), dead_letters_to(graveyard))
    here.publish(queue, b"body", headers=headers, expiration="0")
    dead = there.await_get(graveyard)
    assert dead.body == b"body"
    assert dead.headers["x-death"][0]["queue"] == queue
    assert dead.headers.get("filler") == headers.get("filler")


@pytest.mark.parametrize(
    "arguments",
    [
        {"x-queue-mode": "lazy", "x-queue-version": 2, "x-max-in-memory-length": 0, "x-unheard-of": [1]},
        {"x-queue-leader-locator": "balanced", "x-quorum-initial-group-size": 2},
        {"x-queue-master-locator": "min-masters", "x-quorum-initial-group-size": 99},
    ],
)
def test_arguments_about_placement_and_storage_give_a_working_queue(here, there, name, kind, arguments):
    here.declare(name, kind, arguments)
    there.declare(name, kind, arguments)
    assert there.confirmed(name, b"0")
    assert here.drain(name) == [b"0"]


def test_purge_leaves_unacked_messages_and_delete_counts_the_ready(here, there, queue):
    here.fill(queue, 3)
    held = there.get(queue, no_ack=False)
    assert there.call(m.QueuePurge(queue)).message_count == 2
    there.send(m.BasicReject(held.tag, True))
    assert there.call(m.QueueDelete(queue)).message_count == 1
    assert there.call(m.QueueDelete(queue)).message_count == 0
    with pytest.raises(Closed, match="NOT_FOUND"):
        here.counts(queue)
