"""Setting limits, and reading which one refused a call."""

HOUR = 3600


async def set_limits(shop, **limits):
    return await shop.admin("PUT", f"tenants/{shop.name}/limits", {"limits": limits})


def outcome(reply):
    return (
        reply.error.details["limit"] if reply.error and reply.error.code == "rate_limited" else reply.status
    )
