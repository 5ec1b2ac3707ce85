"""The narrow interface between a node and the network."""

from typing import Final, Protocol

LINK_TIMEOUT_SECONDS: Final = 1.0  # By default, a link ends when no heartbeat has been echoed for this long.
FRAME_BYTES_MAX = 1 << 20  # Small enough that no group waits long behind another.


class Link(Protocol):
    """One session with a peer. Pieces arrive in order and none is dropped, until the link ends at both sides."""

    def wake(self) -> None:
        """Says that `LinkHandler.take_frame` has something to give."""

    def send_heartbeat(self, heartbeat: bytes) -> None:
        """Sends apart from the frames, so never behind them. A newer one may replace one that has not left yet."""

    def close(self) -> None:
        """Ends the link at once. Its handler hears nothing more, not even `link_closed`."""


class LinkHandler(Protocol):
    def take_frame(self) -> bytes | None:
        """The next frame to send, asked for whenever the link can take one. None until the next `wake`."""

    def frame_received(self, frame: bytes) -> None: ...

    def heartbeat_received(self, heartbeat: bytes) -> None: ...

    def link_closed(self) -> None:
        """The link broke, or a newer link with the same peer is about to open."""


class LinkListener(Protocol):
    def greeting(self) -> bytes:
        """What this node says first on a new link."""

    def objection(self, peer: str, greeting: bytes) -> str | None:
        """Why a link with this peer must not open, as one line for the operators of both nodes."""

    def link_opened(self, peer: str, greeting: bytes, link: Link) -> LinkHandler: ...


class Transport(Protocol):
    def start(self, listener: LinkListener) -> None:
        """Begins to accept links, and to keep one open with every known peer."""

    def add_peer(self, name: str, address: str) -> None:
        """Makes a peer known, or changes its address."""

    def remove_peer(self, name: str) -> None: ...
