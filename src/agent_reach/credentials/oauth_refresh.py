"""OAuth 2 refresh tokens. One may work only once, so processes take turns, and save the next before use."""

import asyncio
import hashlib
import time
from typing import Literal

from agent_reach.credentials.errors import CredentialError, ProviderSilent
from agent_reach.credentials.oauth import OAuthClient, TokenEndpoint, access_token_in
from agent_reach.credentials.providers import Provider, ProviderConfig, ProviderContext, Secret
from agent_reach.credentials.row import TokenSnapshot
from agent_reach.credentials.token_requests import usable_for
from agent_reach.credentials.tokens import SharedToken
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal

# Calls stop waiting at `timeout`, but a later answer may hold the only copy of the next refresh token.
_LISTEN = 300.0


class RefreshTokenConfig(OAuthClient):
    type: Literal["oauth2_refresh_token"]
    # The first one. Those that replace it are kept in the credential's row.
    refresh_token: Secret

    @property
    def grant(self) -> str:
        named = [str(self.token_url), self.client_id, self.refresh_token]
        return hashlib.sha256(jsonio.dumps(named)).hexdigest()

    def require_same_way(self, before: ProviderConfig) -> None:
        """It would inherit the live refresh token, which whoever has the spent first one need not know."""
        if not (isinstance(before, RefreshTokenConfig) and before.grant == self.grant and self.egress):
            return
        was = (before.egress.proxy, before.egress.ca) if before.egress else (None, None)
        if (self.egress.proxy, self.egress.ca) not in (was, (None, None)):
            raise Refusal(
                "forbidden",
                "Another `egress` may send the stored refresh token elsewhere. Ask an admin to set it, or "
                "give a new refresh_token.",
            )

    def secrets(self) -> list[str]:
        return [*super().secrets(), self.refresh_token]

    def open(self, context: ProviderContext) -> Provider:
        return Refreshed(self, self.refresh_token, context)


class Refreshed(SharedToken):
    """`first` is the refresh token to use while the row has none."""

    def __init__(self, config: TokenEndpoint, first: str, context: ProviderContext) -> None:
        super().__init__(context, config.timeout)
        self._config, self._first = config, first
        self._overdue: set[asyncio.Task[tuple[str, float] | CredentialError]] = set()

    async def read(self) -> tuple[str, float]:
        try:
            return await super().read()
        except ProviderSilent:
            # More calls have gathered behind it than the retry budget would let try again.
            return await super().read()

    async def _refresh(self, snapshot: TokenSnapshot) -> tuple[str, float]:
        answered = asyncio.Event()
        exchange = self._context.background.start(self._exchange(snapshot, answered))
        try:
            await asyncio.wait_for(answered.wait(), self._config.timeout)
        except TimeoutError:
            self._overdue.add(exchange)
            exchange.add_done_callback(self._overdue.discard)
            await self._save(snapshot, {})
            raise self._config.silent() from None
        if not isinstance(result := await exchange, CredentialError):
            return result
        if self._overdue and not result.transient:
            # The token may have been spent by the request whose answer is still to come.
            raise CredentialError(f"{result}, unless an earlier request is yet answered", transient=True)
        raise result

    async def _exchange(
        self, snapshot: TokenSnapshot, answered: asyncio.Event
    ) -> tuple[str, float] | CredentialError:
        config, tokens, start = self._config, {}, time.monotonic()
        spent = snapshot.tokens.get("refresh_token", self._first)
        try:
            answer = await config.ask(
                self._context.off_limits, "refresh_token", config.scope, _LISTEN, refresh_token=spent
            )
            # It is kept even if the rest of the answer is of no use.
            if isinstance(following := answer.fields.get("refresh_token"), str) and following:
                self._context.learn(following)
                tokens["refresh_token"] = following
            token = access_token_in(answer, [*config.secrets(), spent, *tokens.values()])
            self._context.learn(token)
            lifetime = usable_for(answer.fields.get("expires_in"))
            fresh = {"access_token": token, "good_until": snapshot.now + lifetime}
        except CredentialError as error:
            answered.set()
            await self._save(snapshot, tokens)
            return error
        answered.set()
        await self._save(snapshot, tokens | fresh)
        self._refused = None
        return token, start + lifetime - time.monotonic()
