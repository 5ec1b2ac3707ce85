"""Sets of log indexes, as sorted ranges."""

from collections.abc import Iterable

IndexRange = tuple[int, int]  # First and last, both included.


def merged(ranges: Iterable[IndexRange]) -> list[IndexRange]:
    """The same indexes as sorted ranges that neither overlap nor touch."""
    result: list[IndexRange] = []
    for first, last in sorted(ranges):
        if result and first <= result[-1][1] + 1:
            result[-1] = result[-1][0], max(last, result[-1][1])
        elif first <= last:
            result.append((first, last))
    return result
