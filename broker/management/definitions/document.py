"""A definitions file, split into its items. Each is decoded when its turn comes, so that no step is long."""

import re
from collections.abc import Iterator
from typing import Any, Final, TypeVar

import msgspec

from leveret.broker.catalog.refusals import invalid
from leveret.broker.management.encoding import as_utf8, check_spelling, convert, parse
from leveret.broker.message.errors import BrokerError

T = TypeVar("T")

DOCUMENT_BYTES_MAX: Final = 64 << 20  # About 50,000 queues with several bindings each.
DOCUMENT_VALUES_MAX: Final = 4_000_000  # More than real definitions of that size have.
CLUSTER_SECTIONS: Final = ("users", "vhosts", "permissions", "topic_permissions", "global_parameters")
VHOST_SECTIONS: Final = ("parameters", "policies", "exchanges", "queues", "bindings")
SECTIONS: Final = CLUSTER_SECTIONS + VHOST_SECTIONS
WARNINGS_KEY: Final = "not_for_rabbitmq"
_HEADING_KEYS: Final = ("rabbit_version", "rabbitmq_version")


class Document:
    """Raises BrokerError if it is malformed. With `into`, all of it is for that vhost. `label` starts its errors."""

    def __init__(self, data: bytes, into: str | None = None, label: str = "") -> None:
        self.not_applied: list[str] = []
        self._into, self._label = into, label
        self._vhost_named: object = None
        self._sections: dict[str, list[msgspec.Raw]] = {}
        try:
            self._split(data)
        except BrokerError as error:
            raise invalid(label + error.detail) from None

    def _split(self, data: bytes) -> None:
        if len(data) > DOCUMENT_BYTES_MAX or data.count(b",") > DOCUMENT_VALUES_MAX:
            limits = f"{DOCUMENT_BYTES_MAX >> 20} MiB and {DOCUMENT_VALUES_MAX} values"
            raise invalid(f"a file of definitions may have {limits}: split it, for example by vhost")
        parts = _top_level(as_utf8(data))
        if parts is None or (parts and parts.keys().isdisjoint(SECTIONS + _HEADING_KEYS)):
            raise invalid(f"these are not definitions: expected an object with some of {', '.join(SECTIONS)}")
        self.is_own = bytes(parts.get("product_name", b"")) == b'"Leveret"'
        parts.pop(WARNINGS_KEY, None)
        for name, part in parts.items():
            try:
                items = msgspec.json.decode(part, type=list[msgspec.Raw] | None) or []
            except msgspec.ValidationError as error:
                if name in SECTIONS:
                    raise invalid(f"{name}: {error}") from None
                continue
            if name in (SECTIONS if self._into is None else VHOST_SECTIONS):
                self._sections[name] = items
            elif items:
                reason = "it does not belong to one vhost" if name in SECTIONS else "it is unknown"
                self.not_applied.append(f"{self._label}section '{name}': {reason}")

    def count(self, section: str) -> int:
        return len(self._sections.get(section, ()))

    def read(self, section: str, shape: type[T]) -> Iterator[T]:
        for place, text in enumerate(self._sections.get(section, ()), 1):
            item: dict[str, Any] = {}
            try:
                item = convert(parse(bytes(text)), dict[str, Any])
                if section in VHOST_SECTIONS:
                    self._place(item)
                check_spelling(item, shape)
                record = convert(item, shape)
            except BrokerError as error:
                name = f" ({item['name']!r})" if isinstance(item.get("name"), str) else ""
                raise invalid(f"{self._label}item {place}{name} of {section}: {error.detail}") from None
            yield record

    def _place(self, item: dict[str, Any]) -> None:
        if self._into is None:
            if "vhost" not in item:
                raise invalid("these definitions name no vhost: import them into one, at /api/definitions/VHOST")
            return
        self._vhost_named = self._vhost_named or item.get("vhost")
        if item.get("vhost", self._vhost_named) != self._vhost_named:
            raise invalid("these definitions are of several vhosts: import them into the cluster, at /api/definitions")
        item["vhost"] = self._into


def _top_level(data: bytes) -> dict[str, msgspec.Raw] | None:
    try:
        return msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    except msgspec.ValidationError:
        return None
    except (msgspec.DecodeError, UnicodeError) as error:
        place = re.search(r"\(byte (\d+)\)", str(error))
        line = data.count(b"\n", 0, int(place[1]) if place else None) + 1
        raise invalid(f"not valid JSON at line {line}: {error}") from None
    except RecursionError:
        raise invalid("the JSON is nested too deeply") from None
