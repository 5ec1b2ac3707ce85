"""Names that the broker makes up for its clients."""

import secrets


def generated_name(prefix: str) -> str:
    return prefix + secrets.token_urlsafe(16)
