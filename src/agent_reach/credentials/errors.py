"""Why a credential could not be had."""


class CredentialError(Exception):
    """The message names the cause and the fix, and holds no secret.

    Callers that share one request each get a copy, so a subclass must need no argument but the message.
    """

    def __init__(
        self,
        message: str,
        *,
        transient: bool = False,
        oauth_error: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.transient, self.retry_after = transient, retry_after
        # What a token endpoint gave as its `error`.
        self.oauth_error = oauth_error


class NotConnected(CredentialError):
    """The user has no grant that the system takes."""

    def __init__(self, credential: str = "") -> None:
        super().__init__(credential)
        self.credential = credential


class AccountChanged(CredentialError):
    """The user's grant may be for another account than the one that the call was admitted under."""


class ProviderSilent(CredentialError):
    """The provider's time ran out with no answer."""
