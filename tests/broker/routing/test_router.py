from collections import Counter
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import Properties, encode_properties
from leveret.broker.message.tables import encode_table
from leveret.broker.routing.exchange import Binding, Exchange, delay_of
from leveret.broker.routing.router import Router

quick = settings(derandomize=True, max_examples=100, deadline=None)


def router_with(**types):
    router = Router()
    for name, kind in types.items():
        kind, arguments = kind if isinstance(kind, tuple) else (kind, {})
        router.add_exchange(Exchange(name, kind, arguments=arguments))
    return router


def bind(router, source, destination, key="", arguments=None):
    encoded = encode_table(dict(sorted((arguments or {}).items())))
    binding = Binding(source, destination, destination in router.exchanges, key, encoded)
    router.bind(binding)
    return binding


def route(router, exchange, *keys, released=False, **properties):
    return list(router.route(exchange, keys or [""], encode_properties(Properties(**properties)), released))


def test_the_default_exchange_gives_each_key_once():
    assert route(Router(), "", "a") == ["a"]
    assert route(Router(), "", "b", "a", "b") == ["b", "a"]


def test_a_missing_exchange_routes_nowhere():
    assert route(Router(), "gone", "a") == []
    assert not Router().reads_properties("gone")


def test_direct_tries_every_key_and_gives_each_queue_once():
    router = router_with(x="direct")
    for queue, key in [("q1", "a"), ("q2", "a"), ("q1", "b"), ("q3", "c")]:
        bind(router, "x", queue, key)
    assert route(router, "x", "a") == ["q1", "q2"]
    assert route(router, "x", "c", "b", "a") == ["q3", "q1", "q2"]
    assert route(router, "x", "d") == []


@pytest.mark.parametrize("kind", ["direct", "fanout", "topic", "headers", "x-consistent-hash", "x-modulus-hash"])
def test_a_queue_stays_bound_until_its_last_binding_goes(kind):
    router = router_with(x=kind)
    first, second = bind(router, "x", "q", "1"), bind(router, "x", "q", "1", {"x-note": 1})
    result = router.route("x", ["1"], b"\0\0")
    router.unbind(first)
    assert route(router, "x", "1") == ["q"]
    router.unbind(second)
    assert route(router, "x", "1") == []
    assert list(result) == ["q"]  # A transaction keeps its result until it commits.


def topic_matches(pattern, words):
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(topic_matches(pattern[1:], words[skipped:]) for skipped in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and topic_matches(pattern[1:], words[1:])


def words_of(key):
    return key.split(".") if key else []


dotted = st.lists(st.sampled_from(["a", "b", "", "*", "#"]), max_size=5).map(".".join)
SHORT_KEYS = [".".join(words) for count in range(4) for words in product(["a", "b", ""], repeat=count)]


@quick
@given(st.dictionaries(st.tuples(dotted, st.sampled_from("pqr")), st.booleans(), max_size=8), st.lists(dotted))
def test_topic_agrees_with_the_definition(plan, keys):
    router = router_with(x="topic")
    kept = {bind(router, "x", queue, pattern): keep for (pattern, queue), keep in plan.items()}
    for binding in [binding for binding, keep in kept.items() if not keep]:
        router.unbind(binding)
        del kept[binding]
    for key in keys + SHORT_KEYS:
        expected = {each.destination for each in kept if topic_matches(words_of(each.key), words_of(key))}
        assert sorted(router.route("x", [key], b"\0\0")) == sorted(expected)


@pytest.mark.parametrize("word", ["a", "*", "#"])
def test_many_wildcards_do_not_explode(word):
    router = router_with(x="topic")
    bind(router, "x", "never", "#.*." * 60 + "z")
    bind(router, "x", "always", "#.*." * 60 + "#")
    assert route(router, "x", ".".join([word] * 127)) == ["always"]


def headers_match(mode, conditions, headers):
    def typed(value):
        return (str, value.decode()) if isinstance(value, bytes) else (type(value), value)

    holds = [
        name in headers and (value is None or typed(value) == typed(headers[name]))
        for name, value in conditions.items()
        if mode.endswith("with-x") or not name.startswith("x-")
    ]
    return all(holds) if mode.startswith("all") else any(holds)


tables = st.dictionaries(st.sampled_from(["a", "b", "x-c"]), st.sampled_from([1, 1.0, True, "1", b"1", None, [1]]))


@quick
@given(st.lists(st.tuples(st.sampled_from(["all", "any", "all-with-x", "any-with-x"]), tables), max_size=8), tables)
def test_headers_agrees_with_the_definition(bindings, headers):
    router = router_with(x="headers")
    made = [bind(router, "x", f"q{n}", "", {**table, "x-match": mode}) for n, (mode, table) in enumerate(bindings)]
    for sent in [headers, *(table for _, table in bindings)]:
        expected = [f"q{n}" for n, (mode, table) in enumerate(bindings) if headers_match(mode, table, sent)]
        assert sorted(route(router, "x", headers=sent)) == expected
    for binding in made:
        router.unbind(binding)
    assert route(router, "x", headers=headers) == []


def test_headers_ignores_the_width_of_an_integer():
    router = router_with(x="headers")
    bind(router, "x", "q", "", {"n": 7})
    assert list(router.route("x", [""], b"\x20\x00\x00\x00\x00\x04\x01nb\x07")) == ["q"]


def test_consistent_hash_follows_the_weights_and_moves_keys_only_to_a_new_queue():
    router = router_with(x="x-consistent-hash")
    bind(router, "x", "light", "1")
    bind(router, "x", "heavy", "3")
    bind(router, "x", "light", "100")  # Only a destination's first binding counts.
    before = [route(router, "x", str(key))[0] for key in range(2000)]
    assert 400 < before.count("light") < 600
    bind(router, "x", "new", "4")
    after = [route(router, "x", str(key))[0] for key in range(2000)]
    assert {now for then, now in zip(before, after, strict=True) if now != then} == {"new"}
    assert 900 < after.count("new") < 1100


@pytest.mark.parametrize(
    ("arguments", "properties"),
    [
        ({"hash-header": "h"}, lambda n: {"headers": {"h": n}}),
        ({"hash-property": "message_id"}, lambda n: {"message_id": str(n)}),
        ({"hash-property": "timestamp"}, lambda n: {"timestamp": n}),
    ],
)
def test_consistent_hash_can_hash_something_other_than_the_key(arguments, properties):
    router = router_with(x=("x-consistent-hash", arguments))
    for queue in "pq":
        bind(router, "x", queue, "1")
    assert router.reads_properties("x")
    assert len({route(router, "x", str(key), **properties(1))[0] for key in range(30)}) == 1
    assert {route(router, "x", **properties(n))[0] for n in range(30)} == {"p", "q"}
    assert len(route(router, "x")) == 1


def test_modulus_hash_spreads_whatever_the_order_of_binding():
    router = router_with(x="x-modulus-hash", y="x-modulus-hash")
    for first, second in zip("abc", "cab", strict=True):
        bind(router, "x", first)
        bind(router, "y", second)
    picks = [route(router, "x", str(key)) for key in range(300)]
    assert picks == [route(router, "y", str(key), "copy") for key in range(300)]
    assert all(70 < count < 130 for count in Counter(queue for [queue] in picks).values())


def test_a_cycle_of_exchanges_delivers_once():
    router = router_with(a="fanout", b="fanout")
    for source, destination in [("a", "b"), ("b", "a"), ("a", "a"), ("a", "q"), ("b", "q"), ("b", "r")]:
        bind(router, source, destination)
    assert route(router, "a") == ["q", "r"]
    assert not router.reads_properties("a")


def test_a_long_chain_of_exchanges_needs_no_recursion():
    router = router_with(**{f"x{n}": "fanout" for n in range(3000)})
    for n in range(3000):
        bind(router, f"x{n}", f"x{n + 1}")
    assert route(router, "x0") == ["x3000"]


def test_an_alternate_takes_only_what_no_binding_matches():
    router = router_with(x="direct", empty="direct", spare="direct", last="fanout")
    for exchange, alternate in [("x", "spare"), ("spare", "last"), ("last", "x"), ("empty", "missing")]:
        router.set_alternate(exchange, alternate)
    assert route(router, "x", "other") == []
    bind(router, "x", "q", "own")
    bind(router, "x", "empty", "onward")
    bind(router, "last", "unrouted")
    assert route(router, "x", "own") == route(router, "x", "other", "own") == ["q"]
    assert route(router, "x", "other") == ["unrouted"]
    assert route(router, "x", "onward") == []


def test_reads_properties_follows_every_change_of_the_graph():
    router = router_with(x="direct", y="topic", h="headers")
    bind(router, "x", "y")
    assert not router.reads_properties("x")
    onward = bind(router, "y", "h")
    assert router.reads_properties("x")
    router.unbind(onward)
    assert not router.reads_properties("x")
    router.set_alternate("y", "h")
    assert router.reads_properties("x")
    router.remove_exchange("h")
    assert not router.reads_properties("x")
    router.add_exchange(Exchange("h", "headers"))
    assert router.reads_properties("x")


def test_a_delayed_exchange_holds_a_message_once():
    delayed = "x-delayed-message", {"x-delayed-type": "direct"}
    router = router_with(front="fanout", first=delayed, second=delayed)
    for source, destination in [("front", "now"), ("front", "first"), ("first", "second"), ("second", "later")]:
        bind(router, source, destination)
    holding = router.exchanges["first"].holding_queue
    assert router.reads_properties("front")
    assert route(router, "front", headers={"x-delay": 5}) == ["now", holding]
    assert route(router, "first", headers={"x-delay": 5}, released=True) == ["later"]
    assert route(router, "first") == ["later"]
    assert route(router, "", holding) == route(router, "", holding, holding) == []


@pytest.mark.parametrize(
    ("header", "delay"),
    [(5, 5), ("250", 250), (2.5, 2), (2**32 - 1, 2**32 - 1)]
    + [(bad, 0) for bad in (0, -5, 2**32, True, "soon", "²", "9" * 5000, float("nan"), None, [1])],
    ids=lambda value: repr(value)[:12],
)
def test_delay_of(header, delay):
    assert delay_of(encode_properties(Properties(headers={"x-delay": header}))) == delay


def test_removing_an_end_removes_its_bindings_and_no_others():
    router = router_with(x="fanout", y="fanout")
    to_exchange = bind(router, "x", "y")
    to_namesake = Binding("x", "y")
    router.bind(to_namesake)
    bind(router, "y", "q")
    assert router.remove_exchange("y") == [to_exchange]
    assert router.bindings_to("q") == []
    assert route(router, "x") == ["y"]
    assert router.unbind_destination("y") == [to_namesake]
    assert route(router, "x") == []


@pytest.mark.parametrize(
    ("kind", "arguments", "text"),
    [
        ("nope", {}, "unknown exchange type 'nope'"),
        ("x-delayed-message", {}, "x-delayed-type"),
        ("x-delayed-message", {"x-delayed-type": "x-delayed-message"}, "x-delayed-type"),
        ("x-consistent-hash", {"hash-header": "h", "hash-property": "timestamp"}, "mutually exclusive"),
        ("x-consistent-hash", {"hash-property": "__class__"}, "Unsupported property"),
    ],
)
def test_a_bad_exchange_is_refused(kind, arguments, text):
    with pytest.raises(BrokerError, match=text):
        Exchange("x", kind, arguments=arguments)
