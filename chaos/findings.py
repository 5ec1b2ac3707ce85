"""The ways in which a run can fail."""

from collections import Counter, defaultdict
from enum import Enum
from typing import Final

EXAMPLES_MAX: Final = 5  # For each check. The history has the rest.


class Check(Enum):
    LOST = "No confirmed message lost"
    INVENTED = "None invented"
    ALTERED = "None altered"
    REORDERED = "Publisher order kept"
    KEYED = "One message of a key at a time, in order"
    REPEATED = "No repeat without redelivered"
    DUPLICATED = "No resend enqueued twice"
    EARLY = "No delay or retry cut short"
    OFFSETS = "Stream offsets dense and equal everywhere"
    MINORITY = "No confirm from an isolated node"
    STUCK = "Nothing stuck, ready or unacked"
    DIVERGED = "Replicas identical"
    UNAVAILABLE = "Service back after healing"
    REFUSED = "No error sent to a correct client"
    CRASHED = "No crash or traceback"
    ELECTED = "No election without a fault"
    GREW = "Memory and disk level"


class Findings:
    def __init__(self) -> None:
        self.counts = Counter[Check]()
        self.examples: defaultdict[Check, list[str]] = defaultdict(list)

    def add(self, check: Check, example: str) -> None:
        self.counts[check] += 1
        if len(self.examples[check]) < EXAMPLES_MAX:
            self.examples[check].append(example)
