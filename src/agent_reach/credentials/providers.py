"""Where a credential's value comes from."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, HttpUrl, StringConstraints

from agent_reach.credentials.background import BackgroundTasks
from agent_reach.credentials.row import TokenRow
from agent_reach.net.addresses import OffLimits, refusal
from agent_reach.protocol.numbers import Number

# Of one credential, in one process. Further calls wait for room, within their deadline.
_MAX_LEASES = 256


def _not_a_number(value: Any) -> Any:
    if isinstance(value, Number):
        raise ValueError("put it in quotes: read as a number, 0123 or 1.10 would lose a digit")
    return value


def _callable(url: HttpUrl) -> HttpUrl:
    if url.username or url.password:
        raise ValueError("take the user and password out; the login has keys of its own")
    # Names, and the gateway's own ports, are checked on connecting.
    if problem := refusal((url.host or "").strip("[]"), 0, ()):
        raise ValueError(problem)
    return url


ProviderUrl = Annotated[HttpUrl, AfterValidator(_callable)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=65536)]
Secret = Annotated[Text, BeforeValidator(_not_a_number)]
Learn = Callable[[str], None]
"""Tells the scrubber of a secret that a provider was issued, before it is used for anything."""


@dataclass(frozen=True, slots=True)
class ProviderContext:
    """What the gateway gives a provider that it opens."""

    learn: Learn
    background: BackgroundTasks
    row: TokenRow
    off_limits: OffLimits


class Provider(ABC):
    """Gives a value that calls share."""

    per_call: Literal[False] = False
    # It does so by the way out of the connector that borrows.
    asks_for_tokens = False

    @abstractmethod
    async def fetch(self, scope: str | None) -> str:
        """The value to present to the system. Raises `CredentialError`."""

    def discard(self, value: str) -> bool:
        """The system refused `value`. Says whether another `fetch` may give a better one."""
        return False

    def accepted(self, value: str) -> None:  # noqa: B027
        """The system took `value`. Only one that `asks_for_tokens` is told."""


class Issuer(ABC):
    """Gives each call a value of its own. `scopes` is empty if all values are alike."""

    per_call: Literal[True] = True

    def __init__(self, scopes: list[str]) -> None:
        self.scopes = scopes
        self.capacity = asyncio.Semaphore(_MAX_LEASES)

    @abstractmethod
    def issued(self, scope: str | None, deadline: float, learn: Learn) -> AbstractAsyncContextManager[str]:
        """The value, which is revoked on leaving, or else soon after a crash. Raises `CredentialError`."""


class ProviderConfig(BaseModel, ABC):
    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True
    )

    type: str

    @property
    def touches_host(self) -> bool:
        """It reads the gateway's machine or acts as the gateway, so only an admin may set it."""
        return False

    @property
    def grant(self) -> str | None:
        """Names the grant whose tokens it keeps in its `CredentialRow`."""
        return None

    @abstractmethod
    def secrets(self) -> list[str]:
        """The secrets in this configuration."""

    @abstractmethod
    def open(self, context: ProviderContext) -> Provider | Issuer: ...


class StaticConfig(ProviderConfig):
    type: Literal["static"]
    value: Secret

    def secrets(self) -> list[str]:
        return [self.value]

    def open(self, context: ProviderContext) -> Provider:
        return _Static(self.value)


class _Static(Provider):
    def __init__(self, value: str) -> None:
        self._value = value

    async def fetch(self, scope: str | None) -> str:
        return self._value
