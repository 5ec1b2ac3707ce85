"""The JSON that policies and parameters are kept as."""

import json
from typing import Any, Final

from leveret.broker.catalog.refusals import invalid

DOCUMENT_CHARS_MAX: Final = 1 << 20  # A shovel's definition, among the largest, takes a few hundred.
DOCUMENT_LEVELS_MAX: Final = 32  # Far below the recursion limit, at which replicas might disagree.


def encode_document(value: object) -> str:
    _check_depth(value)
    try:
        return json.dumps(value, sort_keys=True, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise invalid(f"the value is not valid JSON: {error}") from None


def decode_document(text: str) -> Any:
    if len(text) > DOCUMENT_CHARS_MAX:
        raise invalid(f"the value is longer than {DOCUMENT_CHARS_MAX} characters")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise invalid("the value is not valid JSON") from None
    _check_depth(value)
    return value


def _check_depth(value: object) -> None:
    level = [value]
    for _ in range(DOCUMENT_LEVELS_MAX + 1):
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        level = [item for container in containers for item in container]
        if not level:
            return
    raise invalid(f"the value is nested more than {DOCUMENT_LEVELS_MAX} levels deep")
