"""Mutual TLS with no certificates to manage: whoever knows the cluster's secret can act as its authority."""

import hashlib
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Final

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

SECRET_CHARACTERS_MIN: Final = 20  # Anyone who reaches the peer port gets a certificate to test guesses against.
# Every certificate has this host name, so that nodes may be dialled by any address. The common name tells them apart.
HOST_NAME: Final = "peer.leveret.invalid"

# Nodes that differ in the next three cannot verify each other, so they must stay the same in every release.
_SALT: Final = b"leveret cluster authority 1"
_SCRYPT_COST: Final = 1 << 15  # 32 MiB and a tenth of a second, once at each start.
_AUTHORITY: Final = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Leveret cluster")])

_CURVE: Final = ec.SECP256R1()
_PEM: Final = serialization.Encoding.PEM
# A wrong clock must never split a cluster, so certificates are valid at any time that one can show.
_VALID_FROM: Final = datetime(1950, 1, 1, tzinfo=UTC)
_VALID_UNTIL: Final = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


@dataclass(frozen=True)
class Identity:
    """What a node needs to prove who it is and to check its peers, all in PEM."""

    authority: bytes
    certificate: bytes
    private_key: bytes = field(repr=False)


def common_name(node: str) -> str:
    """How a certificate names a node: by a digest, since a common name holds 64 bytes at most."""
    return hashlib.sha256(node.encode()).hexdigest()


def issue_identity(node: str, secret: str, previous_secret: str | None = None) -> Identity:
    """Makes a new key for the node, and certifies it by the authority that follows from the secret.

    The authority of a previous secret is trusted too, and vouches for the new one. So this node links with those that
    have either secret, in one handshake.
    """
    authority_key, key = _derive_key(secret), ec.generate_private_key(_CURVE)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name(node))])
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
    certificate = (
        _draft(subject, key, authority_key, x509.random_serial_number())
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(HOST_NAME)]), critical=False)
        .add_extension(usage, critical=False)
        .sign(authority_key, hashes.SHA256())
    )
    authorities, chain = _authority(authority_key, authority_key, 1), certificate.public_bytes(_PEM)
    if previous_secret:
        previous_key = _derive_key(previous_secret)
        authorities += _authority(previous_key, previous_key, 1)
        chain += _authority(authority_key, previous_key, 2)
    private_key = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Identity(authorities, chain, private_key)


def _authority(key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey, serial_number: int) -> bytes:
    """One authority under another of the same name does not count against the path length (RFC 5280, 4.2.1.9)."""
    return (
        _draft(_AUTHORITY, key, signer, serial_number)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .sign(signer, hashes.SHA256(), ecdsa_deterministic=True)
        .public_bytes(_PEM)
    )


def _derive_key(secret: str) -> ec.EllipticCurvePrivateKey:
    # The environment can hold bytes that are not UTF-8. The output is longer than the key, so reducing it adds no bias.
    seed = Scrypt(_SALT, length=48, n=_SCRYPT_COST, r=8, p=1).derive(secret.encode(errors="surrogateescape"))
    return ec.derive_private_key(int.from_bytes(seed) % (_CURVE.group_order - 1) + 1, _CURVE)


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey, serial_number: int
) -> x509.CertificateBuilder:
    """All authorities have one name, so only the identifiers of the keys tell which has signed."""
    return (
        x509.CertificateBuilder()
        .issuer_name(_AUTHORITY)
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(serial_number)
        .not_valid_before(_VALID_FROM)
        .not_valid_after(_VALID_UNTIL)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
