"""The kinds of `PeerMessage` that each round needs. Looking one up on the class takes as long as a call."""

from typing import Final

from leveret.broker.schema.cluster_pb2 import PeerMessage
from leveret.raft.parts import COMPACT

PROPOSE: Final = PeerMessage.PROPOSE
ANSWER: Final = PeerMessage.ANSWER
DELIVER: Final = PeerMessage.DELIVER

PROPOSAL: Final = PeerMessage(kind=PROPOSE)  # Never changed. It is encoded as no bytes at all.

# From level 2 these two lead a row of numbers, which stands in for the protobuf.
COMPACT_ANSWER: Final = bytes([COMPACT, ANSWER])
COMPACT_DELIVER: Final = bytes([COMPACT, DELIVER])
LEAD_BYTES: Final = 2
