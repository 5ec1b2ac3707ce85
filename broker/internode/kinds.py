"""The kinds of `PeerMessage` that each round needs. Looking one up on the class takes as long as a call."""

from typing import Final

from leveret.broker.schema.cluster_pb2 import PeerMessage

PROPOSE: Final = PeerMessage.PROPOSE
ANSWER: Final = PeerMessage.ANSWER
DELIVER: Final = PeerMessage.DELIVER

PROPOSAL: Final = PeerMessage(kind=PROPOSE)  # Never changed. It is encoded as no bytes at all.
