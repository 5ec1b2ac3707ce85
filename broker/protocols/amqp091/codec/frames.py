"""The envelope around everything after the protocol header: type, channel, payload size, payload, end byte."""

import struct
from typing import Final

from librt.strings import BytesWriter, write_u16_be, write_u32_be

from leveret.broker.message.properties import DELIVERED_PROPERTIES_BYTES_MAX

METHOD: Final = 1
CONTENT_HEADER: Final = 2
CONTENT_BODY: Final = 3
HEARTBEAT: Final = 8
END: Final = 0xCE

HEAD: Final = struct.Struct(">BHI")
HEAD_BYTES: Final = 7
FRAMING_BYTES: Final = HEAD_BYTES + 1

# A content header starts with its class, an unused weight and the body's size. The properties follow.
CONTENT_HEAD: Final = struct.Struct(">HxxQ")
CONTENT_HEAD_BYTES: Final = 12
BASIC_CLASS: Final = 60

assert (HEAD.size, CONTENT_HEAD.size) == (HEAD_BYTES, CONTENT_HEAD_BYTES)  # Only a literal is compiled in.

FRAME_BYTES_MAX: Final = DELIVERED_PROPERTIES_BYTES_MAX  # A content header cannot be split, so it must fit one frame.


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    writer = BytesWriter()
    write_head(writer, kind, channel, len(payload))
    writer.write(payload)
    writer.append(END)
    return writer.getvalue()


def write_head(writer: BytesWriter, kind: int, channel: int, size: int) -> None:
    writer.append(kind)
    write_u16_be(writer, channel)
    write_u32_be(writer, size)
