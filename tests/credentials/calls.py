"""A read and a write behind the credential `crm`, at a system that echoes it."""

from tests.support.gateway import action

ECHOED = {"saw": "[redacted]"}


def token_of(received):
    return received.headers["Authorization"].removeprefix("Bearer ")


def sent(upstream, path):
    return [token_of(each) for each in upstream.at(path)]


async def connect(shop, provider, scope=None, **more):
    """Gives the warnings of registering."""
    await shop.credential("crm", provider, **more)
    for path in ("/find", "/pay"):
        shop.upstream.on(path, lambda received: {"saw": token_of(received)})
    auth = {"type": "bearer", "credential": "crm"} | ({"scope": scope} if scope else {})
    return (await shop.register(action("find", "GET"), action("pay"), auth=auth))["warnings"]


async def refusal(shop, name="pay"):
    """The error of a call that must get no credential, and so send nothing."""
    before = len(shop.upstream.at(f"/{name}"))
    reply = await shop.invoke(name, wait=60)
    assert (reply.status, reply.error.code) == ("system_error", "credential_unavailable")
    assert len(shop.upstream.at(f"/{name}")) == before
    return reply.error
