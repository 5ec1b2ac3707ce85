from decimal import Decimal

import pytest

from leveret.broker.catalog import changes
from leveret.broker.catalog.consuming import ConsumeOptions, StreamStart, consume_options
from leveret.broker.catalog.settings import resolve
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.tables import Timestamp
from leveret.broker.schema.settings_pb2 import Settings

QUORUM = {"x-queue-type": "quorum"}
CLASSIC = {"x-queue-type": "classic"}
STREAM = {"x-queue-type": "stream"}
DEAD = {"x-dead-letter-exchange": ""}
AS_QUORUM = {"quorum": True, "max_priority": 31, "default_priority": 4}
RETRY = {"x-delayed-retry-type": "all", "x-delayed-retry-min": 100}
AT_LEAST_ONCE = DEAD | {"x-dead-letter-strategy": "at-least-once"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, {}),
        (CLASSIC, {"replicas": 1, "unreplicated": True}),
        (QUORUM, AS_QUORUM),
        (
            QUORUM | {"x-max-priority": 5, "x-quorum-initial-group-size": 1},
            {"quorum": True, "max_priority": 5, "replicas": 1},
        ),
        (
            QUORUM | DEAD,
            AS_QUORUM | {"dead_letter_exchange": "", "delivery_limit": 20, "delivery_limit_is_default": True},
        ),
        (QUORUM | DEAD | {"x-delivery-limit": -1}, AS_QUORUM | {"dead_letter_exchange": ""}),
        ({"x-delivery-limit": 0, "x-message-ttl": 0}, {"delivery_limit": 0, "message_ttl_ms": 0}),
        ({"x-delivery-limit": "many", "x-queue-mode": "lazy", "x-unknown": 1}, {}),
        (
            DEAD | {"x-dead-letter-routing-key": "\udcff"},
            {"dead_letter_exchange": "", "dead_letter_routing_key": b"\xff"},
        ),
        (AT_LEAST_ONCE, {"dead_letter_exchange": ""}),
        (
            AT_LEAST_ONCE | {"x-overflow": "reject-publish"},
            {"dead_letter_exchange": "", "dead_letter_at_least_once": True, "overflow": "REJECT_PUBLISH"},
        ),
        ({"x-delayed-retry-type": "all"}, {}),
        (RETRY, {"retry": "ALL", "retry_min_ms": 100, "retry_max_ms": 100}),
        (
            RETRY | {"x-delayed-retry-multiplier": Decimal("1.5")},
            {"retry": "ALL", "retry_min_ms": 100, "retry_max_ms": 3_600_000, "retry_multiplier": 1.5},
        ),
        ({"x-message-deduplication": True}, {"deduplicate": True, "deduplication_size": 100_000}),
        (
            STREAM | {"x-max-age": "2h", "x-message-deduplication": True, "x-cache-size": 9, "x-cache-ttl": 8},
            {"max_age_ms": 7_200_000, "deduplicate": True, "deduplication_size": 9, "deduplication_ttl_ms": 8},
        ),
    ],
)
def test_arguments_become_settings(driver, arguments, expected):
    queue = driver.queue(arguments=arguments)
    assert queue.settings == Settings(**{"replicas": 3} | expected)
    assert queue.arguments == arguments


@pytest.mark.parametrize(
    ("kind", "key", "argument", "policy", "operator", "value", "source"),
    [
        (CLASSIC, "max-length", 5, 9, 7, 5, "argument"),
        (CLASSIC, "max-length", 9, 5, 7, 5, "policy"),
        (CLASSIC, "max-length", 9, 7, 5, 5, "operator_policy"),
        (QUORUM, "delivery-limit", -1, 9, -1, 9, "policy"),
        (CLASSIC, "overflow", "drop-head", "reject-publish", "reject-publish", "drop-head", "argument"),
        (QUORUM, "overflow", "drop-head", "drop-head", "reject-publish", "reject-publish", "operator_policy"),
        (STREAM, "max-length-bytes", 5, 7, 9, 7, "policy"),
        (QUORUM, "delayed-retry-min", 9, 5, 7, 7, "operator_policy"),
    ],
)
def test_who_wins(driver, kind, key, argument, policy, operator, value, source):
    queue = driver.queue(arguments=kind | {f"x-{key}": argument})
    driver.policy({key: policy})
    driver.policy({key: operator}, operator=True)
    assert (queue.values[key], queue.sources[key]) == (value, source)


def test_policies_apply_live_and_report_only_real_changes(driver):
    queue, _ = driver.queue("orders"), driver.queue("other")
    driver.heard.take()
    driver.policy({"message-ttl": 5}, "low", "^ord")
    version = driver.index
    driver.policy({"message-ttl": 5, "queue-mode": "lazy"}, "high", "ers", priority=1)
    assert driver.heard.take() == ["changed orders"]
    assert (queue.policy.name, queue.settings_version) == ("high", version)
    assert queue.effective_definition == {"message-ttl": 5, "queue-mode": "lazy"}
    driver.do(changes.delete_policy("/", "high"))
    driver.do(changes.delete_policy("/", "low"))
    assert driver.heard.take() == ["changed orders"]
    assert (queue.policy, queue.settings) == (None, queue.founding_settings)


def test_a_policy_with_a_key_of_another_type_does_not_match(driver):
    stream, classic = driver.queue("s", STREAM), driver.queue("c")
    driver.policy({"max-length-bytes": 9, "consumer-timeout": 5}, "any")
    driver.policy({"message-ttl": 5}, "queues", priority=1)
    driver.policy({"expires": 5}, "quorum", priority=2, apply_to="quorum_queues")
    assert (stream.policy.name, classic.policy.name) == ("any", "queues")
    assert stream.settings == Settings(replicas=3, max_length_bytes=9)


def test_a_mirroring_policy_replicates_durable_classic_queues(driver):
    queue, transient, quorum = driver.queue("a", CLASSIC), driver.queue("b", durable=False), driver.queue("c", QUORUM)
    driver.policy({"ha-mode": "exactly", "ha-params": 2, "ha-sync-mode": "automatic", "max-length": 5})
    assert (queue.settings.replicas, queue.settings.unreplicated) == (3, False)
    assert (transient.settings.replicas, quorum.policy) == (1, None)
    assert len(driver.queue("d", CLASSIC).founders) == 3
    driver.do(changes.amend_queue(queue.id, type="quorum"))
    assert queue.settings.max_length == 5


def test_an_exchanges_argument_beats_its_policy(driver):
    driver.do(changes.declare_exchange("/", "own", "direct", arguments={"alternate-exchange": "mine"}))
    driver.policy({"alternate-exchange": "spare"}, apply_to="exchanges")
    driver.do(changes.declare_exchange("/", "later", "direct"))
    alternates = [driver.vhost.router.exchanges[name].alternate for name in ("own", "later", "amq.topic", "")]
    assert alternates == ["mine", "spare", "spare", None]
    driver.do(changes.delete_policy("/", "p"))
    assert driver.vhost.router.exchanges["later"].alternate is None


@pytest.mark.parametrize(
    ("definition", "options", "text"),
    [
        ({}, {}, "no policy provided"),
        ([1], {}, "no policy provided"),
        ({"colour": 1, "max-priority": 1}, {}, "colour, max-priority are not recognised policy settings"),
        ({"dead-letter-exchange": "x"}, {"operator": True}, "not recognised"),
        ({"max-length": "5"}, {}, "'max-length'"),
        ({"dead-letter-exchange": "\ud800"}, {}, "'dead-letter-exchange'"),
        ({"delayed-retry-multiplier": 10**400}, {}, "'delayed-retry-multiplier'"),
        ({"delayed-retry-type": "all"}, {}, "needs delayed-retry-min"),
        ({"delayed-retry-min": 2, "delayed-retry-max": 1}, {}, "must not be less"),
        ({"ha-mode": "exactly"}, {}, "needs ha-params"),
        ({"max-length": 1}, {"apply_to": "topics"}, "apply-to"),
    ],
)
def test_a_bad_policy_is_refused(driver, definition, options, text):
    assert text in driver.refusal(changes.put_policy("/", "p", "", definition, **options))


@pytest.mark.parametrize(
    ("offset", "start"),
    [
        ("first", ("first", 0)),
        (7, ("offset", 7)),
        (-7, ("offset", 0)),
        (Timestamp(7), ("time", 7000)),
        ("30m", ("age", 1_800_000)),
    ],
)
def test_where_a_stream_reader_starts(driver, offset, start):
    assert consume_options(driver.queue(arguments=STREAM), {"x-stream-offset": offset}).start == StreamStart(*start)


def test_consume_options(driver):
    arguments = {"x-priority": -2, "x-consumer-timeout": 5, "other": 1}
    assert consume_options(driver.queue(), arguments) == ConsumeOptions(priority=-2, timeout_ms=5)
    arguments = {"x-stream-filter": "a", "x-stream-match-unfiltered": True, "x-stream-name": "audit"}
    expected = ConsumeOptions(filters=("a",), match_unfiltered=True, reader_name="audit")
    assert consume_options(driver.queue("s", STREAM), arguments) == expected


@pytest.mark.parametrize(
    ("kind", "argument", "value"),
    [
        (QUORUM, "x-priority", "high"),
        (QUORUM, "x-stream-offset", "first"),
        (STREAM, "x-priority", 1),
        (STREAM, "x-stream-offset", "soon"),
        (STREAM, "x-stream-offset", 1.5),
        (STREAM, "x-stream-filter", ["a", 1]),
        (STREAM, "x-stream-name", ""),
    ],
)
def test_a_bad_consume_argument_is_refused(driver, kind, argument, value):
    with pytest.raises(BrokerError, match=f"PRECONDITION_FAILED - invalid arg '{argument}' for queue 'q'"):
        consume_options(driver.queue(arguments=kind), {argument: value})


def test_level_2_honours_at_least_once_and_a_cache_ttl_by_themselves(driver):
    queue = driver.queue(arguments=AT_LEAST_ONCE | {"x-message-deduplication": True, "x-cache-ttl": 8})
    queue.level = 2
    resolve(queue, None, None)
    assert queue.settings.dead_letter_at_least_once
    assert (queue.settings.deduplication_size, queue.settings.deduplication_keeps_ttl) == (10_000_000, True)
