"""Frames, from their fields."""

from typing import Final

from librt.strings import BytesWriter, write_u16_be, write_u32_be

from leveret.broker.message.amqp10 import encoding as e
from leveret.broker.protocols.amqp10.codec import performatives as p

SASL_HEADER: Final = b"AMQP\x03\x01\x00\x00"
AMQP_HEADER: Final = b"AMQP\x00\x01\x00\x00"
HEAD_BYTES: Final = 8
EMPTY_FRAME: Final = b"\x00\x00\x00\x08\x02\x00\x00\x00"
ACCEPTED: Final = e.composite(p.ACCEPTED)
RELEASED: Final = e.composite(p.RELEASED)

# A transfer's list has a handle, a delivery id, a tag, a format and two flags.
_TRANSFER_START: Final = b"\x00\x53\x14\xc0\x14\x06\x70"
TRANSFER_HEAD_BYTES: Final = HEAD_BYTES + 25


def frame(channel: int, code: int, *fields: bytes) -> bytes:
    body = e.composite(code, *fields)
    kind = b"\x02\x01" if code >= p.SASL_MECHANISMS else b"\x02\x00"
    return (HEAD_BYTES + len(body)).to_bytes(4, "big") + kind + channel.to_bytes(2, "big") + body


def disposition_frame(channel: int, is_receiver: bool, first_id: int, last_id: int, state: bytes) -> bytes:
    """Settles."""
    first, last = e.uint(first_id & p.SERIAL_MASK), e.uint(last_id & p.SERIAL_MASK)
    return frame(channel, p.DISPOSITION, e.boolean(is_receiver), first, last, b"\x41", state)


def transfer_frames(
    channel: int, frame_max: int, handle: int, first_id: int, is_settled: bool, messages: list[bytes]
) -> tuple[bytes, int]:
    """Also gives the number of frames. A delivery's tag is its id."""
    out, count, chunk_max = BytesWriter(), 0, frame_max - TRANSFER_HEAD_BYTES
    delivery_id = first_id & p.SERIAL_MASK
    for message in messages:
        at, has_more = 0, True
        while has_more:
            chunk = message if len(message) <= chunk_max else message[at : at + chunk_max]
            at += len(chunk)
            has_more = at < len(message)
            write_u32_be(out, TRANSFER_HEAD_BYTES + len(chunk))
            write_u16_be(out, 0x0200)
            write_u16_be(out, channel)
            out.write(_TRANSFER_START)
            write_u32_be(out, handle)
            out.append(0x70)
            write_u32_be(out, delivery_id)
            write_u16_be(out, 0xA004)
            write_u32_be(out, delivery_id)
            out.append(0x43)
            out.append(0x41 if is_settled else 0x42)
            out.append(0x41 if has_more else 0x42)
            out.write(chunk)
            count += 1
        delivery_id = (delivery_id + 1) & p.SERIAL_MASK
    return out.getvalue(), count


def split_frames(frames: bytes) -> list[bytes]:
    split, at = [], 0
    while at < len(frames):
        end = at + int.from_bytes(frames[at : at + 4])
        split.append(frames[at:end])
        at = end
    return split
