"""Things that are handed out under consecutive numbers, and settled in any order."""

from bisect import bisect_left
from collections.abc import Iterator
from operator import itemgetter
from typing import Generic, TypeVar

T = TypeVar("T")

_LAST = itemgetter(1)


class Ledger(Generic[T]):
    """Holds pieces `(first, last, base, item)`, in which number `n` is element `n - base` of the item.

    Its cost follows the pieces, not the numbers.
    """

    __slots__ = ("count", "next", "pieces")

    def __init__(self, next_number: int = 0) -> None:
        self.next = next_number
        self.count = 0
        self.pieces: list[tuple[int, int, int, T]] = []

    @property
    def floor(self) -> int:
        """The lowest number that is open, or yet to be given."""
        return self.pieces[0][0] if self.pieces else self.next

    def add(self, item: T, count: int) -> None:
        first = self.next
        self.pieces.append((first, first + count - 1, first, item))
        self.next += count
        self.count += count

    def _place_of(self, number: int) -> int:
        """Of the first piece that reaches it, which is usually the oldest."""
        if not self.pieces or self.pieces[0][1] >= number:
            return 0
        return bisect_left(self.pieces, number, key=_LAST)

    def holds(self, number: int) -> bool:
        at = self._place_of(number)
        return at < len(self.pieces) and self.pieces[at][0] <= number

    def take(self, first: int, last: int) -> list[tuple[int, int, int, T]]:
        """Removes and returns what is open from `first` to `last`."""
        pieces = self.pieces
        start = stop = self._place_of(first)
        taken, left = [], []
        while stop < len(pieces) and pieces[stop][0] <= last and first <= last:
            low, high, base, item = pieces[stop]
            if low < first:
                left.append((low, first - 1, base, item))
                low = first
            if high > last:
                left.append((last + 1, high, base, item))
                high = last
            taken.append((low, high, base, item))
            self.count -= high - low + 1
            stop += 1
        pieces[start:stop] = left
        return taken

    def put_back(self, pieces: list[tuple[int, int, int, T]]) -> None:
        self.pieces = sorted(self.pieces + pieces, key=_LAST)
        self.count += sum(last - first + 1 for first, last, _, _ in pieces)

    def since(self, first: int) -> Iterator[tuple[int, int, int, T]]:
        pieces = self.pieces
        for at in range(self._place_of(first), len(pieces)):
            low, high, base, item = pieces[at]
            yield max(low, first), high, base, item
