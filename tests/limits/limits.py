"""Setting limits, and reading which one refused a call."""

import secrets
import time

from agent_reach.protocol.signing import signature, signed_bytes

HOUR = 3600


async def set_limits(shop, **limits):
    return await shop.admin("PUT", f"tenants/{shop.name}/limits", {"limits": limits})


def outcome(reply):
    return (
        reply.error.details["limit"] if reply.error and reply.error.code == "rate_limited" else reply.status
    )


async def signed(shops, method="GET", path="/v1/tools", body=b""):
    """The HTTP statuses of one signed request, sent through each in turn."""
    app, now, nonce = shops[0].app, str(int(time.time())), secrets.token_hex(8)
    message = signed_bytes(
        app_id=app["app_id"],
        timestamp=now,
        nonce=nonce,
        method=method,
        target=path,
        idempotency_key="",
        body=body,
    )
    headers = {"X-Reach-App": app["app_id"], "X-Reach-Timestamp": now, "X-Reach-Nonce": nonce}
    headers |= {
        "X-Reach-Signature": signature(app["app_secret"], message),
        "Content-Type": "application/json",
    }
    return [(await shop.request(method, path, headers=headers, data=body or None))[0] for shop in shops]
