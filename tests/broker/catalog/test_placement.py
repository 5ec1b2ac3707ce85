from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.catalog import changes
from leveret.broker.catalog.founding import Founding
from leveret.broker.catalog.membership import is_vacated
from leveret.broker.catalog.placement import critical_zones, zone_of
from leveret.broker.cluster.spreading import plan_leaders
from leveret.raft.core.members import Member, Members
from leveret.raft.names import node_of, nodes_of, worker_name
from tests.broker.catalog.driver import Driver
from tests.broker.cluster.test_spreading import CLASSIC, carry_out, plan

NODES = st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 3)), min_size=1, max_size=6)


class Proposer(Driver):
    """At level 2, with a zone and a number of workers for each node."""

    def __init__(self, *nodes):
        self.founding = None
        super().__init__(nodes=1)
        self.do(changes.raise_level(2))
        self.founding = Founding(self.catalog)
        self.describe(nodes)

    def describe(self, nodes):
        for number, (zone, workers) in enumerate(nodes):
            for name in (worker_name(f"n{number}", index) for index in range(workers)):
                if name not in self.catalog.nodes:
                    self.register(name, 1, 1000 + self.index)
                self.do(changes.describe_node(f"n{number}", zone, workers))

    def propose(self, change):
        choices = self.founding.decide(change) if self.founding else []
        outcome = super().propose(change)
        if choices:
            self.founding.release(choices)
        return outcome

    def settle(self):
        carry_out(self, plan(self))
        for name in [name for name in self.catalog.nodes if is_vacated(self.catalog, name)]:
            self.do(changes.remove_node(name, if_vacated=True))
        assert not plan(self)

    def check(self, queues):
        nodes, names = self.catalog.nodes, self.catalog.node_names
        count = min(3, len(names))
        zones = min(count, len({nodes[name].zone for name in names}))
        for queue in queues:
            assigned = queue.layout.assigned_nodes
            assert len(assigned) == len(nodes_of(assigned)) == count
            assert len({zone_of(name, nodes) for name in assigned}) == zones
        for name in names:
            held = [self.catalog.placement.held[worker] for worker in self.catalog.workers_of(name)]
            assert len(held) == nodes[name].workers and max(held) - min(held) <= 1


@settings(derandomize=True, max_examples=40, deadline=None)
@given(NODES, NODES, st.integers(1, 20))
def test_replicas_differ_in_zone_and_node_when_founded_and_after_any_change(first, later, count):
    driver = Proposer(*first)
    queues = [driver.queue(f"q{n}", node="n0") for n in range(count)]
    driver.check(queues)
    driver.describe(later)
    driver.settle()
    driver.check(queues)
    if len(driver.catalog.node_names) > 1:
        driver.do(changes.remove_node("n0"))
        assert "n0" not in nodes_of(driver.catalog.nodes)
        if all(queue.layout.assigned_nodes for queue in queues):
            driver.settle()
            driver.check(queues)


def test_declarations_that_are_under_way_together_are_spread_too():
    driver = Proposer(("", 4))
    steps = [changes.declare_queue("/", f"q{n}", node="n0.2") for n in range(16)]
    for change in (*steps[:8], batch := changes.import_all(steps[8:])):
        driver.founding.decide(change)
    leaders = Counter(step.founders[0] for step in (*steps[:8], *batch.import_all.changes))
    assert steps[0].founders == ["n0.2"] and set(leaders.values()) == {4}


def test_applying_takes_the_founders_from_the_entry():
    driver = Proposer(("a", 1), ("a", 2), ("b", 1))
    driver.founding, change = None, changes.declare_queue("/", "q")
    change.founders[:] = "n1.1", "gone", "n0"
    driver.do(change)
    assert driver.vhost.queues["q"].layout.assigned_nodes == ("n1.1", "n0")


def test_an_only_replica_stays_on_its_node_when_its_worker_goes():
    driver = Proposer(("", 1), ("", 3))
    queues = [driver.queue(f"q{n}", CLASSIC, node="n1") for n in range(6)]
    assert Counter(queue.layout.assigned_nodes for queue in queues) == {("n1",): 2, ("n1.1",): 2, ("n1.2",): 2}
    driver.describe([("", 1), ("", 1)])
    driver.settle()
    assert {queue.layout.assigned_nodes for queue in queues} == {("n1",)}
    assert list(driver.catalog.nodes) == ["n0", "n1"]


def test_an_operator_names_nodes_whichever_worker_holds_the_replica():
    driver = Proposer(*[("", 2)] * 4)
    for queue in [driver.queue(f"q{n}") for n in range(8)]:
        for node, present in ("n0", True), ("n1", True), ("n1", False):
            driver.do(changes.set_replica(queue.id, node, present))
        nodes = list(map(node_of, queue.layout.assigned_nodes))
        assert (nodes.count("n0"), nodes.count("n1")) == (1, 0)
    driver.do(changes.set_draining("n2", True))
    assert [name for name, node in driver.catalog.nodes.items() if node.draining] == ["n2", "n2.1"]
    assert driver.refusal(changes.set_draining("n3.1", True)) == "404 no node 'n3.1'"


def test_a_zone_is_critical_if_it_has_half_of_the_voters():
    nodes = Proposer(("a", 2), ("a", 1), ("b", 1), ("c", 1), ("", 1)).catalog.nodes
    assert critical_zones(("n0.1", "n1", "n2"), nodes) == ["a"]
    assert critical_zones(("n0", "n2"), nodes) == ["a", "b"]
    assert critical_zones(("n0", "n2", "n3"), nodes) == critical_zones(("n4",), nodes) == []


def test_leaders_are_even_over_nodes_before_workers():
    leaders = dict.fromkeys(range(12), "n0")
    candidates = {key: ("n0", "n1", f"n2.{1 + key % 4}") for key in leaders}
    assert Counter(map(node_of, plan_leaders(leaders, candidates).values())) == {"n1": 4, "n2": 4}


def test_two_workers_of_one_node_are_never_a_majority_beside_another_node():
    assert Members(Member(name, 1) for name in ("n0", "n0.1", "n1")).majority == 3
    assert Members(Member(name, 1) for name in ("n0", "n1.1", "n2")).majority == 2
