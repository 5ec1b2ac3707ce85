from leveret.broker.management.history import QUEUES_MAX, SLOTS, ClusterHistory, QueueHistories, series


def sample(slot, rate=0, ready=0):
    return [slot, rate, 0, 0, 0, ready, 0]


def test_a_quiet_queue_keeps_its_backlog_and_loses_its_rates():
    histories = QueueHistories()
    histories.record(7, sample(1000, rate=2, ready=10))
    histories.record(7, sample(1002, rate=1, ready=15))
    chart = series(histories.samples(7, 1003), 1003)
    assert (chart["publish"], chart["messages_ready"]) == ([2, 0, 1, 0], [10, 10, 15, 15])
    later = series(histories.samples(7, 9000), 9000)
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
        history.record(node, sample(slot, rate=3))
    assert series(history.samples(), 2)["publish"] == [6, 3]
    history.trim(SLOTS + 1)
    assert list(history.by_node) == ["a"]
