"""Choosing among exported definitions."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, Final, TypeAlias

Item: TypeAlias = dict[str, Any]
Definitions: TypeAlias = dict[str, Any]

OPERATOR_POLICY: Final = "operator_policy"
# By section, the fields that name an item.
KEYS: Final = {
    "users": ("name",),
    "vhosts": ("name",),
    "permissions": ("vhost", "user"),
    "topic_permissions": ("vhost", "user", "exchange"),
    "global_parameters": ("name",),
    "parameters": ("vhost", "component", "name"),
    "policies": ("vhost", "name"),
    "queues": ("vhost", "name"),
    "exchanges": ("vhost", "name"),
    "bindings": ("vhost", "source", "destination_type", "destination", "routing_key", "arguments"),
}


def key_of(section: str, item: Item) -> tuple[str, ...]:
    return tuple(str(item[field]) for field in KEYS[section])


def select(definitions: Definitions, is_chosen: Callable[[str, Item], object]) -> Definitions:
    chosen = {section: [each for each in definitions[section] if is_chosen(section, each)] for section in KEYS}
    return definitions | chosen


def count(definitions: Definitions) -> int:
    return sum(len(definitions[section]) for section in KEYS)


def of_vhost(definitions: Definitions, vhost: str) -> Definitions:
    """With the users that may use it."""
    grants = (*definitions["permissions"], *definitions["topic_permissions"])
    names = {"users": {each["user"] for each in grants if each["vhost"] == vhost}, "vhosts": {vhost}}
    return select(
        definitions,
        lambda section, item: item["name"] in names[section] if section in names else item.get("vhost") == vhost,
    )


def of_queues(definitions: Definitions, names: Collection[str], policies: Iterable[list[str]]) -> Definitions:
    """From a vhost's: the queues, their bindings with the exchanges of those, and the policies that governed them."""

    def is_theirs(binding: Item) -> bool:
        return binding["destination_type"] == "queue" and binding["destination"] in names

    sources, pairs = {each["source"] for each in definitions["bindings"] if is_theirs(each)}, list(policies)
    wanted = {"queues": names, "exchanges": sources, "policies": {policy for policy, _ in pairs}}
    operator_policies = {policy for _, policy in pairs}

    def is_chosen(section: str, item: Item) -> bool:
        if section == "parameters":
            return item["component"] == OPERATOR_POLICY and item["name"] in operator_policies
        if section in wanted:
            return item["name"] in wanted[section]
        return section != "bindings" or is_theirs(item)

    return select(definitions, is_chosen)
