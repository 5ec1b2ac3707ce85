"""Brings a group's members in step with where the catalog wants them, one safe change at a time."""

from collections.abc import Collection, Sequence
from enum import Enum, auto

from leveret.raft.core.leadership import Leadership
from leveret.raft.group import Group
from leveret.raft.host import Host


class Standing(Enum):
    SETTLED = auto()
    MOVING = auto()
    BLOCKED = auto()  # Until a node comes back, or the catalog changes.


def reconcile(group: Group, host: Host, assigned_nodes: Sequence[str], nodes: Collection[str]) -> Standing:
    """Takes one step as the group's leader, if it needs one. `nodes` are all that the cluster still has.

    A new replica has caught up before an old one goes, unless that one's node is gone for good.
    """
    leadership, members = group.leadership, group.members
    assert leadership is not None
    if not leadership.may_change_members:
        return Standing.MOVING
    unready = [
        name
        for name in assigned_nodes
        if name not in (members.voters if host.may_vote(group.id, name) else members.by_node)
    ]
    unwanted = [name for name in leadership.followers if name not in assigned_nodes]
    for name in sorted(unwanted, key=lambda name: name in host.linked):
        is_spare = not unready or name not in nodes or name not in members.voters
        if is_spare and _can_do_without(name, group, leadership):
            leadership.remove_member(name)
            return Standing.MOVING
    for name in unready:
        if name in host.linked and name not in members.by_node:
            leadership.add_member(name)
            return Standing.MOVING
    if not unready and host.name in assigned_nodes and not unwanted:
        return Standing.SETTLED
    if not unready and host.name not in assigned_nodes:
        turn = group.id % len(assigned_nodes)
        any(
            group.hand_over_to(name)
            for name in (*assigned_nodes[turn:], *assigned_nodes[:turn])
            if name not in host.resting
        )
    return Standing.BLOCKED if unready and not any(name in host.linked for name in unready) else Standing.MOVING


def _can_do_without(name: str, group: Group, leadership: Leadership) -> bool:
    """Whether a majority of the other voters is up to date."""
    voters, followers = [voter for voter in group.members.voters if voter != name], leadership.followers
    able = sum(voter not in followers or leadership.is_caught_up(followers[voter]) for voter in voters)
    return able > len(voters) // 2
