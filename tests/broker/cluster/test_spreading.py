from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.catalog import changes
from leveret.broker.cluster.spreading import plan_leaders, plan_moves
from tests.broker.catalog.driver import Driver

CLASSIC = {"x-queue-type": "classic"}


def plan(driver, down=()):
    return plan_moves(driver.catalog.queues_by_id.values(), driver.catalog.nodes, down)


def carry_out(driver, moves):
    for move in moves:
        assert driver.do(changes.move_queue(*move))
        assert driver.do(changes.finish_move(move.queue_id, driver.catalog.moving[move.queue_id].layout.move))


def grow(driver, count):
    for number in range(len(driver.catalog.nodes), count):
        driver.register(f"n{number}", 1, 100 + number)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 5), st.integers(0, 3), st.integers(1, 30), st.booleans())
def test_queues_keep_three_replicas_spread_evenly_as_nodes_come_and_go(first, added, count, one_leaves):
    driver = Driver(nodes=first)
    queues = [driver.queue(f"q{n}", node="n0") for n in range(count)]
    assert not plan(driver)
    grow(driver, first + added)
    if one_leaves and first + added > 1:
        driver.do(changes.set_draining(f"n{first + added - 1}", True, leaving=True))
    carry_out(driver, plan(driver))
    staying = [name for name, node in driver.catalog.nodes.items() if not node.leaving]
    load = [driver.catalog.placement.held[name] for name in staying]
    assert {len(queue.layout.assigned_nodes) for queue in queues} == {min(3, len(staying))}
    assert sum(load) == count * min(3, len(staying)) and max(load) - min(load) <= 1
    assert not plan(driver)


def test_a_node_that_is_down_or_drained_keeps_its_replicas_and_gets_no_more():
    driver = Driver(nodes=3)
    for number in range(10):
        driver.queue(f"q{number}")
    grow(driver, 5)
    driver.do(changes.set_draining("n4", True))
    assert not plan(driver, down=["n3"]) and not plan(driver, down=["n0"])


def test_an_only_replica_moves_only_off_a_leaving_node_and_turns_elsewhere_if_its_target_dies():
    driver = Driver(nodes=3)
    queue, *_ = [driver.queue(f"q{n}", CLASSIC, node="n2") for n in range(5)]
    assert not plan(driver)
    driver.do(changes.set_draining("n2", True, leaving=True))
    driver.do(changes.move_queue(*plan(driver)[0]))
    overtaken = queue.layout.move
    assert queue.layout.assigned_nodes == ("n0",)

    driver.do(changes.move_queue(*plan(driver, down=["n0"])[0]))
    assert (queue.layout.assigned_nodes, queue.layout.involved) == (("n1",), ("n2", "n0", "n1"))
    assert not driver.do(changes.finish_move(queue.id, overtaken))
    assert not driver.do(changes.remove_node("n2", if_vacated=True))


def test_balancing_respects_an_operators_choices():
    driver = Driver(nodes=3)
    queues = [driver.queue(f"q{n}") for n in range(10)]
    grow(driver, 5)
    for queue in queues:
        for node, present in ("n0", True), ("n4", True), ("n4", False):
            driver.do(changes.set_replica(queue.id, node, present))
    carry_out(driver, plan(driver))
    assert all("n0" in queue.layout.assigned_nodes and "n4" not in queue.layout.assigned_nodes for queue in queues)
    assert {(len(queue.layout.assigned_nodes), queue.chosen_replicas) for queue in queues} == {(3, 0)}
    assert any("n3" in queue.layout.assigned_nodes for queue in queues)


def test_leaders_are_shared_out_with_the_fewest_moves():
    leaders = dict.fromkeys(range(9), "n0")
    successors = plan_leaders(leaders, dict.fromkeys(leaders, ("n0", "n1", "n2")))
    assert Counter(successors.values()) == {"n1": 3, "n2": 3}
