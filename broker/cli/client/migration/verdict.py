"""Compares a queue's counts before and after a migration. No I/O."""

from dataclasses import dataclass
from typing import Literal

from leveret.broker.cli.client.output import View

Verdict = Literal["verified", "in use", "unfinished", "failed"]


@dataclass
class Tally:
    """Its counts are None where the queue does not exist."""

    vhost: str
    name: str
    kind: str
    source_before: View | None
    destination_before: View | None
    source_after: View | None = None
    destination_after: View | None = None
    progress: View | None = None  # What the cluster said of it last.
    can_drop: bool = False  # By a time to live, a length limit or deduplication.

    def _level(self, counts: View | None) -> int:
        return int(counts["end" if self.kind == "stream" else "messages"]) if counts else 0

    @property
    def waiting(self) -> int:
        if self.kind == "stream" and self.source_before:
            ahead = self._level(self.source_before) - self._level(self.destination_before)
            return max(0, min(ahead, self.source_before["messages"] or ahead))
        return self._level(self.source_before)

    @property
    def arrived(self) -> int:
        gain = self._level(self.destination_after) - self._level(self.destination_before)
        if self.kind == "stream" and self.destination_after and not self._level(self.destination_before):
            return min(gain, self.destination_after["messages"] or gain)  # It need not start at zero.
        return gain

    @property
    def left(self) -> int:
        copied = (self.progress or {}).get("offset") or 0
        return max(0, self._level(self.source_after) - copied)

    @property
    def has_same_end(self) -> bool:
        return self._level(self.source_after) == self._level(self.destination_after)

    def judge(self) -> tuple[Verdict, str]:
        progress = self.progress or {}
        if self.destination_after is None:
            return "failed" if self.left else "verified", "the destination has no such queue"
        if progress.get("problem") and self.left:
            return "failed", progress["problem"]
        if self.left:
            return "unfinished", "messages are still waiting at the source"
        gain, confirmed = (
            self._level(self.destination_after) - self._level(self.destination_before),
            progress.get("moved", 0),
        )
        if gain < (expected := confirmed if self.kind == "stream" else max(confirmed, self.waiting)):
            counts = self.source_before, self.source_after, self.destination_before, self.destination_after
            if self.kind != "stream" and any(each and each["consumers"] for each in counts):
                return "in use", "consumers were taking messages"
            if self.can_drop:
                return "in use", "its settings let it drop messages"
            return "failed", f"{expected:,} should have arrived, unless a client took some or they expired"
        if self.kind == "stream":
            ends = self._level(self.source_after), self._level(self.destination_after)
            return "verified", "" if self.has_same_end or not ends[
                0
            ] else "its offsets differ: it ends at {:,} at the source, and at {:,} now".format(*ends)
        if self.source_after and self.source_after["consumers"]:
            return "in use", "consumers at the source may hold messages"
        return "verified", ""

    def view(self) -> View:
        verdict, reason = self.judge()
        counts = {"waiting": self.waiting, "arrived": self.arrived, "left": self.left}
        return {"vhost": self.vhost, "name": self.name, **counts, "verdict": verdict, "reason": reason}
