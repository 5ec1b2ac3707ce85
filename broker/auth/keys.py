"""The keys that sign OAuth 2 tokens: from files, or from the issuer."""

import asyncio
import logging
import ssl
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Final
from urllib.parse import urlsplit

import aiohttp
import jwt
import msgspec
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from jwt.algorithms import ECAlgorithm, OKPAlgorithm, RSAAlgorithm

from leveret.broker.message.errors import BrokerError, ErrorKind

logger = logging.getLogger(__name__)

REFRESH_SECONDS: Final = 300  # So long may a key that the issuer has withdrawn still be accepted.
FETCH_INTERVAL_SECONDS: Final = 1  # Tokens that name unknown keys cause no more requests than this.
FETCH_SECONDS: Final = 4  # A login that waits for the keys must fit in a handshake.
DOCUMENT_BYTES_MAX: Final = 1 << 20
DISCOVERY_PATH: Final = "/.well-known/openid-configuration"

Keys = dict[str | None, jwt.PyJWK]  # By id.


class _Discovery(msgspec.Struct):
    issuer: str
    jwks_uri: str


class _KeySet(msgspec.Struct):
    keys: list[dict[str, Any]]


def check_url(url: str) -> str:
    """Whoever can alter the keys on their way can log in as anyone."""
    parts, is_local = urlsplit(url), False
    with suppress(ValueError):
        is_local = parts.hostname == "localhost" or ip_address(parts.hostname or "").is_loopback
    if parts.username or parts.password:
        raise ValueError("the address may not hold a login")
    if not parts.hostname or not (parts.scheme == "https" or (parts.scheme == "http" and is_local)):
        raise ValueError(f"{url!r} is not an https:// address; http:// will do only on this machine")
    return url


def read_keys(files: Mapping[str, Path]) -> Keys:
    """Each is a public key or a certificate in PEM, or a JSON Web Key. Raises ValueError."""
    keys: Keys = {}
    for key_id, file in files.items():
        try:
            data = file.read_bytes()
            keys[key_id] = _parse_key(data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
        except OSError as error:
            raise ValueError(f"cannot read the signing key {file} ({error.strerror})") from None
        except (ValueError, UnsupportedAlgorithm, jwt.PyJWTError):
            forms = "a public key or certificate in PEM (RSA, EC or Ed25519), nor a JSON Web Key that is not private"
            raise ValueError(f"the signing key {file} is neither {forms}") from None
    return keys


def _parse_key(text: str) -> jwt.PyJWK:
    if text.lstrip().startswith("{"):
        return _verifying_key(msgspec.json.decode(text, type=dict[str, Any]))
    pem = text.encode()
    key = x509.load_pem_x509_certificate(pem).public_key() if "BEGIN CERTIFICATE" in text else load_pem_public_key(pem)
    match key:
        case rsa.RSAPublicKey():
            return jwt.PyJWK(RSAAlgorithm.to_jwk(key, as_dict=True))
        case ec.EllipticCurvePublicKey():
            return jwt.PyJWK(ECAlgorithm.to_jwk(key, as_dict=True))
        case ed25519.Ed25519PublicKey():
            return jwt.PyJWK(OKPAlgorithm.to_jwk(key, as_dict=True))
    raise ValueError


def _verifying_key(described: dict[str, Any]) -> jwt.PyJWK:
    if "d" in described:
        raise jwt.InvalidKeyError("it is a private key")
    return jwt.PyJWK(described)


class IssuerKeys:
    """The last keys that were fetched stay in use for as long as the issuer cannot be reached."""

    def __init__(self, issuer: str | None, jwks_uri: str | None, ca_file: Path | None) -> None:
        self.keys: Keys = {}
        self.issuer_names = [issuer, issuer.rstrip("/")] if issuer else []  # What a token may say in `iss`.
        self._issuer = issuer or ""
        self._jwks_uri = jwks_uri
        self._problem: str | None = None
        self._fetching: asyncio.Task[None] | None = None
        self._next_fetch_at = 0.0
        try:
            self._tls = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise ValueError(f"cannot use --oauth-ca-file {ca_file} ({error.strerror})") from None

    async def follow(self) -> None:
        while True:
            with suppress(BrokerError):
                await self.refresh()
            await asyncio.sleep(REFRESH_SECONDS / 10 if self._problem else REFRESH_SECONDS)

    async def refresh(self) -> None:
        """All who ask at once share one request. Raises BrokerError if it fails."""
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        await asyncio.shield(self._fetching)
        if self._problem:
            raise BrokerError(
                ErrorKind.UNAVAILABLE, "the token cannot be checked, as its issuer's keys are not at hand"
            )

    async def _fetch(self) -> None:
        loop, problem = asyncio.get_running_loop(), None
        await asyncio.sleep(self._next_fetch_at - loop.time())
        url = self._jwks_uri or self._issuer.rstrip("/") + DISCOVERY_PATH
        try:
            async with asyncio.timeout(FETCH_SECONDS), aiohttp.ClientSession() as client:
                if not self._jwks_uri:
                    discovery = msgspec.json.decode(await self._get(client, url), type=_Discovery)
                    url = check_url(discovery.jwks_uri)
                    self.issuer_names = [self._issuer, discovery.issuer]
                self.keys = _signing_keys(msgspec.json.decode(await self._get(client, url), type=_KeySet))
        except (aiohttp.ClientError, OSError, ValueError, RecursionError) as error:
            problem = f"{url!a}: {str(error) or f'no answer in {FETCH_SECONDS} s'!a}"
        if problem and problem != self._problem:
            logger.warning("Cannot fetch the keys for OAuth tokens from %s", problem)
        elif not problem and (self._problem or not self._next_fetch_at):
            logger.info("Fetched %d keys for OAuth tokens from %a", len(self.keys), url)
        self._problem, self._next_fetch_at = problem, loop.time() + FETCH_INTERVAL_SECONDS

    async def _get(self, client: aiohttp.ClientSession, url: str) -> bytes:
        async with client.get(url, ssl=self._tls, allow_redirects=False) as response:
            if response.status != 200:
                raise ValueError(f"it answered {response.status}")
            try:
                await response.content.readexactly(DOCUMENT_BYTES_MAX + 1)
            except asyncio.IncompleteReadError as end:
                return end.partial
            raise ValueError(f"its answer is larger than {DOCUMENT_BYTES_MAX} bytes")


def _signing_keys(published: _KeySet) -> Keys:
    """A symmetric key that is published is no secret, so anyone could sign with it."""
    keys: Keys = {}
    for each in published.keys:
        if each.get("use", "sig") == "sig" and each.get("kty") != "oct" and isinstance(each.get("kid"), str | None):
            with suppress(jwt.PyJWTError):
                keys[each.get("kid")] = _verifying_key(each)
    return keys
