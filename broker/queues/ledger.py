"""Things that are handed out under consecutive numbers, and settled in any order."""

from bisect import bisect_left
from collections.abc import Iterator
from operator import itemgetter
from typing import Generic, TypeVar

T = TypeVar("T")

BLOCK_PIECES_MAX = 512  # Settling shifts one block, however much is open.

_LAST = itemgetter(1)


class Ledger(Generic[T]):
    """Holds pieces `(first, last, base, item)`, in which number `n` is element `n - base` of the item.

    Its cost follows the pieces, not the numbers.
    """

    __slots__ = ("_blocks", "count", "next", "piece_count")

    def __init__(self, next_number: int = 0) -> None:
        self.next = next_number
        self.count = 0
        self.piece_count = 0
        self._blocks: list[list[tuple[int, int, int, T]]] = [[]]  # In order. Only a sole block may be empty.

    @property
    def pieces(self) -> list[tuple[int, int, int, T]]:
        """A copy."""
        return [piece for block in self._blocks for piece in block]

    @property
    def floor(self) -> int:
        """The lowest number that is open, or yet to be given."""
        return self._blocks[0][0][0] if self.piece_count else self.next

    def add(self, item: T, count: int) -> None:
        first, block = self.next, self._blocks[-1]
        if len(block) >= BLOCK_PIECES_MAX:
            block = []
            self._blocks.append(block)
        block.append((first, first + count - 1, first, item))
        self.next += count
        self.count += count
        self.piece_count += 1

    def _block_of(self, number: int) -> int:
        """The first that reaches it, which is usually the oldest; or else the last."""
        blocks, low, high = self._blocks, 0, len(self._blocks) - 1
        if not high or blocks[0][-1][1] >= number:
            return 0
        while low < high:
            middle = (low + high) // 2
            if blocks[middle][-1][1] < number:
                low = middle + 1
            else:
                high = middle
        return low

    def _place_of(self, block: list[tuple[int, int, int, T]], number: int) -> int:
        """Of the first piece that reaches it."""
        if not block or block[0][1] >= number:
            return 0
        return bisect_left(block, number, key=_LAST)

    def holds(self, number: int) -> bool:
        block = self._blocks[self._block_of(number)]
        at = self._place_of(block, number)
        return at < len(block) and block[at][0] <= number

    def take(self, first: int, last: int) -> list[tuple[int, int, int, T]]:
        """Removes and returns what is open from `first` to `last`."""
        if self.piece_count and self._blocks[0][0][0] == first and self._blocks[0][0][1] == last:
            return [self._take_oldest()]
        taken: list[tuple[int, int, int, T]] = []
        while first <= last:
            at = self._block_of(first)
            block = self._blocks[at]
            if not block or block[-1][1] < first:
                break
            following = block[-1][1] + 1
            self._take_from(block, first, last, taken)
            self._balance(at)
            first = following
        return taken

    def _take_oldest(self) -> tuple[int, int, int, T]:
        piece = self._blocks[0].pop(0)
        self._balance(0)
        self.count -= piece[1] - piece[0] + 1
        self.piece_count -= 1
        return piece

    def _take_from(
        self, block: list[tuple[int, int, int, T]], first: int, last: int, taken: list[tuple[int, int, int, T]]
    ) -> None:
        start = stop = self._place_of(block, first)
        left = []
        while stop < len(block) and block[stop][0] <= last:
            low, high, base, item = block[stop]
            if low < first:
                left.append((low, first - 1, base, item))
                low = first
            if high > last:
                left.append((last + 1, high, base, item))
                high = last
            taken.append((low, high, base, item))
            self.count -= high - low + 1
            stop += 1
        block[start:stop] = left
        self.piece_count += len(left) - (stop - start)

    def _balance(self, at: int) -> None:
        block = self._blocks[at]
        if len(block) > BLOCK_PIECES_MAX:
            self._blocks[at : at + 1] = [block[: len(block) // 2], block[len(block) // 2 :]]
        elif not block and len(self._blocks) > 1:
            del self._blocks[at]

    def put_back(self, pieces: list[tuple[int, int, int, T]]) -> None:
        for piece in pieces:
            at = self._block_of(piece[0])
            block = self._blocks[at]
            block.insert(self._place_of(block, piece[0]), piece)
            self._balance(at)
            self.count += piece[1] - piece[0] + 1
        self.piece_count += len(pieces)

    def since(self, first: int) -> Iterator[tuple[int, int, int, T]]:
        for number in range(self._block_of(first), len(self._blocks)):
            block = self._blocks[number]
            for at in range(self._place_of(block, first), len(block)):
                low, high, base, item = block[at]
                yield max(low, first), high, base, item
