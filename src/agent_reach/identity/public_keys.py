"""Apps' Ed25519 public keys, which are kept as the base64 of their 32 bytes."""

import base64

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

_PRIME = 2**255 - 19


def public_key_of(text: str) -> str:
    """From PEM, or from the kept form. Raises ValueError."""
    text = text.lstrip("\ufeff").strip()
    if "PRIVATE KEY" in text:
        raise ValueError("this is a private key: give its public half, from `openssl pkey -in KEY -pubout`")
    try:
        key = (
            load_pem_public_key(text.encode())
            if "-----" in text
            else Ed25519PublicKey.from_public_bytes(base64.b64decode(text, validate=True))
        )
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey) or _is_weak(key.public_bytes_raw()):
        raise ValueError(
            "must be an Ed25519 public key, in PEM or as the base64 of its 32 bytes: "
            "make a pair with `openssl genpkey -algorithm ed25519`"
        )
    return base64.b64encode(key.public_bytes_raw()).decode()


def verifies(public_key: str, signature: str, message: bytes) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(base64.b64decode(public_key))
        key.verify(base64.b64decode(signature, validate=True), message)
    except (InvalidSignature, ValueError):
        return False
    return True


def _is_weak(raw: bytes) -> bool:
    """Anyone can sign for a point of small order, and a placeholder of all zeros is one.

    OpenSSL refuses such points only in X25519, so the point is carried over to that curve.
    """
    y = int.from_bytes(raw, "little") % 2**255
    u = (1 + y) * pow(1 - y, _PRIME - 2, _PRIME) % _PRIME
    try:
        X25519PrivateKey.generate().exchange(X25519PublicKey.from_public_bytes(u.to_bytes(32, "little")))
    except ValueError:
        return True
    return False
