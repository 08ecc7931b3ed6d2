"""How many grants a process keeps."""

from unittest.mock import AsyncMock, Mock

import pytest

from agent_reach.credentials import grants
from agent_reach.credentials.known import KnownSecrets
from agent_reach.credentials.personal import UserOAuthConfig

URL = "https://crm.example.com/oauth"
CONFIG = UserOAuthConfig(type="oauth2_user", authorize_url=URL, token_url=URL, client_id="gateway")


@pytest.mark.parametrize(("users", "length", "read_again"), [(3000, 40, 0), (20, 1000, 0), (20, 10_000, 20)])
async def test_grants_stay_in_memory_while_their_tokens_fit(monkeypatch, users, length, read_again):
    def content_in(_, row):
        tokens = {"access_token": row["user_key"].ljust(length, "x"), "good_until": 1e12}
        return {"grant": "g", "account": "a", "terms": CONFIG.terms, "tokens": tokens}

    monkeypatch.setattr(grants, "content_in", content_in)
    monkeypatch.setattr(grants, "MOST_HELD_BYTES", 2_000_000)
    rows = AsyncMock(
        side_effect=lambda _, key: [{"user_key": key["user"], "credential": "crm", "tenant": "t"}]
    )
    held = grants.Grants(
        Mock(rows=rows), Mock(), {("t", "crm"): CONFIG}, KnownSecrets(), Mock(), Mock(), Mock()
    )
    for number in [*range(users)] * 2:
        assert await held.find("t", f"usr_{number}", "crm")
    assert rows.await_count == users + read_again
