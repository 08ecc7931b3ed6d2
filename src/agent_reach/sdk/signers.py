"""Signing a request as an app, with its secret or its Ed25519 private key."""

import base64
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from agent_reach.protocol.signing import signature, signed_bytes

Signer = Callable[[bytes], str]
# PEM, or the path of a file that holds it.
PrivateKey = str | bytes | os.PathLike[str]


def with_secret(app_secret: str) -> Signer:
    return partial(signature, app_secret)


def with_private_key(key: PrivateKey) -> Signer:
    """Raises ValueError, whose message never holds the key."""
    try:
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import load_pem_private_key
    except ImportError:
        raise ImportError(
            "Signing with a private key needs the SDK's `ed25519` extra. Install it, or `cryptography`."
        ) from None

    pem = _pem(key)
    try:
        loaded = load_pem_private_key(pem, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        loaded = None
    if not isinstance(loaded, Ed25519PrivateKey):
        raise ValueError(
            "The private key must be Ed25519, in PEM, with no passphrase. "
            "Make one with `openssl genpkey -algorithm ed25519`."
        )
    return lambda message: base64.b64encode(loaded.sign(message)).decode()


def signed_headers(app_id: str, sign: Signer, method: str, target: str, body: bytes) -> dict[str, str]:
    """Good for one sending."""
    timestamp, nonce = str(int(time.time())), os.urandom(16).hex()
    message = signed_bytes(
        app_id=app_id,
        timestamp=timestamp,
        nonce=nonce,
        method=method,
        target=target,
        idempotency_key="",
        body=body,
    )
    return {
        "X-Reach-App": app_id,
        "X-Reach-Timestamp": timestamp,
        "X-Reach-Nonce": nonce,
        "X-Reach-Signature": sign(message),
    }


def _pem(key: PrivateKey) -> bytes:
    text = os.fsdecode(key).strip()
    if "-----BEGIN" in text:
        # An env file has no line breaks, so people write them as `\n`.
        return os.fsencode(text.replace("\\n", "\n"))
    try:
        return Path(text).expanduser().read_bytes()
    except (OSError, ValueError, RuntimeError):
        raise ValueError(
            "The private key is neither PEM text nor the path of a file that can be read. Give one of those."
        ) from None
