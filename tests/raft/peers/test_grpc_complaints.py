from leveret.raft.peers.grpc_complaints import UNREACHABLE_AFTER_S, Complaints


def test_an_unreachable_peer_is_reported_late_and_once(caplog):
    complaints = Complaints()
    complaints.unreachable("b", "host:1", 100)
    complaints.unreachable("b", "host:1", 99.9 + UNREACHABLE_AFTER_S)
    assert not caplog.messages
    for now in range(110, 200, 10):
        complaints.unreachable("b", "host:1", now)
    [line] = caplog.messages
    assert line.startswith("Cannot reach node b at host:1. Check")


def test_an_answer_restarts_the_wait(caplog):
    complaints = Complaints()
    complaints.unreachable("b", "host:1", 0)
    complaints.answered("b")
    complaints.unreachable("b", "host:1", 100)
    assert not caplog.messages


def test_causes_that_take_turns_are_each_reported_once(caplog):
    complaints = Complaints()
    for now in range(100):
        complaints.wrong_secret("b", "host:1", now)
        complaints.refused("b", "no", now)
    assert len(caplog.messages) == 2


def test_a_cause_is_news_again_after_another_cause_or_a_link(caplog):
    complaints = Complaints()
    complaints.refused("b", "one", 0)
    complaints.refused("b", "two", 100)
    complaints.refused("b", "one", 200)
    complaints.forget("b")
    complaints.refused("b", "one", 200)
    assert [line.split()[-1] for line in caplog.messages] == ["one", "two", "one", "one"]


def test_a_peer_cannot_forge_a_log_line(caplog):
    Complaints().refused("b", "no\nERROR forged", 0)
    assert "\n" not in caplog.messages[0]
