from contextlib import AsyncExitStack
from functools import partial

import pytest

from tests.connectors.manuals import action, health, register
from tests.connectors.smtp_support import FIELDS, HELLO, TRUST, mail_server, manifest
from tests.support.connections import customers
from tests.support.gateway import AdminRefused
from tests.support.traces import request_of
from tests.support.upstream import answer

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data is deprecated")
AUTH = {"type": "oauth2", "credential": "crm"}


@pytest.fixture
async def serve():
    async with AsyncExitStack() as stack:
        yield partial(mail_server, stack, "starttls")


def over_tls(box, send=None, **keys):
    return manifest(box.relay.port, send, tls="starttls", egress=TRUST, auth=AUTH) | keys


@pytest.mark.parametrize(("without", "length"), [("OAUTHBEARER", 20), ("XOAUTH2", 600)])
async def test_a_refused_token_is_renewed_once_and_the_mail_sent_once(shop, upstream, serve, without, length):
    box, tokens = await serve(auth_exclude_mechanism=[without]), [each * length for each in "abc"]
    upstream.on("/token", *(answer({"access_token": each, "expires_in": 3600}) for each in tokens))
    client = {"token_url": f"{upstream.url}/token", "client_id": "id", "client_secret": "client-secret"}
    await shop.credential("crm", {"type": "oauth2_client_credentials", **client})
    await register(shop, over_tls(box))
    box.accepts = lambda user, token: token == tokens[1]

    reply = await shop.invoke("send", HELLO)

    assert (reply.status, len(box.mails)) == ("success", 1)
    assert box.logins == [("shop@example.com", token) for token in tokens[:2]]
    assert (await request_of(shop, reply))["headers"]["AUTH"] == "shop@example.com, Bearer [redacted]"


async def test_a_token_that_stays_refused_sends_nothing_and_is_not_shown(shop, serve):
    box = await serve()
    await shop.credential("crm", "a-fixed-token")
    await register(shop, over_tls(box, auth=AUTH | {"username": "bot"}, health_check={}))
    assert await health(shop) == "ok"
    assert set(box.logins) == {("bot", "a-fixed-token")}
    box.accepts = lambda user, token: False
    await shop.credential("crm", "another-token")
    reply = await shop.invoke("send", HELLO)
    assert (reply.status, reply.error.code, box.mails) == ("system_error", "upstream_auth", [])
    assert "Not b'[redacted]" in reply.error.message


async def test_each_users_mail_goes_over_a_connection_of_their_own(shop, serve):
    box, (ann, bob) = await serve(), await customers(shop)
    own = {
        "bind": {"sender": "join('@', [caller.user.id, 'example.com'])"},
        "message": {"from": "params.sender"},
    }
    await register(shop, over_tls(box, action("send", *FIELDS, **own)))
    assert (await ann.invoke("send", HELLO)).error.code == "connection_required"
    for person in (ann, bob):
        await person.enter(f"token-of-{person.id}")
    box.accepts = lambda user, token: token == f"token-of-{user[:3]}"
    people = [ann, ann, bob, ann]
    for index, person in enumerate(people):
        assert (await person.invoke("send", HELLO | {"text": str(index)})).status == "success"
    assert (
        box.accounts == [each.mail_from for each in box.envelopes] == [f"{p.id}@example.com" for p in people]
    )


async def test_a_token_goes_only_over_tls_and_never_as_a_password(shop, serve):
    box = await serve(auth_exclude_mechanism=["XOAUTH2", "OAUTHBEARER"])
    with pytest.raises(AdminRefused, match="only over TLS"):
        await register(shop, manifest(box.relay.port, auth=AUTH))
    await shop.credential("crm", "a-fixed-token")
    await register(shop, over_tls(box, retry={"max": 0}))
    assert "neither XOAUTH2 nor OAUTHBEARER" in (await shop.invoke("send", HELLO)).error.message
    assert box.logins == []
