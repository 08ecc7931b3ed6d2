"""Why a credential could not be had."""


class CredentialError(Exception):
    """The message names the cause and the fix, and holds no secret."""

    def __init__(self, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class ProviderSilent(CredentialError):
    """The provider's time ran out with no answer."""
