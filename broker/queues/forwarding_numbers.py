"""The numbers under which targets know a queue's outgoing messages."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Final

NUMBERS_PER_MS: Final = 4096  # More than any queue gives out.


class ForwardingNumbers:
    """In each term they start from the clock.

    A queue that is restored from a copy counts on from where it was then, and targets would drop its next messages as
    repeats of those that it has forgotten.
    """

    __slots__ = ("_bases", "_starts")

    def __init__(self, saved: Sequence[int]) -> None:
        self._starts = list(saved[::2])  # The queue's own first number in each term,
        self._bases = list(saved[1::2])  # and what targets know it as.

    def public(self, number: int) -> int:
        term = bisect_right(self._starts, number) - 1
        return number if term < 0 else self._bases[term] + number - self._starts[term]

    def begin_term(self, oldest: int, next_number: int, now_ms: int) -> None:
        """`oldest` is the lowest number that may still be sent."""
        base = max(self.public(next_number), now_ms * NUMBERS_PER_MS)
        if self._starts and self._starts[-1] == next_number:
            del self._starts[-1], self._bases[-1]
        self._starts.append(next_number)
        self._bases.append(base)
        settled = max(0, bisect_right(self._starts, oldest) - 1)
        del self._starts[:settled], self._bases[:settled]

    def encode(self) -> list[int]:
        return [number for pair in zip(self._starts, self._bases, strict=True) for number in pair]
