"""What filters may ask of a message."""

from leveret.broker.message.amqp10 import decoding as d
from leveret.broker.message.amqp10.rendering import Renderer
from leveret.broker.message.amqp10.sections import PROPERTY_NAMES, Sections
from leveret.broker.message.errors import BrokerError
from leveret.broker.message.properties import has_format
from leveret.broker.message.tables import to_text


class MessageView:
    """Only simple values count. Anything else, which its publisher may even have malformed, is taken for absent."""

    def __init__(self, renderer: Renderer, route: bytes, properties: bytes, body: bytes) -> None:
        self._sections = Sections(body if has_format(properties) else renderer.render(route, properties, b""))
        self._properties: list[object] | None = None
        self._application: dict[str, object] | None = None

    def priority(self) -> int:
        """Four is the default in AMQP 1.0."""
        header = self._sections.header()
        header.skip(1)
        return header.unsigned(4)

    def property(self, place: int) -> object:
        if self._properties is None:
            fields = self._sections.properties()
            self._properties = [_next_simple(fields) for _ in PROPERTY_NAMES]
        return self._properties[place]

    def application_property(self, name: str) -> object:
        if self._application is None:
            entries, self._application = self._sections.application_properties(), {}
            while entries.left:
                key = to_text(entries.content()) if d.kind_of(entries.next()) in (d.STRING, d.SYMBOL) else ""
                self._application.setdefault(key, _next_simple(entries))
        return self._application.get(name)


def _next_simple(items: d.Items) -> object:
    code = items.next()
    if code >= d.LIST or code == d.LIST_0:
        return None
    try:
        return d.decode_payload(items.data, code, items.at, items.end, 1)
    except BrokerError:
        return None
