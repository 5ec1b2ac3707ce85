"""Where the sections of an AMQP 1.0 message lie."""

from typing import Final

from leveret.broker.message.amqp10 import decoding as d

HEADER: Final = 0x70
DELIVERY_ANNOTATIONS: Final = 0x71
MESSAGE_ANNOTATIONS: Final = 0x72
PROPERTIES: Final = 0x73
APPLICATION_PROPERTIES: Final = 0x74
DATA: Final = 0x75
SEQUENCE: Final = 0x76
VALUE: Final = 0x77
FOOTER: Final = 0x78

BODY_SECTIONS_MAX: Final = 1 << 16  # Clients send one, or one for each chunk of a large body.
PROPERTY_NAMES: Final = (
    "message-id",
    "user-id",
    "to",
    "subject",
    "reply-to",
    "correlation-id",
    "content-type",
    "content-encoding",
    "absolute-expiry-time",
    "creation-time",
    "group-id",
    "group-sequence",
    "reply-to-group-id",
)


class Sections:
    """Raises `BrokerError` unless they fill the bytes, in order and with a body. It looks inside none of them."""

    __slots__ = (
        "annotations_at",
        "application_at",
        "bare_at",
        "body_at",
        "body_kind",
        "data",
        "footer_at",
        "header_at",
        "properties_at",
    )

    def __init__(self, data: bytes) -> None:
        self.data = data
        # -1 for a section that is absent.
        self.header_at = self.annotations_at = self.properties_at = self.application_at = self.body_at = -1
        self.bare_at = 0  # What follows is the publisher's, and nobody may change it.
        self.footer_at = limit = len(data)
        self.body_kind = at = previous = count = 0
        while at < limit:
            kind = d.descriptor_code(data, at, limit)
            value_at = d.payload_end(data, data[at + 1], at + 2, limit)
            end = d.value_end(data, value_at, limit)
            is_body = DATA <= kind <= VALUE
            if not HEADER <= kind <= FOOTER:
                raise d.malformed("a message has a section of an unknown kind")
            if (kind != previous or kind == VALUE) if is_body and count else kind <= previous:
                raise d.malformed("a message's sections are out of order")
            if is_body:
                if kind == DATA and d.kind_of(data[value_at]) != d.BINARY:
                    raise d.malformed("a data section holds no binary")
                if not count:
                    self.body_at, self.body_kind = at, kind
                count += 1
                if count > BODY_SECTIONS_MAX:
                    raise d.malformed(f"a message's body has more than {BODY_SECTIONS_MAX} sections")
            else:
                self._note(kind, at, end)
            at, previous = end, kind
        if not count:
            raise d.malformed("a message has no body")

    def _note(self, kind: int, at: int, end: int) -> None:
        if kind < PROPERTIES:
            self.bare_at = end
        if kind == HEADER:
            self.header_at = at
        elif kind == MESSAGE_ANNOTATIONS:
            self.annotations_at = at
        elif kind == PROPERTIES:
            self.properties_at = at
        elif kind == APPLICATION_PROPERTIES:
            self.application_at = at
        elif kind == FOOTER:
            self.footer_at = at

    def header(self) -> d.Items:
        return self._items(self.header_at, d.LIST)

    def annotations(self) -> d.Items:
        return self._items(self.annotations_at, d.MAP)

    def properties(self) -> d.Items:
        return self._items(self.properties_at, d.LIST)

    def application_properties(self) -> d.Items:
        return self._items(self.application_at, d.MAP)

    def _items(self, at: int, kind: int) -> d.Items:
        return d.Items(b"", d.NULL, 0, 0) if at < 0 else d.items_at(self.data, at, self.body_at, kind)

    def payload(self) -> bytes:
        """The content of its data sections. Any other body stays encoded."""
        data, at = self.data, self.body_at
        if self.body_kind != DATA:
            return data[at:]
        contents = []
        while at < self.footer_at:
            code_at = d.undescribed(data, at, self.footer_at)
            at = d.payload_end(data, data[code_at], code_at + 1, self.footer_at)
            contents.append(data[d.content_at(data[code_at], code_at + 1) : at])
        return b"".join(contents)
