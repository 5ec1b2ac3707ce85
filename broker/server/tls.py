"""TLS for clients, following the certificate files as they change."""

import asyncio
import logging
import ssl
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Final

from cryptography import x509

from leveret.broker.server.settings import Settings

logger = logging.getLogger(__name__)

CHECK_SECONDS: Final = 1.0


class TlsError(Exception):
    """The message names the file, and what is wrong with it."""


class _Switch(ssl.SSLContext):
    """A listener keeps one context for life, so this one passes each connection on to the newest."""

    current: ssl.SSLContext

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        return self.current.wrap_bio(*args, **kwargs)


class Tls:
    def __init__(self, settings: Settings) -> None:
        assert settings.tls_cert is not None
        self.context = _Switch(ssl.PROTOCOL_TLS_SERVER)
        self._cert, self._key, self._ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
        self._verify_mode = ssl.CERT_OPTIONAL if settings.tls_client_certs == "optional" else ssl.CERT_REQUIRED
        self._min_version = ssl.TLSVersion.TLSv1_3 if settings.tls_min_version == "1.3" else ssl.TLSVersion.TLSv1_2
        self._contents = self._read()
        self.context.current, self.certificate = self._load(self._contents[0])
        if fault := self._untimely(self.certificate):
            logger.error("Clients will refuse this node: %s", fault)

    async def follow_files(self) -> None:
        """Open connections keep the certificate that they began with."""
        complaint = ""
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            try:
                await asyncio.to_thread(self._reload)
                complaint = ""
            except TlsError as error:
                if str(error) != complaint:
                    logger.error("Keeping the old TLS certificate, as %s", error)
                complaint = str(error)

    def _reload(self) -> None:
        if (contents := self._read()) != self._contents:
            context, certificate = self._load(contents[0])
            if fault := self._untimely(certificate):
                raise TlsError(fault)
            if self._read() != contents:
                return  # OpenSSL read the files for itself, and may have got others than those checked.
            self._contents, self.context.current, self.certificate = contents, context, certificate
            logger.info("Reloaded the TLS files. The certificate is valid until %s", certificate.not_valid_after_utc)

    def _read(self) -> list[bytes]:
        try:
            return [path.read_bytes() for path in (self._cert, self._key, self._ca) if path]
        except OSError as error:
            raise TlsError(f"{error.filename} cannot be read ({error.strerror})") from None

    def _load(self, pem: bytes) -> tuple[ssl.SSLContext, x509.Certificate]:
        try:
            certificate = x509.load_pem_x509_certificates(pem)[0]
        except ValueError:
            raise TlsError(f"{self._cert} holds no certificate in PEM") from None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = self._min_version
        context.options |= ssl.OP_NO_RENEGOTIATION
        try:
            context.load_cert_chain(self._cert, self._key, password="")  # With none, OpenSSL would prompt for one.
        except OSError as error:
            raise _unusable(self._key or self._cert, f"unencrypted private key for {self._cert}", error) from None
        if self._ca:
            context.verify_mode = self._verify_mode
            try:
                context.load_verify_locations(self._ca)
            except OSError as error:
                raise _unusable(self._ca, "certificate in PEM", error) from None
            if context.cert_store_stats()["crl"]:
                context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        return context, certificate

    def _untimely(self, certificate: x509.Certificate) -> str | None:
        first, last = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        return None if first <= datetime.now(UTC) <= last else f"{self._cert} is valid only from {first} to {last}"


def _unusable(path: Path, wanted: str, error: OSError) -> TlsError:
    return TlsError(f"{path} holds no {wanted} ({error.strerror})")
