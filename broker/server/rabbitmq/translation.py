"""Keys on their way to becoming settings. A key that nothing takes has no effect, and the operator is told."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

from leveret.broker.server.rabbitmq.files import Entry


class Given(NamedTuple):
    """A setting's text, from any source."""

    name: str
    text: str
    source: str  # How an error refers to it.
    base: Path = Path()  # What a relative path starts from.


class Translation:
    def __init__(self, entries: dict[str, Entry]) -> None:
        self.entries = entries
        self.untaken = dict(entries)
        self.given: dict[str, Given] = {}
        self.remarks: list[str] = []

    def take(self, *keys: str) -> Entry | None:
        """The first of them that is set. The others are overridden, and so have no effect."""
        for key in keys:
            if key in self.entries:
                self.untaken.pop(key, None)
                return self.entries[key]
        return None

    def under(self, prefix: str) -> list[str]:
        return [key for key in self.entries if key == prefix or key.startswith(prefix + ".")]

    def take_under(self, prefix: str) -> dict[str, Entry]:
        """By the rest of each key."""
        return {key[len(prefix) + 1 :]: entry for key in self.under(prefix) if (entry := self.take(key))}

    def take_if(self, key: str, *values: str) -> Entry | None:
        return self.take(key) if key in self.entries and self.entries[key].value.lower() in values else None

    def take_flag(self, key: str) -> bool | None:
        entry = self.take(key)
        return entry.as_flag() if entry else None

    def give(self, name: str, text: str, entry: Entry) -> None:
        self.given[name] = Given(name, text, entry.source, entry.base)

    def copy(self, name: str, *keys: str, convert: Callable[[str], str] = str) -> None:
        if entry := self.take(*keys):
            try:
                self.give(name, convert(entry.value), entry)
            except ValueError as error:
                raise ValueError(f"{entry.source}: {error}") from None


def refuse(entry: Entry, lack: str) -> NoReturn:
    raise ValueError(f"{entry.source} asks for security that Leveret lacks: {lack}. To start without it, remove it")
