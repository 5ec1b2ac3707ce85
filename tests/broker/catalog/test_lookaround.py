import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.catalog import changes
from leveret.broker.catalog.lookaround import compile_search

ATOMS = st.sampled_from(["a", "b", ".", "[^a]", r"\w", r"\.", "(?i:A)"])
FIXED = st.lists(ATOMS, min_size=1, max_size=2).map("".join)
REPEATS = st.sampled_from(["", "*", "+", "?", "*?", "{2}", "{1,2}", "{2,}"])
PLAIN = st.tuples(ATOMS, REPEATS).map("".join) | st.sampled_from(["^", "$", r"\b"])
EXPRESSIONS = st.recursive(
    PLAIN,
    lambda inner: st.one_of(
        st.lists(inner, min_size=2, max_size=3).map("".join),
        st.builds("(?:{}|{}){}".format, inner, inner, REPEATS),
        st.builds("(?{}{})".format, st.sampled_from(["=", "!"]), inner),
        st.builds("(?<{}{})".format, st.sampled_from(["=", "!"]), FIXED),
    ),
    max_leaves=6,
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(EXPRESSIONS, st.lists(st.text("abA.é", min_size=1, max_size=6), min_size=5, max_size=10))
def test_it_matches_what_python_matches(expression, names):
    try:
        search = compile_search(expression)
    except re.error as error:
        assert "too long" in str(error)
    else:
        assert list(map(search, names)) == [bool(re.search(expression, name, re.ASCII)) for name in names]


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (r".*(?<!\.dlq)$", "orders", "orders.dlq"),
        (r"^(?!.*dlq).*x.*y.*", "xy", "xy.dlq.1"),
        (r"(?!.*dlq).*", "orders", None),
        (r"(?<!_error|_skipped)$", "orders", "orders_skipped"),
        (r"^(?!amq\.)(\w+\.)*eu(?<!old\.eu)$", "a.b.eu", "a.old.eu"),
        (r"^(?!x)(a+)+$", "a" * 255, "a" * 254 + "!"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_rabbitmq_accepts_is_accepted_once_every_node_can_match_it(driver, pattern, matching, other):
    permission = changes.put_permission("/", "admin", "", pattern, "")
    topic_permission = changes.put_topic_permission("/", "admin", "amq.topic", pattern, "")
    policy = changes.put_policy("/", "p", pattern, {"max-length": 1})
    for change in (permission, topic_permission, policy):
        assert "needs feature level 2" in driver.refusal(change)
    driver.do(changes.raise_level(2))
    for change in (permission, topic_permission, policy):
        assert driver.do(change)
    assert driver.queue(matching).policy
    assert other is None or not driver.queue(other).policy


def test_repeated_groups_within_each_other_are_refused():
    with pytest.raises(re.error, match="too long"):
        compile_search("(?!x)((ab)*c)*")
