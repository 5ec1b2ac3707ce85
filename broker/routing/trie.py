"""The index behind topic and headers exchanges: destinations at the ends of paths."""

from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

Destination = TypeVar("Destination", bound=Hashable)


class Targets(Generic[Destination]):
    """The destinations of some bindings, each once, however many of the bindings lead to it."""

    __slots__ = ("_listed", "bindings")

    def __init__(self) -> None:
        self.bindings: dict[Destination, int] = {}
        self._listed: tuple[Destination, ...] | None = None

    def add(self, destination: Destination) -> None:
        self.bindings[destination] = self.bindings.get(destination, 0) + 1
        self._listed = None

    def remove(self, destination: Destination) -> None:
        self.bindings[destination] -= 1
        if not self.bindings[destination]:
            del self.bindings[destination]
        self._listed = None

    def listed(self) -> tuple[Destination, ...]:
        """A tuple, so that a caller may keep it while bindings change."""
        if self._listed is None:
            self._listed = tuple(self.bindings)
        return self._listed


class Trie(Generic[Destination]):
    __slots__ = ("children", "step", "targets")

    def __init__(self, step: Hashable = None) -> None:
        self.step = step
        self.children: dict[Hashable, Trie[Destination]] = {}
        self.targets: Targets[Destination] | None = None

    def add(self, path: Sequence[Hashable], destination: Destination) -> None:
        node = self
        for step in path:
            if step not in node.children:
                node.children[step] = Trie(step)
            node = node.children[step]
        if node.targets is None:
            node.targets = Targets()
        node.targets.add(destination)

    def remove(self, path: Sequence[Hashable], destination: Destination) -> None:
        parents = []
        node = self
        for step in path:
            parents.append(node)
            node = node.children[step]
        assert node.targets is not None, "removed a path that was never added"
        node.targets.remove(destination)
        if not node.targets.bindings:
            node.targets = None
        while parents and node.targets is None and not node.children:
            step, node = node.step, parents.pop()
            del node.children[step]


def union(matched: list[Targets[Destination]]) -> tuple[Destination, ...]:
    if len(matched) == 1:
        return matched[0].listed()
    destinations: dict[Destination, int] = {}
    for targets in matched:
        destinations |= targets.bindings
    return tuple(destinations)
