import pytest

from leveret.broker.catalog import changes
from leveret.broker.catalog.admission import admit
from leveret.broker.catalog.catalog import Catalog
from leveret.broker.catalog.consuming import consume_options
from leveret.broker.message.errors import BrokerError
from tests.broker.catalog.driver import Recorder

RETRY = {"x-delayed-retry-type": "all", "x-delayed-retry-min": 100}
DELAYED = {"x-delayed-type": "direct"}


def queue(arguments, name="q", **flags):
    return changes.declare_queue("/", name, arguments=arguments, **flags)


def exchange(kind, arguments):
    return changes.declare_exchange("/", "x", kind, arguments=arguments)


def policy(definition, apply_to="all"):
    return changes.put_policy("/", "p", "", definition, apply_to=apply_to)


def objection(driver, change, queues_max=100):
    try:
        return admit(driver.catalog, change, queues_max)
    except BrokerError as error:
        return error.detail


IDLE = [
    (queue({"x-delivery-limit": "5"}), "invalid arg 'x-delivery-limit' for queue 'q'"),
    (queue(RETRY | {"x-delayed-retry-type": "always"}), "'always' is not one of"),
    (queue({"x-delayed-retry-type": "all"}), "it needs x-delayed-retry-min"),
    (queue({"x-delayed-retry-min": 5}), "it needs x-delayed-retry-type"),
    (queue(RETRY | {"x-delayed-retry-min": 0}), "'x-delayed-retry-min'"),
    (queue(RETRY | {"x-delayed-retry-max": 99}), "must not be less"),
    (queue({"x-cache-ttl": 5}), "it needs x-message-deduplication"),
    (queue({"x-quorum-initial-group-size": 3}, durable=False), "not durable"),
    (queue({"x-queue-type": "classic", "x-quorum-target-group-size": 3}), "not replicated"),
    (queue({"x-mesage-ttl": 5}), "did you mean 'x-message-ttl'"),
    (queue({"max_length": 5}), "did you mean 'x-max-length'"),
    (queue({"X-Queue-Type": "quorum"}), "did you mean 'x-queue-type'"),
    (exchange("direct", {"x-alternate-exchange": "spare"}), "did you mean 'alternate-exchange'"),
    (exchange("direct", DELAYED), "only to the type x-delayed-message"),
    (exchange("topic", {"hash-header": "h"}), "only to the type x-consistent-hash"),
    (policy({"max-age": "1h", "max-length": 5}), "'max-age' of policy 'p' in vhost '/' would do nothing"),
    (policy({"max-age": "1h"}, "quorum_queues"), "it is for streams"),
    (policy({"max-length": 5}, "exchanges"), "it is for classic queues and quorum queues"),
    (policy({"max-length": 5, "alternate-exchange": "x"}, "queues"), "it is for exchanges"),
    (policy({"ha-params": 2}), "needs ha-mode"),
    (changes.put_parameter("/", "shovel", "s", {}), "shovel 's'"),
    (changes.put_user("u", tags=["adminstrator"]), "did you mean administrator"),
]


@pytest.mark.parametrize(("change", "cause"), IDLE, ids=[cause for _, cause in IDLE])
def test_what_would_do_nothing_is_refused_but_still_replays_and_opens(driver, change, cause):
    assert cause in objection(driver, change)
    assert driver.do(change)
    reopened = Catalog(Recorder())
    reopened.restore(driver.catalog.snapshot())
    assert reopened.snapshot() == driver.catalog.snapshot()
    if change.WhichOneof("kind").startswith("declare"):
        assert objection(driver, change) is None, "its clients can no longer declare it"


@pytest.mark.parametrize(
    "change",
    [
        queue({"x-ha-policy": "all", "owner": "billing", "x-priority": 1, "x-overflow": "reject-publish"}),
        queue({"x-delayed-retry-type": "disabled"}),
        queue(RETRY | {"x-delayed-retry-multiplier": 2, "x-delivery-limit": -1}),
        exchange("x-delayed-message", {"x-delayed-type": "x-consistent-hash", "hash-header": "h"}),
        policy({"max-length": 5, "alternate-exchange": "x", "ha-mode": "all"}),
        policy({"max-age": "1h", "max-length-bytes": 5}, "queues"),
        changes.put_user("u", tags=["billing", "admin"]),
    ],
)
def test_labels_of_the_users_own_and_all_that_works_are_admitted(driver, change):
    assert objection(driver, change) is None
    assert driver.do(change)


def test_a_policy_may_bring_what_an_argument_needs(driver):
    driver.policy({"delayed-retry-min": 5})
    assert objection(driver, queue({"x-delayed-retry-type": "all"})) is None


def test_an_amendment_may_keep_a_stored_mistake_and_add_none(driver):
    stored = driver.queue(arguments={"x-delivery-limit": "5"})
    assert objection(driver, changes.amend_queue(stored.id, arguments=stored.arguments | RETRY)) is None
    assert "x-cache-size" in objection(driver, changes.amend_queue(stored.id, arguments={"x-cache-size": 5}))


def test_an_exchange_cannot_be_declared_again_to_route_otherwise(driver):
    driver.do(exchange("x-delayed-message", DELAYED))
    assert "inequivalent arg 'x-delayed-type'" in objection(
        driver, exchange("x-delayed-message", {"x-delayed-type": "topic"})
    )


def test_a_misspelt_consume_argument_is_refused(driver):
    with pytest.raises(BrokerError, match="did you mean 'x-stream-offset'"):
        consume_options(driver.queue(arguments={"x-queue-type": "stream"}), {"x-stream-ofset": "first"})


def test_at_the_queue_limit_only_new_queues_are_refused(driver):
    driver.queue("old")
    for change in (queue(None, "new"), exchange("x-delayed-message", DELAYED)):
        assert "queue limit (1) is reached" in objection(driver, change, queues_max=1)
    for change in (queue(None, "old"), exchange("direct", None)):
        assert objection(driver, change, queues_max=1) is None
