"""Request signatures, as made by the SDK and checked by the gateway."""

import base64
import hmac

MAX_SKEW = 300


def signed_bytes(
    *, app_id: str, timestamp: str, nonce: str, method: str, target: str, idempotency_key: str, body: bytes
) -> bytes:
    """`target` is the raw path and query. `idempotency_key` is that header's value, or empty."""
    head = "\n".join(("v1", app_id, timestamp, nonce, method, target, idempotency_key, ""))
    return head.encode() + body


def signature(app_secret: str, message: bytes) -> str:
    return base64.b64encode(hmac.digest(app_secret.encode(), message, "sha256")).decode()
