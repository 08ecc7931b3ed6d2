"""One request to a token endpoint, and what its answer says."""

import asyncio
import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from multidict import CIMultiDictProxy
from pydantic import BaseModel, Field
from yarl import URL

from agent_reach.credentials.errors import CredentialError, ProviderSilent
from agent_reach.credentials.providers import ProviderConfig
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.credentials.way_out import NoAnswer, OwnEgress, requested
from agent_reach.net.addresses import OffLimits, Privacy
from agent_reach.net.bodies import BodyTooLarge, read_body
from agent_reach.net.retry_after import retry_after_of
from agent_reach.protocol import jsonio
from agent_reach.protocol.garbled import legible_in

# A token that ends sooner than this without saying so is replaced when the system first refuses it.
ASSUMED_LIFETIME = 3600.0
FORM = "application/x-www-form-urlencoded"


class TokenAnswer(NamedTuple):
    status: int
    headers: CIMultiDictProxy[str]
    # Its JSON, or else its text.
    data: Any

    @property
    def fields(self) -> dict[str, Any]:
        if isinstance(self.data, str):
            # Some servers answer in form encoding whatever they are asked for.
            return dict(parse_qsl(self.data))
        return self.data if isinstance(self.data, dict) else {}

    def refusal(self, cause: str, fix: str, oauth_error: str | None = None) -> CredentialError:
        wait = retry_after_of(self.headers.get("Retry-After")) if self.status >= 400 else None
        return CredentialError(
            f"its token endpoint answered {self.status} ({cause}); {fix}",
            transient=self.status >= 500 or self.status == 429 or wait is not None,
            oauth_error=oauth_error,
            retry_after=wait,
        )


class TokenAsker(BaseModel):
    """What the credentials that ask for tokens have in common."""

    model_config = ProviderConfig.model_config

    timeout: float = Field(10.0, ge=1, le=60)
    # In place of the connector's.
    egress: OwnEgress | None = None

    def secrets(self) -> list[str]:
        return [self.egress.proxy_login] if self.egress and self.egress.proxy_login else []

    def silent(self) -> ProviderSilent:
        return ProviderSilent(f"its token endpoint did not answer in {self.timeout:g} s", transient=True)

    def _privacy(self) -> Privacy | None:
        """How private an address it may call."""
        return None

    async def send(
        self,
        off_limits: OffLimits,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: float,
    ) -> TokenAnswer:
        """Raises `CredentialError` if there is no answer."""
        headers, deadline = {"Accept": "application/json", **headers}, time.monotonic() + self.timeout
        request = requested(
            off_limits, self.egress, method, url, headers, body, deadline=deadline, privacy=self._privacy()
        )
        try:
            async with asyncio.timeout(timeout), request as response:
                raw = await read_body(response, 1024 * 1024)
        except TimeoutError:
            raise self.silent() from None
        except (NoAnswer, BodyTooLarge) as error:
            if isinstance(error, NoAnswer) and error.refused:
                key = "token_url" if hasattr(self, "token_url") else "url"
                raise CredentialError(f"the gateway never calls that address; correct `{key}`") from None
            raise CredentialError(f"its token endpoint did not answer ({error})", transient=True) from None
        try:
            return TokenAnswer(response.status, response.headers, jsonio.loads(raw))
        except jsonio.JsonError:
            return TokenAnswer(response.status, response.headers, raw.decode(errors="replace").strip())


def quoted(said: Any, secrets: list[str]) -> str:
    """Scrubbed before it is cut, which could leave half a secret."""
    return " ".join(str(Scrubber(secrets).clean(legible_in(said))).split())[:200]


def usable_for(expires_in: Any) -> float:
    """Seconds from the request, ending shortly before the token does."""
    try:
        seconds = float(expires_in)
    except (TypeError, ValueError, OverflowError):
        seconds = ASSUMED_LIFETIME
    seconds = seconds if 0 < seconds < math.inf else ASSUMED_LIFETIME
    return seconds - min(60.0, seconds / 5)
