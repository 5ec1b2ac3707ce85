"""Password hashes. Scrypt takes tens of milliseconds and releases the GIL, so hash and verify on a thread."""

import hashlib
import hmac
from base64 import b64decode, b64encode
from typing import Final

from leveret.broker.catalog.refusals import invalid
from leveret.broker.message.tables import to_bytes

# The name stands for these costs, so that an imported hash cannot ask for more. Other costs would take another name.
SCRYPT: Final = "leveret_password_hashing_scrypt"
SCRYPT_COST: Final = 2**14  # 16 MiB, the scrypt paper's figure for interactive logins.
SCRYPT_BLOCK_SIZE: Final = 8
SCRYPT_KEY_BYTES: Final = 32
SALT_BYTES: Final = 16

RABBITMQ_SALT_BYTES: Final = 4
RABBITMQ_DIGESTS: Final = {f"rabbit_password_hashing_{name}": name for name in ("sha256", "sha512", "md5")}


def hash_password(password: str, salt: bytes) -> str:
    """The hash to store under the algorithm `SCRYPT`. The salt is `SALT_BYTES` random bytes."""
    assert len(salt) == SALT_BYTES, "the salt has the wrong length"
    return b64encode(salt + _digest(password, salt, SCRYPT)).decode()


def verify_password(password: str, password_hash: str, algorithm: str) -> bool:
    """Takes a hash that `check_hash` accepts. An empty password or hash never matches."""
    if not password or not password_hash:
        return False
    stored = b64decode(password_hash)
    salt_bytes = SALT_BYTES if algorithm == SCRYPT else RABBITMQ_SALT_BYTES
    return hmac.compare_digest(_digest(password, stored[:salt_bytes], algorithm), stored[salt_bytes:])


def check_hash(password_hash: str, algorithm: str) -> None:
    """Raises BrokerError unless the hash is empty or one that the algorithm could have made."""
    if algorithm == SCRYPT:
        expected_bytes = SALT_BYTES + SCRYPT_KEY_BYTES
    elif algorithm in RABBITMQ_DIGESTS:
        expected_bytes = RABBITMQ_SALT_BYTES + hashlib.new(RABBITMQ_DIGESTS[algorithm]).digest_size
    else:
        raise invalid(f"unknown password hashing algorithm '{algorithm}'")
    try:
        stored = b64decode(password_hash, validate=True)
    except ValueError:
        raise invalid("the password hash is not base64") from None
    if password_hash and len(stored) != expected_bytes:
        raise invalid(f"the password hash has {len(stored)} bytes, and {algorithm} makes {expected_bytes}")


def _digest(password: str, salt: bytes, algorithm: str) -> bytes:
    secret = to_bytes(password)
    if algorithm == SCRYPT:
        return hashlib.scrypt(secret, salt=salt, n=SCRYPT_COST, r=SCRYPT_BLOCK_SIZE, p=1, dklen=SCRYPT_KEY_BYTES)
    return hashlib.new(RABBITMQ_DIGESTS[algorithm], salt + secret).digest()
