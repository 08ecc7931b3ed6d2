"""The JWT bearer grant, judged by Authlib's server side."""

from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest
from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc7523 import JWTBearerGrant
from joserfc.jwk import ECKey, KeySet, RSAKey

from tests.credentials.calls import ECHOED, connect, refusal, sent
from tests.support.gateway import AdminRefused
from tests.support.upstream import answer


async def test_an_assertion_is_accepted_only_under_the_registered_key_and_audience(shop, upstream):
    url, keys = f"{upstream.url}/token", {"r": RSAKey.generate_key(2048), "e": ECKey.generate_key("P-256")}
    published = {"keys": [key.as_dict(private=False, kid=name) for name, key in keys.items()]}
    seen = []

    class Grant(JWTBearerGrant):
        def resolve_issuer_client(self, issuer):
            return (
                SimpleNamespace(get_jwks=lambda: KeySet.import_key_set(published))
                if issuer == "bot@example.com"
                else None
            )

        def get_audiences(self):
            return [url]

    def issue(received):
        form = dict(parse_qsl(received.body.decode()))
        assert form.keys() == {"grant_type", "assertion", "scope"} and form["grant_type"] == Grant.GRANT_TYPE
        try:
            seen.append(Grant(None, None).process_assertion_claims(form["assertion"]))
        except OAuth2Error as error:
            return answer({"error": error.error, "error_description": form["assertion"]}, 400)(received)
        return {"access_token": f"jwt-token-{len(seen)}", "expires_in": 3600}

    def provider(name, key=None, **more):
        pem = (key or keys[name]).as_pem(private=True).decode()
        named = {"issuer": "bot@example.com", "subject": "ann", "scope": "mail", "key_id": name}
        return {"type": "oauth2_jwt_bearer", "token_url": url, "private_key": pem} | named | more

    upstream.on("/token", issue)
    await connect(shop, provider("r"))
    assert [(await shop.invoke("find")).data for _ in range(2)] == [ECHOED] * 2
    await shop.credential("crm", provider("e"))
    await shop.invoke("find")
    assert sent(upstream, "/find") == ["jwt-token-1", "jwt-token-1", "jwt-token-2"]
    assert [(each["sub"], each["scope"]) for each in seen] == [("ann", "mail")] * 2

    for wrong in (provider("e", ECKey.generate_key("P-256")), provider("e", audience="another")):
        await shop.credential("crm", wrong)
        assert "(invalid_grant: [redacted]); check the key" in (await refusal(shop)).message
    with pytest.raises(AdminRefused, match="private key in PEM"):
        await shop.credential("crm", provider("e", private_key=keys["e"].as_pem(private=False).decode()))
