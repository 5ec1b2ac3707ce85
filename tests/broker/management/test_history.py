from functools import partial

from leveret.broker.management.history import (
    FOLLOWER,
    LEADER,
    LEADERLESS,
    QUEUES_MAX,
    SLOTS,
    ClusterHistory,
    QueueHistories,
    cluster_levels,
    queue_levels,
    series,
)

LED = partial(queue_levels, True)


def sample(slot, rate=0, ready=0, role=LEADER):
    return [slot, rate, 0, 0, 0, ready * (role == LEADER), 0, ready, 0, role]


def test_a_quiet_queue_keeps_its_backlog_and_loses_its_rates():
    histories = QueueHistories()
    histories.record(7, sample(1000, rate=2, ready=10))
    histories.record(7, sample(1002, rate=1, ready=15))
    chart = series(histories.samples(7, 1003), 1003, LED)
    assert (chart["publish"], chart["messages_ready"]) == ([2, 0, 1, 0], [10, 10, 15, 15])
    later = series(histories.samples(7, 9000), 9000, LED)
    assert (later["publish"], later["messages_ready"]) == ([0] * SLOTS, [15] * SLOTS)


def test_only_a_quiet_queue_makes_room_for_another():
    histories = QueueHistories()
    for slot in range(1, 4):
        for queue_id in range(QUEUES_MAX + 1):
            histories.record(queue_id, sample(slot, rate=1))
    assert (len(histories.samples(0, 3)), histories.samples(QUEUES_MAX, 3)) == (3, [])
    histories.record(QUEUES_MAX, sample(9, rate=1))
    assert (histories.samples(0, 9), len(histories.samples(QUEUES_MAX, 9))) == ([], 1)


def test_nodes_add_up_and_a_lost_node_keeps_its_past_for_ten_minutes():
    history = ClusterHistory()
    for node, slot in ("a", 1), ("b", 1), ("a", 2):
        history.record(node, [slot, 3, 0, 0, 0, 0, 0, 2, 4])
    chart = series(history.samples(), 2, cluster_levels)
    assert (chart["publish"], chart["queues_without_figures"]) == ([6, 3], [0, 2])
    history.trim(SLOTS + 1)
    assert list(history.by_node) == ["a"]


def test_a_follower_speaks_for_a_dead_leader_and_nobody_for_a_queue_without_one():
    roles = [(1, LEADER), (1, FOLLOWER), (2, FOLLOWER), (2, FOLLOWER), (3, LEADERLESS)]
    chart = series([sample(slot, ready=9 * (role > 0), role=role) for slot, role in roles], 3, LED)
    assert (chart["messages_ready"], chart["queues_without_figures"]) == ([9, 9, 0], [0, 0, 1])
