"""What an operator is shown of a call's attempts."""


async def attempts_of(shop, reply):
    """Other tenants' calls may have the same trace id."""
    own = (call for call in await shop.trace(reply.trace_id) if call["tenant"] == shop.name)
    return [attempt for call in own for attempt in call["attempts"]]


async def attempt_of(shop, reply):
    return (await attempts_of(shop, reply))[-1]


async def request_of(shop, reply):
    return (await attempt_of(shop, reply))["request"]
