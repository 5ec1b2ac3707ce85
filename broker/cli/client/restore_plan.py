"""What restoring a backup would add to a cluster, and what it would replace there."""

from collections.abc import Sequence
from typing import Final

from leveret.broker.backup import manifest
from leveret.broker.backup.definitions import (
    KEYS,
    OPERATOR_POLICY,
    Definitions,
    Item,
    key_of,
    of_queues,
    of_vhost,
    select,
)
from leveret.broker.cli.client.backup_file import BackupFile, Contents
from leveret.broker.cli.client.failures import Exit, Failure
from leveret.broker.cli.client.output import View, counted

_ACCOUNTS: Final = ("users", "vhosts", "permissions", "topic_permissions")
_NEVER_REPLACED: Final = ("queues", "exchanges", "bindings")


class Plan:
    """Its steps are `first`, `streams`, `bindings`, `queues` and `last`.

    Nothing is routed to a stream until it has its offsets, and no dead letter leaves a queue before it has somewhere to
    go. Shovels start, and users' passwords change, when all else is done.
    """

    def __init__(self, backup: BackupFile, present: Definitions, vhost: str | None, names: Sequence[str]) -> None:
        self._present = {(section, key_of(section, each)): each for section in KEYS for each in present[section]}
        self._chosen = self._choose(backup, vhost, names)

        def is_chosen(listed: manifest.Listed) -> bool:
            return vhost in (None, listed.vhost) and (not names or listed.name in names)

        contents = [each for each in backup.queues if is_chosen(each.listed)]
        self.streams = [each for each in contents if each.listed.kind in (manifest.STREAM, manifest.MQTT)]
        self.queues = [each for each in contents if each.listed.kind in (manifest.QUEUE, manifest.DELAYED)]
        self.queues.sort(key=lambda each: (each.listed.kind == manifest.DELAYED, each.listed.forwards))
        self.gaps = [f"{each}: it did not answer the backup" for each in backup.manifest.skipped if is_chosen(each)]
        self.gaps += [f"part of {each.listed}: {each.problem}" for each in contents if each.problem]
        self.first = select(self._chosen, self._goes_first)
        self.bindings = select(
            self._chosen, lambda section, item: section == "bindings" and self._is_new(section, item)
        )

    def _choose(self, backup: BackupFile, vhost: str | None, names: Sequence[str]) -> Definitions:
        if vhost is None:
            return backup.definitions
        chosen = of_vhost(backup.definitions, vhost)
        if not chosen["vhosts"]:
            others = ", ".join(each["name"] for each in backup.definitions["vhosts"][:10])
            raise Failure(f"the backup has no vhost {vhost}, but has {others}", Exit.NOT_FOUND)
        if absent := sorted({*names} - {each["name"] for each in chosen["queues"]}):
            raise Failure(f"the backup has no queue {', '.join(absent)} in vhost {vhost}", Exit.NOT_FOUND)
        if not names:
            return chosen
        policies = [both for home, name, both in backup.manifest.policies if home == vhost and name in names]
        has_vhost = ("vhosts", (vhost,)) in self._present
        return select(of_queues(chosen, names, policies), lambda section, _: not (has_vhost and section in _ACCOUNTS))

    def _is_new(self, section: str, item: Item) -> bool:
        return (section, key_of(section, item)) not in self._present

    def _differs(self, section: str, item: Item) -> bool:
        return bool(self._present.get((section, key_of(section, item)), item) != item)

    def _goes_first(self, section: str, item: Item) -> bool:
        if section in ("queues", "exchanges"):  # An import leaves those that exist, and says how they differ.
            return self._is_new(section, item) or self._differs(section, item)
        return self._is_new(section, item) and not _goes_late(section, item)

    def _is_replacement(self, section: str, item: Item) -> bool:
        return section not in _NEVER_REPLACED and self._differs(section, item)

    def last(self, replaces: bool) -> Definitions:
        def is_chosen(section: str, item: Item) -> bool:
            if self._is_new(section, item):
                return section != "bindings" and _goes_late(section, item)
            return replaces and self._is_replacement(section, item)

        return select(self._chosen, is_chosen)

    @property
    def differences(self) -> list[str]:
        differing = select(self._chosen, self._is_replacement)
        return [f"{section}: {' '.join(key_of(section, each))}" for section in KEYS for each in differing[section]]


def _goes_late(section: str, item: Item) -> bool:
    return section == "bindings" or (section == "parameters" and item["component"] != OPERATOR_POLICY)


def obstacle(contents: Contents, target: View) -> str | None:
    """Why a queue that exists cannot take its part of the backup."""
    listed = contents.listed
    if target["kind"] != listed.kind:
        return f"{listed} is a {target['kind']} here, and a {listed.kind} in the backup"
    if not target["durable"]:
        return f"{listed} is not durable here"
    if target["next_offset"] and not target["sections"]:
        return f"{listed} has been written to, so the backup's messages cannot have their offsets"
    return None


def overflow(contents: Contents, target: View) -> str | None:
    """How a length limit would drop messages."""
    if target["sections"] or contents.listed.kind != manifest.QUEUE or not target["drops_head"]:
        return None
    count, size = target["messages"] + contents.messages, target["message_bytes"] + contents.listed.bytes
    if target["max_length"] is not None and count > target["max_length"]:
        return f"{contents.listed} would push out its oldest {counted(count - target['max_length'], 'message')}"
    if target["max_length_bytes"] is not None and size > target["max_length_bytes"]:
        return f"{contents.listed} would push out its oldest {counted(size - target['max_length_bytes'], 'byte')}"
    return None
