"""A gateway at which a user has signed an MCP client in by OAuth, and has connected their own account.

What the user's browser would have led to is stored directly, with tokens that outlast the run.
"""

import asyncio
import json
import time
from dataclasses import replace
from unittest.mock import AsyncMock, Mock

from sqlalchemy import insert

from agent_reach.credentials.personal import UserOAuthConfig
from agent_reach.identity.access_tokens import Terms
from agent_reach.identity.apps import token_hash
from agent_reach.identity.users import user_of
from agent_reach.protocol import tokens
from agent_reach.protocol.requests import User
from agent_reach.server.home import Home
from agent_reach.server.keys import open_keyring
from agent_reach.server.settings import Settings
from agent_reach.store.database import Database, Transaction
from agent_reach.store.revision import Revision
from agent_reach.store.sealed import CONSENT, GRANT
from agent_reach.store.tables import oauth_access, oauth_consent
from agent_reach.store.tables.grants import user_grant
from benchmarks.servers import Server, Servers, set_ten_rules

# No token expires during the run, so nothing is asked there.
OAUTH = {
    "type": "oauth2_user",
    "authorize_url": "http://127.0.0.1:1/authorize",
    "token_url": "http://127.0.0.1:1/token",
    "client_id": "bench",
}


def gateway_signed_in(start: Servers, upstream: Server) -> Server:
    """Only the user's grant holds the upstream's token, so a call that is made without it counts as wrong."""
    server = start.gateway(upstream, "signed-in")
    assert server.home is not None
    issuer, _ = start.idp_for(server)
    set_ten_rules(server)
    (file := server.home.with_name("own-account.yaml")).write_text(json.dumps(OAUTH))
    server.cli("credential", "set", "shop", "--tenant=bench", "--connector=shop", f"--file={file}")
    app_id = server.cli("app", "show", "bench", "--tenant=bench")["app_id"]
    user = user_of("bench", issuer, "u-1", "u-1@example.com", None, ("sales", "staff"))
    token = tokens.new_token(tokens.OAUTH_ACCESS)
    asyncio.run(_store(Home(server.home), app_id, user, token, upstream.token))
    return replace(server, url=f"{server.url}/apps/{app_id}", token=token)


async def _store(home: Home, app_id: str, user: User, token: str, upstream_token: str) -> None:
    database, ends = Database(home.database), time.time() + 86400
    revision = Revision(database, Mock(caught_up=AsyncMock()))
    cipher = (await open_keyring(Settings(), home, database, revision)).cipher
    consent = {"id": "bench", "user_key": user.key, "app_id": app_id, "client": "bench"}
    terms = CONSENT.seal(cipher, consent, Terms(user, ("/mcp",), "", ""))
    grant = {"user_key": user.key, "credential": "shop"}
    account = {"grant": "1", "account": "1", "terms": UserOAuthConfig.model_validate(OAUTH).terms}
    held = {"access_token": upstream_token, "refresh_token": "never-used", "good_until": ends}
    sealed = GRANT.seal(cipher, grant, account | {"tokens": held})

    def write(tx: Transaction) -> None:
        times = {"created_at": tx.now, "used_at": tx.now, "expires_at": ends, "busy_until": 0}
        tx.change(insert(oauth_consent).values(**consent, **times, code_hash="spent", sealed=terms))
        access = {"token_hash": token_hash(token), "consent_id": "bench", "expires_at": ends}
        tx.change(insert(oauth_access).values(**access))
        tx.change(insert(user_grant).values(**grant, tenant="bench", sealed=sealed, created_at=tx.now))

    await database.transact(write)
    await database.close()
