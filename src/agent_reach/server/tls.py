"""The certificate that both ports serve."""

import os
import ssl
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from agent_reach.server.settings import CannotStart

if TYPE_CHECKING:
    from cryptography import x509

_CERT, _KEY = "AGENT_REACH_TLS_CERT", "AGENT_REACH_TLS_KEY"
_MAX_FILE = 1024 * 1024
# OpenSSL's clients take no longer chain.
MAX_BUNDLE = 140 * 1024


@dataclass(frozen=True, slots=True)
class Certificate:
    # In PEM: the gateway's own certificate; and the whole chain with the key.
    own: str
    bundle: bytes = field(repr=False)


def context_for(bundle: bytes) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["http/1.1"])
    # OpenSSL reads a key only from a path. This file has no name, so no crash leaves the key on disk.
    with tempfile.TemporaryFile() as file:
        os.pwrite(file.fileno(), bundle, 0)
        context.load_cert_chain(f"/dev/fd/{file.fileno()}")
    return context


def read_files(cert_file: Path, key_file: Path | None) -> tuple[bytes, bytes] | None:
    """Their bytes, to tell a change by. None if one cannot be read."""
    try:
        return _read(cert_file, _CERT), _read(key_file or cert_file, _KEY)
    except CannotStart:
        return None


def load_certificate(cert_file: Path | None, key_file: Path | None) -> Certificate | None:
    """With no `key_file`, the key is in `cert_file`. Raises `CannotStart`."""
    if cert_file is None:
        if key_file is not None:
            raise CannotStart(f"{_KEY} is set without {_CERT}: set both for TLS, or neither")
        return None
    chain = _chain(cert_file)
    key = _key(key_file or cert_file)
    if key.public_key() != chain[0].public_key():
        raise CannotStart(
            f"the key in {key_file or cert_file} is not that of the first certificate in {cert_file}: "
            f"correct {_KEY}, or put the gateway's own certificate before its issuers'"
        )
    pems = [each.public_bytes(Encoding.PEM) for each in chain]
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    certificate = Certificate(pems[0].decode(), b"".join([*pems, secret]))
    if len(certificate.bundle) > MAX_BUNDLE:
        raise CannotStart(f"{_CERT}: {cert_file} is too long: give only the certificate and its issuers'")
    try:
        context_for(certificate.bundle)
    except ssl.SSLError as error:
        raise CannotStart(f"{_CERT}: OpenSSL refuses {cert_file} ({error.reason}): get a new one") from None
    return certificate


def _chain(file: Path) -> "list[x509.Certificate]":
    from cryptography import x509  # Here, so that a gateway with no TLS does not hold it in memory.

    text = _read(file, _CERT)
    if text.count(b"-----BEGIN") != text.count(b"-----END"):
        raise CannotStart(f"{_CERT}: {file} is cut short: write it again")
    try:
        chain = x509.load_pem_x509_certificates(text)
        chain[0].public_key()
    except UnsupportedAlgorithm as error:
        raise CannotStart(f"{_CERT}: {file} cannot be used ({error}): get one for RSA or ECDSA") from None
    except ValueError:
        raise CannotStart(
            f"{_CERT}: {file} holds no readable certificate: give a PEM file, with BEGIN CERTIFICATE in it"
        ) from None
    start, end = chain[0].not_valid_before_utc, chain[0].not_valid_after_utc
    if not start <= datetime.now(UTC) <= end:
        raise CannotStart(
            f"{_CERT}: {file} is valid only from {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} UTC: "
            "renew it, or set this machine's clock"
        )
    return chain


def _key(file: Path) -> PrivateKeyTypes:
    try:
        return load_pem_private_key(_read(file, _KEY), password=None)
    except TypeError:
        raise CannotStart(
            f"{_KEY}: the key in {file} has a passphrase: remove it with `openssl pkey -in OLD -out NEW`"
        ) from None
    except (ValueError, UnsupportedAlgorithm):
        raise CannotStart(
            f"{file} holds no readable private key: set {_KEY} to the certificate's key, in PEM"
        ) from None


def _read(file: Path, setting: str) -> bytes:
    if "-----BEGIN" in str(file):
        raise CannotStart(f"{setting} holds PEM text: save that in a file, and give the file's path")
    try:
        with file.expanduser().open("rb") as opened:
            return opened.read(_MAX_FILE)
    except OSError as error:
        raise CannotStart(f"{setting}: {file} cannot be read ({error.strerror}): check the path") from None
