"""Keeps a group's members in step with the cluster's nodes, one change at a time."""

from collections.abc import Collection, Sequence

from raft.group import Group


def reconcile(group: Group, own_name: str, wanted: int, candidates: Sequence[str], departed: Collection[str]) -> bool:
    """Takes one step, if the group needs one, and says whether it is as wanted.

    `candidates` are the nodes that could take a replica now, best first. A new replica joins before an old one goes.
    """
    leadership, members = group.leadership, group.members
    if leadership is None:
        return True
    staying = [node for node in members.by_node if node not in departed]
    newcomers = [node for node in candidates if node not in members.by_node]
    leaving = [node for node in members.by_node if node in departed]
    learners = [node for node in staying if node not in members.voters]
    if len(staying) < wanted and newcomers:
        leadership.add_member(newcomers[0])
    elif own_name in leaving:
        group.hand_over()
    elif leaving and not (learners and set(learners) <= set(candidates)):
        leadership.remove_member(leaving[0])
    elif len(staying) > wanted:
        spare = sorted(leadership.followers, key=lambda node: (node in members.voters, node in candidates))
        leadership.remove_member(spare[0])
    else:
        return not leaving
    return False
