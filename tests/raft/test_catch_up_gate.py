from leveret.raft.catch_up_gate import BULK_BYTES_MIN, PAUSE_SECONDS, CatchUpGate
from leveret.raft.message import Message

BULK = [bytes(BULK_BYTES_MIN)]


def test_a_full_follower_takes_what_a_majority_may_be_waiting_for_and_what_makes_room():
    gate = CatchUpGate(lambda: 0)
    gate.has_room = False
    assert gate.admits("n0", Message(kind=Message.APPEND, group=2, index=5, commit=5), BULK)
    assert gate.admits("n0", Message(kind=Message.APPEND, group=2, index=6, commit=9), [b"purge"])
    assert gate.admits("n0", Message(kind=Message.SNAPSHOT, group=2), [b"state"])
    assert not gate.admits("n0", Message(kind=Message.APPEND, group=2, index=7, commit=9), BULK)
    assert gate.admits("n0", Message(kind=Message.VOTE, group=2), [])


def test_nothing_more_of_a_transfer_is_taken_once_a_part_was_turned_away():
    now = 0
    gate, probe = CatchUpGate(lambda: now), Message(kind=Message.APPEND, group=2, flag=True)
    gate.has_room = False
    assert not gate.admits("n0", Message(kind=Message.SNAPSHOT_ENTRIES, group=2, flag=True), BULK)
    assert not gate.admits("n0", probe, [])
    gate.has_room, now = True, PAUSE_SECONDS
    assert not gate.admits("n0", Message(kind=Message.SNAPSHOT_ENTRIES, group=2), [b"entry"])
    assert not gate.admits("n0", Message(kind=Message.SNAPSHOT, group=2), [b"state"])
    assert gate.admits("n0", Message(kind=Message.SNAPSHOT, group=3), [b"state"])
    assert gate.admits("n0", probe, [])
    assert gate.admits("n0", Message(kind=Message.SNAPSHOT_ENTRIES, group=2, flag=True), BULK)
