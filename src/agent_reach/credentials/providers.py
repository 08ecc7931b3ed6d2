"""Where a credential's value comes from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, HttpUrl, StringConstraints

from agent_reach.egress.addresses import refusal


def _not_a_number(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError("put it in quotes: read as a number, 0123 or 1.10 would lose a digit")
    return value


def _callable(url: HttpUrl) -> HttpUrl:
    if url.username or url.password:
        raise ValueError("take the user and password out; the login has keys of its own")
    # Names, and the admin port, are checked on connecting.
    if problem := refusal((url.host or "").strip("[]"), 0, ()):
        raise ValueError(problem)
    return url


ProviderUrl = Annotated[HttpUrl, AfterValidator(_callable)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=65536)]
Secret = Annotated[Text, BeforeValidator(_not_a_number)]
Learn = Callable[[str], None]
"""Tells the scrubber of a secret that a provider was issued, before it is used for anything."""


class Provider(ABC):
    @abstractmethod
    async def fetch(self, scope: str | None) -> str:
        """The value to present to the system. Raises `CredentialError`."""

    def discard(self, value: str) -> bool:
        """The system refused `value`. Says whether another `fetch` may give a better one."""
        return False


class ProviderConfig(BaseModel, ABC):
    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True
    )

    type: str

    @abstractmethod
    def secrets(self) -> list[str]:
        """The secrets in this configuration."""

    @abstractmethod
    def open(self, learn: Learn) -> Provider: ...


class StaticConfig(ProviderConfig):
    type: Literal["static"]
    value: Secret

    def secrets(self) -> list[str]:
        return [self.value]

    def open(self, learn: Learn) -> Provider:
        return _Static(self.value)


class _Static(Provider):
    def __init__(self, value: str) -> None:
        self._value = value

    async def fetch(self, scope: str | None) -> str:
        return self._value
